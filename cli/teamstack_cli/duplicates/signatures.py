"""A small signature of each image, in which every region counts alike.

An ordinary perceptual hash is ruled by an image's strongest feature, so it matches two hazy chips by their gradient,
or two products by their frame. Here shading is taken out and contrast is evened out first: two signatures correlate
only where the detail agrees all over the picture.
"""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from PIL import Image

from teamstack_cli.duplicates.views import SIDE
from teamstack_train.images import as_picture

VERSION = "3"  # Signatures of another version are not taken from the cache.
ENOUGH_PIXELS = 4 * SIDE  # along each side of an image
_MOST_PIXELS = 1024
_SHADING_BLUR = 1.5
_CONTRAST_BLUR = 2.0
# In grey levels. Detail below the first is mostly compression noise, and below the second there is none.
_NOISE = 0.5
_BLANK = 0.03
_STEPS = 32
_MARGIN = 0.04


def signatures_of(images: Iterable[np.ndarray]) -> np.ndarray:
    """Images x 2 x cells: a row for the whole image, and one for its middle, which a slightly cropped copy resembles.

    The rows of a blank image are zeros, which match nothing.
    """
    small = np.array([_shrunk(pixels) for pixels in images], np.float32).reshape(-1, SIDE, SIDE)
    detail = small - _blurred(small, _SHADING_BLUR)
    even = detail / np.sqrt(_blurred(detail * detail, _CONTRAST_BLUR) + _NOISE**2)
    # The outermost pixels differ from their surroundings in any image with a gradient.
    even[detail[:, 3:-3, 3:-3].std(axis=(1, 2)) < _BLANK] = 0
    return np.clip(np.rint(even * _STEPS), -127, 127).astype(np.int8).reshape(-1, 2, SIDE * SIDE)


def _shrunk(pixels: np.ndarray) -> np.ndarray:
    """The whole image and its middle, in grey."""
    is_grey = pixels.shape[2] == 1 and pixels.dtype == np.uint8
    grey = pixels[..., 0] if is_grey else np.asarray(Image.fromarray(as_picture(pixels)).convert("L"))
    if max(grey.shape) > _MOST_PIXELS:
        down, across = (-(-side // _MOST_PIXELS) for side in grey.shape)
        grey = np.asarray(Image.fromarray(grey).reduce((across, down)))
    height, width = grey.shape
    return _averaging(height) @ grey.astype(np.float32) @ _averaging(width).swapaxes(1, 2)


@lru_cache(256)
def _averaging(length: int) -> np.ndarray:
    """2 x SIDE x length: each pixel's share in each cell, of a whole side and of that side less its margins."""
    margin = round(_MARGIN * length)
    edges = np.linspace([0, margin], [length, length - margin], SIDE + 1, axis=1)
    overlaps = np.diff(np.clip(edges[..., None] - np.arange(length), 0, 1), axis=1)
    return (overlaps / overlaps.sum(axis=2, keepdims=True)).astype(np.float32)


def _blurred(squares: np.ndarray, sigma: float) -> np.ndarray:
    return _gaussian(sigma) @ squares @ np.ascontiguousarray(_gaussian(sigma).T)


@lru_cache
def _gaussian(sigma: float) -> np.ndarray:
    """The matrix that blurs a column, which is mirrored at its ends."""
    reach = round(4 * sigma)
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    mirrored = np.pad(np.eye(SIDE), ((reach, reach), (0, 0)), "reflect")
    return np.array([weights @ mirrored[row : row + len(weights)] for row in range(SIDE)], np.float32) / float(
        weights.sum()
    )
