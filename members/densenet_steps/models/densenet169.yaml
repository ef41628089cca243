backbone: densenet169.tv_in1k
size: 224
batch: 32
epochs: 60
rate: 0.0003
oversample: 1.143  # cached at 256, so that a crop of 7/8 keeps every pixel
