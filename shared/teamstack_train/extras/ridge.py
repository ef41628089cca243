"""A head on fixed features, fitted in closed form. It has no rate and no epochs, and chooses its own penalty.

Ridge regression on the targets serves every task, once its outputs are scaled to logits. Both the penalty and that
scaling are fitted to cross-validated predictions, which one eigendecomposition gives for every penalty. This is the
"prevalidated" ridge regression of Dempster, Webb and Schmidt (2024), leaving out whole groups in place of single rows.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from teamstack.errors import UsageError
from teamstack_train.devices.runtime import Runtime
from teamstack_train.examples import Examples
from teamstack_train.extras.kernel import MOST_LANDMARKS, GaussianKernel
from teamstack_train.extras.mlp import HeadPredictor, by_image, training_examples
from teamstack_train.images.feed import Feed, in_batches
from teamstack_train.inputs import beside_images
from teamstack_train.losses import LossBuilder, RowLoss, for_task
from teamstack_train.metadata import MetadataScaling
from teamstack_train.networks.classifier import Classifier
from teamstack_train.networks.rows import RowFeatures
from teamstack_train.settings import Pooling

_ROWS_PER_PASS = 1024
# At most this many rows are cross-validated, in blocks of about this many.
_CHECKED_ROWS, _BLOCK_ROWS, _FEWEST_BLOCKS = 4096, 64, 10
# As multiples of the features' mean sum of squares.
_PENALTIES = torch.logspace(-3, 3, 13, dtype=torch.float64)
# The metadata is enlarged until it varies this many times as much as the features do.
_METADATA_VARIANCES = torch.tensor([0.1, 0.3, 1, 3, 10], dtype=torch.float64)
_LARGEST_LOG_SCALE = 10


class _Pooled(RowFeatures):
    """A row's pooled features, followed by its metadata as it is."""

    def __init__(self, n_features: int, pooling: Pooling | None, n_metadata: int) -> None:
        super().__init__(n_features, pooling, 0)
        self.width += n_metadata

    def forward(self, features: Tensor, present: Tensor | None = None, metadata: Tensor | None = None) -> Tensor:
        pooled = super().forward(features, present)
        return pooled if metadata is None else torch.cat([pooled, metadata], dim=1)


@dataclass(frozen=True)
class Ridge:
    """In place of a `Head`. `loss` fits the scale and the bias of the outputs. Without `kernel` it is linear."""

    loss: LossBuilder = field(default_factory=for_task)
    kernel: bool = False

    def build(self, width: int, n_outputs: int, pooling: Pooling | None, scaling: MetadataScaling | None) -> Classifier:
        if pooling == "attention":
            raise UsageError("A ridge head cannot learn attention. Set `image_pooling` to mean or max, or use the MLP.")
        row = _Pooled(width, pooling, scaling.width if scaling else 0)
        if self.kernel:
            return Classifier(nn.Identity(), nn.Sequential(GaussianKernel(), nn.LazyLinear(n_outputs)), row)
        return Classifier(nn.Identity(), nn.Linear(row.width, n_outputs), row)


@dataclass(frozen=True)
class _Fit:
    """The best penalty's solution. `held_out` are its cross-validated predictions, less the targets' mean."""

    kernel: GaussianKernel | None
    weights: Tensor
    offset: Tensor
    held_out: Tensor
    error: float


@torch.no_grad()
def fit_ridge(
    head: Ridge, examples: Examples, runtime: Runtime, seed: Sequence[int], pooling: Pooling
) -> HeadPredictor:
    """Fits on the mean of each row's views. The memory grows with the square of the width, and not with the rows."""
    examples = training_examples(examples, head.loss)
    scaling, (*has_several, _, width) = MetadataScaling.measured_on(examples), examples.images.shape
    network = head.build(width, examples.targets.shape[1], pooling if has_several else None, scaling)

    def inputs_of(chosen: np.ndarray, expand: Callable[[Tensor], Tensor]) -> Iterator[Tensor]:
        assert network.row
        for batch in Feed(examples.images, torch.device("cpu")).batches(
            in_batches(examples.rows[chosen], _ROWS_PER_PASS)
        ):
            views, beside = by_image(batch).float().unbind(1), beside_images(batch, scaling)
            yield torch.stack([expand(network.row(view, **beside)) for view in views]).mean(0).double()

    targets, random = torch.from_numpy(examples.targets).double(), np.random.default_rng(seed)
    blocks = _blocks(examples, random)
    checked = targets[np.concatenate(blocks)]

    def solve(kernel: GaussianKernel | None) -> _Fit:
        whitening = kernel.whitening() if kernel else None

        def features_of(chosen: np.ndarray) -> Iterator[Tensor]:
            return (
                each if whitening is None else each @ whitening for each in inputs_of(chosen, kernel or nn.Identity())
            )

        solver = RidgeSolver(features_of(np.arange(len(examples))), targets, len(kernel.landmarks) if kernel else width)
        held_out = torch.cat([solver.without(torch.cat([*features_of(each)]), targets[each]) for each in blocks], dim=1)
        error, best = (held_out + solver.target_mean - checked).square().sum((1, 2)).min(0)
        weights = solver.weights(int(best))
        of_inputs = weights if whitening is None else whitening @ weights
        return _Fit(kernel, of_inputs, solver.mean @ weights, held_out[best], float(error))

    if head.kernel:
        landmarks = torch.cat([*inputs_of(np.sort(random.permutation(len(examples))[:MOST_LANDMARKS]), nn.Identity())])
        gains = _metadata_gains(landmarks.var(0, correction=0), width)
        fit = min((solve(GaussianKernel.around(landmarks, gain)) for gain in gains), key=lambda each: each.error)
    else:
        fit = solve(None)
    scale, bias = _fit_logits(fit.held_out.float(), checked.float(), examples, head.loss(examples))
    linear = nn.Linear(*fit.weights.shape)
    linear.load_state_dict({"weight": (fit.weights * scale).T, "bias": bias - fit.offset * scale})
    network.head = nn.Sequential(fit.kernel, linear) if fit.kernel else linear
    device = runtime.device
    return HeadPredictor(network.to(device).eval(), examples.task, True, runtime, scaling and scaling.to(device))


