"""Rows out of step with their ids: in a whole file, in one fold, or from some row on.

Values that are out of step are as bold as ever, but unrelated to the reference: the labels, or in
`test` the other models. A model that learnt nothing is unrelated too, so that alone proves nothing.
"""

import numpy as np

from teamstack.audit.evidence import QUORUM, Dossier, Finding, Panel, Sheet, listed
from teamstack.audit.orders import Mixups
from teamstack.audit.statistics import (
    SIGNIFICANT,
    Array,
    centred,
    correlation,
    logit,
    row_products,
    unit_columns,
    z_gap,
)
from teamstack.audit.stretches import unrelated_stretches

_REMEDY = "Take each row's id from the same loader, in the same order, as its values."
_OUT_OF_STEP = "rows are out of step with their ids"
_MAYBE = "rows may be out of step with their ids"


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
        total: Array = self._total - (sheet.sketch if sheet in self._camp else 0)
        return total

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
        message = f"{_OUT_OF_STEP if proven else _MAYBE}: {repair} with {jury.name(sheet)}"
        return Finding(message, _REMEDY, proven)
    if sheet.kind != "test":
        return None
    expected = jury.defendants[sheet].skill * jury.skill_of(witnesses)
    chance = sheet.sample.chance(sheet.sketch, reference)
    if before > 0.25 * expected + chance or expected - before < (SIGNIFICANT - 1) * chance:
        return None
    if expected < 0.08 or (_is_ordered(reference) and before > 0.1):
        return None
    proven = len(witnesses) >= QUORUM and before < 0.1 * expected + 3 * chance
    message = (
        f"{_OUT_OF_STEP if proven else _MAYBE}: the correlation with {jury.name(sheet)} is "
        f"{before:.2f}, where the models' scores imply at least {expected:.2f}"
    )
    return Finding(message, _REMEDY, proven)


def _is_ordered(reference: Array) -> bool:
    """Whether neighbouring rows are alike, as they are in a list that is sorted by class."""
    return correlation(reference[1:], reference[:-1]) > 0.25


def _undo(sheet: Sheet, reference: Array, where: Array, mixups: Mixups) -> str:
    """Describe the mix-up whose undoing repairs these rows, if there is one."""
    sample = sheet.sample
    if sheet.boldness < 0.01 or _varies_mostly_by_fold(sheet):
        return ""
    places = np.flatnonzero(where)
    glimpse = places[:: max(1, len(places) // 400)]

    def moved(rows: Array, at: Array) -> Array:
        return sample.sketch(sheet.values(rows[at]))

    seen = centred(reference[glimpse])
    how, rows = max(mixups, key=lambda mixup: correlation(moved(mixup[1], glimpse), seen))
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
    for name, where in unrelated_stretches(sheet, reference):
        rest = sheet.present & ~where
        if repair := _undo(sheet, reference, where, mixups):
            proven = sheet.kind != "test" or len(jury.witnesses(sheet)) > 1
            verdict = _OUT_OF_STEP if proven else _MAYBE
            return Finding(f"{verdict} in {name}: {repair} with {jury.name(sheet)}", _REMEDY, proven)
        there, elsewhere = (_local(sheet.sketch, reference, rows) for rows in (where, rest))
        terms = [row_products(centred(sheet.sketch[r]), centred(reference[r])) for r in (rest, where)]
        if (
            elsewhere < 0.3
            or z_gap(*terms) < (SIGNIFICANT + 1) * sheet.sample.clumping**0.5
            or _is_ordered(reference[where])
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
            f"{_OUT_OF_STEP if proven else _MAYBE} in {name}: the correlation with "
            f"{jury.name(sheet)} is {there:.2f} there and {elsewhere:.2f} elsewhere"
        )
        return Finding(message, _REMEDY, proven)
    return None


def _local(values: Array, reference: Array, where: Array) -> float:
    return correlation(centred(values[where]), centred(reference[where]))


def _is_unaffected(witness: Sheet, suspect: Sheet, jury: Jury, where: Array) -> bool:
    reference = jury.reference(witness)
    assert reference is not None
    if witness.kind == "test" and len(jury.witnesses(suspect)) == 1:
        return True  # it has only the suspect to be compared with
    return _local(witness.sketch, reference, where) >= 0.6 * correlation(witness.sketch, reference)


def check_unskilled(team: list[Dossier], kind: str) -> None:
    """A labelled file no better than chance: out of step, or did the model learn nothing?"""
    jury = Jury(team, kind)
    suspects = [sheet for sheet in jury.defendants if sheet.skill < 0.1]
    test_jury = Jury(team, "test") if suspects else jury
    for sheet in suspects:
        dossier, witnesses = jury.defendants[sheet], jury.witnesses(sheet)
        chance = sheet.sample.chance(sheet.sketch, sheet.sample.truth_sketch)
        fit = correlation(sheet.sketch, sheet.sample.truth_sketch)
        here = jury.agreement(sheet) or 0.0
        if max(fit, here) > 0.05 + 3 * chance or np.square(sheet.sample.truth_sketch).sum() < 8:
            continue
        message = f"its correlation with the labels is {fit:.2f}"
        proven = len(witnesses) >= QUORUM
        bar = max(0.25, fit + SIGNIFICANT * chance, 4 * here)
        test = dossier.sound("test")
        if dossier.skill >= bar:
            message += f", but {dossier.skill:.2f} in the model's other labelled file"
        elif test and (agreed := test_jury.agreement(test) or 0.0) >= max(bar, 0.35):
            message += f", but the model's test file agrees with other models' ({agreed:.2f})"
        elif _looks_trained(sheet) and chance < 0.12:
            message += ", though the values are as confident as a trained model's"
            proven = (
                proven and jury.skill_of(witnesses) >= bar and (_knows_pairs(sheet) or _resembles(sheet, witnesses))
            )
        else:
            continue
        if proven:
            message += f"; {len(witnesses)} other models agree on these rows"
        sheet.condemn(Finding(f"{_OUT_OF_STEP if proven else _MAYBE}: {message}", _REMEDY, proven))


def _looks_trained(sheet: Sheet) -> bool:
    """Bold, and with the labels' uneven class shares: noise has no way to know those."""
    shares = sheet.sample.truth.mean(axis=0)
    miss = np.abs(sheet.means - shares).sum()
    knows_shares = miss < 0.6 * np.abs(shares - shares.mean()).sum()
    return sheet.boldness >= (0.25 if knows_shares else 0.45)


def _resembles(sheet: Sheet, witnesses: list[Sheet]) -> bool:
    """Whether its values are distributed just as some sound model's are."""
    levels = np.array([0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98])

    def shape(of: Sheet) -> Array:
        values = of.given()
        pooled, top = np.quantile(values[:1024], levels), np.quantile(values.max(axis=1), levels)
        return logit(np.concatenate([pooled, top]), floor=1e-3)

    ours, *rest = map(shape, [sheet, *witnesses[:24]])
    return bool(np.abs(np.array(rest) - ours).mean(axis=1).min() <= 0.25)


def _knows_pairs(sheet: Sheet) -> bool:
    """Whether its columns go together as the tags do, where some tags do go together."""
    common = np.argsort(-sheet.sample.truth.var(axis=0))[:32]
    units = (unit_columns(values[:, common]) for values in (sheet.values(), sheet.sample.truth))
    ours, true = ((unit.T @ unit)[np.triu_indices(len(common), 1)] for unit in units)
    return (true > 0.25).sum() >= 2 and correlation(ours - ours.mean(), true - true.mean()) >= 0.8
