"""Array helpers and the thread pool that the rest of the package shares."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from teamstack.progress import track

Item = TypeVar("Item")
Output = TypeVar("Output")

# float32 cannot tell 1 - p from 1 much below this.
TINY = 1e-6
# Each thread holds one fold's copy of the training cells.
MAX_THREADS = 8


def logit(probabilities: np.ndarray, low: float = TINY, high: float = 1 - TINY) -> np.ndarray:
    odds = np.clip(probabilities, low, high)
    odds /= 1 - odds
    return np.log(odds, out=odds)


def ordered_logit(probabilities: np.ndarray) -> np.ndarray:
    """Like `logit`, but what lies below `TINY` is pressed together instead of tied, so every order is kept."""
    logits = logit(probabilities, 1e-37, 1 - 2**-24)
    return np.maximum(logits, logits / 16 + 15 / 16 * math.log(TINY), out=logits)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.clip(logits, -60, 60)))


def softplus(values: np.ndarray) -> np.ndarray:
    """log(1 + exp(x)); `np.logaddexp` is not vectorised and takes several times as long."""
    return np.maximum(values, 0) + np.log1p(np.exp(-np.abs(values)))


def row_blocks(n_rows: int, width: int, size: int = 1 << 20) -> list[slice]:
    """Runs of rows that hold about `size` numbers, so that temporaries stay small."""
    step = max(1, size // max(1, width))
    return [slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]


def thin(rows: np.ndarray, limit: int) -> np.ndarray:
    """At most `limit` of `rows`, in order, and the same ones on every run."""
    if len(rows) <= limit:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), limit, replace=False))]


def in_parallel(work: Callable[[Item], Output], items: Iterable[Item], label: str | None = None) -> list[Output]:
    """`work` on each item, in order. BLAS gets one thread, so cores do not change the sums."""
    items = list(items)
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_THREADS))
    try:
        with threadpool_limits(1):
            outputs: Iterator[Output] = pool.map(work, items)
            return list(track(outputs, label, total=len(items)) if label else outputs)
    finally:
        pool.shutdown(cancel_futures=True)


def unfitted() -> np.ndarray:
    """What a learner's arrays hold until it is fitted."""
    return np.empty(0, np.float32)
