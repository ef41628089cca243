"""What a run says in words beside its scores."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from teamstack.choices import CHOICES_FILE
from teamstack.errors import count, some
from teamstack_stacking.holdout import OOF_STACK
from teamstack_stacking.pooling import anyone_has
from teamstack_stacking.priors import target_prior

if TYPE_CHECKING:
    from teamstack.competition import Competition
    from teamstack.models import Model
    from teamstack.validation import Team
    from teamstack_stacking.decisions.choice import Decision
    from teamstack_stacking.ensemble import Fitted
    from teamstack_stacking.scored_rows import Split


def still_done(competition: Competition, decision: Decision) -> str:
    """Why a submission that fell back to the plain mean need not score as the plain mean does."""
    steps = {
        "moved to the class mix that is scored": target_prior(competition) is not None,
        "calibrated": competition.metric.kind != "auc_macro",
        f"decided by another rule ({decision.name})": decision.name != decision.table[0].name,
    }
    done = " and ".join(step for step, taken in steps.items() if taken)
    return f" That mean is still {done}, which is why its score can differ from the untouched mean's." if done else ""


def notes_on(
    competition: Competition, team: Team, models: list[Model], split: Split, fitted: Fitted, hidden: list[str]
) -> list[str]:
    """`hidden` names the models that were given the test set's gaps."""
    kind, other = ("oof", "holdout") if split == "train" else ("holdout", "train")
    with_oof = [model.name for model in models if model.oof]
    notes = [f"Warning: {warning}".replace(f"{competition.root}{os.sep}", "") for warning in team.warnings]
    lacking = (~anyone_has(model.test.values for model in models if model.test)).sum()
    if lacking:
        notes.append(f"No model had {count(int(lacking), 'test image')}; they are answered from the class frequencies.")
    if len(models) < len(team.models):
        notes.append(
            f"Using {len(models)} of {len(team.models)} models: those with {kind} files. Models can be blended only on"
            f" rows that all of them predicted. `score_on: {other}` in {CHOICES_FILE} scores on the other rows."
        )
    if OOF_STACK in fitted.weights:
        stacked = some(with_oof, 4)
        notes.append(f"One more candidate in the selection is the {OOF_STACK} of {stacked}.")
    if hidden:
        notes.append(
            f"Test images are missing from {some(hidden, 4)}. Scored rows were hidden from each to match, so the"
            " ensemble and its scores allow for that."
        )
    if competition.choices.second_level and not with_oof:
        notes.append(f"`second_level` in {CHOICES_FILE} was not used: it needs models with out-of-fold files.")
    if competition.test_prior is not None:
        notes.append("Scores weigh the rows so that their class mix is that of `test_prior`.")
    return notes
