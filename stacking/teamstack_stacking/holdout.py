"""The ensemble for a team that shares a holdout: greedy selection, and its challengers.

A holdout is small, so nothing is fitted for a single class, and the holdout is split into
folds of its own so that the selection is scored on rows that it did not see.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from teamstack_stacking import greedy, priors
from teamstack_stacking.calibration import Calibration
from teamstack_stacking.ensemble import PLAIN_MEAN, ByModel, Ensemble, Fitted, target_prior, training_mix
from teamstack_stacking.numerics import in_parallel
from teamstack_stacking.pooling import Pool, average, temper
from teamstack_stacking.result import GreedyStep
from teamstack_stacking.scoring import ALL_ROWS, Judge, standard_errors_ahead

if TYPE_CHECKING:
    from teamstack.competition import Competition
    from teamstack.tasks import Task

OOF_STACK = "out-of-fold stack"
# Standard errors by which a selection must lead the plain mean.
MIN_LEAD = 1.0
# The inverse temperatures tried for each model, as powers of two.
LOG_SHARPNESS = np.linspace(-1.5, 1.5, 7)


@dataclass(frozen=True)
class Candidates:
    """The models, each moved to the test set's class mix, and the stack of those with folds."""

    models: list[str]
    prior_factors: np.ndarray | None  # (models, classes)
    stack: Ensemble | None  # makes its own correction
    fallback: np.ndarray

    def arrays(self, predictions: ByModel, task: Task) -> list[np.ndarray]:
        arrays = [predictions[name] for name in self.models]
        if self.prior_factors is not None:
            arrays = list(map(priors.shift, arrays, self.prior_factors))
        return arrays if self.stack is None else [*arrays, self.stack.predict(predictions, task)]


@dataclass(frozen=True)
class HoldoutEnsemble:
    candidates: Candidates
    pool: Pool
    calibration: Calibration

    def predict(self, predictions: ByModel, task: Task) -> np.ndarray:
        return self.combine(self.candidates.arrays(predictions, task), task)

    def combine(self, arrays: list[np.ndarray], task: Task) -> np.ndarray:
        return self.calibration.apply(self.pool.apply(arrays, self.candidates.fallback, task), task)


def fit_holdout_ensemble(
    competition: Competition, holdout: ByModel, exponents: dict[str, float], stack: Ensemble | None, judge: Judge
) -> Fitted:
    """`exponents` give each model's implied prior, where the class mix is to be corrected."""
    task, prior, mix = competition.task, target_prior(competition), training_mix(competition)
    factors = None if prior is None else np.array([prior / mix ** exponents[name] for name in holdout])
    candidates = Candidates(list(holdout), factors, stack, mix if prior is None else prior.astype(np.float32))
    names = [*holdout, *([] if stack is None else [OOF_STACK])]
    arrays = candidates.arrays(holdout, task)
    mean = average(arrays[: len(holdout)], candidates.fallback)
    # For the search alone, the other models stand in for one that lacks an image.
    filled = [np.where(np.isnan(values), mean, values) if np.isnan(values[:, 0]).any() else values for values in arrays]
    losses = np.stack(in_parallel(lambda values: _losses_by_sharpness(values, judge, task), filled))
    fitting = judge.fitting_rows()

    def fit_without(fold: int) -> tuple[dict[str, HoldoutEnsemble], dict[str, np.ndarray], list[greedy.Move]]:
        rows, held_out = fitting[fold], judge.folds == fold
        seen = [values[rows] for values in filled]
        pools, moves = _pools(seen, len(holdout), _best_sharpness(losses[..., rows].sum(axis=2)), judge.on(rows), task)
        ensembles = {}
        for name, pool in pools.items():
            pooled = pool.apply(seen, candidates.fallback, task)
            calibration = Calibration.fit(pooled, judge.targets[rows], per_class=False)
            ensembles[name] = HoldoutEnsemble(candidates, pool, calibration)
        unseen = [values[held_out] for values in arrays]
        return ensembles, {name: each.combine(unseen, task) for name, each in ensembles.items()}, moves

    fits = dict(zip(fitting, in_parallel(fit_without, fitting, "Selecting models"), strict=True))
    ensembles, _, moves = fits[ALL_ROWS]
    cross_fitted = {name: np.empty_like(mean) for name in ensembles}
    for fold, (_, predicted, _) in fits.items():
        for name, values in predicted.items():
            cross_fitted[name][judge.folds == fold] = values

    merits = {name: _merit(values, judge, task) for name, values in cross_fitted.items()}
    probabilities = np.empty_like(mean)
    for fold, rows in fitting.items():
        probabilities[judge.folds == fold] = cross_fitted[_choose(merits, judge, rows)[0]][judge.folds == fold]
    method, verdict = _choose(merits, judge, fitting[ALL_ROWS])

    stages = {} if prior is None else {"class mix corrected": judge.plain_contributions(mean)}
    alone = {name: judge.plain_contributions(values) for name, values in cross_fitted.items()}
    return Fitted(
        ensembles[method],
        probabilities,
        stages | {"selection": judge.plain_contributions(probabilities)},
        candidates=judge.compared(alone, alone[PLAIN_MEAN]),
        method=method,
        weights=dict(
            zip(names, (ensembles[method].pool.weights / ensembles[method].pool.weights.sum()).tolist(), strict=True)
        ),
        verdict=verdict,
        greedy_path=[GreedyStep("add" if m.change > 0 else "remove", names[m.model], m.objective) for m in moves],
    )


