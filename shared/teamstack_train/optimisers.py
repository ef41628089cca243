"""Fused optimisers. The schedule sets their rate; biases and norms get no weight decay."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

OptimiserBuilder = Callable[[list[nn.Parameter]], torch.optim.Optimizer]


def sgd(momentum: float = 0.9, weight_decay: float = 1e-4) -> OptimiserBuilder:
    def build(parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        groups = _groups(parameters, weight_decay)
        optimiser = torch.optim.SGD(groups, momentum=momentum, nesterov=momentum > 0, fused=_can_fuse(parameters))
        # Torch's own buffers hold garbage until the first step, which float16 skips if it overflows.
        for parameter in parameters if momentum else []:
            optimiser.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return optimiser

    return build


def adam(weight_decay: float = 0.0) -> OptimiserBuilder:
    """With decoupled weight decay (AdamW)."""
    return lambda parameters: torch.optim.AdamW(_groups(parameters, weight_decay), fused=_can_fuse(parameters))


def descend(
    loss: Tensor,
    optimiser: torch.optim.Optimizer,
    scaler: torch.GradScaler,
    rate: float,
    clip_norm: float | None = None,
) -> None:
    """One step down the gradient of ``loss``."""
    scaler.scale(loss).backward()  # type: ignore[no-untyped-call]
    if clip_norm:
        scaler.unscale_(optimiser)
        nn.utils.clip_grad_norm_([p for group in optimiser.param_groups for p in group["params"]], clip_norm)
    for group in optimiser.param_groups:
        group["lr"] = rate * group.get("rate_factor", 1)
    scaler.step(optimiser)
    scaler.update()
    optimiser.zero_grad()


def _can_fuse(parameters: list[nn.Parameter]) -> bool:
    """On MPS the fused steps ignore float16's loss scale: https://github.com/pytorch/pytorch/pull/186360."""
    return all(parameter.device.type in ("cuda", "cpu") for parameter in parameters)


def _groups(parameters: list[nn.Parameter], weight_decay: float) -> list[dict[str, Any]]:
    return [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": weight_decay},
        {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
    ]
