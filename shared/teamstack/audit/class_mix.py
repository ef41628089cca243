"""Allow for a test set whose classes are mixed otherwise than the training set's."""

from functools import cached_property

import numpy as np

from teamstack.audit.findings import QUORUM
from teamstack.audit.sampled import SampledFile, SampledModel
from teamstack.audit.statistics import Array, column_means, column_products
from teamstack.audit.witnesses import Witnesses


class ClassMixes:
    """Estimates of each class's share in the unlabelled test set, or its share in the holdout."""

    def __init__(self, team: list[SampledModel]) -> None:
        members = Witnesses(team, "test").members
        self._pairs = [(model.scored, test) for test, model in members.items() if model.scored]

    def shares(self, scored: SampledFile, file: SampledFile) -> Array:
        if file.kind != "test":
            return file.class_shares
        return _implied_shares(scored, file) if self._agreed is None else self._agreed

    @cached_property
    def _agreed(self) -> Array | None:
        if len(self._pairs) < QUORUM:
            return None
        shares: Array = np.median([_implied_shares(scored, test) for scored, test in self._pairs], axis=0)
        return shares


def cell_weights(truth: Array, shares: Array) -> Array:
    """Weights, of mean one in each column, that give the labelled rows these class shares."""
    own = column_means(truth)
    is_seen = (own > 1e-6) & (own < 1 - 1e-6)
    yes = np.divide(shares, own, out=np.ones_like(own), where=is_seen)
    no = np.divide(1 - shares, 1 - own, out=np.ones_like(own), where=is_seen)
    weights: Array = no + truth * (yes - no)
    return weights


def _implied_shares(scored: SampledFile, test: SampledFile) -> Array:
    """A column's mean is a blend of its means with and without the class: solve for the blend."""
    shares = scored.class_shares
    covariance = column_products(scored.given(), scored.given_truth()) / scored.size - scored.means * shares
    contrast = covariance / np.maximum(shares * (1 - shares), 1e-9)
    change = (test.means - scored.means) / np.maximum(contrast, 0.1)
    estimate: Array = np.clip(shares + change, 0, 1)
    return estimate
