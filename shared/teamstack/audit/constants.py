"""Columns that hold one value throughout."""

import numpy as np

from teamstack.audit.evidence import QUORUM, Dossier, Finding, Panel, Sheet, listed
from teamstack.audit.statistics import Array

# No model can be expected to learn a class from fewer examples.
_FEWEST_EXAMPLES = 10


def check_constants(team: list[Dossier], kind: str, train_targets: Array) -> None:
    positives = train_targets.sum(axis=0)
    learnable = np.minimum(positives, len(train_targets) - positives) >= _FEWEST_EXAMPLES
    panel = Panel(team, kind)
    for dossier in team:
        sheet = dossier.sound(kind)
        if sheet is None or not len(columns := _constant_columns(sheet, learnable)):
            continue
        if kind != "oof" and panel.others(sheet):
            # A class that is absent from these images is rightly rounded to zero throughout.
            is_absent = (panel.consensus(sheet)[:, columns].max(axis=0) < 0.02) & (sheet.means[columns] == 0)
            if not len(columns := columns[~is_absent]):
                continue
        names = [f"{sheet.sample.classes[c]} = {sheet.means[c]:.3g}" for c in columns]
        message = f"constant columns, with one value in every row: {listed(names)}"
        # A model that answers the class shares to everything is a baseline, and not wrong.
        shares = positives / len(train_targets)
        is_flat = len(columns) == learnable.sum()
        is_baseline = is_flat and np.allclose(sheet.means, shares, rtol=0.2, atol=0.01)
        witnesses = 0 if is_baseline else _contradicting(sheet, columns, panel)
        if witnesses >= QUORUM:
            message += f"; {witnesses} other models agree on rows where that is far off"
        remedy = "Check that the model's output reaches these columns."
        finding = Finding(message, remedy, proven=witnesses >= QUORUM)
        if is_flat:
            sheet.condemn(finding)
        else:
            sheet.findings.append(finding)


def _constant_columns(sheet: Sheet, learnable: Array) -> Array:
    glimpse = sheet.given()[:: max(1, sheet.size // 256)]
    columns = np.flatnonzero((np.ptp(glimpse, axis=0) == 0) & learnable)
    if not len(columns):
        return columns
    values = sheet.predictions.values[:, columns][~sheet.predictions.missing]
    return columns[np.ptp(values, axis=0) == 0]


def _contradicting(sheet: Sheet, columns: Array, panel: Panel) -> int:
    """How many others vary in one of these columns, and on the same rows."""
    others = panel.others(sheet)
    if len(others) < QUORUM:
        return 0
    consensus = panel.consensus(sheet)[sheet.present][:, columns]
    constant = sheet.means[columns]
    far = (np.abs(consensus - constant) > 0.3) & (np.ptp(consensus, axis=0) > 0.3)
    if far.sum(axis=0).max() < 5:
        return 0
    worst = far.sum(axis=0).argmax()
    rows = sheet.sample.rows[sheet.present][far[:, worst]]
    gaps = [np.abs(other.values(rows)[:, columns[worst]] - constant[worst]) for other in others]
    return sum(gap.mean() > 0.15 for gap in gaps)
