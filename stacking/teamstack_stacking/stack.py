"""From a checked team to the result of a run and the recipe behind its submission."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from teamstack.choices import CHOICES_FILE
from teamstack.errors import DataError, Problem, some
from teamstack_stacking import priors
from teamstack_stacking.decisions.choice import choose_rule
from teamstack_stacking.decisions.rules import decide_in_parallel
from teamstack_stacking.ensemble import PLAIN_MEAN, ByModel, Fitted, PlainMean
from teamstack_stacking.gaps import with_gaps_of
from teamstack_stacking.holdout import fit_holdout_ensemble
from teamstack_stacking.notes import notes_on, still_done
from teamstack_stacking.numerics import in_parallel
from teamstack_stacking.oof_stack import fit_oof_stack
from teamstack_stacking.pooling import average, rows_present
from teamstack_stacking.priors import target_prior, training_mix
from teamstack_stacking.record import Recipe
from teamstack_stacking.result import ModelResult, Score, ScoredRows, StackResult
from teamstack_stacking.scored_rows import Split, judge_for, scored_split
from teamstack_stacking.scoring import ALL_ROWS, Judge

if TYPE_CHECKING:
    from teamstack.competition import Competition
    from teamstack.models import Model
    from teamstack.validation import Team


def stack_team(competition: Competition, team: Team) -> tuple[StackResult, Recipe]:
    task, metric, fallback = competition.task, competition.metric, training_mix(competition)
    split, models, left_out = _enrol(competition, team)
    handed_in, test = _arrays(models, "oof" if split == "train" else "holdout"), _arrays(models, "test")
    oof, holdout = (with_gaps_of(test, _arrays(models, kind)) for kind in ("oof", "holdout"))
    scored = oof if split == "train" else holdout
    hidden = [name for name in scored if scored[name] is not handed_in[name]]
    judge = judge_for(competition, split)
    exponents = _prior_exponents(competition, handed_in, judge)
    fitted = _fit(competition, oof, holdout, test, split, exponents, judge)

    mean = PlainMean(list(scored), fallback)
    mean_probabilities = mean.predict(scored, task)
    decision = choose_rule(competition, fitted.probabilities, mean_probabilities, judge, per_class=split == "train")
    ensemble, method, weights, verdict = fitted.ensemble, fitted.method, fitted.weights, fitted.verdict
    if method == PLAIN_MEAN:
        verdict += still_done(competition, decision)
    if decision.mean_wins:
        ensemble, method = mean, PLAIN_MEAN
        weights = {PLAIN_MEAN: 1.0} if split == "train" else dict.fromkeys(scored, 1 / len(scored))
        verdict = f"Fell back to the plain mean: it leads the cross-fitted stack in {metric.name} beyond noise."
    test_probabilities = ensemble.predict(test, task)

    own_scores, best_single, best_contributions = _single_models(handed_in, scored, fallback, judge)
    stages = {"best single model": best_contributions, PLAIN_MEAN: judge.plain_contributions(mean_probabilities)}
    stages |= fitted.stages | {"submission": (submission := judge.contributions(decision.answers))}
    steps, before = list[Score](), best_contributions
    for name, contributions in stages.items():
        steps += judge.compared({name: contributions}, before)
        before = contributions

    holdout_score = None
    if split == "train" and all(model.holdout for model in models):
        answers = decide_in_parallel(decision.rule, ensemble.predict(holdout, task), metric)
        second_judge = judge_for(competition, "holdout")
        holdout_score = second_judge.interval(second_judge.contributions(answers))

    result = StackResult(
        competition=competition.config.name,
        metric=metric.name,
        greater_is_better=metric.greater_is_better,
        rows=ScoredRows(split, competition.ids(split), judge.targets, judge.folds, judge.groups, judge.weights),
        judge=judge,
        models=[
            ModelResult(m.name, m.member, own_scores[m.name], handed_in[m.name], test[m.name], exponents.get(m.name))
            for m in models
        ],
        probabilities=mean_probabilities if decision.mean_wins else fitted.probabilities,
        answers=decision.answers,
        test_probabilities=test_probabilities,
        test_answers=decide_in_parallel(decision.rule, test_probabilities, metric),
        steps=steps,
        versus_mean=judge.interval(submission - stages[PLAIN_MEAN]),
        versus_best_single=judge.interval(submission - best_contributions),
        best_single=best_single,
        candidates=fitted.candidates,
        rules=decision.table,
        rule=decision.name,
        method=method,
        weights=weights,
        fell_back=method == PLAIN_MEAN,
        verdict=verdict,
        greedy_path=fitted.greedy_path,
        holdout_score=holdout_score,
        pending={model.name: f"{len(model.folds_done)} of {competition.n_folds} folds" for model in team.pending},
        left_out=left_out,
        notes=notes_on(competition, team, models, split, fitted, hidden),
    )
    return result, Recipe(list(competition.classes), task.name, metric.name, list(test), ensemble, decision.rule)


def _enrol(competition: Competition, team: Team) -> tuple[Split, list[Model], dict[str, str]]:
    """The rows to score on, the models that predicted them, and why any other is left out."""
    split = scored_split(competition, team.models)
    kind = "oof" if split == "train" else "holdout"
    models = [model for model in team.models if getattr(model, kind)]
    if not team.models:
        waiting = f" Pending: {some([model.name for model in team.pending], 8)}." if team.pending else ""
        raise DataError(f"no model is finished yet.{waiting} Add one with `teamstack train` or `teamstack import`.")
    if not models:
        raise DataError(Problem(CHOICES_FILE, f"`score_on` is {split}, and no model has a {kind} file", "Take it out."))
    reason = f"it has no {kind} file, so it cannot be compared with the others; add one"
    left_out = dict.fromkeys(team.left_out, f"named under `leave_out` in {CHOICES_FILE}")
    return split, models, left_out | {model.name: reason for model in team.models if not getattr(model, kind)}


def _arrays(models: list[Model], kind: str) -> dict[str, np.ndarray]:
    return {model.name: getattr(model, kind).values for model in models if getattr(model, kind)}


def _prior_exponents(competition: Competition, scored: ByModel, judge: Judge) -> dict[str, float]:
    if target_prior(competition) is None:
        return {}
    trained_on = training_mix(competition)

    def estimate(values: np.ndarray) -> float:
        return priors.implied_exponent(values, judge.targets, trained_on, judge.weights)

    return dict(zip(scored, in_parallel(estimate, scored.values()), strict=True))


def _fit(
    competition: Competition,
    oof: ByModel,
    holdout: ByModel,
    test: ByModel,
    split: Split,
    exponents: dict[str, float],
    judge: Judge,
) -> Fitted:
    stack = None
    if oof:
        train_judge = judge if split == "train" else judge_for(competition, "train")
        stack = fit_oof_stack(competition, oof, test, train_judge)
        if split == "train":
            return stack
    return fit_holdout_ensemble(competition, holdout, exponents, stack.ensemble if stack else None, judge)


def _single_models(
    handed_in: ByModel, scored: ByModel, fallback: np.ndarray, judge: Judge
) -> tuple[dict[str, float], str, np.ndarray]:
    """Each model's score on the rows it has, the best model, and the best's contributions as other folds pick it."""

    def alone(values: np.ndarray) -> np.ndarray:
        return judge.plain_contributions(values if rows_present(values).all() else average([values], fallback))

    def measure(name: str) -> tuple[float, np.ndarray]:
        contributions, known = alone(scored[name]), rows_present(handed_in[name])
        if rows_present(scored[name]).all():
            return float(contributions.mean()), contributions
        return judge.on(known).plain_score(handed_in[name][known]), contributions

    scores, by_model = zip(*in_parallel(measure, scored, "Scoring the models"), strict=True)
    contributions, arrays = np.stack(by_model), list(scored.values())
    picks = {
        fold: (judge.sign * contributions[:, rows].sum(axis=1)).argmax() for fold, rows in judge.fitting_rows().items()
    }
    picked = np.empty_like(arrays[0])
    for fold, pick in picks.items():
        picked[judge.folds == fold] = arrays[pick][judge.folds == fold]
    return dict(zip(scored, scores, strict=True)), list(scored)[picks[ALL_ROWS]], alone(picked)
