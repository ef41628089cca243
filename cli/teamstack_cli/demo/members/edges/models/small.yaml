size: 32
batch: 64
epochs: 12
rate: 0.01
precision: float32
