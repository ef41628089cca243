backbone: resnet18.a1_in1k
size: 224
batch: 32
epochs: 6
rate: 0.001
workers: 2
