"""Who may testify that a file's rows are out of step, and against what."""

import numpy as np

from teamstack.audit.evidence import Dossier, Panel, Sheet, listed
from teamstack.audit.statistics import (
    Array,
    correlation,
)


class Jury:
    """The reference for one split, and the largest group of models that agree with it."""

    def __init__(self, team: list[Dossier], kind: str) -> None:
        self.defendants = {sheet: d for d in team if (sheet := d.sound(kind))}
        self._is_labelled = kind != "test"
        self._panel = Panel(team, kind)
        members = list(self._panel.members)
        self._camp = [m for m in members if m.skill] if self._is_labelled else self._largest_camp()
        self._total = sum(member.sketch for member in self._camp)

    def _largest_camp(self) -> list[Sheet]:
        members = self._panel.members
        if not members:
            return []
        flat = np.stack([sheet.sketch.ravel() for sheet in members])
        flat /= np.linalg.norm(flat, axis=1, keepdims=True) + 1e-9
        skills = np.array([dossier.skill for dossier in members.values()])
        # Models that share nothing but the truth still correlate by the product of their skills.
        agree = flat @ flat.T >= 0.5 * np.outer(skills, skills)
        largest = agree[agree.sum(axis=1).argmax()]
        return [sheet for sheet, is_in in zip(members, largest, strict=True) if is_in]

    def witnesses(self, sheet: Sheet) -> list[Sheet]:
        agreeing = [member for member in self._camp if member is not sheet]
        return agreeing or ([] if self._is_labelled else self._panel.others(sheet)[:1])

    def consensus(self, sheet: Sheet) -> Array | None:
        witnesses = self.witnesses(sheet)
        if len(witnesses) < 2:
            return witnesses[0].sketch if witnesses else None
        return np.asarray(self._total - sheet.sketch if sheet in self._camp else self._total)

    def reference(self, sheet: Sheet) -> Array | None:
        return sheet.sample.truth_sketch if self._is_labelled else self.consensus(sheet)

    def agreement(self, sheet: Sheet) -> float | None:
        consensus = self.consensus(sheet)
        return None if consensus is None else correlation(sheet.sketch, consensus)

    def skill_of(self, witnesses: list[Sheet]) -> float:
        return float(np.median([self._panel.members[sheet].skill for sheet in witnesses]))

    def name(self, sheet: Sheet) -> str:
        if self._is_labelled:
            return "the labels"
        return listed([witness.model.name for witness in self.witnesses(sheet)], 3)
