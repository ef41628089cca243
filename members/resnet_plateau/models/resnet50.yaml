backbone: resnet50.a1_in1k
size: 256
batch: 32
epochs: 25
rate: 0.0003
