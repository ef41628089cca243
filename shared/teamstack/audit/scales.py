"""`test` or `holdout` on another scale than the model's labelled predictions.

Two levels describe a scale: the mean of the highest values (as many as there are true labels) and
the mean of the rest. Averaging folds, as probabilities or as logits, can move each level only
within a band, whose inner edge is the mean at the true or the false labels. What lies outside the
band, for the training class mix and for the estimated one alike, is a change of scale.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from teamstack.audit.evidence import QUORUM, Dossier, Finding, Sheet
from teamstack.audit.mix import Mixes, cell_weights, class_shares, given_truth
from teamstack.audit.statistics import Array, logit
from teamstack.tasks import Task

_REMEDY = "Pass both files through the same steps (link, TTA, calibration), and average the folds."
_LOGITS = np.arange(-12, 12.01, 0.125)
_PROBABILITIES = 1 / (1 + np.exp(-_LOGITS))
_FLOORS = np.array([0.02, 0.005])  # for the high level and the low one
_OUTWARD = np.array([1, -1])
_TOLERANCE = 0.5
_TEMPERATURES = (0.2, 0.25, 0.33, 0.4, 0.5, 0.6, 1.5, 1.75, 2, 2.5, 3, 4, 5)

_UNDOINGS: dict[str, Callable[[Array], Array]] = {
    "dividing by the largest value, {top:.3g},": lambda p: p / max(p.max(), 1e-9),
    "squaring the values": np.square,
    "taking square roots": np.sqrt,
}


def _bins(values: Array) -> Array:
    places = (logit(values, 1e-7) - np.float32(_LOGITS[0])) * 8 + np.float32(0.5)
    return np.clip(places, 0, len(_LOGITS) - 1).astype(np.intp).ravel()


def _histogram(bins: Array, weights: Array | None = None) -> Array:
    flat = None if weights is None else weights.ravel()
    return np.bincount(bins, flat, minlength=len(_LOGITS)) / len(bins)


def _levels(high: Array, low: Array) -> Array:
    """Rows: averaged as probabilities, as logits. Columns: the high level, the low. In logits."""
    parts = np.stack([high, low])
    parts = parts / np.maximum(parts.sum(axis=1, keepdims=True), 1e-12)
    by_logits = 1 / (1 + np.exp(-parts @ _LOGITS))
    means = np.stack([parts @ _PROBABILITIES, by_logits])
    levels: Array = np.log((means + _FLOORS) / (1 - means + _FLOORS))
    return levels


def _split(histogram: Array, share: float) -> Array:
    above = np.cumsum(histogram[::-1])[::-1] - histogram
    high = np.clip(share - above, 0, histogram)
    return _levels(high, histogram - high)


@dataclass(frozen=True)
class _Band:
    """What averaging can make of a model's labelled values, under one class mix."""

    histogram: Array
    share: float
    inner: Array
    outer: Array

    @classmethod
    def of(cls, bins: Array, truth: Array, weights: Array) -> "_Band":
        everything, true = _histogram(bins, weights), _histogram(bins, weights * truth)
        share = float(true.sum())
        return cls(everything, share, _levels(true, everything - true), _split(everything, share))

    def departure(self, histogram: Array) -> float:
        """In logits. Positive: flatter than the band allows. Negative: sharper."""
        levels = _split(histogram, self.share)
        flatter = np.maximum((self.inner - levels) * _OUTWARD, 0)
        sharper = np.maximum((levels - self.outer) * _OUTWARD, 0)
        return float(min((max(row, key=abs) for row in flatter - sharper), key=abs))

    def saturation(self, histogram: Array) -> float:
        """The largest excess of nearly certain values, which the levels hardly notice and no average adds to."""
        excess = (histogram - self.histogram) + (histogram - self.histogram)[::-1]
        return float(np.cumsum(excess[_LOGITS <= -6]).max())

    def drift(self, histogram: Array) -> float:
        """How much flatter the values are, with no allowance for averaging."""
        return float(((self.outer - _split(histogram, self.share))[0] * _OUTWARD).max())


