"""A joint distribution over tag sets, and the exact F-measure maximiser for it.

P(set | image) is proportional to affinity(set) * exp(sum of the image's tilts over the set).
The affinities carry the dependence between tags and are learned from the labels. The tilts
are solved for each image so that the marginals stay the calibrated ones. Only sets that were
seen and that obey `exclusive` and `alone` have any probability.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from teamstack_stacking.numerics import logit, row_blocks, thin

MAX_SETS = 1024
FITTING_ROWS = 12_000
FITTING_ROUNDS = 8
MATCHING_ROUNDS = 5
# A set's affinity stays near independence until it has been seen or expected this often.
PRIOR_COUNT = 3.0
# A full step overshoots between two exclusive tags by exactly a factor of two.
DAMPING = 0.5


def obeys(sets: np.ndarray, exclusive: Sequence[Sequence[int]], alone: Sequence[int]) -> np.ndarray:
    """Which of these 0/1 rows could be true."""
    allowed = ~(sets[:, list(alone)].any(axis=1) & (sets.sum(axis=1) > 1))
    for tags in exclusive:
        allowed &= sets[:, list(tags)].sum(axis=1) <= 1
    return allowed


def set_keys(sets: np.ndarray) -> np.ndarray:
    """One sortable value for each 0/1 row."""
    packed = np.ascontiguousarray(np.packbits(sets, axis=1))
    return packed.view(f"V{packed.shape[1]}").ravel()


@dataclass(frozen=True)
class TagSets:
    sets: np.ndarray  # float32 0/1 (sets, tags), smallest first
    log_affinity: np.ndarray

    @classmethod
    def fit(cls, probabilities: np.ndarray, targets: np.ndarray) -> TagSets:
        """Learn from rows whose true sets obey the constraints; there must be at least one."""
        _, first, which, counts = np.unique(
            set_keys(targets), return_index=True, return_inverse=True, return_counts=True
        )
        kept = np.argsort(-counts, kind="stable")[:MAX_SETS]
        kept = kept[np.argsort(targets[first[kept]].sum(axis=1), kind="stable")]
        model = cls(targets[first[kept]].astype(np.float32), np.zeros(len(kept), np.float32))

        rows = thin(np.flatnonzero(np.isin(which, kept)), FITTING_ROWS)
        observed = np.bincount(which[rows], minlength=len(counts))[kept]
        wanted = logit(probabilities[rows].astype(np.float32))
        tilts = wanted.copy()
        for done in range(FITTING_ROUNDS):
            expected = np.zeros(len(kept))
            for block in row_blocks(len(rows), len(kept), 1 << 17):
                odds, scale = model._match(tilts[block], wanted[block])
                expected += odds @ scale
            if done >= 2:  # before that the marginals are still too far off to blame the sets
                exposure = expected / np.exp(model.log_affinity)
                model.log_affinity[:] = np.log((observed + PRIOR_COUNT) / (exposure + PRIOR_COUNT))
        return model

    def distributions(self, probabilities: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Blocks of rows, each with its (sets, rows) probabilities."""
        for block in row_blocks(len(probabilities), max(self.sets.shape), 1 << 18):
            wanted = logit(probabilities[block].astype(np.float32))
            tilts = wanted.copy()
            for _ in range(MATCHING_ROUNDS):
                odds, scale = self._match(tilts, wanted)
            yield block, odds * scale

    def _match(self, tilts: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sets' odds and each row's normaliser; moves `tilts` toward the wanted marginals."""
        odds = self.sets @ tilts.T
        odds += self.log_affinity[:, None]
        odds -= odds.max(axis=0)
        # Subnormal numbers would slow the products that follow many times over.
        np.exp(np.maximum(odds, -50, out=odds), out=odds)
        scale = 1 / odds.sum(axis=0)
        tilts += DAMPING * (wanted - logit((self.sets.T @ odds * scale).T))
        return odds, scale


def maximise_f(sets: np.ndarray, distribution: np.ndarray, beta: float) -> np.ndarray:
    """GFM (Dembczynski et al. 2011, 2013): each row's best 0/1 answer, among all possible ones.

    `sets` is sorted by size, and `distribution` is (sets, rows).
    """
    n_rows, n_tags = distribution.shape[1], sets.shape[1]
    sizes, starts = np.unique(sets.sum(axis=1), return_index=True)
    ends = [*starts[1:], len(sets)]
    # by_size[s, row, tag]: the chance that the tag is true and the true set has the s-th size.
    by_size = np.stack([distribution[a:b].T @ sets[a:b] for a, b in zip(starts, ends, strict=True)])
    best = np.zeros(n_rows)
    answers = np.zeros((n_rows, n_tags), np.uint8)
    open_rows = np.arange(n_rows)
    for k in range(1, n_tags + 1):
        gains = np.tensordot((1 + beta**2) / (beta**2 * sizes + k), by_size, 1)
        top = np.argpartition(-gains, k - 1, axis=1)[:, :k]
        expected = np.take_along_axis(gains, top, axis=1).sum(axis=1)
        better = expected > best[open_rows]
        improved = open_rows[better]
        best[improved] = expected[better]
        answers[improved] = 0
        answers[improved[:, None], top[better]] = 1
        # Gains only shrink as k grows, so their total bounds every larger answer.
        promising = gains.sum(axis=1) > best[open_rows]
        open_rows, by_size = open_rows[promising], by_size[:, promising]
        if not len(open_rows):
            break
    return answers
