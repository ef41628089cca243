"""The few statistics that the checks share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

TINY = 1e-12
# One comparison in a billion strays this far by chance, and a large team's audit makes thousands.
SIGNIFICANT = 6.0


def logit(probabilities: Array | float, floor: float = 1e-6) -> Array:
    """`floor` is added to both sides, which mutes differences among the nearly certain."""
    odds: Array = np.log(np.add(probabilities, floor) / (np.subtract(1, probabilities) + floor))
    return odds


def centred(values: Array) -> Array:
    result: Array = values - column_means(values)
    return result


def column_means(values: Array) -> Array:
    # A product is many times faster than numpy's mean down a narrow array.
    means: Array = np.full(len(values), 1 / len(values), values.dtype) @ values
    return means


def row_products(a: Array, b: Array) -> Array:
    products: Array = np.einsum("ij,ij->i", a, b)
    return products


def unit_columns(values: Array) -> Array:
    """Centred columns of length one, whose products are correlations. Constants become zero."""
    values = centred(values - values[0])
    unit: Array = values / np.sqrt(np.einsum("ij,ij->j", values, values) + TINY)
    return unit


def correlation(a: Array, b: Array) -> float:
    """Of two centred arrays, over all cells."""
    return float(np.vdot(a, b) / np.sqrt(float(np.vdot(a, a)) * float(np.vdot(b, b)) + TINY))


def ranks(values: Array) -> Array:
    """Each column as shares of the way from its lowest value to its highest; ties rank alike."""
    result = np.empty(values.shape[::-1], np.float32)
    for ranked, column in zip(result, values.T, strict=True):
        _, places, counts = np.unique(column, return_inverse=True, return_counts=True)
        ranked[:] = (np.cumsum(counts) - counts / 2)[places]
    return result.T / len(values)


def sum_variance(terms: Array, groups: Array | None) -> float:
    """The variance of a sum of per-row terms. Rows of one group err together, and count once."""
    deviations = (terms - terms.mean()).astype(np.float64)
    variance = float(deviations @ deviations)
    if groups is None:
        return variance
    totals = np.bincount(groups, deviations)
    count = int(np.count_nonzero(totals))
    # A spread taken from a handful of groups can be small by luck; the factor allows for that.
    return max(variance, float(totals @ totals) * (1 + (10 / max(count - 1, 1)) ** 2))


def z_gap(high: Array, low: Array) -> float:
    """How many standard errors one set of rows' mean lies above another's."""
    variance = high.var() / len(high) + low.var() / len(low)
    return float((high.mean() - low.mean()) / np.sqrt(variance + TINY))


def log_loss(truth: Array, probabilities: Array) -> float:
    """Each cell taken as a yes-or-no forecast; `truth` may be soft."""
    p = np.clip(probabilities, 1e-5, 1 - 1e-5)
    return float(-(truth * np.log(p) + (1 - truth) * np.log1p(-p)).mean())
