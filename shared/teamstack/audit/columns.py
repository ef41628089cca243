"""Class columns under each other's names.

Each column is matched to the class that it tracks best: by the labels, or in `test` by the other
models. A cycle in that matching is a suspected swap. It counts only if undoing it ranks the
classes better by more than the search over all such cycles could find by chance.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from teamstack.audit.evidence import Dossier, Finding, Panel, Sample, Sheet, listed
from teamstack.audit.statistics import (
    Array,
    centred,
    log_loss,
    logit,
    ranks,
    unit_columns,
)

_REMEDY = "Write each column under its own class's name; the model's class order differs."
_LOG_ODDS_AGAINST_CHANCE = 12.0
_ALWAYS_MATCHED = 64


@dataclass(frozen=True)
class _Swap:
    classes: Array
    columns: Array  # where each of those classes' values really are
    before: float
    after: float


def check_labelled_columns(team: list[Dossier], kind: str) -> None:
    sheets = [sheet for dossier in team if (sheet := dossier.sound(kind))]
    if not sheets:
        return
    sample = sheets[0].sample
    rows = sample.rows_with_rare_classes
    reference = _Reference(sample.truth_at(rows), sample, rows)
    for sheet in sheets:
        if swaps := reference.swaps(sheet.values(rows)):
            sheet.condemn(Finding(_describe(sheet, swaps, "the labels"), _REMEDY, proven=True))


def check_test_columns(team: list[Dossier]) -> None:
    panel = Panel(team, "test")
    for dossier in team:
        sheet = dossier.sound("test")
        if sheet is None:
            continue
        others = panel.others(sheet)
        if not others:
            sheet.condemn(_exchanged_means(dossier, sheet))
        elif swaps := _Reference(panel.consensus(sheet), sheet.sample, sheet.sample.rows).swaps(sheet.values()):
            # The others may be the ones at fault: the model's own labelled file breaks the tie.
            support = _own_support(dossier, sheet, swaps)
            if support > -0.5:
                whom = others[0].model.name if len(others) == 1 else f"{len(others)} other models"
                proven = len(others) > 1 or support > 0.5
                sheet.condemn(Finding(_describe(sheet, swaps, whom), _REMEDY, proven))


def _both_sides(values: Array) -> Array:
    """A lone yes-or-no column gets its complement, so that 1 - p shows as a swap."""
    return np.hstack([values, 1 - values]) if values.shape[1] == 1 else values


class _Reference:
    def __init__(self, values: Array, sample: Sample, rows: Array) -> None:
        self._values = _both_sides(values)
        self._unit = unit_columns(np.sqrt(self._values))
        self._sample, self._rows = sample, rows

    def swaps(self, values: Array) -> list[_Swap]:
        values = _both_sides(values)
        unit = unit_columns(np.sqrt(values))
        fit = np.einsum("ij,ij->j", unit, self._unit)
        # Among many classes, one that fits its own name well is not worth matching.
        bar = np.inf if len(fit) <= _ALWAYS_MATCHED else max(0.25, 0.75 * float(np.median(fit)))
        suspects = np.flatnonzero(fit < bar)
        matching = _match(self._unit[:, suspects].T @ unit[:, suspects])
        cycles = [(suspects[cycle], suspects[matching[cycle]]) for cycle in _cycles(matching)]
        swaps = [swap for cycle in cycles if (swap := self._confirm(values, *cycle))]
        if len(cycles) > max(1, len(swaps)):
            # A wholly different class order makes many short cycles, each too small to prove.
            whole = self._confirm(values, *map(np.concatenate, zip(*cycles, strict=True)))
            return swaps or ([whole] if whole else [])
        return swaps

    def _confirm(self, values: Array, classes: Array, columns: Array) -> _Swap | None:
        reference = self._values[:, classes]
        named, found = values[:, classes], values[:, columns]
        if log_loss(reference, found) > 0.95 * log_loss(reference, named):
            return None
        weights = centred(reference)
        as_named, as_found = ranks(named), ranks(found)
        change = as_found - as_named
        z = np.array([self._z(w, c) for w, c in zip(weights.T, change.T, strict=True)])
        ways_to_choose = len(classes) * (np.log(values.shape[1]) + 0.5)
        evidence = (z * np.abs(z)).sum() / 2
        if values.shape[1] == 2:
            evidence /= 2  # the two columns may be one piece of evidence
        if evidence < ways_to_choose + _LOG_ODDS_AGAINST_CHANCE or np.mean(z < -1.5) > 0.1:
            return None
        # For 0/1 labels this ratio is Gini's coefficient, so the figures below are mean AUCs.
        best = (weights * ranks(reference)).sum(axis=0)
        before, after = (
            float(((weights * ranked).sum(axis=0)[best > 0] / best[best > 0]).mean() + 1) / 2
            for ranked in (as_named, as_found)
        )
        return _Swap(classes, columns, before, after) if after >= max(0.65, before + 0.01) else None

    def _z(self, weights: Array, change: Array) -> float:
        terms = weights * change
        variance = float(weights @ weights) * float(change.var())
        return float(terms.sum()) / self._sample.standard_error(terms, self._rows, variance)


def _match(fit: Array) -> Array:
    """For each class a column, pairing off the best fits first."""
    fit = fit + 1e-6 * np.eye(len(fit))  # a tie keeps its name
    matching = np.arange(len(fit))
    classes, columns = matching.copy(), matching.copy()
    while len(classes):
        left = fit[np.ix_(classes, columns)]
        choice = left.argmax(axis=1)
        mutual = left.argmax(axis=0)[choice] == np.arange(len(classes))
        matching[classes[mutual]] = columns[choice[mutual]]
        classes, columns = classes[~mutual], np.delete(columns, choice[mutual])
    return matching


def _cycles(matching: Array) -> Iterator[list[int]]:
    moved = set(np.flatnonzero(matching != np.arange(len(matching))).tolist())
    while moved:
        cycle = [min(moved)]
        while matching[cycle[-1]] != cycle[0]:
            cycle.append(int(matching[cycle[-1]]))
        moved -= set(cycle)
        yield cycle


def _levels(sheet: Sheet) -> Array:
    return logit(_both_sides(sheet.means[None])[0], floor=1e-3)


def _own_support(dossier: Dossier, test: Sheet, swaps: list[_Swap]) -> float:
    """How much nearer undoing the swaps brings the column means to the model's labelled ones."""
    if dossier.scored is None:
        return 1.0  # its labelled files are faulty too
    usual, levels = _levels(dossier.scored), _levels(test)
    gains = [np.abs(levels[s.classes] - usual[s.classes]) - np.abs(levels[s.columns] - usual[s.classes]) for s in swaps]
    return float(np.concatenate(gains).mean())


