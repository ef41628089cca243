"""What averaging the folds can make of the distribution of a model's values.

Two levels describe a scale: the mean of the highest values (as many as there are true labels) and
the mean of the rest. Averaging folds, as probabilities or as logits, can move each level only
within a band, whose inner edge is the mean at the true or the false labels. What lies outside the
band, for the training class mix and for the estimated one alike, is a change of scale.
"""

from typing import NamedTuple

import numpy as np

from teamstack.audit.statistics import Array, soft_logit

# The centres of the histograms' bins.
_STEP = 0.125
_LOGITS = np.arange(-12, 12.01, _STEP)
_PROBABILITIES = 1 / (1 + np.exp(-_LOGITS))
_EDGES = (1 / (1 + np.exp(-_LOGITS[1:] + _STEP / 2))).astype(np.float32)
_CERTAIN_BINS = int(np.count_nonzero(_LOGITS <= -6))
_FLOORS = np.array([0.02, 0.005])  # for the high level and the low one
_OUTWARD = np.array([1, -1])


def logit_histogram(values: Array, cells: int = 0) -> Array:
    """The share of the values in each bin; or of `cells` values, of which these are some."""
    below = np.sort(values.ravel("K")).searchsorted(_EDGES)  # Sorting takes less time than logarithms and counting.
    counts = np.append(below, values.size)
    counts[1:] -= below
    return counts / (cells or values.size)


def _high_and_low(high: Array, low: Array) -> Array:
    """Rows: averaged as probabilities, as logits. Columns: the high level, the low. In logits."""
    parts = np.array([high, low])
    parts = parts / np.maximum(parts.sum(axis=1, keepdims=True), 1e-12)
    by_logits = 1 / (1 + np.exp(-parts @ _LOGITS))
    means = np.array([parts @ _PROBABILITIES, by_logits])
    levels: Array = np.log((means + _FLOORS) / (1 - means + _FLOORS))
    return levels


def _split(histogram: Array, share: float) -> Array:
    above = np.cumsum(histogram[::-1])[::-1] - histogram
    high = np.clip(share - above, 0, histogram)
    return _high_and_low(high, histogram - high)


class Band(NamedTuple):
    """What averaging can make of a model's labelled values, under one class mix."""

    histogram: Array
    share: float
    inner: Array
    outer: Array

    @classmethod
    def plain(cls, values: Array, at_true_labels: Array) -> "Band":
        """Under the labelled rows' own mix."""
        return cls._of(logit_histogram(values), logit_histogram(at_true_labels, values.size))

    @classmethod
    def weighted(cls, values: Array, truth: Array, weights: Array) -> "Band":
        places = (soft_logit(values, 1e-9) - np.float32(_LOGITS[0] - _STEP / 2)) / _STEP
        bins = np.clip(places, 0, len(_LOGITS) - 1).astype(np.intp).ravel()
        return cls._of(*(np.bincount(bins, w.ravel(), len(_LOGITS)) / len(bins) for w in (weights, weights * truth)))

    @classmethod
    def _of(cls, everything: Array, true: Array) -> "Band":
        share = float(true.sum())
        return cls(everything, share, _high_and_low(true, everything - true), _split(everything, share))

    def departure(self, histogram: Array) -> float:
        """In logits. Positive: flatter than the band allows. Negative: sharper."""
        levels = _split(histogram, self.share)
        flatter = np.maximum((self.inner - levels) * _OUTWARD, 0)
        sharper = np.maximum((levels - self.outer) * _OUTWARD, 0)
        return float(min((max(row, key=abs) for row in (flatter - sharper).tolist()), key=abs))

    def saturation(self, histogram: Array) -> float:
        """The largest excess of nearly certain values, which the levels hardly notice and no average adds to."""
        excess = (histogram - self.histogram) + (histogram - self.histogram)[::-1]
        return float(np.cumsum(excess[:_CERTAIN_BINS]).max())

    def drift(self, histogram: Array) -> float:
        """How much flatter the values are, with no allowance for averaging."""
        return float(((self.outer - _split(histogram, self.share))[0] * _OUTWARD).max())

    def gap(self, histogram: Array) -> float:
        """Kolmogorov's distance to the labelled values."""
        return float(np.abs(np.cumsum(histogram - self.histogram)).max())

    def describe(self, histogram: Array) -> str:
        """The high and the low level, as probabilities."""
        odds = np.exp(_split(histogram, self.share)[0])
        return "{:.3f} and {:.3f}".format(*np.maximum((odds * (1 + _FLOORS) - _FLOORS) / (1 + odds), 0))
