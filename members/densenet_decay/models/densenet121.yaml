backbone: densenet121.ra_in1k
size: 256
batch: 32
epochs: 30
rate: 0.1
