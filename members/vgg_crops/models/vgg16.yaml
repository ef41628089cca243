backbone: vgg16.tv_in1k
size: 224
batch: 32
epochs: 50
rate: 0.01
oversample: 1.143  # cached at 256, so that a crop of 7/8 keeps every pixel
