"""3x3 convolutions with a quarter of the multiplications: Winograd's F(4x4, 3x3), after Lavin and Gray (2016).

Each 6x6 tile of the input becomes 36 weighted sums of its pixels, each sum goes through a 1x1 convolution of its own,
and weighted sums of the results are 4x4 output pixels. In channels-last order a pixel is a row of numbers, so
``embedding_bag`` takes such sums in one pass, and padding is a matter of leaving terms out.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

TILE, SUMS = 4, 36

# Polynomials evaluated at 0, 1, -1, 2, -2 and infinity, multiplied there, and interpolated.
_POINTS = np.array([0, 1, -1, 2, -2], float)
_OUTPUT = np.vstack([np.vander(_POINTS, 4, increasing=True), [0, 0, 0, 1]]).T
_KERNEL = np.vstack([np.vander(_POINTS, 3, increasing=True), [0, 0, 1]])
_INPUT = np.array([[*np.poly(np.delete(_POINTS, skip))[::-1], 0] for skip in range(5)] + [np.poly(_POINTS)[::-1]])
_KERNEL[:5] /= [[np.prod(point - _POINTS[point != _POINTS])] for point in _POINTS]


def transformed(weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """The weight and bias of the 1x1 convolution, in 36 groups, that stands between ``spread`` and ``gather``."""
    weights = torch.tensor(np.kron(_KERNEL, _KERNEL), dtype=weight.dtype) @ weight.reshape(-1, 9).T
    if bias is not None:
        # The product at the point (1, 1) enters every output pixel once.
        bias = functional.pad(bias[None], (0, 0, 7, SUMS - 8)).flatten()
    return weights.reshape(-1, weight.shape[1], 1, 1), bias


def tiles(side: int) -> int:
    return -(-side // TILE)


def spread(images: Tensor) -> Tensor:
    """batch x channels x height x width to one image, 1 x (36 x channels) x 1 x tiles: long rows are fastest."""
    count, channels, height, width = images.shape
    sums = _tables(count, height, width)[0](images.permute(0, 2, 3, 1).reshape(-1, channels))
    return sums.view(1, 1, -1, SUMS * channels).permute(0, 3, 1, 2)


def gather(products: Tensor, count: int, height: int, width: int) -> Tensor:
    """The way back, to ``count`` images of this height and width."""
    channels = products.shape[1] // SUMS
    pixels = _tables(count, height, width)[1](products.permute(0, 2, 3, 1).reshape(-1, channels))
    return pixels.view(count, height, width, channels).permute(0, 3, 1, 2)


@dataclass(frozen=True)
class _Sums:
    """A sparse matrix, by rows."""

    sources: Tensor
    starts: Tensor
    weights: Tensor

    @classmethod
    def of(cls, sources: NDArray[np.intp], weights: NDArray[np.float64], rows: int, count: int) -> "_Sums":
        """From one image's terms, a sum on each line, for ``count`` images of ``rows`` rows each."""
        used = weights != 0
        every = sources[used].astype(np.int32) + rows * np.arange(count, dtype=np.int32)[:, None]
        starts = np.cumsum(np.append(0, np.tile(used.sum(axis=1), count)), dtype=np.int32)
        return cls(*map(torch.from_numpy, (every.ravel(), starts, np.tile(weights[used].astype(np.float32), count))))

    def __call__(self, rows: Tensor) -> Tensor:
        return functional.embedding_bag(
            self.sources, rows, self.starts, mode="sum", per_sample_weights=self.weights, include_last_offset=True
        )


@lru_cache(maxsize=16)
def _tables(count: int, height: int, width: int) -> tuple[_Sums, _Sums]:
    down, across = tiles(height), tiles(width)
    row, column, i, j, dy, dx = np.indices((down, across, 6, 6, 6, 6), sparse=True)
    y, x = TILE * row + dy - 1, TILE * column + dx - 1
    weights = _INPUT[i, dy] * _INPUT[j, dx] * ((y >= 0) & (y < height) & (x >= 0) & (x < width))
    sources = np.broadcast_to(y * width + x, weights.shape)
    there = _Sums.of(sources.reshape(-1, SUMS), weights.reshape(-1, SUMS), height * width, count)

    y, x, i, j = np.indices((height, width, 6, 6), sparse=True)
    sources = (y // TILE * across + x // TILE) * SUMS + i * 6 + j
    weights = _OUTPUT[y % TILE, i] * _OUTPUT[x % TILE, j]
    return there, _Sums.of(sources.reshape(-1, SUMS), weights.reshape(-1, SUMS), down * across * SUMS, count)
