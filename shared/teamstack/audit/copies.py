"""One model's predictions handed in again under another name, perhaps rounded or rescaled."""

import numpy as np

from teamstack.audit.findings import Finding
from teamstack.audit.sampled import SampledFile, SampledModel
from teamstack.audit.statistics import Array, centre_in_place, centred, column_products, correlation, inner, ranks

# Two runs of one recipe, or two TTA settings of one network, stay well below this.
_SAME = 0.9995
_WORTH_A_LOOK = 0.8
_ROUNDING = 0.0051
_CELLS = 16_384


def check_copies(team: list[SampledModel], kind: str) -> None:
    """Only ever a warning: a copy spoils no row, and nothing shows which came first."""
    owners = {file: model for model in team if (file := model.files.get(kind))}
    files = list(owners)
    if len(files) < 2:
        return
    sample = files[0].sample
    rows = sample.rows[:: max(1, len(sample.rows) * len(sample.classes) // _CELLS)]
    prints = np.empty((len(files), len(rows) * len(sample.classes)), np.float32)
    for file, cells in zip(files, prints, strict=True):
        _fingerprint(file.at(rows), cells)
    likeness = prints @ prints.T
    for index, file in enumerate(files):
        for earlier in np.argsort(-likeness[index, :index], kind="stable")[:2].tolist():
            original = files[earlier]
            how = _relation(file, original) if likeness[index, earlier] > _WORTH_A_LOOK else ""
            if how:
                owners[file].is_copy = True
                message = f"is a copy of {original.model_name}'s {kind} file: {how}"
                remedy = "Check which file was saved here; a copy counts twice in an average."
                file.findings.append(Finding(message, remedy, proven=False))
                break


def _fingerprint(values: Array, out: Array) -> None:
    """The product of two fingerprints is the mean correlation of the files' columns."""
    roots = np.sqrt(values, out=out.reshape(values.shape, order="F"))
    roots /= centre_in_place(roots)
    out /= max(inner(out, out) ** 0.5, 1e-9)


def _relation(file: SampledFile, original: SampledFile) -> str:
    shared = file.sample.rows[file.present & original.present]
    shared = shared[:: max(1, len(shared) // 256)]
    if len(shared) < 10:
        return ""
    ours, theirs = file.at(shared), original.at(shared)
    gap = np.abs(ours - theirs).max()
    if gap == 0:
        return "the values are identical"
    if gap <= _ROUNDING and (_is_varied(ours) or gap <= 1e-6 * ours.std()):
        return f"no value differs by more than {gap:.1g}"
    if _is_same_order(ours, theirs):
        return "the values differ, but they put the rows in the same order"
    return "the same softmax at another temperature" if _is_tempered(ours, theirs) and _is_varied(ours) else ""


def _is_varied(values: Array) -> bool:
    """Two nearly perfect or nearly constant models are close too, without being copies."""
    return bool((np.abs(values - 0.5) < 0.45).sum() >= 20 and values.std(axis=0).max() > 0.05)


def _is_same_order(ours: Array, theirs: Array) -> bool:
    """Whether the rank correlation, averaged over the most varied columns, is all but one."""
    spread = centred(ours)
    columns = np.argsort(-column_products(spread, spread))[:8]
    allowance = (1 - _SAME) * len(columns)
    for column in columns:
        a, b = (ranks(values[:, column, None]) - 0.5 for values in (ours, theirs))
        allowance -= 1 - correlation(a, b)
        if allowance < 0:
            return False
    return True


def _is_tempered(ours: Array, theirs: Array) -> bool:
    """A temperature multiplies the logarithm of each value's ratio to its row's largest."""
    if abs(ours[0].sum() - 1) > 0.02:
        return False

    def fit(rows: slice) -> float | None:
        ratios = [p[rows] / p[rows].max(axis=1, keepdims=True).clip(1e-9) for p in (ours, theirs)]
        cells = (np.minimum(ours[rows], theirs[rows]) > 1e-5) & (ratios[0] < 1)
        if cells.sum() < 30:
            return None
        a, b = (np.log(ratio[cells]) for ratio in ratios)
        return correlation(a - a.mean(), b - b.mean())

    return (fit(np.s_[::16]) or 1) >= 0.99 and (fit(np.s_[:]) or 0) >= 0.9999
