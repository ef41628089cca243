# Each network runs at its own size and normalisation: 331 pixels for NASNet, 299 for the next four, then 224.
networks:
  - nasnetalarge.tf_in1k
  - inception_v3.tf_in1k
  - inception_v4.tf_in1k
  - inception_resnet_v2.tf_in1k
  - legacy_xception.tf_in1k
  - vgg16.tv_in1k
  - vgg19.tv_in1k
  - resnet50.tv_in1k
  - resnet101.tv_in1k
  - resnet152.tv_in1k
  - densenet121.tv_in1k
  - densenet169.tv_in1k
  - densenet201.tv_in1k
epochs: 15
head_batch: 256
