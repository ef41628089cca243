"""ExtraTrees and XGBoost, each correcting the logits that it is given."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import xgboost
from sklearn.ensemble import ExtraTreesRegressor

from teamstack_stacking.cells import Cells
from teamstack_stacking.numerics import row_blocks, sigmoid, unfitted

N_TREES = 16
DEPTH = 8
# A node with this much p(1 - p) in it goes halfway from its parent's correction to its own. A least
# size for leaves would not do: one random cut that broke it would end the whole branch.
SHRINKAGE = 20.0
# Each tree sees this share of a large table.
TREE_SHARE, TREE_MIN_CELLS = 0.3, 10_000
BOOSTING_ROUNDS = 50
BOOSTING = {
    "objective": "binary:logistic",
    "max_depth": 4,
    "eta": 0.08,
    "lambda": 30,
    "min_child_weight": 5,
    "colsample_bytree": 0.6,
    "max_bin": 32,
    "nthread": 1,
}


@dataclass
class ExtraTrees:
    """Each leaf holds a Newton step. The forest is kept as plain arrays, to be stored safely."""

    seed: int
    roots: np.ndarray = field(default_factory=unfitted)
    children: np.ndarray = field(default_factory=unfitted)  # (nodes, 2); a leaf points at itself
    features: np.ndarray = field(default_factory=unfitted)
    thresholds: np.ndarray = field(default_factory=unfitted)
    steps: np.ndarray = field(default_factory=unfitted)

    def fit(self, cells: Cells, targets: np.ndarray) -> Self:
        predicted = sigmoid(cells.base)
        information = predicted * (1 - predicted) + 1e-3
        steps = (targets - predicted) / information
        matrix = cells.matrix()
        generator = np.random.default_rng(self.seed)
        size = min(len(cells), max(TREE_MIN_CELLS, int(TREE_SHARE * len(cells))))
        trees = []
        # Four small forests, since a forest's own subsampling still sweeps the whole table.
        for _ in range(4):
            rows = generator.choice(len(cells), size, replace=False)
            forest = ExtraTreesRegressor(
                N_TREES // 4,
                max_depth=DEPTH,
                max_features=0.4,
                min_samples_split=50,
                random_state=generator.integers(2**31),
            ).fit(matrix[rows], steps[rows], sample_weight=information[rows])
            trees += [estimator.tree_ for estimator in forest.estimators_]

        sizes = [tree.node_count for tree in trees]
        self.roots = np.cumsum([0, *sizes[:-1]])
        children = np.vstack([np.c_[tree.children_left, tree.children_right] for tree in trees])
        self.children = np.where(
            children < 0,
            np.arange(len(children))[:, None],
            children + np.repeat(self.roots, sizes)[:, None],
        )
        self.features = np.concatenate([tree.feature for tree in trees]).clip(0)
        self.thresholds = np.concatenate([tree.threshold for tree in trees])

        own = np.concatenate([tree.value.ravel() for tree in trees])
        information = np.concatenate([tree.weighted_n_node_samples for tree in trees])
        trust = information / (information + SHRINKAGE)
        self.steps = np.zeros(len(own), np.float32)
        nodes, inherited = self.roots, np.zeros(len(trees))
        while len(nodes):
            self.steps[nodes] = inherited + trust[nodes] * (own[nodes] - inherited)
            parents = nodes[children[nodes, 0] >= 0]
            nodes, inherited = self.children[parents].ravel(), self.steps[parents].repeat(2)
        return self

    def predict_proba(self, cells: Cells) -> np.ndarray:
        matrix = cells.matrix()
        logits = cells.base.copy()
        for block in row_blocks(len(cells), len(self.roots), 1 << 16):
            values = matrix[block].ravel()
            starts = np.arange(0, len(values), matrix.shape[1])[:, None]
            nodes = self.roots[None, :]
            while True:
                right = values.take(starts + self.features.take(nodes)) > self.thresholds.take(nodes)
                nodes, before = self.children.take(2 * nodes + right), nodes
                if np.all(nodes == before):
                    break
            logits[block] += self.steps.take(nodes).mean(axis=1)
        return sigmoid(logits)


@dataclass
class XGBoost:
    seed: int
    model: np.ndarray = field(default_factory=unfitted)  # bytes of XGBoost's stable UBJSON format

    def fit(self, cells: Cells, targets: np.ndarray) -> Self:
        matrix = cells.matrix()
        options = {"max_bin": BOOSTING["max_bin"], "nthread": 1}
        # Finding the bins on a tenth of a large table halves the time of the whole fit.
        bins = xgboost.QuantileDMatrix(matrix[:: 1 + len(matrix) // 10_000], **options)
        table = xgboost.QuantileDMatrix(matrix, targets, base_margin=cells.base, ref=bins, **options)
        # With a margin given the intercept is unused, and estimating it fails on one-sided targets.
        settings = {**BOOSTING, "seed": self.seed, "base_score": 0.5}
        booster = xgboost.train(settings, table, BOOSTING_ROUNDS)
        self.model = np.frombuffer(booster.save_raw("ubj"), np.uint8)
        return self

    def predict_proba(self, cells: Cells) -> np.ndarray:
        booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(self.model.tobytes()))
        return np.asarray(booster.inplace_predict(cells.matrix(), base_margin=cells.base))
