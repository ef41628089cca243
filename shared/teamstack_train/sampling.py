"""Which examples an epoch sees."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from teamstack_train.examples import Rows

Sampler = Callable[[NDArray[np.float32], int, np.random.Generator], Rows]
"""(each example's latest loss, NaN if unseen; how many to draw; generator) -> positions."""


def shuffled(losses: NDArray[np.float32], n: int, rng: np.random.Generator) -> Rows:
    """Those not yet seen come first, and none comes twice before all have come once."""
    order = rng.permutation(len(losses))
    order = order[np.argsort(~np.isnan(losses[order]), kind="stable")]
    return np.resize(order, n)


def hard_examples(hardest: float = 1 / 3, share: float = 0.25) -> Sampler:
    """Spends ``share`` of each epoch on the ``hardest`` part of the examples, by latest loss."""

    def sample(losses: NDArray[np.float32], n: int, rng: np.random.Generator) -> Rows:
        ranked = np.argsort(-np.nan_to_num(losses, nan=np.inf), kind="stable")
        hard = rng.permutation(ranked[: max(1, round(hardest * len(losses)))])
        extra = np.resize(hard, round(share * n))
        return rng.permutation(np.concatenate([extra, shuffled(losses, n - len(extra), rng)]))

    return sample
