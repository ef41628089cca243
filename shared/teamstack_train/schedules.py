"""Learning-rate schedules: functions of the progress through one stage.

They count in the recipe's own epochs, so the ``epochs`` setting stretches or shrinks them whole.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    epoch: float
    epochs: float
    losses: Sequence[tuple[float, float]] = ()
    """(epoch, loss on the rows set aside for choosing) so far in this stage."""

    @property
    def share(self) -> float:
        return self.epoch / self.epochs


Schedule = Callable[[Progress], float]


def constant(rate: float) -> Schedule:
    return lambda at: rate


def decay(rate: float, factor: float, every: float) -> Schedule:
    """``rate * factor ** (epoch / every)``, smoothly."""
    return lambda at: rate * math.pow(factor, at.epoch / every)


def step_down(rate: float, factor: float, every: float) -> Schedule:
    return lambda at: rate * math.pow(factor, at.epoch // every)


def cosine(rate: float, warmup: float = 0.1) -> Schedule:
    """Up in a straight line for the share ``warmup`` of the stage, then down to zero."""

    def schedule(at: Progress) -> float:
        if at.share < warmup:
            return rate * at.share / warmup
        return rate * (1 + math.cos(math.pi * (at.share - warmup) / (1 - warmup))) / 2

    return schedule


def cyclic(high: float, low: float, period: float, fade: float = 1.0) -> Schedule:
    """Triangles from ``low`` up to ``high`` and back; each is ``fade`` times as tall as the last."""

    def schedule(at: Progress) -> float:
        cycle, within = divmod(at.epoch / period, 1)
        return low + (high - low) * (1 - abs(2 * within - 1)) * math.pow(fade, cycle)

    return schedule


@dataclass(frozen=True)
class plateau:
    """Drops the rate once the loss has gone more than ``patience`` epochs without a new low."""

    rate: float
    patience: float = 10
    factor: float = 0.1
    reads_losses = True

    def __call__(self, at: Progress) -> float:
        rate, lowest, since = self.rate, math.inf, 0.0
        for epoch, loss in at.losses:
            if loss < lowest:
                lowest, since = loss, epoch
            elif epoch - since > self.patience + 1e-9:
                rate, since = rate * self.factor, epoch
        return rate
