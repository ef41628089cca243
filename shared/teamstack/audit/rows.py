"""Rows out of step with their ids: in a whole file, in one fold, or from some row on.

Values that are out of step are as bold as ever, but unrelated to the reference: the labels, or in
`test` the other models. A model that learnt nothing is unrelated too, so that alone proves nothing.
"""

from collections.abc import Iterable

import numpy as np

from teamstack.audit.findings import QUORUM, Finding
from teamstack.audit.mixups import Mixups
from teamstack.audit.sampled import SampledFile, SampledModel
from teamstack.audit.statistics import SIGNIFICANT, Array, centred, correlation, row_products, z_gap
from teamstack.audit.stretches import unrelated_stretches
from teamstack.audit.witnesses import Majority

REMEDY = "Take each row's id from the same loader, in the same order, as its values."
OUT_OF_STEP = "rows are out of step with their ids"
MAYBE = "rows may be out of step with their ids"
_FEWEST_GROUPS = 10


def check_rows(team: list[SampledModel], kind: str) -> None:
    majority = Majority(team, kind)
    if not majority.judged:
        return
    mixups = Mixups(next(iter(majority.judged)).sample)
    for file in majority.judged:
        reference = majority.reference(file)
        if reference is not None:
            file.set_aside(_whole_file(file, majority, reference, mixups) or _part(file, majority, reference, mixups))


def _whole_file(file: SampledFile, majority: Majority, reference: Array, mixups: Mixups) -> Finding | None:
    before = correlation(file.sketch(), reference)
    if before >= 0.5:
        return None
    witnesses = majority.witnesses(file)
    if repair := _undo(file, reference, file.present, mixups):
        proven = file.kind != "test" or len(witnesses) > 1
        message = f"{OUT_OF_STEP if proven else MAYBE}: {repair} with {majority.name(file)}"
        return Finding(message, REMEDY, proven)
    if file.kind != "test" or not file.covers(reference):
        return None
    expected = majority.judged[file].skill * majority.skill_of(witnesses)
    chance = file.sample.chance(file.sketch(), reference)
    if before > 0.25 * expected + chance or expected - before < (SIGNIFICANT - 1) * chance:
        return None
    if expected < 0.08 or (_is_ordered(reference) and before > 0.1):
        return None
    proven = len(witnesses) >= QUORUM and before < 0.1 * expected + 3 * chance
    message = (
        f"{OUT_OF_STEP if proven else MAYBE}: the correlation with {majority.name(file)} is "
        f"{before:.2f}, where the models' scores imply at least {expected:.2f}"
    )
    return Finding(message, REMEDY, proven)


def _is_ordered(reference: Array) -> bool:
    """Whether neighbouring rows are alike, as they are in a list that is sorted by class."""
    return correlation(reference[1:], reference[:-1]) > 0.25


def _undo(file: SampledFile, reference: Array, where: Array, mixups: Iterable[tuple[str, Array]]) -> str:
    """Describe the mix-up whose undoing repairs these rows, if there is one."""
    sample = file.sample
    places = np.flatnonzero(where)
    # The more classes a row has, the fewer rows it takes to tell which mix-up fits best.
    glimpse = places[:: max(1, len(places) // min(max(32_000 // len(sample.classes), 64), 400))]

    def moved(rows: Array, at: Array) -> Array:
        return sample.sketch(file.at(rows[at]))

    seen = centred(reference[glimpse])
    how, rows = max(mixups, key=lambda mixup: correlation(moved(mixup[1], glimpse), seen), default=("", sample.rows))
    target, given, undone = centred(reference[places]), centred(file.sketch()[places]), moved(rows, places)
    before, after = correlation(given, target), correlation(undone, target)
    if after < max(0.15, 1.5 * before) or after < 5 * sample.chance(undone, target):
        return ""
    gains = row_products(undone - given, target)
    gain = gains.sum() / sample.standard_error(gains, sample.rows[places])
    if gain < 4 or file.boldness < 0.01 or _varies_mostly_by_fold(file):
        return ""
    return f"{how}; undoing that turns a correlation of {before:.2f} into {after:.2f}"


def _varies_mostly_by_fold(file: SampledFile) -> bool:
    """Such values, put in fold order, would follow any list of labels that is sorted by class."""
    if file.sample.folds is None:
        return False
    folds, sketch = file.sample.row_folds, file.sketch()
    within = sum(np.square(centred(sketch[folds == f])).sum() for f in np.unique(folds))
    return bool(within < 0.5 * np.square(sketch).sum())


def _part(file: SampledFile, majority: Majority, reference: Array, mixups: Mixups) -> Finding | None:
    for name, where, by_fold in unrelated_stretches(file, reference):
        rest = file.present & ~where
        if repair := _undo(file, reference, where, _within_folds(file, where, mixups) if by_fold else mixups):
            proven = file.kind != "test" or len(majority.witnesses(file)) > 1
            verdict = OUT_OF_STEP if proven else MAYBE
            return Finding(f"{verdict} in {name}: {repair} with {majority.name(file)}", REMEDY, proven)
        there, elsewhere = (_local(file.sketch(), reference, rows) for rows in (where, rest))
        terms = [row_products(centred(file.sketch()[r]), centred(reference[r])) for r in (rest, where)]
        if (
            elsewhere < 0.3
            or z_gap(*terms) < (SIGNIFICANT + 1) * file.sample.clumping**0.5
            or (not by_fold and _is_ordered(reference[where]))
        ):
            continue
        witnesses = majority.witnesses(file)
        unaffected = [w for w in witnesses if _is_unaffected(w, file, majority, where)]
        if len(unaffected) < len(witnesses) / 2:
            continue  # those rows are hard for everyone
        energy = [np.square(centred(file.sketch()[rows])).mean() for rows in (where, rest)]
        if energy[0] < 0.3 * energy[1]:
            message = f"the values are nearly constant in {name}, and say nothing there"
            return Finding(message, "Predict those rows again, or mark them `missing`.", False)
        # A model can be unlucky with a handful of groups.
        is_large = bool(where.sum() >= _FEWEST_GROUPS * file.sample.clumping**2)
        proven = len(unaffected) >= QUORUM and there < 0.2 * elsewhere and is_large
        message = (
            f"{OUT_OF_STEP if proven else MAYBE} in {name}: the correlation with "
            f"{majority.name(file)} is {there:.2f} there and {elsewhere:.2f} elsewhere"
        )
        return Finding(message, REMEDY, proven)
    return None


def _within_folds(file: SampledFile, where: Array, mixups: Mixups) -> list[tuple[str, Array]]:
    """Where the list is sorted by class, any poor fold would be "repaired" by its neighbours from other folds."""
    folds = file.sample.folds
    assert folds is not None
    suspect = np.unique(folds[file.sample.rows[where]])
    return [(how, rows) for how, rows in mixups if np.isin(folds[rows[where]], suspect).mean() >= 0.9]


def _local(values: Array, reference: Array, where: Array) -> float:
    return correlation(centred(values[where]), centred(reference[where]))


def _is_unaffected(witness: SampledFile, suspect: SampledFile, majority: Majority, where: Array) -> bool:
    if witness.kind == "test" and len(majority.witnesses(suspect)) == 1:
        return True  # it has at most the suspect to be compared with
    reference = majority.reference(witness)
    assert reference is not None
    return _local(witness.sketch(), reference, where) >= 0.6 * correlation(witness.sketch(), reference)
