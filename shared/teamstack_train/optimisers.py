"""Fused optimisers. The schedule sets their rate; biases and norms get no weight decay."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

OptimiserBuilder = Callable[[list[nn.Parameter]], torch.optim.Optimizer]


def sgd(momentum: float = 0.9, weight_decay: float = 1e-4) -> OptimiserBuilder:
    def build(parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        groups = _groups(parameters, weight_decay)
        optimiser = torch.optim.SGD(groups, momentum=momentum, nesterov=momentum > 0, fused=True)
        # Torch's own buffers hold garbage until the first step, which float16 skips if it overflows.
        for parameter in parameters if momentum else []:
            optimiser.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return optimiser

    return build


def adam(weight_decay: float = 0.0) -> OptimiserBuilder:
    """With decoupled weight decay (AdamW)."""
    return lambda parameters: torch.optim.AdamW(_groups(parameters, weight_decay), fused=True)


def _groups(parameters: list[nn.Parameter], weight_decay: float) -> list[dict[str, Any]]:
    return [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": weight_decay},
        {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
    ]
