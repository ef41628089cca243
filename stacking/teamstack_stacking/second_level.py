"""Fit every second-level model once for each fold, and once on all rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from teamstack_stacking.cells import Cells, Featurizer
from teamstack_stacking.learners import Learner
from teamstack_stacking.learners.linear import Linear
from teamstack_stacking.numerics import blocks_of, in_parallel, row_blocks, sigmoid, thin
from teamstack_stacking.scoring import ALL_ROWS

if TYPE_CHECKING:
    from teamstack.tasks import Task

# Beyond this logit (one chance in 250) the linear model's word stands: most cells lie there,
# and they hold too few surprises for a flexible model to learn from.
DOUBT = 5.5

LearnerFactory = Callable[[], Learner]


@dataclass(frozen=True)
class Opinions:
    """What the plain mean, the linear model and each other learner say about some rows."""

    mean: np.ndarray
    linear: np.ndarray
    doubtful: np.ndarray  # flat indices of the cells on which the other learners were asked
    departures: np.ndarray  # (other learners, doubtful cells): their probability minus the linear

    def blend(self, weights: np.ndarray, task: Task) -> np.ndarray:
        weights = weights.astype(np.float32)
        if weights[0] == 1:
            return self.mean
        blended = (1 - weights[0]) * self.linear
        blended.ravel()[self.doubtful] += weights[2:] @ self.departures
        for block in blocks_of(blended):
            blended[block] = task.normalise((blended[block] + weights[0] * self.mean[block]).clip(0, 1))
        return blended

    def each(self, task: Task) -> Iterator[np.ndarray]:
        return (self.blend(weights, task) for weights in np.eye(2 + len(self.departures)))

    @classmethod
    def gather(cls, mean: np.ndarray, rows: Sequence[np.ndarray], parts: Sequence[Opinions]) -> Opinions:
        """Opinions on all of `mean`, from opinions on each set of its `rows`."""
        linear, width = np.empty(mean.shape, np.float32), mean.shape[1]
        doubtful = []
        for which, part in zip(rows, parts, strict=True):
            linear[which] = part.linear
            doubtful.append(which[part.doubtful // width] * width + part.doubtful % width)
        departures = np.hstack([part.departures for part in parts])
        return cls(mean, linear, np.concatenate(doubtful), departures)


@dataclass(frozen=True)
class SecondLevel:
    featurizer: Featurizer
    linear: Linear
    others: dict[str, Learner | None]  # None where there was nothing to learn, or no weight

    @classmethod
    def fit(
        cls,
        featurizer: Featurizer,
        cells: Cells,
        targets: np.ndarray,
        factories: Mapping[str, LearnerFactory],
    ) -> SecondLevel:
        linear = Linear(len(featurizer.class_levels), len(featurizer.components)).fit(cells, targets)
        logits = linear.logits(cells)
        doubtful = np.flatnonzero(np.abs(logits) < DOUBT)
        doubtful = thin(doubtful, max(50_000, len(cells) // 2))
        cells, targets = cells.take(doubtful, logits), targets[doubtful]
        learnable = 0 < targets.sum() < len(targets)
        others = {name: make().fit(cells, targets) if learnable else None for name, make in factories.items()}
        return cls(featurizer, linear, others)

    def opinions(
        self,
        predictions: Sequence[np.ndarray],
        mean: np.ndarray,
        rows: np.ndarray,
        smoothing: np.ndarray | None = None,
    ) -> Opinions:
        blocks = [rows[block] for block in row_blocks(len(rows), mean.shape[1], 1 << 15)]
        linear, doubtful, asked, start = [], [], [], 0
        for block in blocks:
            cells = self.featurizer.cells(predictions, mean, block, smoothing=smoothing)
            logits = self.linear.logits(cells)
            which = np.flatnonzero(np.abs(logits) < DOUBT)
            linear.append(sigmoid(logits))
            doubtful.append(start + which)
            asked.append(cells.take(which, logits))
            start += len(cells)
        cells = Cells.join(asked)
        departures = np.zeros((len(self.others), len(cells)), np.float32)
        for departure, learner in zip(departures, self.others.values(), strict=True):
            if learner is not None and len(cells):
                departure[:] = learner.predict_proba(cells) - sigmoid(cells.base)
        probabilities = np.concatenate(linear).reshape(len(rows), -1)
        return Opinions(mean[rows], probabilities, np.concatenate(doubtful), departures)

    def opinions_on_all(
        self, predictions: Sequence[np.ndarray], mean: np.ndarray, smoothing: np.ndarray | None
    ) -> Opinions:
        every = np.arange(len(mean))
        rows = [every[block] for block in row_blocks(len(mean), mean.shape[1], 1 << 18)]
        parts = in_parallel(lambda block: self.opinions(predictions, mean, block, smoothing), rows, "Predicting")
        return Opinions.gather(mean, rows, parts)


def cross_fit(
    predictions: Sequence[np.ndarray],
    mean: np.ndarray,
    targets: np.ndarray,
    folds: np.ndarray,
    sample: tuple[np.ndarray, np.ndarray],
    factories: Mapping[str, LearnerFactory],
) -> tuple[Opinions, SecondLevel]:
    """Out-of-fold opinions, and the second level fitted on all rows. It learns from `sample`."""
    featurizer = Featurizer.fit(predictions, mean)
    cells = featurizer.cells(predictions, mean, *sample)
    truth, cell_folds = targets[sample], folds[sample[0]]
    held_out = {fold: np.flatnonzero(folds == fold) for fold in np.unique(folds)}

    def fit_without(fold: int) -> SecondLevel:
        kept = np.flatnonzero(cell_folds != fold)
        return SecondLevel.fit(featurizer, cells.take(kept), truth[kept], factories)

    def work(fold: int) -> tuple[SecondLevel | None, Opinions | None]:
        fitted = fit_without(fold)
        if fold not in held_out:
            return fitted, None
        return None, fitted.opinions(predictions, mean, held_out[fold])

    (final, _), *by_fold = in_parallel(work, [ALL_ROWS, *held_out], "Fitting the second level")
    assert final is not None
    parts = [part for _, part in by_fold if part is not None]
    return Opinions.gather(mean, list(held_out.values()), parts), final