class _Comparison:
    def __init__(self, scored: Sheet, sheet: Sheet, mixes: Mixes, task: Task) -> None:
        self.scored, self.sheet, self._task = scored, sheet, task
        bins, truth = _bins(scored.given()), given_truth(scored)
        weightings = np.ones_like(truth), cell_weights(truth, mixes.shares(scored, sheet))
        self._bands = [_Band.of(bins, truth, weights) for weights in weightings]
        self._histogram = _histogram(_bins(sheet.given()))
        self.departure = self._departure(self._histogram)
        self.plain_departure = self._bands[0].departure(self._histogram)
        self.saturation = min(band.saturation(self._histogram) for band in self._bands)
        self.drift = min(band.drift(self._histogram) for band in self._bands)
        # How many values would lie far above the file's largest, were it like the labelled one.
        highs = np.count_nonzero(scored.given() > 2 * sheet.given().max())
        self.lacking_highs = highs * min(1, sheet.size / scored.size) / sheet.sample.clumping**2
        labels = float(class_shares(scored).sum())
        self._events = min(scored.size, sheet.size) * min(1, labels, len(truth[0]) - labels)
        self.tolerance = _TOLERANCE + 6 * sheet.sample.clumping / np.sqrt(self._events + 1)

    def _departure(self, histogram: Array) -> float:
        return min((band.departure(histogram) for band in self._bands), key=abs)

    def repair(self) -> tuple[str, bool]:
        """A simple step that gives the file the labelled one's whole distribution, and whether nothing else would.

        New images that are harder, or a mean of logits, can look much like another temperature.
        """
        if self._events < 200 or abs(self.plain_departure) < self.tolerance / 2 or self._gap(self._histogram) < 0.1:
            return "", False
        values = self.sheet.given()[:2048]
        logits = self._task.logits(values)
        # Where rows sum to one, a power is a temperature.
        undoings = _UNDOINGS if self._task.name == "multilabel" else {}
        exact = {how.format(top=values.max()): undo(values) for how, undo in undoings.items()}
        steps = exact | {f"multiplying the logits by {by:g}": self._task.link(by * logits) for by in _TEMPERATURES}
        undone = {how: _histogram(_bins(changed)) for how, changed in steps.items()}
        how = min(undone, key=lambda how: self._gap(undone[how]) + abs(self._departure(undone[how])))
        is_repaired = self._gap(undone[how]) < 0.06 and abs(self._departure(undone[how])) < 0.1
        return (how, how in exact) if is_repaired else ("", False)

    def _gap(self, histogram: Array) -> float:
        """Kolmogorov's distance to the labelled values."""
        return min(float(np.abs(np.cumsum(histogram - band.histogram)).max()) for band in self._bands)

    def summary(self) -> str:
        band = self._bands[0]
        here, usual = (
            "{:.3f} and {:.3f}".format(*np.maximum((odds * (1 + _FLOORS) - _FLOORS) / (1 + odds), 0))
            for odds in (np.exp(_split(h, band.share)[0]) for h in (self._histogram, band.histogram))
        )
        return f"its high and low values average {here}, against {usual}"


def check_scales(team: list[Dossier], kind: str, mixes: Mixes, task: Task) -> None:
    comparisons = [
        _Comparison(scored, sheet, mixes, task)
        for dossier in team
        if (scored := dossier.scored) and (sheet := dossier.sound(kind))
        if scored is not sheet and scored.skill >= 0.15
    ]
    for ours in comparisons:
        peers = [other for other in comparisons if other is not ours]
        if not _is_fold_average(ours):
            ours.sheet.condemn(_other_kind(ours, len(peers)) or _judge(ours, peers) or _low_ceiling(ours, peers))


