"""The Gaussian kernel, through which a ridge head becomes kernel ridge regression.

A row is described by its likeness to each of some training rows, the landmarks (the Nyström method). With every row as
a landmark the result is exact.
"""

from typing import Any

import torch
from torch import Tensor, nn

MOST_LANDMARKS = 2048
# Keeps the weights small enough for float32 where two landmarks are copies.
_JITTER = 1e-4


class GaussianKernel(nn.Module):
    """Maps rows x features to rows x landmarks. Each feature is centred and multiplied by its gain first."""

    centre: Tensor
    gain: Tensor
    landmarks: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("centre", "gain", "landmarks"):
            self.register_buffer(name, torch.empty(0))
        self.register_load_state_dict_pre_hook(_take_saved_shapes)

    @classmethod
    def around(cls, rows: Tensor, gain: Tensor) -> "GaussianKernel":
        """With these landmarks. Two of them at the mean squared distance have a likeness of 1 / e."""
        kernel, mean_squared_distance = cls(), 2 * (rows * gain).var(0, correction=0).sum()
        kernel.centre, kernel.gain = rows.mean(0).float(), (gain / mean_squared_distance.clamp_min(1e-6).sqrt()).float()
        kernel.landmarks = (rows.float() - kernel.centre) * kernel.gain
        return kernel

    def forward(self, rows: Tensor) -> Tensor:
        return torch.cdist((rows - self.centre) * self.gain, self.landmarks).square().neg().exp()

    def whitening(self) -> Tensor:
        """Turns likenesses into features whose dot products are the kernel, so that a ridge penalty suits them."""
        landmarks = self.landmarks.double()
        identity = torch.eye(len(landmarks), dtype=torch.float64)
        lower = torch.linalg.cholesky(torch.cdist(landmarks, landmarks).square().neg().exp() + _JITTER * identity)
        return torch.linalg.solve_triangular(lower, identity, upper=False).T


def _take_saved_shapes(kernel: nn.Module, saved: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """The number of landmarks depends on the training rows, which whoever loads the kernel does not know."""
    for name, buffer in list(kernel.named_buffers()):
        setattr(kernel, name, torch.empty_like(saved.get(prefix + name, buffer)))
