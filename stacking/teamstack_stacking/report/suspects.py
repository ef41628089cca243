"""The labels that the ensemble, which never saw them, disputes most."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from teamstack.image_paths import find_images
from teamstack_stacking.numerics import in_parallel, row_blocks
from teamstack_stacking.report.charts import data_address

if TYPE_CHECKING:
    from teamstack.competition import Competition
    from teamstack_stacking.result import StackResult

Thumbnail = Callable[[Path], bytes | None]

SUSPECTS_SHOWN = 24
# A label is disputed when the ensemble favours another answer by this much probability.
MIN_LEAD = 0.5


@dataclass(frozen=True)
class Suspect:
    id: str
    labels: list[str]
    disputed: str  # the class that the ensemble would add, or take away
    labelled: bool  # whether the row has that class now
    probability: float
    picture: str | None


@dataclass(frozen=True)
class Suspects:
    shown: list[Suspect]
    total: int


def suspects(result: StackResult, competition: Competition, thumbnail: Thumbnail | None) -> Suspects:
    targets, probabilities, classes = result.rows.targets, result.probabilities, competition.classes
    leads, disputed = np.empty(len(targets)), np.empty(len(targets), np.intp)
    for block in row_blocks(*targets.shape):
        stated, truth = probabilities[block], targets[block]
        if competition.task.name == "multiclass":
            disputed[block] = stated.argmax(axis=1)
            leads[block] = stated.max(axis=1) - stated[np.arange(len(stated)), truth.argmax(axis=1)]
        else:
            errors = np.abs(stated - truth)
            disputed[block], leads[block] = errors.argmax(axis=1), 2 * errors.max(axis=1) - 1
    doubtful = np.flatnonzero(leads > MIN_LEAD)
    rows = doubtful[np.argsort(-leads[doubtful], kind="stable")[:SUSPECTS_SHOWN]]
    ids = [str(image) for image in result.rows.ids[rows]]
    shown = [
        Suspect(
            image,
            [classes[label] for label in np.flatnonzero(targets[row])],
            classes[column],
            bool(targets[row, column]),
            float(probabilities[row, column]),
            picture,
        )
        for image, row, column, picture in zip(
            ids, rows, disputed[rows], _pictures(ids, result.rows.split, competition, thumbnail), strict=True
        )
    ]
    return Suspects(shown, len(doubtful))


def _pictures(
    ids: Sequence[str], split: str, competition: Competition, thumbnail: Thumbnail | None
) -> list[str | None]:
    """Whoever stacks may have only some of the images, or none."""

    def picture(path: Path | None) -> str | None:
        jpeg = thumbnail(path) if path and thumbnail else None
        return data_address(jpeg, "jpeg") if jpeg else None

    folders = [competition.root / folder for folder in getattr(competition.config, f"{split}_images") or ()]
    return in_parallel(picture, find_images(ids, folders, competition.config.image_pattern))
