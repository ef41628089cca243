backbone: densenet121.ra_in1k
size: 224
batch: 32
epochs: 30
rate: 0.001
oversample: 1.143  # cached at 256, so that a crop of 7/8 keeps every pixel
