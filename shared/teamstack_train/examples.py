"""Labelled rows of an image set, and their way to the device."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from teamstack_train.cache import ImageSet
from teamstack_train.device import send

Rows = NDArray[np.intp]

_SHARE_OF_FREE_GPU_MEMORY = 0.35


@dataclass(frozen=True)
class Examples:
    """``targets[i]`` labels ``images`` row ``rows[i]``. Targets may be soft."""

    images: ImageSet
    rows: Rows
    targets: NDArray[np.float32]
    task: str
    groups: NDArray[Any] | None = None

    @classmethod
    def of(cls, images: ImageSet, targets: NDArray[Any], task: str, groups: NDArray[Any] | None = None) -> "Examples":
        """One example for each row of ``images``."""
        return cls(images, np.arange(len(images)), targets.astype(np.float32), task, groups)

    def __len__(self) -> int:
        return len(self.rows)

    def __add__(self, other: "Examples") -> "Examples":
        rows = np.concatenate([self.rows, other.rows + len(self.images)])
        targets = np.concatenate([self.targets, other.targets])
        return Examples(self.images + other.images, rows, targets, self.task)

    def subset(self, which: NDArray[Any]) -> "Examples":
        """By a mask or by positions."""
        groups = None if self.groups is None else self.groups[which]
        return replace(self, rows=self.rows[which], targets=self.targets[which], groups=groups)

    def with_images(self) -> "Examples":
        return self.subset(self.images.present[self.rows])

    def of_classes(self, classes: Sequence[int]) -> "Examples":
        """Only these classes' rows and columns, as a specialist sees them."""
        narrowed = replace(self, targets=self.targets[:, list(classes)])
        return narrowed.subset(narrowed.targets.sum(axis=1) > 0)

    def spread(self, limit: int) -> "Examples":
        """At most ``limit`` examples, evenly spaced."""
        return self.subset(np.linspace(0, len(self) - 1, min(limit, len(self))).astype(np.intp))

    def split(self, share: float, seed: int) -> tuple["Examples", "Examples"]:
        """The larger part, and about ``share`` set aside. No group spans the two."""
        groups = np.arange(len(self)) if self.groups is None else self.groups
        names = np.random.default_rng(seed).permutation(np.unique(groups))
        aside = np.isin(groups, names[: max(1, round(share * len(names)))])
        return self.subset(~aside), self.subset(aside)


class Feed:
    """Hands out batches of stored pixels on the device.

    With ``keep``, a set that fits well into a GPU's memory is copied there once. Otherwise a thread
    reads one batch ahead, so the set may be far larger than the machine's memory.
    """

    def __init__(self, images: ImageSet, device: torch.device, keep: bool = False) -> None:
        self._images, self._device = images, device
        self._dtype = getattr(torch, images.dtype.name)
        self._kept: Tensor | None = None
        if keep and device.type == "cuda":
            torch.cuda.empty_cache()  # Or the last fold's copy still counts as used.
            size = len(images) * int(np.prod(images.shape)) * images.dtype.itemsize
            if size < _SHARE_OF_FREE_GPU_MEMORY * torch.cuda.mem_get_info(device)[0]:
                self.keep_on_device()

    def keep_on_device(self) -> None:
        # As bytes, for CUDA cannot index every type that an image may have.
        *sides, channels = self._images.shape
        shape = (len(self._images), *sides, channels * self._images.dtype.itemsize)
        kept = torch.empty(shape, dtype=torch.uint8, device=self._device)
        chunks = in_batches(np.arange(len(self._images)), 256)
        for rows, pixels in zip(chunks, self.batches(chunks), strict=True):
            kept[rows[0] : rows[-1] + 1] = pixels.view(torch.uint8)
        self._kept = kept

    def batches(self, batches: Sequence[Rows]) -> Iterator[Tensor]:
        if self._kept is not None:
            for rows in batches:
                yield self._kept[send(rows, self._device)].view(self._dtype)
        elif len(batches):
            with ThreadPoolExecutor(1) as reader:
                ahead = reader.submit(self._images.take, batches[0])
                for rows in batches[1:]:
                    pixels, ahead = ahead.result(), reader.submit(self._images.take, rows)
                    yield send(pixels, self._device)
                yield send(ahead.result(), self._device)


def in_batches(rows: Rows, size: int) -> list[Rows]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
