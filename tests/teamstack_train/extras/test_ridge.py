"""The ridge head, against scikit-learn and against refitting by brute force."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.linear_model import Ridge as ReferenceRidge
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel

from teamstack.errors import UsageError
from teamstack_train.devices.runtime import choose_runtime
from teamstack_train.examples import Examples
from teamstack_train.extras.kernel import GaussianKernel
from teamstack_train.extras.ridge import Ridge, RidgeSolver, _blocks, fit_ridge
from teamstack_train.images.image_set import ImageSet


def fitted(features, targets, task, groups=None, kernel=False):
    def rows(values):
        return ImageSet((values[:, None].astype(np.float32),), np.ones(len(values), bool))

    examples = Examples.of(rows(features), targets, task, groups)
    head = fit_ridge(Ridge(kernel=kernel), examples, choose_runtime("cpu"), [0], "mean")
    return lambda values: head.predict(rows(values))


@pytest.mark.parametrize(("n_rows", "width"), [(40, 5), (20, 50), (1100, 3)])
def test_weights_and_left_out_predictions_are_those_of_a_refit(n_rows, width):
    random = np.random.default_rng(width)
    inputs, targets = random.normal(3, 2, (n_rows, width)), random.normal(1, 1, (n_rows, 2))
    solver = RidgeSolver(iter(torch.tensor(inputs).split(1024)), torch.tensor(targets), width)
    left_out = solver.without(torch.tensor(inputs[:6]), torch.tensor(targets[:6])) + solver.target_mean
    for place, penalty in enumerate(solver.penalties.tolist()):
        reference = ReferenceRidge(penalty)
        np.testing.assert_allclose(solver.weights(place).T, reference.fit(inputs, targets).coef_, atol=1e-7)
        np.testing.assert_allclose(
            left_out[place], reference.fit(inputs[6:], targets[6:]).predict(inputs[:6]), atol=1e-4
        )


def test_metadata_is_fitted_as_if_its_columns_were_enlarged():
    random = np.random.default_rng(0)
    inputs, targets = torch.tensor(random.normal(2, 1, (50, 9))), torch.tensor(random.normal(size=(50, 1)))
    solver = RidgeSolver(iter([inputs]), targets, 7)
    left_out, variances = solver.without(inputs[:5], targets[:5]) + solver.target_mean, inputs.var(0)
    for fit, (share, penalty) in enumerate(product([0.1, 0.3, 1, 3, 10], solver.penalties.tolist())):
        gain = np.r_[[1] * 7, [(share * variances[:7].sum() / variances[7:].sum()).sqrt()] * 2]
        scaled, reference = inputs.numpy() * gain, ReferenceRidge(penalty)
        np.testing.assert_allclose(
            solver.weights(fit)[:, 0], reference.fit(scaled, targets[:, 0]).coef_ * gain, atol=1e-7
        )
        np.testing.assert_allclose(
            left_out[fit, :, 0], reference.fit(scaled[5:], targets[5:, 0]).predict(scaled[:5]), atol=1e-6
        )


def test_its_probabilities_come_near_those_of_the_true_model():
    random = np.random.default_rng(0)
    classes, centres = random.integers(4, size=2000), random.normal(size=(4, 40)) * 0.3
    features = centres[classes] + random.normal(size=(2000, 40))
    ours = fitted(features[:1000], np.eye(4)[classes[:1000]], "multiclass")(features[1000:])
    exact = softmax(features[1000:] @ centres.T - np.square(centres).sum(1) / 2, axis=1)
    assert log_loss(classes[1000:], ours) < log_loss(classes[1000:], exact) + 0.08


def test_whitened_likenesses_have_the_gaussian_kernel_as_their_dot_products():
    rows, new = np.split(np.random.default_rng(0).normal(50, 2, (60, 7)), [40])
    gain = np.r_[[1.0] * 5, 3, 3]
    kernel = GaussianKernel.around(torch.tensor(rows), torch.tensor(gain))
    old_features, new_features = (
        kernel(torch.tensor(each).float()).double() @ kernel.whitening() for each in (rows, new)
    )
    expected = rbf_kernel(new * gain, rows * gain, 1 / cdist(rows * gain, rows * gain, "sqeuclidean").mean())
    np.testing.assert_allclose(new_features @ old_features.T, expected, atol=1e-3)


@pytest.mark.parametrize(("most_landmarks", "copies"), [(2048, 1), (40, 1), (2048, 3)])
def test_a_kernel_learns_what_no_line_can(most_landmarks, copies, monkeypatch):
    monkeypatch.setattr("teamstack_train.extras.ridge.MOST_LANDMARKS", most_landmarks)
    features = np.random.default_rng(0).normal(size=(400, 2))
    targets, rows = (features[:, :1] * features[:, 1:] > 0).astype(float), np.arange(200).repeat(copies)
    for kernel, (least, most) in {False: (0, 0.7), True: (0.85, 1)}.items():
        found = fitted(features[rows], targets[rows], "multilabel", rows, kernel)(features[200:])
        assert least <= np.mean((found > 0.5) == targets[200:]) <= most


@pytest.mark.parametrize("kernel", [False, True])
def test_features_that_never_vary_give_the_mean(kernel):
    targets = np.arange(20.0)[:, None]
    np.testing.assert_allclose(
        fitted(np.ones((20, 3)), targets, "regression", kernel=kernel)(np.ones((2, 3))), 9.5, atol=0.5
    )


@pytest.mark.parametrize("kernel", [False, True])
def test_copies_within_a_group_do_not_make_it_trust_noise(kernel):
    random = np.random.default_rng(0)
    features, targets = random.normal(size=(40, 60)).repeat(4, 0), random.normal(size=(40, 1)).repeat(4, 0)
    new = random.normal(size=(200, 60))
    assert fitted(features, targets, "regression", kernel=kernel)(new).std() > (0.15 if kernel else 0.7)
    assert fitted(features, targets, "regression", np.arange(160) // 4, kernel)(new).std() < (0.1 if kernel else 0.4)


@pytest.mark.parametrize("seed", range(20))
def test_blocks_hold_whole_groups_and_never_every_row(seed):
    random = np.random.default_rng(seed)
    n_rows = random.integers(2, 300)
    groups = np.append(random.geometric(random.uniform(0.02, 1), n_rows - 1), 0)
    blocks = _blocks(Examples(SimpleNamespace(), np.arange(n_rows), None, None, groups), random)
    assert len(blocks) > 1 and sorted(np.concatenate(blocks)) == list(range(n_rows))
    assert sum(len(set(groups[block])) for block in blocks) == len(set(groups))


def test_attention_is_refused_by_name():
    with pytest.raises(UsageError, match="image_pooling"):
        Ridge().build(4, 2, "attention", None)
