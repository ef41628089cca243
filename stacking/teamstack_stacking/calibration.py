"""Platt scaling shared by all classes, then as much for each class as its examples support."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from teamstack_stacking.cells import cell_budget, sample_cells
from teamstack_stacking.logistic import class_bounds, fit_corrections
from teamstack_stacking.numerics import logit, sigmoid

if TYPE_CHECKING:
    from teamstack.tasks import Task

# Calibration never reverses an order: on noise, a negative slope would only fit the folds.
MIN_SLOPE = 0.01


@dataclass(frozen=True)
class Calibration:
    intercepts: np.ndarray
    slopes: np.ndarray

    @classmethod
    def fit(cls, probabilities: np.ndarray, targets: np.ndarray, per_class: bool) -> Calibration:
        rows, classes = sample_cells(probabilities, cell_budget(len(targets)))
        logits, truth = logit(probabilities[rows, classes]), targets[rows, classes]

        def line(logits: np.ndarray, scales: list[float], bounds: np.ndarray | None) -> np.ndarray:
            features = np.stack([np.ones_like(logits), logits]).T
            fitted = fit_corrections(features, truth, logits, groups=np.arange(2), scales=scales, bounds=bounds)
            fitted[:, 1] = np.maximum(1 + fitted[:, 1], MIN_SLOPE)
            return fitted.T.astype(np.float32)

        intercepts, slopes = line(logits, [0.3, 0.2], None)
        if per_class:
            bounds = class_bounds(classes, targets.shape[1])
            own_intercepts, own_slopes = line(intercepts + slopes * logits, [0.1, 0.03], bounds)
            intercepts, slopes = own_intercepts + own_slopes * intercepts, own_slopes * slopes
        return cls(intercepts, slopes)

    def apply(self, probabilities: np.ndarray, task: Task) -> np.ndarray:
        return task.normalise(sigmoid(self.intercepts + self.slopes * logit(probabilities)))