class RidgeSolver:
    """Ridge regressions with a free intercept, for many penalties at once. `chunks` are the inputs, in order.

    The columns after the first `n_features` are metadata. They are few, so the same penalty would drown them among the
    features. Each of `penalties` is therefore tried with several smaller ones for them, and each such pair is a fit.
    """

    def __init__(self, chunks: Iterator[Tensor], targets: Tensor, n_features: int) -> None:
        self.n_rows, self.target_mean = len(targets), targets.mean(0)
        total = gram = moments = torch.zeros((), dtype=torch.float64)
        for inputs, centred in zip(chunks, (targets - self.target_mean).split(_ROWS_PER_PASS), strict=True):
            total, gram, moments = total + inputs.sum(0), gram + inputs.T @ inputs, moments + inputs.T @ centred
        self.mean = total / self.n_rows
        gram -= self.n_rows * self.mean.outer(self.mean)
        self.penalties = _PENALTIES * gram.diagonal()[:n_features].mean().clamp_min(1e-6)
        self._solutions = []
        for gain in _metadata_gains(gram.diagonal(), n_features):
            variances, axes = torch.linalg.eigh(gram * gain * gain[:, None])
            axes *= gain[:, None]
            self._solutions.append((axes, 1 / (variances.clamp_min(0) + self.penalties[:, None]), axes.T @ moments))

    def weights(self, fit: int) -> Tensor:
        """Inputs x outputs, for the centred inputs and targets."""
        solution, penalty = divmod(fit, len(self.penalties))
        axes, inverses, moments = self._solutions[solution]
        return axes @ (inverses[penalty, :, None] * moments)

    def without(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """Fits x rows x outputs: what a fit on all other rows predicts for these, less the targets' mean."""
        centred, found = targets - self.target_mean, []
        for axes, inverses, moments in self._solutions:
            rotated = (inputs - self.mean) @ axes
            for shrunk in (rotated * inverse for inverse in inverses):
                leverage, errors = shrunk @ rotated.T + 1 / self.n_rows, centred - shrunk @ moments
                found.append(centred - torch.linalg.solve(torch.eye(len(inputs)) - leverage, errors))
        return torch.stack(found)


def _metadata_gains(variances: Tensor, n_features: int) -> list[Tensor]:
    """The factors to try on the columns: 1 for the first `n_features`, and a common one for the metadata."""
    of_features, of_metadata = variances[:n_features].sum(), variances[n_features:].sum()
    if min(of_features, of_metadata) <= 1e-6:
        return [torch.ones_like(variances)]
    is_feature = torch.arange(len(variances)) < n_features
    return [torch.where(is_feature, 1, (share * of_features / of_metadata).sqrt()) for share in _METADATA_VARIANCES]


def _blocks(examples: Examples, random: np.random.Generator) -> list[np.ndarray]:
    """The places of the examples that are left out together: whole groups, unless all rows are of one."""
    n_rows = len(examples)
    groups = np.arange(n_rows) if examples.groups is None else np.unique(examples.groups, return_inverse=True)[1]
    groups = groups if groups.any() else np.arange(n_rows)
    groups = random.permutation(groups.max() + 1)[groups]
    order = np.argsort(groups, kind="stable")[:_CHECKED_ROWS]
    first_of_group = np.searchsorted(groups[order], groups[order])
    block = first_of_group // max(1, min(_BLOCK_ROWS, n_rows // _FEWEST_BLOCKS))
    # The last group always stands alone, so that no block holds every row.
    block += first_of_group == first_of_group[-1]
    return np.split(order, np.flatnonzero(np.diff(block)) + 1)


def _fit_logits(outputs: Tensor, targets: Tensor, examples: Examples, loss_of: RowLoss) -> tuple[Tensor, Tensor]:
    """Each output's scale and bias, under weak priors that keep them finite where the classes separate."""
    task, n_outputs = examples.task, targets.shape[1]
    initial = task.initial_bias(examples.targets)
    start = torch.zeros(n_outputs) if initial is None else torch.from_numpy(initial)
    shared, departures = torch.zeros((), requires_grad=True), torch.zeros(2, n_outputs, requires_grad=True)
    optimiser = torch.optim.LBFGS([shared, departures], max_iter=100, line_search_fn="strong_wolfe")

    def fitted() -> tuple[Tensor, Tensor]:
        if task.outputs_compete:  # A scale for each class would change which class wins, on a few rows' evidence.
            return shared.clamp(max=_LARGEST_LOG_SCALE).exp(), start + departures[1] / n_outputs**0.5
        return (shared + departures[0]).clamp(max=_LARGEST_LOG_SCALE).exp(), start + 3 * departures[1]

    def objective() -> Tensor:
        optimiser.zero_grad()
        scale, bias = fitted()
        prior = shared.square() / 20 + departures.square().mean()
        loss = loss_of(outputs * scale + bias, targets).mean() + prior / len(targets)
        loss.backward()
        return loss

    optimiser.step(objective)
    return fitted()
