"""Which labelled rows a team is scored on, and the judge of those rows. `stack` and `board` share both."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from teamstack.errors import DataError, Problem, count
from teamstack.folds import make_folds
from teamstack_stacking import priors
from teamstack_stacking.scoring import Judge

if TYPE_CHECKING:
    from teamstack.competition import Competition
    from teamstack.models import Model

HOLDOUT_FOLDS = 5
Split = Literal["train", "holdout"]


def scored_split(competition: Competition, models: list[Model]) -> Split:
    """The rows that the most models predicted, so that one newcomer does not push the rest of the team out."""
    with_oof, with_holdout = sum(bool(model.oof) for model in models), sum(bool(model.holdout) for model in models)
    on_train = with_oof == len(models) or with_oof > with_holdout
    return competition.choices.score_on or ("train" if on_train else "holdout")


def judge_for(competition: Competition, split: Split) -> Judge:
    """The metric on a split, with its folds, its groups and the weights of the class mix to decide for."""
    labels = competition.train if split == "train" else competition.holdout
    assert labels is not None
    if split == "train":
        folds = competition.folds
    elif len(labels) < HOLDOUT_FOLDS:
        message = f"the holdout has {count(len(labels), 'row')}, too few to score an ensemble on"
        raise DataError(Problem(str(competition.config.holdout_labels), message, "Hold out more, or take it out."))
    else:
        folds = make_folds(labels, HOLDOUT_FOLDS, competition.config.seed)
    prior = priors.target_prior(competition)
    weights = None if prior is None else priors.row_weights(labels.targets, prior)
    return Judge(competition.metric, labels.targets, folds, labels.groups, weights)
