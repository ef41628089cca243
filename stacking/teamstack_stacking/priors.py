"""Moving multi-class probabilities to the test set's class mix, once and only once.

A model trained on the data as it is has learned the training mix; one trained with balanced
weights has learned a flat one. Its implied prior is taken to be the training mix to a power,
so a single number is estimated for each model and nothing for each class.
"""

from __future__ import annotations

import numpy as np

from teamstack_stacking.numerics import TINY, thin

# Overconfident models exaggerate their prior, so the power may exceed one.
MAX_EXPONENT = 1.5


def shift(probabilities: np.ndarray, factors: np.ndarray) -> np.ndarray:
    shifted = (probabilities + np.float32(TINY**2)) * factors.astype(np.float32)
    return shifted / shifted.sum(axis=1, keepdims=True)


def implied_exponent(probabilities: np.ndarray, mix: np.ndarray, trained_on: np.ndarray) -> float:
    """The maximum-likelihood power, from predictions for rows whose class mix is `mix`.

    The likelihood depends on the labels through that mix alone: at the right power, the
    corrected predictions favour common classes exactly as much as the truth does.
    """
    rows = np.flatnonzero(~np.isnan(probabilities[:, 0]))
    n_rows = len(rows)
    probabilities = probabilities[thin(rows, max(2000, (1 << 20) // len(mix)))]
    commonness = np.log(trained_on) - mix @ np.log(trained_on)
    exponent = 0.5
    for _ in range(20):
        corrected = shift(probabilities, mix / trained_on**exponent)
        favour = corrected @ commonness.astype(np.float32)
        spread = corrected @ np.square(commonness, dtype=np.float32) - favour**2
        # A weak prior at one half settles it when the classes are about equally common.
        step = (n_rows * favour.mean() + 0.5 - exponent) / (n_rows * spread.mean() + 1)
        before, exponent = exponent, float(np.clip(exponent + step.clip(-0.5, 0.5), 0, MAX_EXPONENT))
        if abs(exponent - before) < 0.005:
            break
    return exponent


def row_weights(targets: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Weights under which these rows have the class mix `prior`."""
    weights = (prior / np.maximum(targets.sum(axis=0), 1))[targets.argmax(axis=1)]
    return weights / weights.mean()