def _pools(
    arrays: list[np.ndarray], n_models: int, sharpness: np.ndarray, judge: Judge, task: Task
) -> tuple[dict[str, Pool], list[greedy.Move]]:
    """Each way to combine the candidates, and the moves of the plain greedy selection."""

    def outcomes(arrays: list[np.ndarray]) -> greedy.Outcomes:
        return greedy.Outcomes.of(arrays, judge.targets, task.name == "multiclass", judge.weights)

    plain = outcomes(arrays)
    counts, moves = greedy.select(plain)
    tempered = outcomes([temper(values, each, task) for values, each in zip(arrays, sharpness, strict=True)])
    bagged = greedy.select_bagged(tempered)
    pools = {
        PLAIN_MEAN: Pool((np.arange(len(arrays)) < n_models).astype(float)),
        "greedy": Pool(counts),
        "greedy with temperatures": Pool(greedy.select(tempered)[0], sharpness),
        "bagged greedy": Pool(bagged, sharpness),
        "geometric mean": Pool(bagged, sharpness, geometric=True),
    }
    return pools, moves


def _losses_by_sharpness(probabilities: np.ndarray, judge: Judge, task: Task) -> np.ndarray:
    """(sharpnesses, rows), from which each fold reads its own temperature."""
    logits = task.logits(probabilities)
    losses = np.stack([task.loss(judge.targets, task.link(np.float32(2**power) * logits)) for power in LOG_SHARPNESS])
    return losses if judge.weights is None else losses * judge.weights


def _best_sharpness(losses: np.ndarray) -> np.ndarray:
    """For each model, the lowest point of a parabola through its best three losses."""
    middle = losses.argmin(axis=1).clip(1, len(LOG_SHARPNESS) - 2)
    left, centre, right = (losses[np.arange(len(losses)), middle + side] for side in (-1, 0, 1))
    offsets = ((left - right) / (2 * np.maximum(left - 2 * centre + right, 1e-9))).clip(-1, 1)
    return 2 ** (LOG_SHARPNESS[middle] + offsets * (LOG_SHARPNESS[1] - LOG_SHARPNESS[0]))


def _merit(probabilities: np.ndarray, judge: Judge, task: Task) -> np.ndarray:
    """Each row's part in the greedy objective, which is far less noisy than accuracy alone."""
    right = task.decide(probabilities) == judge.targets
    accuracy = right.all(axis=1) if task.name == "multiclass" else right.mean(axis=1)
    merit = greedy.ACCURACY_WEIGHT * accuracy - task.loss(judge.targets, probabilities)
    return merit if judge.weights is None else merit * judge.weights


def _choose(merits: dict[str, np.ndarray], judge: Judge, rows: np.ndarray) -> tuple[str, str]:
    best = max((name for name in merits if name != PLAIN_MEAN), key=lambda name: merits[name][rows].sum())
    lead = standard_errors_ahead((merits[best] - merits[PLAIN_MEAN])[rows], judge.units[rows])
    finding = f"the best selection ({best}) leads the plain mean by {max(lead, 0):.1f} standard errors"
    if lead < MIN_LEAD:
        return (
            PLAIN_MEAN,
            f"Fell back to the plain mean, calibrated: on rows it did not see, {finding}, and needs {MIN_LEAD}.",
        )
    return best, f"On rows it did not see, {finding}."
