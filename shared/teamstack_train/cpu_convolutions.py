"""Faster float32 convolutions for inference on an x86 CPU."""

import math

import torch
from torch import Tensor, nn

from teamstack_train import winograd

# Winograd's sums pay while they stay in the cache, and with enough channels and tiles to spread their cost over.
_BYTES_AT_ONCE = 8 * 2**20
_LEAST_CHANNELS, _LEAST_TILES, _MOST_TILES_AN_IMAGE = 32, 16, 4096


def speed_up_convolutions(network: nn.Module) -> None:
    """Changes ``network`` in place. Its weights must not change afterwards."""
    if torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512"):
        for layer in network.modules():
            # By exact type: a subclass may do anything.
            if type(layer) is nn.Conv2d and layer.padding_mode == "zeros" and not isinstance(layer.padding, str):
                layer.__class__ = _PreparedConv2d


class _Packed:
    """A convolution with its weight in the order that oneDNN reads, which ``conv2d`` redoes on every call.

    The two operators are those that ``torch.compile`` emits.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, *geometry: object) -> None:
        self._weight, self._bias, self._geometry = weight, bias, geometry
        self._packed, self._most = weight, 0

    def __call__(self, images: Tensor) -> Tensor:
        # The best order depends on the input's shape. Any other still works, so the largest input decides.
        if images.numel() > self._most:
            self._packed = torch.ops.mkldnn._reorder_convolution_weight(self._weight, *self._geometry, images.shape)
            self._most = images.numel()
        convolve = torch.ops.mkldnn._convolution_pointwise
        result: Tensor = convolve(images, self._packed, self._bias, *self._geometry, "none", [], "")
        return result


class _PreparedConv2d(nn.Conv2d):
    _direct: _Packed | None = None
    _tiled: _Packed | None = None

    def forward(self, input: Tensor) -> Tensor:
        # An export must hold portable operators, and these have no gradients.
        special = torch.compiler.is_compiling() or torch.is_grad_enabled() or input.dtype != torch.float32
        if special or input.ndim != 4 or not input.is_contiguous(memory_format=torch.channels_last):
            return super().forward(input)
        count, _, height, width = input.shape
        tiles = winograd.tiles(height) * winograd.tiles(width)
        if not self._suits_winograd() or tiles > _MOST_TILES_AN_IMAGE or count * tiles < _LEAST_TILES:
            geometry = self.padding, self.stride, self.dilation, self.groups
            self._direct = self._direct or _Packed(self.weight, self.bias, *geometry)
            return self._direct(input)
        self._tiled = self._tiled or _Packed(
            *winograd.transformed(self.weight, self.bias), (0, 0), (1, 1), (1, 1), winograd.SUMS
        )
        size = count * tiles * winograd.SUMS * self.in_channels * input.element_size()
        parts = [
            winograd.gather(self._tiled(winograd.spread(some)), len(some), height, width)
            for some in input.chunk(math.ceil(size / _BYTES_AT_ONCE))
        ]
        return torch.cat(parts) if len(parts) > 1 else parts[0]

    def _suits_winograd(self) -> bool:
        plain = self.stride == self.padding == self.dilation == (1, 1) and self.groups == 1
        return plain and self.kernel_size == (3, 3) and min(self.in_channels, self.out_channels) >= _LEAST_CHANNELS
