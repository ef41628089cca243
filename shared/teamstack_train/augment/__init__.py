"""Augmentations that work on whole batches, on the device.

A step is a ``Warp``, or any callable ``(images, draw) -> images`` that leaves its input unchanged.
Images are float32, batch x bands x height x width, about 0 to 1.
"""

from teamstack_train.augment.colour import (
    blur,
    brightness,
    channel_add,
    channel_multiply,
    contrast,
    fancy_pca,
    noise,
)
from teamstack_train.augment.geometry import (
    d4,
    distort,
    five_crops,
    mirror,
    random_crop,
    random_sized_crop,
    rotate,
    scale,
    shear,
    shift,
    window,
)
from teamstack_train.augment.mixing import Mix, mixup
from teamstack_train.augment.steps import Draw, Step, Warp, apply, sometimes

__all__ = [
    "Draw",
    "Mix",
    "Step",
    "Warp",
    "apply",
    "blur",
    "brightness",
    "channel_add",
    "channel_multiply",
    "contrast",
    "d4",
    "distort",
    "fancy_pca",
    "five_crops",
    "mirror",
    "mixup",
    "noise",
    "random_crop",
    "random_sized_crop",
    "rotate",
    "scale",
    "shear",
    "shift",
    "sometimes",
    "window",
]
