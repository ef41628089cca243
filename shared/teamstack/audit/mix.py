"""Allow for a test set whose classes are mixed otherwise than the training set's."""

import numpy as np

from teamstack.audit.evidence import QUORUM, Dossier, Panel, Sheet
from teamstack.audit.statistics import Array, column_means


class Mixes:
    """Estimates of each class's share in the unlabelled test set, or its share in the holdout."""

    def __init__(self, team: list[Dossier]) -> None:
        self._own = {
            sheet: _implied_shares(dossier.scored, sheet)
            for sheet, dossier in Panel(team, "test").members.items()
            if dossier.scored
        }
        enough = len(self._own) >= QUORUM
        self._agreed = np.median(list(self._own.values()), axis=0) if enough else None

    def shares(self, scored: Sheet, sheet: Sheet) -> Array:
        if sheet.kind != "test":
            return class_shares(sheet)
        return _implied_shares(scored, sheet) if self._agreed is None else self._agreed


def class_shares(sheet: Sheet) -> Array:
    return column_means(given_truth(sheet))


def given_truth(sheet: Sheet) -> Array:
    truth = sheet.sample.truth
    return truth if sheet.size == len(truth) else truth[sheet.present]


def cell_weights(truth: Array, shares: Array) -> Array:
    """Weights, of mean one in each column, that give the labelled rows these class shares."""
    own = column_means(truth)
    is_seen = (own > 1e-6) & (own < 1 - 1e-6)
    yes = np.divide(shares, own, out=np.ones_like(own), where=is_seen)
    no = np.divide(1 - shares, 1 - own, out=np.ones_like(own), where=is_seen)
    weights: Array = no + truth * (yes - no)
    return weights


def _implied_shares(scored: Sheet, test: Sheet) -> Array:
    """A column's mean is a blend of its means with and without the class: solve for the blend."""
    shares = class_shares(scored)
    covariance = column_means(scored.given() * given_truth(scored)) - scored.means * shares
    contrast = covariance / np.maximum(shares * (1 - shares), 1e-9)
    change = (test.means - scored.means) / np.maximum(contrast, 0.1)
    estimate: Array = np.clip(shares + change, 0, 1)
    return estimate
