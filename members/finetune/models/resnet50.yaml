backbone: resnet50.a1_in1k
size: 224
oversample: 1.15
batch: 32
epochs: 13
rate: 0.0005
