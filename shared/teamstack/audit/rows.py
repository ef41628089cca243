"""Rows out of step with their ids: in a whole file, in one fold, or from some row on.

Values that are out of step are as bold as ever, but unrelated to the reference: the labels, or in
`test` the other models. A model that learnt nothing is unrelated too, so that alone proves nothing.
"""

from collections.abc import Iterable

import numpy as np

from teamstack.audit.evidence import QUORUM, Dossier, Finding, Sheet
from teamstack.audit.jury import Jury
from teamstack.audit.orders import Mixups
from teamstack.audit.statistics import (
    SIGNIFICANT,
    Array,
    centred,
    correlation,
    row_products,
    z_gap,
)
from teamstack.audit.stretches import unrelated_stretches

REMEDY = "Take each row's id from the same loader, in the same order, as its values."
OUT_OF_STEP = "rows are out of step with their ids"
MAYBE = "rows may be out of step with their ids"


def check_rows(team: list[Dossier], kind: str) -> None:
    jury = Jury(team, kind)
    if not jury.defendants:
        return
    mixups = Mixups(next(iter(jury.defendants)).sample)
    for sheet in jury.defendants:
        reference = jury.reference(sheet)
        if reference is not None:
            sheet.condemn(_whole_file(sheet, jury, reference, mixups) or _part(sheet, jury, reference, mixups))


def _whole_file(sheet: Sheet, jury: Jury, reference: Array, mixups: Mixups) -> Finding | None:
    before = correlation(sheet.sketch, reference)
    if before >= 0.5:
        return None
    witnesses = jury.witnesses(sheet)
    if repair := _undo(sheet, reference, sheet.present, mixups):
        proven = sheet.kind != "test" or len(witnesses) > 1
        message = f"{OUT_OF_STEP if proven else MAYBE}: {repair} with {jury.name(sheet)}"
        return Finding(message, REMEDY, proven)
    if sheet.kind != "test" or not sheet.covers(reference):
        return None
    expected = jury.defendants[sheet].skill * jury.skill_of(witnesses)
    chance = sheet.sample.chance(sheet.sketch, reference)
    if before > 0.25 * expected + chance or expected - before < (SIGNIFICANT - 1) * chance:
        return None
    if expected < 0.08 or (_is_ordered(reference) and before > 0.1):
        return None
    proven = len(witnesses) >= QUORUM and before < 0.1 * expected + 3 * chance
    message = (
        f"{OUT_OF_STEP if proven else MAYBE}: the correlation with {jury.name(sheet)} is "
        f"{before:.2f}, where the models' scores imply at least {expected:.2f}"
    )
    return Finding(message, REMEDY, proven)


def _is_ordered(reference: Array) -> bool:
    """Whether neighbouring rows are alike, as they are in a list that is sorted by class."""
    return correlation(reference[1:], reference[:-1]) > 0.25


def _undo(sheet: Sheet, reference: Array, where: Array, mixups: Iterable[tuple[str, Array]]) -> str:
    """Describe the mix-up whose undoing repairs these rows, if there is one."""
    sample = sheet.sample
    if sheet.boldness < 0.01 or _varies_mostly_by_fold(sheet):
        return ""
    places = np.flatnonzero(where)
    glimpse = places[:: max(1, len(places) // 400)]

    def moved(rows: Array, at: Array) -> Array:
        return sample.sketch(sheet.values(rows[at]))

    seen = centred(reference[glimpse])
    how, rows = max(mixups, key=lambda mixup: correlation(moved(mixup[1], glimpse), seen), default=("", sample.rows))
    target, given, undone = centred(reference[places]), centred(sheet.sketch[places]), moved(rows, places)
    before, after = correlation(given, target), correlation(undone, target)
    gains = row_products(undone - given, target)
    gain = gains.sum() / sample.standard_error(gains, sample.rows[places])
    if after < max(0.15, 1.5 * before, 5 * sheet.sample.chance(undone, target)) or gain < 4:
        return ""
    return f"{how}; undoing that turns a correlation of {before:.2f} into {after:.2f}"


def _varies_mostly_by_fold(sheet: Sheet) -> bool:
    """Such values, put in fold order, would follow any list of labels that is sorted by class."""
    if sheet.sample.folds is None:
        return False
    folds = sheet.sample.folds[sheet.sample.rows]
    within = sum(np.square(centred(sheet.sketch[folds == f])).sum() for f in np.unique(folds))
    return bool(within < 0.5 * np.square(sheet.sketch).sum())


def _part(sheet: Sheet, jury: Jury, reference: Array, mixups: Mixups) -> Finding | None:
    for name, where, by_fold in unrelated_stretches(sheet, reference):
        rest = sheet.present & ~where
        if repair := _undo(sheet, reference, where, _within_folds(sheet, where, mixups) if by_fold else mixups):
            proven = sheet.kind != "test" or len(jury.witnesses(sheet)) > 1
            verdict = OUT_OF_STEP if proven else MAYBE
            return Finding(f"{verdict} in {name}: {repair} with {jury.name(sheet)}", REMEDY, proven)
        there, elsewhere = (_local(sheet.sketch, reference, rows) for rows in (where, rest))
        terms = [row_products(centred(sheet.sketch[r]), centred(reference[r])) for r in (rest, where)]
        if (
            elsewhere < 0.3
            or z_gap(*terms) < (SIGNIFICANT + 1) * sheet.sample.clumping**0.5
            or (not by_fold and _is_ordered(reference[where]))
        ):
            continue
        witnesses = jury.witnesses(sheet)
        unaffected = [w for w in witnesses if _is_unaffected(w, sheet, jury, where)]
        if len(unaffected) < len(witnesses) / 2:
            continue  # those rows are hard for everyone
        energy = [np.square(centred(sheet.sketch[rows])).mean() for rows in (where, rest)]
        if energy[0] < 0.3 * energy[1]:
            message = f"the values are nearly constant in {name}, and say nothing there"
            return Finding(message, "Predict those rows again, or mark them `missing`.", False)
        proven = len(unaffected) >= QUORUM and there < 0.2 * elsewhere
        message = (
            f"{OUT_OF_STEP if proven else MAYBE} in {name}: the correlation with "
            f"{jury.name(sheet)} is {there:.2f} there and {elsewhere:.2f} elsewhere"
        )
        return Finding(message, REMEDY, proven)
    return None


def _within_folds(sheet: Sheet, where: Array, mixups: Mixups) -> list[tuple[str, Array]]:
    """Where the list is sorted by class, any poor fold would be "repaired" by its neighbours from other folds."""
    folds = sheet.sample.folds
    assert folds is not None
    suspect = np.unique(folds[sheet.sample.rows[where]])
    return [(how, rows) for how, rows in mixups if np.isin(folds[rows[where]], suspect).mean() >= 0.9]


def _local(values: Array, reference: Array, where: Array) -> float:
    return correlation(centred(values[where]), centred(reference[where]))


def _is_unaffected(witness: Sheet, suspect: Sheet, jury: Jury, where: Array) -> bool:
    reference = jury.reference(witness)
    assert reference is not None
    if witness.kind == "test" and len(jury.witnesses(suspect)) == 1:
        return True  # it has only the suspect to be compared with
    return _local(witness.sketch, reference, where) >= 0.6 * correlation(witness.sketch, reference)
