"""PCA of features that arrive in chunks and need not fit in memory. It never sees a label."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import scipy
import torch
from torch import Tensor

from teamstack.errors import DataError

# Eight rows for each of VGG's 4,096 features, the widest in common use. More rows hardly change the components.
SAMPLED_ROWS = 32_768
_ROWS_PER_BLOCK = 2048
# Whitening treats smaller variances as this one, so that it does not amplify rounding noise. Their mean is about 1.
_VARIANCE_FLOOR = 1e-3


@dataclass(frozen=True)
class Projection:
    mean: Tensor
    matrix: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        return (features.to(self.mean) - self.mean) @ self.matrix

    def to(self, device: torch.device) -> "Projection":
        return Projection(self.mean.to(device), self.matrix.to(device))


def fit_pca(chunks: Iterable[Tensor], n_images: int, share: float = 1 / 3, whiten: float = 0.0) -> Projection:
    """Keeps `share` of the components of the standardised features, scaled to a mean variance of one.

    `chunks` are images x views x width, with NaN for absent images. At a `whiten` of 0 the components keep
    their proportions, and at 1 all have the same variance.
    """
    sample = _sample(chunks, n_images)
    if len(sample) < 2:
        raise DataError("Fewer than 2 training images could be read. Check train_images in competition.yaml.")
    blocks, width = sample.split(_ROWS_PER_BLOCK), sample.shape[1]
    mean = torch.stack([block.double().sum(0) for block in blocks]).sum(0).div(len(sample)).float()
    covariance = torch.zeros(width, width)
    for block in blocks:
        centred = block - mean
        covariance.addmm_(centred.T, centred, alpha=1 / len(sample))
    # Standardise, but limit the gain. A feature that is almost always zero would become huge on the rare other image.
    std = covariance.diagonal().sqrt()
    gain = 1 / std.clamp_min(0.1 * std.quantile(0.5)).where(std > 0, torch.inf)
    variances, axes = _eigendecompose(covariance.mul_(gain).mul_(gain[:, None]))
    # Components that these images do not span would be magnified by whitening. Without it they stay, or new images
    # would come out shorter than these, and a kernel would take them to be closer.
    kept = min(math.ceil(share * width), len(sample) - 1 if whiten else width)
    variances, axes = variances.flip(0)[:kept].clamp_min(0), axes.flip(1)[:, :kept]
    scale = variances.clamp_min(_VARIANCE_FLOOR) ** (-whiten / 2)
    scale /= (variances * scale**2).mean().sqrt().clamp_min(1e-6)
    return Projection(mean, gain[:, None] * axes * scale)


def _eigendecompose(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """If many features are always zero, torch's fast solver may raise or return NaN. SciPy's then takes over."""
    with suppress(torch.linalg.LinAlgError):
        values, vectors = torch.linalg.eigh(matrix)
        if values.isfinite().all() and vectors.isfinite().all():
            return values, vectors
    values, vectors = scipy.linalg.eigh(matrix.double().numpy())
    return torch.from_numpy(values).float(), torch.from_numpy(vectors).float()


def _sample(chunks: Iterable[Tensor], n_images: int) -> Tensor:
    """About `SAMPLED_ROWS` rows, drawn evenly from all chunks, because images are often sorted by class."""
    generator, taken = torch.Generator().manual_seed(0), []
    for chunk in chunks:
        rows = chunk.flatten(0, 1)
        drawn = torch.rand(len(rows), generator=generator) < SAMPLED_ROWS / (n_images * chunk.shape[1])
        taken.append(rows[drawn & ~rows[:, 0].isnan()])
    return torch.cat(taken)
