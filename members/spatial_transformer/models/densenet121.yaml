backbone: densenet121.ra_in1k
size: 224
batch: 32
epochs: 13
rate: 0.0005