def _exchanged_means(dossier: Dossier, test: Sheet) -> Finding | None:
    """With no other model to ask, only the column means speak, and a class mix can mimic those."""
    if dossier.scored is None or dossier.skill < 0.3 or len(test.means) < 4:
        return None
    usual, levels = _levels(dossier.scored), _levels(test)
    moves = np.abs(levels - usual)
    *_, third, a, b = np.argsort(moves)
    mismatch = max(abs(levels[a] - usual[b]), abs(levels[b] - usual[a]))
    if moves[a] < max(1.0, 3 * moves[third], 4 * mismatch):
        return None
    names = test.sample.classes
    message = (
        f"columns {names[a]} and {names[b]} may be swapped: their means are {test.means[a]:.3g} "
        f"and {test.means[b]:.3g} here, and the other way round in {dossier.scored.kind}"
    )
    return Finding(message, _REMEDY, proven=False)


def _describe(sheet: Sheet, swaps: list[_Swap], whom: str) -> str:
    names = sheet.sample.classes
    sizes = [len(swap.classes) for swap in swaps]
    before = np.average([swap.before for swap in swaps], weights=sizes)
    after = np.average([swap.after for swap in swaps], weights=sizes)
    gain = f"undoing that raises the AUC against {whom} from {before:.3f} to {after:.3f}"
    if len(names) == 1:
        return f"yes and no are swapped: column {names[0]} holds 1 - p; {gain}"
    pairs = [
        f"column {names[column]} holds class {names[right]}"
        for swap in swaps
        for right, column in zip(swap.classes, swap.columns, strict=True)
    ]
    return f"class columns are swapped: {listed(pairs)}; {gain}"
