"""Blocks beyond one fine-tuned network: bottleneck stacking, a spatial transformer and specialists."""
