"""The part of each file that the checks look at.

The faults sought are wholesale, so a few thousand rows show them as well as a million do. Only
small summaries are kept for each file: the audit's memory does not grow with rows x classes.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from teamstack.audit.statistics import TINY, Array, centred, column_means, correlation, row_products, sum_variance

if TYPE_CHECKING:
    from teamstack.competition import Competition
    from teamstack.models import Model
    from teamstack.predictions import Predictions

FEWEST_ROWS = 20
SKETCH_WIDTH = 32
# A model may fail another only as one of this many that agree.
QUORUM = 3


class Sample:
    """The same rows of one split for every model, evenly drawn and in the competition's order."""

    def __init__(self, competition: Competition, split: str) -> None:
        self.classes = list(competition.classes)
        self.ids = competition.ids(split)
        labels = None if split == "test" else getattr(competition, split)
        self.targets: Array | None = None if labels is None else labels.targets
        self.groups: Array | None = None if labels is None else labels.groups
        self.folds: Array | None = competition.folds if split == "train" else None
        # Rows of one group are alike, so chance strays further. Test rows come in groups too, if unnamed ones.
        groups = competition.train.groups
        self.clumping = 1.0 if groups is None else float(np.sqrt(min(len(groups) / len(np.unique(groups)), 20)))
        random = np.random.default_rng(0)
        width = len(self.classes)
        self._shuffled = random.permutation(len(self.ids))
        self.rows = np.sort(self._shuffled[: int(np.clip(150_000 // width, 2048, 6144))])
        self._signs = random.choice(np.array([-1, 1], np.float32), (width, SKETCH_WIDTH))

    def sketch(self, values: Array) -> Array:
        """Centred rows, of at most 32 numbers: random projection keeps their correlations."""
        return centred(values if values.shape[1] <= SKETCH_WIDTH else values @ self._signs)

    def truth_at(self, rows: Array) -> Array:
        assert self.targets is not None
        return self.targets[rows].astype(np.float32)

    def standard_error(self, terms: Array, rows: Array, variance: float = 0.0) -> float:
        """Of a sum with a term for each of these rows. `variance` is the sum's, where known for unrelated rows."""
        own = variance or sum_variance(terms, None)
        if self.groups is None:
            return float(np.sqrt(own + TINY)) * self.clumping
        return float(np.sqrt(max(own, sum_variance(terms, self.groups[rows])) + TINY))

    def chance(self, values: Array, reference: Array) -> float:
        """The standard deviation of the correlation of two sketches that are unrelated."""
        ours, theirs = values.T @ values, reference.T @ reference
        scale = float(np.trace(ours)) * float(np.trace(theirs)) * len(values)
        return self.clumping * float(np.sqrt((max(float(np.vdot(ours, theirs)), 0) + TINY) / (scale + TINY)))

    @cached_property
    def truth(self) -> Array:
        return self.truth_at(self.rows)

    @cached_property
    def truth_sketch(self) -> Array:
        return self.sketch(self.truth)

    @cached_property
    def rows_with_rare_classes(self) -> Array:
        """The sample, topped up so that each class has enough examples to be judged by."""
        if self.targets is None:
            return self.rows
        places, classes = np.nonzero(self.targets[self._shuffled])
        order = np.argsort(classes, kind="stable")
        seen_before = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
        enough = int(np.clip(4096 // len(self.classes), 8, 128))
        return np.union1d(self.rows, self._shuffled[places[order][seen_before < enough]])


@dataclass(frozen=True)
class Finding:
    message: str
    remedy: str
    proven: bool  # undoing the mistake repairs the file, or it alone contradicts a quorum


class Sheet:
    """One prediction file: a model's values for one split."""

    def __init__(self, model: Model, kind: str, predictions: Predictions, sample: Sample) -> None:
        self.model = model
        self.kind = kind  # "oof", "holdout" or "test"
        self.predictions = predictions
        self.sample = sample
        self.findings: list[Finding] = []
        self.is_sound = True  # until a fault is found that makes its values meaningless
        self.present = ~predictions.missing[sample.rows]
        self.size = int(self.present.sum())

    def condemn(self, finding: Finding | None) -> None:
        """Record a fault that would mislead the later checks, which then pass this file over."""
        if finding:
            self.findings.append(finding)
            self.is_sound = False

    def values(self, rows: Array | None = None) -> Array:
        """Missing rows read as the column means, which neither support nor oppose anything."""
        rows = self.sample.rows if rows is None else rows
        values: Array = self.predictions.values.take(rows, axis=0)
        missing = self.predictions.missing[rows]
        if missing.any():
            values[missing] = self.means
        return values

    def given(self) -> Array:
        """The sampled rows that are not missing."""
        values: Array = self.predictions.values.take(self.sample.rows[self.present], axis=0)
        return values

    def covers(self, reference: Array) -> bool:
        """False where the missing rows hold most of the variety, say every image of one class out of two."""
        if self.present.all():
            return True
        return bool(np.square(centred(reference[self.present])).mean() >= 0.6 * np.square(reference).mean())

    @cached_property
    def means(self) -> Array:
        return column_means(self.given())

    @cached_property
    def sketch(self) -> Array:
        return self.sample.sketch(self.values())

    @cached_property
    def boldness(self) -> float:
        """The share of the labels' variance that the values claim to explain."""
        variance = np.square(self.given() - self.means).mean(axis=0).sum()
        return float(variance / max((self.means * (1 - self.means)).sum(), 1e-9))

    @cached_property
    def skill(self) -> float:
        """The correlation with the labels, or zero where chance could account for it."""
        terms = row_products(self.sketch, self.sample.truth_sketch)
        is_real = terms.sum() >= 4.5 * self.sample.standard_error(terms, self.sample.rows)
        return correlation(self.sketch, self.sample.truth_sketch) if is_real else 0.0


class Dossier:
    """All of one model's files that have enough rows to judge."""

    def __init__(self, model: Model, samples: dict[str, Sample]) -> None:
        self.name = model.name
        self.is_copy = False
        files = {kind: getattr(model, kind) for kind in samples}
        sheets = [Sheet(model, kind, file, samples[kind]) for kind, file in files.items() if file]
        self.sheets = {sheet.kind: sheet for sheet in sheets if sheet.size >= FEWEST_ROWS}

    def sound(self, kind: str) -> Sheet | None:
        sheet = self.sheets.get(kind)
        return sheet if sheet and sheet.is_sound else None

    @property
    def scored(self) -> Sheet | None:
        """The labelled file that shows how the model behaves."""
        return self.sound("oof") or self.sound("holdout")

    @property
    def skill(self) -> float:
        return max((s.skill for s in map(self.sound, ("oof", "holdout")) if s), default=0.0)


class Panel:
    """The models whose word counts for one split: skilled, sound so far, and no copies."""

    def __init__(self, team: list[Dossier], kind: str) -> None:
        self.members = {
            sheet: dossier
            for dossier in team
            if (sheet := dossier.sound(kind))
            and dossier.skill >= 0.15
            and not dossier.is_copy
            and sheet.present.mean() >= 0.5
        }

    def others(self, sheet: Sheet) -> list[Sheet]:
        return [member for member in self.members if member is not sheet]

    def consensus(self, without: Sheet) -> Array:
        """The mean of the other members, of which there must be one."""
        total = self._total - without.values() if without in self.members else self._total
        mean: Array = np.clip(total / len(self.others(without)), 0, 1)
        return mean

    @cached_property
    def _total(self) -> Array:
        return np.asarray(sum(member.values() for member in self.members))


def listed(names: list[str], most: int = 6) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
