"""The ensemble for a team that shares a holdout: greedy selection, and its challengers.

A holdout is small, so nothing is fitted for a single class, and the holdout is split into
folds of its own so that the selection is scored on rows that it did not see.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from teamstack_stacking import greedy, priors
from teamstack_stacking.calibration import Calibration
from teamstack_stacking.ensemble import PLAIN_MEAN, ByModel, Ensemble, Fitted, target_prior, training_mix
from teamstack_stacking.numerics import in_parallel
from teamstack_stacking.pooling import Pool, average, temper
from teamstack_stacking.result import GreedyStep
from teamstack_stacking.scoring import Judge, standard_errors_ahead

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


@dataclass(frozen=True)
class _Fit:
    """Every method, fitted without some folds."""

    ensembles: dict[str, HoldoutEnsemble]
    moves: list[greedy.Move]
    predicted: dict[str, np.ndarray]  # for the folds left out
    merits: dict[str, np.ndarray]  # for all rows; zero for those that it was fitted on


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
    folds = np.unique(judge.folds).tolist()

    def fit_without(left_out: tuple[int, ...]) -> _Fit:
        held_out = np.isin(judge.folds, left_out)
        sharpness = _best_sharpness(losses[..., ~held_out].sum(axis=2))
        seen, unseen = [values[~held_out] for values in filled], [values[held_out] for values in arrays]
        ensembles, moves = _ensembles(candidates, seen, sharpness, judge.on(~held_out), task)
        predicted = {name: ensemble.combine(unseen, task) for name, ensemble in ensembles.items()}
        merits = {name: np.zeros(len(mean)) for name in ensembles}
        for name, values in predicted.items():
            merits[name][held_out] = _merit(values, judge.on(held_out), task)
        return _Fit(ensembles, moves, predicted, merits)

    # A fold's method is chosen by fits that leave out both it and the fold that scores them.
    subsets = [(), *combinations(folds, 1), *combinations(folds, 2)]
    fits = dict(zip(subsets, in_parallel(fit_without, subsets, "Selecting models"), strict=True))
    ensembles, moves = fits[()].ensembles, fits[()].moves

    def choose_without(*left_out: int) -> tuple[str, str]:
        inner = [fits[tuple(sorted((*left_out, fold)))] for fold in folds if fold not in left_out]
        merits = {name: np.sum([fit.merits[name] for fit in inner], axis=0) for name in ensembles}
        return _choose(merits, judge, ~np.isin(judge.folds, left_out))

    probabilities, cross_fitted = np.empty_like(mean), {name: np.empty_like(mean) for name in ensembles}
    for fold in folds:
        predicted = fits[(fold,)].predicted
        probabilities[judge.folds == fold] = predicted[choose_without(fold)[0]]
        for name, values in predicted.items():
            cross_fitted[name][judge.folds == fold] = values
    method, verdict = choose_without()
    weights = ensembles[method].pool.weights

    stages = {} if prior is None else {"class mix corrected": judge.plain_contributions(mean)}
    alone = {name: judge.plain_contributions(values) for name, values in cross_fitted.items()}
    return Fitted(
        ensembles[method],
        probabilities,
        stages | {"selection": judge.plain_contributions(probabilities)},
        candidates=judge.compared(alone, alone[PLAIN_MEAN]),
        method=method,
        weights=dict(zip(names, (weights / weights.sum()).tolist(), strict=True)),
        verdict=verdict,
        greedy_path=[GreedyStep("add" if m.change > 0 else "remove", names[m.model], m.objective) for m in moves],
    )


def _ensembles(
    candidates: Candidates, arrays: list[np.ndarray], sharpness: np.ndarray, judge: Judge, task: Task
) -> tuple[dict[str, HoldoutEnsemble], list[greedy.Move]]:
    """Each way to combine the candidates, and the moves of the plain greedy selection."""
    tempered = [temper(values, each, task) for values, each in zip(arrays, sharpness, strict=True)]
    plain_outcomes, tempered_outcomes = (
        greedy.Outcomes.of(each, judge.targets, task.name == "multiclass", judge.weights) for each in (arrays, tempered)
    )
    counts, moves = greedy.select(plain_outcomes)
    bagged = greedy.select_bagged(tempered_outcomes)
    pools = {
        PLAIN_MEAN: Pool((np.arange(len(arrays)) < len(candidates.models)).astype(float)),
        "greedy": Pool(counts),
        "greedy with temperatures": Pool(greedy.select(tempered_outcomes)[0], sharpness),
        "bagged greedy": Pool(bagged, sharpness),
        "geometric mean": Pool(bagged, sharpness, geometric=True),
    }
    ensembles = {}
    for name, pool in pools.items():
        if pool.sharpness is None or pool.geometric:
            pooled = pool.apply(arrays, candidates.fallback, task)
        else:  # The tempering is done already.
            pooled = average(tempered, candidates.fallback, pool.weights)
        ensembles[name] = HoldoutEnsemble(candidates, pool, Calibration.fit(pooled, judge.targets, per_class=False))
    return ensembles, moves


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
