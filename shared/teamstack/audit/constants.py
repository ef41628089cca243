"""Columns that hold one value throughout."""

import numpy as np

from teamstack.audit.findings import QUORUM, Finding, listed
from teamstack.audit.sampled import SampledFile, SampledModel
from teamstack.audit.statistics import Array
from teamstack.audit.witnesses import Witnesses

# No model can be expected to learn a class from fewer examples.
_FEWEST_EXAMPLES = 10


def check_constants(team: list[SampledModel], kind: str, train_targets: Array) -> None:
    candidates = {file: _constant_columns(file) for model in team if (file := model.sound(kind))}
    if not any(map(len, candidates.values())):
        return
    positives = train_targets.sum(axis=0)
    learnable = np.minimum(positives, len(train_targets) - positives) >= _FEWEST_EXAMPLES
    trusted = Witnesses(team, kind)
    for file, columns in candidates.items():
        if not len(columns := columns[learnable[columns]]):
            continue
        if kind != "oof" and trusted.others(file):
            # A class that is absent from these images is rightly rounded to zero throughout.
            is_absent = (trusted.consensus(file)[:, columns].max(axis=0) < 0.02) & (file.means[columns] == 0)
            if not len(columns := columns[~is_absent]):
                continue
        names = [f"{file.sample.classes[c]} = {file.means[c]:.3g}" for c in columns]
        message = f"constant columns, with one value in every row: {listed(names)}"
        # A model that answers the class shares to everything is a baseline, and not wrong.
        shares = positives / len(train_targets)
        is_flat = len(columns) == learnable.sum()
        is_baseline = is_flat and np.allclose(file.means, shares, rtol=0.2, atol=0.01)
        witnesses = 0 if is_baseline else _contradicting(file, columns, trusted)
        if witnesses >= QUORUM:
            message += f"; {witnesses} other models agree on rows where that is far off"
        remedy = "Check that the model's output reaches these columns."
        finding = Finding(message, remedy, proven=witnesses >= QUORUM)
        if is_flat:
            file.set_aside(finding)
        else:
            file.findings.append(finding)


def _constant_columns(file: SampledFile) -> Array:
    def unvaried(values: Array) -> Array:
        return np.flatnonzero((values == values[0]).all(axis=0))

    columns = unvaried(file.at(file.glimpse()))
    if len(columns):
        columns = columns[unvaried(file.given()[:, columns])]
    if len(columns):
        columns = columns[unvaried(file.predictions.values[:, columns][~file.predictions.missing])]
    return columns


def _contradicting(file: SampledFile, columns: Array, trusted: Witnesses) -> int:
    """How many others vary in one of these columns, and on the same rows."""
    others = trusted.others(file)
    if len(others) < QUORUM:
        return 0
    consensus = trusted.consensus(file)[file.present][:, columns]
    constant = file.means[columns]
    far = (np.abs(consensus - constant) > 0.3) & (np.ptp(consensus, axis=0) > 0.3)
    if far.sum(axis=0).max() < 5:
        return 0
    worst = far.sum(axis=0).argmax()
    rows = file.sample.rows[file.present][far[:, worst]]
    gaps = [np.abs(other.at(rows)[:, columns[worst]] - constant[worst]) for other in others]
    return sum(gap.mean() > 0.15 for gap in gaps)
