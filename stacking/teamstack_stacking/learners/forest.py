"""Fitted trees as plain arrays. They are safe to store, and applying them imports no learning library."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from teamstack_stacking.cells import Cells
from teamstack_stacking.numerics import row_blocks, sigmoid, unfitted

# Down to this depth, asking every node about every cell is faster than following each cell's own path.
SWEPT_LEVELS = 4


class Tree(NamedTuple):
    """One entry for each node, the root first. A cell goes right when its feature exceeds the threshold."""

    left: np.ndarray  # negative at a leaf
    right: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    steps: np.ndarray


@dataclass
class Forest:
    """Adds the mean of its trees' steps to the cells' logits."""

    stored_as: ClassVar[str] = "Forest"  # so that a record does not name the library that grew the trees

    seed: int
    roots: np.ndarray = field(default_factory=unfitted)
    children: np.ndarray = field(default_factory=unfitted)  # (nodes, 2); a leaf points at itself
    features: np.ndarray = field(default_factory=unfitted)
    thresholds: np.ndarray = field(default_factory=unfitted)
    steps: np.ndarray = field(default_factory=unfitted)

    def keep(self, trees: Sequence[Tree]) -> None:
        left, right, features, self.thresholds, steps = map(np.concatenate, zip(*trees, strict=True))
        sizes = [len(tree.steps) for tree in trees]
        self.roots = np.cumsum([0, *sizes[:-1]])
        children = np.c_[left, right] + np.repeat(self.roots, sizes)[:, None]
        self.children = np.where(left[:, None] < 0, np.arange(len(left))[:, None], children)
        self.features, self.steps = features.clip(0), steps.astype(np.float32)

    def predict_proba(self, cells: Cells) -> np.ndarray:
        # Rounded down, a threshold splits float32 values as it did in double precision.
        thresholds = self.thresholds.astype(np.float32)
        thresholds = np.where(thresholds > self.thresholds, np.nextafter(thresholds, -np.inf), thresholds)
        # Each level is (paths, trees), and bit n of a path's number is its turn at level n.
        levels = [self.roots[None, :]]
        for _ in range(SWEPT_LEVELS):
            levels.append(self.children.T[:, levels[-1]].reshape(-1, len(self.roots)))
        reached = levels.pop()
        deeper = bool((self.children[reached, 0] != reached).any())
        first_of_tree = np.arange(len(self.roots))[:, None] * len(reached)

        logits = cells.base.copy()
        for block in row_blocks(len(cells), len(self.roots), 1 << 16):
            values = np.vstack([cells.base[block], cells.table[:, block]])
            paths = _sweep(values, [(self.features[nodes], thresholds[nodes]) for nodes in levels]) + first_of_tree
            if deeper:
                steps = self.steps.take(self._walk(values, reached.T.take(paths), thresholds))
            else:
                steps = self.steps[reached].T.take(paths)
            logits[block] += steps.mean(axis=0)
        return sigmoid(logits)

    def _walk(self, values: np.ndarray, nodes: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """From (trees, cells) of nodes down to the leaves."""
        starts, columns = self.features * values.shape[1], np.arange(values.shape[1])
        while True:
            right = values.take(starts.take(nodes) + columns) > thresholds.take(nodes)
            nodes, before = self.children.take(2 * nodes + right), nodes
            if np.array_equal(nodes, before):
                return nodes


def _sweep(values: np.ndarray, levels: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """(trees, cells): the number of each cell's path through levels of (features, thresholds)."""
    turns: list[np.ndarray] = []
    for features, thresholds in levels:
        right = values[features] > thresholds[..., None]
        for turn in reversed(turns):  # Each earlier turn rules out half of the nodes.
            if_left, if_right = right[: len(right) // 2], right[len(right) // 2 :]
            right = if_left ^ (turn & (if_left ^ if_right))
        turns.append(right[0])
    return np.add.reduce([turn.view(np.uint8) * np.uint8(1 << level) for level, turn in enumerate(turns)], dtype="u1")
