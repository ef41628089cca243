"""One model's predictions handed in again under another name, perhaps rounded or rescaled."""

import numpy as np

from teamstack.audit.evidence import Dossier, Finding, Sheet
from teamstack.audit.statistics import Array, correlation, ranks, unit_columns

# Two runs of one recipe, or two TTA settings of one network, stay well below this.
_SAME = 0.9995
_WORTH_A_LOOK = 0.8
_ROUNDING = 0.0051


def check_copies(team: list[Dossier], kind: str) -> None:
    """Only ever a warning: a copy spoils no row, and nothing shows which came first."""
    owners = {sheet: dossier for dossier in team if (sheet := dossier.sheets.get(kind))}
    sheets = list(owners)
    if len(sheets) < 2:
        return
    prints = np.stack([_fingerprint(sheet) for sheet in sheets])
    likeness = prints @ prints.T
    for index, sheet in enumerate(sheets):
        for earlier in np.argsort(-likeness[index, :index], kind="stable")[:2]:
            original = sheets[earlier]
            how = _relation(sheet, original) if likeness[index, earlier] > _WORTH_A_LOOK else ""
            if how:
                owners[sheet].is_copy = True
                message = f"is a copy of {original.model.name}'s {kind} file: {how}"
                remedy = "Check which file was saved here; a copy counts twice in an average."
                sheet.findings.append(Finding(message, remedy, proven=False))
                break


def _fingerprint(sheet: Sheet) -> Array:
    rows = sheet.sample.rows
    spread = rows[:: max(1, len(rows) * len(sheet.sample.classes) // 16_384)]
    cells = unit_columns(np.sqrt(sheet.values(spread))).ravel()
    unit: Array = cells / max(float(np.linalg.norm(cells)), 1e-9)
    return unit


def _relation(sheet: Sheet, original: Sheet) -> str:
    shared = sheet.sample.rows[sheet.present & original.present]
    shared = shared[:: max(1, len(shared) // 256)]
    if len(shared) < 10:
        return ""
    ours, theirs = sheet.values(shared), original.values(shared)
    gap = np.abs(ours - theirs)
    if gap.max() == 0:
        return "the values are identical"
    # Two nearly perfect or nearly constant models are close too, without being copies.
    is_varied = (np.abs(ours - 0.5) < 0.45).sum() >= 20 and ours.std(axis=0).max() > 0.05
    if gap.max() <= (_ROUNDING if is_varied else 1e-6 * ours.std()):
        return f"no value differs by more than {gap.max():.1g}"
    columns = np.argsort(-ours.std(axis=0))[:8]
    a, b = (unit_columns(ranks(values[:, columns])) for values in (ours, theirs))
    if (a * b).sum(axis=0).mean() >= _SAME:
        return "the values differ, but they put the rows in the same order"
    return "the same softmax at another temperature" if is_varied and _is_tempered(ours, theirs) else ""


def _is_tempered(ours: Array, theirs: Array) -> bool:
    """A temperature multiplies the logarithm of each value's ratio to its row's largest."""
    cells = (np.minimum(ours, theirs) > 1e-5) & (ours < ours.max(axis=1, keepdims=True))
    if cells.sum() < 30 or abs(ours[0].sum() - 1) > 0.02:
        return False
    a, b = (np.log((p / p.max(axis=1, keepdims=True).clip(1e-9))[cells]) for p in (ours, theirs))
    return correlation(a - a.mean(), b - b.mean()) >= 0.9999
