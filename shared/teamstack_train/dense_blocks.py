"""Faster float32 inference for timm's DenseNets on a CPU, where they spend a third of their time moving memory."""

from typing import Any

import torch
from torch import Tensor, nn

_INPUT_BYTES_AT_ONCE = 2 * 2**20
# A channel whose ReLU bends further out than this is constant in float32.
_FURTHEST_BEND = 1e12


def speed_up_dense_blocks(network: nn.Module) -> None:
    """Changes ``network`` in place, for inference only."""
    for path, block in list(network.named_modules()):
        if (type(block).__module__, type(block).__name__) == ("timm.models.densenet", "DenseBlock"):
            for layer in block.children():
                _fold_first_norm(layer)
            network.set_submodule(path, _InParts(block))


@torch.no_grad()
def _fold_first_norm(layer: Any) -> None:
    """relu(a x + b) is a clamp(x) + b with the bound at -b / a, and the 1x1 convolution after it can absorb a and b."""
    norm, convolution = layer.norm1, layer.conv1
    if type(norm).__name__ != "BatchNormAct2d" or type(norm.act) is not nn.ReLU:
        return
    gain = norm.weight * (norm.running_var + norm.eps).rsqrt()
    offset = norm.bias - gain * norm.running_mean
    bend = -offset / gain
    varies = bend.abs() < _FURTHEST_BEND
    gain, offset = gain * varies, torch.where(varies, offset, offset.relu())
    added = convolution.weight.flatten(1) @ offset
    convolution.bias = nn.Parameter(added if convolution.bias is None else added + convolution.bias)
    convolution.weight *= gain.view(-1, 1, 1)
    layer.norm1 = _Clamp(torch.where(gain > 0, bend, -torch.inf), torch.where(gain < 0, bend, torch.inf))


class _Clamp(nn.Module):
    """In place: a dense layer hands it a fresh concatenation."""

    low: Tensor
    high: Tensor

    def __init__(self, low: Tensor, high: Tensor) -> None:
        super().__init__()
        self.register_buffer("low", low.view(-1, 1, 1))
        self.register_buffer("high", high.view(-1, 1, 1))

    def forward(self, features: Tensor) -> Tensor:
        return features.clamp_(self.low, self.high)


class _InParts(nn.Module):
    """A few images at a time, so that the features that each layer reads again are still in the cache."""

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.block = block

    def forward(self, features: Tensor) -> Tensor:
        # An export takes any number of images, so it cannot hold this loop.
        if torch.compiler.is_compiling():
            whole: Tensor = self.block(features)
            return whole
        count = max(1, _INPUT_BYTES_AT_ONCE // features[0].nbytes)
        return torch.cat([self.block(part) for part in features.split(count)])
