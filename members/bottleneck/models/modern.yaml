# `layers` are pooled as well as the last: they keep the colour and texture that tell close classes apart.
networks:
  - backbone: convnext_base.fb_in22k_ft_in1k
    size: 224
    layers: [stages.0, stages.1, stages.2.blocks.13, stages.2]
  - backbone: vit_base_patch14_dinov2.lvd142m
    size: 224
    layers: [blocks.2, blocks.5, blocks.8]
epochs: 15
head_batch: 128
