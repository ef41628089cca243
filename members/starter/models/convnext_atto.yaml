backbone: convnext_atto.d2_in1k
size: 224
batch: 32
epochs: 8
rate: 0.0005
turns: true
