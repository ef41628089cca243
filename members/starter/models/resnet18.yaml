backbone: resnet18.a1_in1k
size: 224
batch: 32
epochs: 8
rate: 0.001
turns: true