def _is_fold_average(ours: _Comparison) -> bool:
    """The folds' 0/1 decisions or ranks are neither once they are averaged, and nothing has gone wrong."""
    form, folds = _form(ours.scored), ours.scored.sample.folds
    if form == "ranks":
        return bool(np.abs(ours.sheet.means - 0.5).max() < 0.05)
    if form != "0/1 decisions" or folds is None:
        return False
    votes = ours.sheet.given() * (folds.max() + 1)
    return bool(np.abs(votes - votes.round()).max() < 0.06)


def _low_ceiling(ours: _Comparison, peers: list[_Comparison]) -> Finding | None:
    """A file divided once too often. With few classes, its levels alone pass for another class mix."""
    if ours.lacking_highs < 15 or any(peer.lacking_highs >= 5 for peer in peers):
        return None
    tops = [f"{sheet.given().max():.3g}" for sheet in (ours.sheet, ours.scored)]
    message = f"may be on another scale than {ours.scored.kind}: its largest value is {tops[0]}, against {tops[1]}"
    return Finding(message, _REMEDY, proven=False)


def _other_kind(ours: _Comparison, peers: int) -> Finding | None:
    """Ranks or 0/1 decisions in one file, and probabilities in the other."""
    forms = [_form(sheet) for sheet in (ours.sheet, ours.scored)]
    if forms[0] == forms[1] or "unclear" in forms:
        return None
    message = f"is on another scale than {ours.scored.kind}: it holds {forms[0]}, not {forms[1]}"
    return Finding(message, _REMEDY, proven=peers >= QUORUM)


def _form(sheet: Sheet) -> str:
    values = sheet.given()
    if not (values * (1 - values)).any():
        return "0/1 decisions"
    if np.abs(sheet.means - 0.5).max() < 0.05:
        ordered = np.sort(sheet.predictions.values[:, :4][~sheet.predictions.missing], axis=0)
        if np.abs(ordered - np.linspace(0, 1, len(ordered))[:, None]).mean() < min(0.002 + 1 / len(ordered), 0.007):
            return "ranks"
    return "probabilities" if (np.abs(values - 0.5) < 0.45).sum() >= max(30, 0.1 * len(values)) else "unclear"


def _judge(ours: _Comparison, peers: list[_Comparison]) -> Finding | None:
    message = f"on another scale than {ours.scored.kind}: {ours.summary()}"
    how, is_exact = ours.repair()
    message += f"; {how} repairs it" if how else ""
    if is_exact:
        return Finding(f"is {message}", _REMEDY, proven=True)
    # A repair shows that the class mix is not the cause, and so less of a departure will do.
    departure, tolerance = (ours.plain_departure, ours.tolerance / 2) if how else (ours.departure, ours.tolerance)
    # New images that differ from the training set move every model's values the same way.
    direction = np.sign(departure)
    usual = float(np.median([max(direction * peer.departure, 0) for peer in peers])) if peers else 0.0
    if abs(departure) < tolerance + 3 * usual:
        common = float(np.median([max(peer.saturation, 0) for peer in peers])) if peers else 0.0
        if ours.saturation < ours.tolerance / 2 + 2 * common:
            return None
        message = f"on another scale than {ours.scored.kind}: {ours.saturation:.0%} more of its values are near 0 or 1"
        return Finding(f"may be {message}", _REMEDY, proven=False)
    # Sharper values prove nothing: a mean of logits gives those, and so does longer training.
    steady = [peer for peer in peers if peer.drift < 0.25]
    is_alone = all(direction * peer.departure < peer.tolerance for peer in peers)
    if ours.departure >= ours.tolerance and is_alone and len(steady) >= max(QUORUM, 0.75 * len(peers)):
        return Finding(f"is {message}; {len(steady)} other models keep their scale", _REMEDY, proven=True)
    return Finding(f"may be {message}", _REMEDY, proven=False)
