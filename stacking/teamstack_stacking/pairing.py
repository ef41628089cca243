"""A paired comparison of two stacking runs, from what summary.json keeps of the earlier one.

Two runs on the same rows share nearly all of their noise, so their own intervals say little of
which is better. A summary keeps the score of a few hundred fixed bundles of rows, which is enough
to resample the difference.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from teamstack.files import fingerprint

if TYPE_CHECKING:
    from teamstack_stacking.result import Interval, StackResult

BUNDLES = 200


def pairing(result: StackResult) -> dict[str, Any]:
    """What a later run needs of this one."""
    bundles = _bundles(result)
    scores = np.bincount(bundles, result.judge.contributions(result.answers)) / np.bincount(bundles)
    return {"rows": _rows_fingerprint(result, bundles), "scores": scores.round(10).tolist()}


def gain_since(result: StackResult, previous: Mapping[str, Any] | None) -> Interval | None:
    """This run's score less that of an earlier summary; None unless both scored the same rows the same way."""
    kept, bundles = (previous or {}).get("pairing"), _bundles(result)
    if not isinstance(kept, dict) or kept.get("rows") != _rows_fingerprint(result, bundles):
        return None
    try:
        before = np.array(kept["scores"], float).reshape(bundles.max() + 1)
    except (KeyError, TypeError, ValueError):
        return None
    differences = result.judge.contributions(result.answers) - before[bundles]
    return replace(result.judge, groups=bundles).interval(differences)


def _bundles(result: StackResult) -> np.ndarray:
    units = result.judge.units
    return np.random.default_rng(0).permutation(units.max() + 1)[units] % BUNDLES


def _rows_fingerprint(result: StackResult, bundles: np.ndarray) -> str:
    rows = result.rows
    weights = b"" if rows.weights is None else rows.weights.astype(np.float32).tobytes()
    labels = np.packbits(rows.targets).tobytes()
    return fingerprint(result.metric, "\n".join(rows.ids), labels, bundles.astype(np.int32).tobytes(), weights)
