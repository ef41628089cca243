"""Augmentations of the pixels' values. None clips, so measured bands keep their range."""

import torch
from torch import Tensor

from teamstack_train.augment.steps import Draw, PixelStep


def brightness(limit: float = 0.1) -> PixelStep:
    return lambda images, draw: images * draw.tensor(1 + draw.spread(limit, 1, 1, 1))


def contrast(limit: float = 0.1) -> PixelStep:
    """Stretches each image around its own mean grey."""

    def step(images: Tensor, draw: Draw) -> Tensor:
        grey = images.mean((1, 2, 3), keepdim=True)
        return torch.lerp(images, grey, draw.tensor(draw.spread(limit, 1, 1, 1)))

    return step


def channel_add(limit: float = 0.04) -> PixelStep:
    """Shifts each band on its own."""
    return lambda images, draw: images + draw.tensor(draw.spread(limit, images.shape[1], 1, 1))


def channel_multiply(limit: float = 0.1) -> PixelStep:
    return lambda images, draw: images * draw.tensor(1 + draw.spread(limit, images.shape[1], 1, 1))


def noise(deviation: float = 0.02) -> PixelStep:
    """Gaussian colour noise, of up to this standard deviation."""

    def step(images: Tensor, draw: Draw) -> Tensor:
        # One field serves the batch, at a strength and sign for each image: far fewer draws.
        field = draw.tensor(draw.rng.standard_normal(tuple(images.shape[1:]), "float32"))
        return torch.addcmul(images, field, draw.tensor(draw.spread(deviation, 1, 1, 1)))

    return step


def blur(limit: float = 1.0) -> PixelStep:
    """A 3 x 3 blur of random strength; at 1 it is the binomial filter (1, 2, 1) / 4."""

    def step(images: Tensor, draw: Draw) -> Tensor:
        weight = draw.tensor(abs(draw.spread(limit / 4, 1, 1, 1)))
        for axis in (2, 3):
            inner = images.shape[axis] - 1
            slope = images.diff(dim=axis).mul_(weight)
            images = images.clone()
            images.narrow(axis, 0, inner).add_(slope)
            images.narrow(axis, 1, inner).sub_(slope)
        return images

    return step


def fancy_pca(deviation: float = 0.1) -> PixelStep:
    """Colour shifts along the principal components (Krizhevsky, Sutskever and Hinton, 2012).

    The shift is V (a * l) for eigenvectors V, eigenvalues l and Gaussian a. That is distributed as
    C z for the covariance C and Gaussian z, so nothing is decomposed. C is each image's own.
    """

    def step(images: Tensor, draw: Draw) -> Tensor:
        sample = images[:, :, ::4, ::4].flatten(2)
        sample = sample - sample.mean(2, keepdim=True)
        covariance = sample @ sample.transpose(1, 2) / sample.shape[2]
        z = draw.rng.normal(0, deviation * draw.amplitude, (draw.n, images.shape[1], 1))
        return images + (covariance @ draw.tensor(z))[..., None]

    return step
