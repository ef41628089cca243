backbone: convnext_tiny.fb_in22k_ft_in1k
size: 256
batch: 32
epochs: 15
rate: 0.0002
