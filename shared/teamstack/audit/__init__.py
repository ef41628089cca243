"""Name the prediction files that fit the schema and would still sink the stack.

A file fails only when undoing the suspected mistake repairs it, or when it alone contradicts three
or more models that agree. Anything less is a warning.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING

from teamstack.audit.columns import check_labelled_columns, check_test_columns
from teamstack.audit.constants import check_constants
from teamstack.audit.copies import check_copies
from teamstack.audit.evidence import Dossier, Finding, Sample, Sheet
from teamstack.audit.leaks import check_leaks
from teamstack.audit.links import check_double_links
from teamstack.audit.mix import Mixes
from teamstack.audit.rows import check_rows
from teamstack.audit.scales import check_scales
from teamstack.audit.unskilled import check_unskilled
from teamstack.errors import Problem
from teamstack.progress import track

if TYPE_CHECKING:
    from teamstack.competition import Competition
    from teamstack.models import Model

__all__ = ["audit"]

_SPLITS = {"oof": "train", "holdout": "holdout", "test": "test"}


def audit(competition: Competition, models: list[Model]) -> list[Problem]:
    """The problems of these finished, schema-valid models, but for those accepted by name."""
    samples = {
        kind: Sample(competition, split)
        for kind, split in _SPLITS.items()
        if any(getattr(model, kind) for model in models)
    }
    accepted = {model.name for model in models if competition.choices.accepts(model.name)}
    # Of two copies the later is named, so an accepted model goes last.
    team = [Dossier(model, samples) for model in sorted(models, key=lambda m: m.name in accepted)]
    for check in track(_checks(competition, team, list(samples)), "Auditing, step"):
        check()
    return [
        _problem(sheet, finding)
        for dossier in team
        if dossier.name not in accepted
        for sheet in dossier.sheets.values()
        for finding in sheet.findings
    ]


def _checks(competition: Competition, team: list[Dossier], kinds: list[str]) -> list[Callable[[], None]]:
    """From the surest to the subtlest: a file that is found faulty is no witness in the later ones."""
    labelled = [kind for kind in kinds if kind != "test"]
    mixes = cache(lambda: Mixes(team))
    return [
        *(partial(check_copies, team, kind) for kind in kinds),
        partial(check_double_links, team, competition.task.name == "multiclass"),
        *(partial(check_constants, team, kind, competition.train.targets) for kind in kinds),
        *(partial(check, team, kind) for kind in labelled for check in (check_labelled_columns, check_rows)),
        partial(check_test_columns, team),
        partial(check_rows, team, "test"),
        *(partial(check_unskilled, team, kind) for kind in labelled),
        lambda: check_leaks(team, mixes()),
        lambda: check_scales(team, "test", mixes(), competition.task),
        lambda: check_scales(team, "holdout", mixes(), competition.task),
    ]


def _problem(sheet: Sheet, finding: Finding) -> Problem:
    remedy = f"{finding.remedy} If it is right, list {sheet.model.name} under `accept` in stacking.yaml."
    return Problem(sheet.predictions.file, finding.message, remedy, warning=not finding.proven)
