"""PCA, and the file of reduced features."""

import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from teamstack_train.devices.runtime import choose_runtime
from teamstack_train.extras.bottleneck import pca
from teamstack_train.extras.bottleneck.pca import fit_pca
from teamstack_train.extras.bottleneck.reduced import reduce_splits

CPU = choose_runtime("cpu", "float32")


def correlated(rows, width, seed=0):
    random = np.random.default_rng(seed)
    mixing = random.normal(size=(width, width)) * np.geomspace(1, 0.1, width)[:, None]
    return torch.tensor(random.normal(size=(rows, 2, width)) @ mixing + 30, dtype=torch.float32)


@pytest.mark.parametrize("whiten", [0, 1])
@pytest.mark.parametrize("seed", range(3))
def test_pca_agrees_with_scikit_learn(whiten, seed):
    features = correlated(200, 12, seed)
    rows = features.flatten(0, 1)
    expected = PCA(4, whiten=bool(whiten)).fit_transform(StandardScaler().fit_transform(rows.double()))
    expected /= np.sqrt(expected.var(axis=0).mean())
    absent = torch.full((5, 2, 12), torch.nan)
    found = fit_pca([*features.split(64), absent], 200, whiten=whiten)(rows).numpy()
    np.testing.assert_allclose(found * np.sign((found * expected).sum(0)), expected, atol=2e-3)


def test_all_unwhitened_components_leave_new_images_as_far_apart_as_those_it_was_fitted_on():
    seen, new = torch.randn(2, 40, 1, 200, generator=torch.Generator().manual_seed(0))
    project = fit_pca([seen], 40, share=1)
    assert 0.85 < torch.pdist(project(new[:, 0])).mean() / torch.pdist(project(seen[:, 0])).mean() < 1.15


def test_pca_samples_every_part_of_sorted_rows(monkeypatch):
    monkeypatch.setattr(pca, "SAMPLED_ROWS", 400)
    features = torch.arange(4000.0).view(-1, 1, 1).expand(-1, 2, 3)
    assert fit_pca(features.split(256), 4000).mean[0] == pytest.approx(2000, abs=200)


@pytest.mark.parametrize("dead", [1, 20, 30])
def test_pca_copes_with_dead_features_and_fewer_rows_than_components(dead):
    features = correlated(3, 30)
    features[..., :dead] = 0
    projected = fit_pca([features], 3, whiten=1)(correlated(8, 30, seed=1))
    assert projected.shape == (8, 2, 5)
    assert projected.isfinite().all()


@pytest.mark.parametrize("seed", range(5))
def test_pca_converges_when_most_features_are_always_zero(seed):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(48, 512)).clip(0) * (random.random(512) < 0.3)
    expected = PCA(8, svd_solver="full").fit(StandardScaler().fit_transform(rows)).explained_variance_
    features = torch.tensor(rows, dtype=torch.float32).view(24, 2, -1)
    found = fit_pca([features], 24, share=8 / 512)(features).flatten(0, 1).var(0, correction=0)
    np.testing.assert_allclose(found, expected / expected.mean(), rtol=1e-3)


def test_reduction_is_fitted_on_the_training_images_alone_and_kept_until_its_key_changes(tmp_path):
    train, test = [correlated(50, 9), correlated(50, 6, 1)], [correlated(7, 9, 2), correlated(7, 6, 3)]
    test[1][4] = torch.nan

    def reduced(test, key):
        splits = {"train": [each.split(16) for each in train], "test": [each.split(4) for each in test]}
        return reduce_splits(splits, 50, 1 / 3, 0.5, tmp_path, key, CPU)[1]

    sets, rows = reduced(test, "a"), np.array([6, 0, 3])
    expected = torch.cat([fit_pca([seen], 50, whiten=0.5)(new) for seen, new in zip(train, test, strict=True)], -1)
    np.testing.assert_allclose(sets["test"].take(rows), expected[rows], rtol=2e-3, atol=2e-3)
    assert np.flatnonzero(~sets["test"].present).tolist() == [4]
    shifted = [each + 5 for each in test]
    assert np.array_equal(reduced(shifted, "a")["test"].take(rows), sets["test"].take(rows))
    again = reduced(shifted, "b")
    assert not np.array_equal(again["test"].take(rows), sets["test"].take(rows))
    assert np.array_equal(again["train"].take(rows), sets["train"].take(rows))
