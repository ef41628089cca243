backbone: resnext50_32x4d.a1h_in1k
size: 256
batch: 32
epochs: 50
rate: 0.1
