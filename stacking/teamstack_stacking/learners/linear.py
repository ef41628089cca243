"""The linear second level: one weighting of the models, then each class's departures from it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from teamstack_stacking.cells import MEAN_LOGIT, N_SUMMARIES, POOLING_GAP, Cells
from teamstack_stacking.logistic import class_bounds, fit_corrections
from teamstack_stacking.numerics import sigmoid, unfitted


@dataclass
class Linear:
    n_classes: int
    n_components: int
    shared: np.ndarray = field(default_factory=unfitted)
    by_class: np.ndarray = field(default_factory=unfitted)

    def fit(self, cells: Cells, targets: np.ndarray) -> Self:
        n_models = len(cells.deviations)
        summaries = cells.table[[MEAN_LOGIT, POOLING_GAP]]
        self.shared = fit_corrections(
            np.vstack([np.ones_like(cells.base), summaries, cells.deviations]).T,
            targets,
            cells.base,
            groups=np.repeat([0, 1, 2, 3], [1, 1, 1, n_models]),
            scales=[0.5, 0.3, 0.3, 0.5 / n_models],
        )[0].astype(np.float32)

        logits = self._shared_logits(cells)
        details = cells.table[N_SUMMARIES:]
        self.by_class = fit_corrections(
            np.vstack([np.ones_like(logits), logits, details]).T,
            targets,
            logits,
            groups=np.repeat([0, 1, 2, 3], [1, 1, self.n_components, len(details) - self.n_components]),
            scales=[0.2, 0.05, 0.03, 0.03],
            bounds=class_bounds(cells.classes, self.n_classes),
        ).T.astype(np.float32, "C")
        return self

    def _shared_logits(self, cells: Cells) -> np.ndarray:
        summaries = self.shared[1:3] @ cells.table[[MEAN_LOGIT, POOLING_GAP]]
        return cells.base + self.shared[0] + summaries + self.shared[3:] @ cells.deviations

    def logits(self, cells: Cells) -> np.ndarray:
        shared = self._shared_logits(cells)
        own = self.by_class.take(cells.classes, axis=1)
        details = np.einsum("fc,fc->c", own[2:], cells.table[N_SUMMARIES:])
        return shared + own[0] + own[1] * shared + details

    def predict_proba(self, cells: Cells) -> np.ndarray:
        return sigmoid(self.logits(cells))
