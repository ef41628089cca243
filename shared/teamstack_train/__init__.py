"""Optional blocks for members: images, backbones, augmentation, stages and TTA."""
