"""One step of training: augmentation, the forward pass, the loss, the backward pass and the update."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from teamstack.errors import UsageError
from teamstack.progress import say
from teamstack_train.augment import Draw, Mix, Step, apply
from teamstack_train.devices.acceleration import fastest, is_worth_a_trial
from teamstack_train.devices.compiling import Compiled
from teamstack_train.devices.runtime import Runtime
from teamstack_train.devices.trial import Function, Trial
from teamstack_train.examples import Examples
from teamstack_train.images.feed import Batch
from teamstack_train.inputs import Beside, Inputs
from teamstack_train.loop.averaging import MovingAverage
from teamstack_train.loop.overflow import protect_batch_norm
from teamstack_train.loop.sizes import SHARE_OF_SMALL_STEPS, early_size
from teamstack_train.networks.classifier import build_network
from teamstack_train.networks.freezing import unfreeze
from teamstack_train.networks.layer_rates import decay_by_layer
from teamstack_train.recipe import Recipe, Stage
from teamstack_train.settings import ModelSettings

# By then the optimiser has its state, and float16 has found its loss scale.
_STEPS_BEFORE_TRIAL = 8


class TrainState:
    """All that a step reads and changes: the network, its optimiser, the loss scaler and the moving average.

    A step reads no value back from the device, so the CPU can queue the next one while the GPU is still working.
    """

    def __init__(
        self, recipe: Recipe, settings: ModelSettings, examples: Examples, runtime: Runtime, total_steps: int
    ) -> None:
        self.recipe, self.settings, self.runtime = recipe, settings, runtime
        self.inputs = Inputs.measured_on(examples, settings).to(runtime.device)
        plan = self.inputs.blueprint(settings, examples.targets.shape[1], examples.task.initial_bias(examples.targets))
        self.network = build_network(recipe.network, plan)
        runtime.place(self.network)
        self.ema = MovingAverage(self.network, recipe.ema * total_steps) if recipe.ema else None
        self.loss = recipe.loss(examples)
        self._faster: Function | None = None
        self.scaler = runtime.scaler()
        self._early_size = early_size(self.network, self.inputs, settings)
        self._early_steps = round(SHARE_OF_SMALL_STEPS * total_steps) if self._early_size != settings.size else 0
        if settings.batch < 2 * settings.accumulate:
            raise UsageError("`accumulate` cuts each batch into that many parts, and a part needs at least 2 rows.")
        if settings.checkpoint_activations:
            _checkpoint_activations(self.network)

    @property
    def eval_network(self) -> nn.Module:
        """The network to validate and to keep: the moving average, if the recipe has one."""
        return self.ema.network if self.ema else self.network

    def start_stage(self, stage: Stage, steps: range) -> None:
        """`steps` are the stage's, counted from the start of the run."""
        self.stage, self._stage_steps = stage, steps
        self.drop_graph()
        parameters = unfreeze(self.network, stage.train)
        if not parameters:
            raise UsageError(f"Stage '{stage.name}' has nothing to train: its `train` picks no layer with weights.")
        self.optimiser = (stage.optimiser or self.recipe.optimiser)(parameters)
        decay_by_layer(self.optimiser, self.network, self.settings.layer_decay)

    def step(self, batch: Batch, targets: Tensor, rate: float, step: int, rng: np.random.Generator) -> Tensor:
        """Trains on a batch of cached pixels, and returns each row's loss. `step` counts from the start of the run."""
        is_early = step < self._early_steps
        if step == self._early_steps:  # The size changes, and a graph has only one.
            self.drop_graph()
        images, beside = self.augmented(batch, self.stage.augment, rng, is_early), self.inputs.beside(batch)
        if self.stage.mix:
            images, targets, beside = _mix_rows(self.stage.mix, images, targets, beside, rng)
        if self._steps_taken == _STEPS_BEFORE_TRIAL:
            stop = min(self._stage_steps.stop, self._early_steps) if is_early else self._stage_steps.stop
            self._faster = self._fastest_step(images, targets, beside, rate, stop - step)
        self._steps_taken += 1
        try:
            if self._faster:
                losses = self._faster(images, targets, images.new_full((), rate), *beside.values())
            else:
                losses = self.learn(self.network, list(beside), images, targets, rate, *beside.values())
        except torch.OutOfMemoryError:
            self._forget_unfinished_step()
            raise
        if self.ema:
            self.ema.update(step)
        return losses

    def drop_graph(self) -> None:
        """Frees the memory of a recorded step. Further steps start plainly, and have a new trial."""
        self._faster, self._steps_taken = None, 0

    def _forget_unfinished_step(self) -> None:
        """A step that failed halfway leaves gradients, and in float16 a scaler that would misjudge the next step."""
        self.optimiser.zero_grad()
        self.scaler.update(self.scaler.get_scale())
        for lent_by_the_scaler in ("grad_scale", "found_inf"):
            vars(self.optimiser).pop(lent_by_the_scaler, None)

    def augmented(
        self, batch: Batch, augmentations: Sequence[Step], rng: np.random.Generator, is_early: bool = False
    ) -> Tensor:
        """Turns cached pixels into the augmented images that the network takes."""
        images = self.inputs.images(batch)
        if self.recipe.preprocess:
            images = self.recipe.preprocess(images)
        return apply(
            augmentations,
            images,
            self._early_size if is_early else self.settings.size,
            Draw(rng, len(images), images.device),
        )

    def learn(
        self, network: nn.Module, names: list[str], images: Tensor, targets: Tensor, rate: float | Tensor, *more: Tensor
    ) -> Tensor:
        """The part of a step after augmentation. `more` are the network's further arguments, with these `names`."""
        n_rows, losses = len(targets), []
        by_row = images.unflatten(0, (n_rows, -1)), targets, *more
        parts = zip(*(each.tensor_split(min(self.settings.accumulate, n_rows // 2)) for each in by_row), strict=True)
        with protect_batch_norm(self.network) if self.runtime.dtype == torch.float16 else nullcontext():
            for part, part_targets, *beside in parts:
                with self.runtime.autocast():
                    logits = network(part.flatten(0, 1), **dict(zip(names, beside, strict=True)))
                if logits.shape != part_targets.shape:
                    raise UsageError(
                        f"The network returned {tuple(logits.shape)}; expected {tuple(part_targets.shape)}, "
                        "one logit for each row and output."
                    )
                # A member's own loss may return one value for the whole batch.
                part_losses = self.loss(logits.float(), part_targets).expand(len(part))
                self.scaler.scale(part_losses.sum() / n_rows).backward()  # type: ignore[no-untyped-call]
                losses.append(part_losses.detach())
        update_weights(self.optimiser, self.scaler, rate, self.recipe.clip_norm)
        return torch.cat(losses)

    def _fastest_step(
        self, images: Tensor, targets: Tensor, beside: Beside, rate: float, steps_left: int
    ) -> Function | None:
        label = f"The stage '{self.stage.name}'"
        if not is_worth_a_trial(self.runtime, steps_left):
            return None
        # Only a fused optimiser takes its rate from a tensor and keeps all of its state on the device.
        if not all(group.get("fused") for group in self.optimiser.param_groups):
            say(f"{label} runs plainly: a CUDA graph or a compiled step needs an optimiser with `fused=True`.")
            return None
        scaler = self.scaler.state_dict()

        def make(compiled: bool) -> Function:
            return partial(self.learn, Compiled(self.network) if compiled else self.network, list(beside))

        def reset() -> None:
            self._forget_unfinished_step()
            self.scaler.load_state_dict(scaler)

        first = images, targets, images.new_full((), rate), *beside.values()
        second = images.flip(0), targets.roll(1, 0), first[2] / 3, *(each.roll(1, 0) for each in beside.values())
        weights = [parameter for group in self.optimiser.param_groups for parameter in group["params"]]
        moments = [each for state in self.optimiser.state.values() for each in state.values() if torch.is_tensor(each)]
        trial = Trial(self.runtime.device, [first, second], weights, [*self.network.buffers(), *moments], reset)
        graphs = self.settings.cuda_graphs and not self.settings.checkpoint_activations
        objects = [*self.network.modules(), self.loss]
        return fastest(make, trial, replace(self.runtime, allows_graphs=graphs), steps_left, objects, label)


def _checkpoint_activations(network: nn.Module) -> None:
    """Has the backbone compute its activations again in the backward pass, in place of keeping them."""
    backbones = [module for module in network.modules() if hasattr(type(module), "set_grad_checkpointing")]
    try:
        backbones[0].set_grad_checkpointing(True)  # type: ignore[operator]
    except (IndexError, AssertionError):  # timm asserts where a network does not support it.
        raise UsageError("This backbone cannot checkpoint its activations. Set `accumulate` instead.") from None


def _mix_rows(
    mix: Mix, images: Tensor, targets: Tensor, beside: Beside, rng: np.random.Generator
) -> tuple[Tensor, Tensor, Beside]:
    """A `Mix` knows one image and its targets. So a row's images go in as bands of one, and all else as targets."""
    columns = [targets, *beside.values()]
    as_bands = images.reshape(len(targets), -1, *images.shape[2:])
    as_bands, mixed = mix(as_bands, torch.cat(columns, dim=1), Draw(rng, len(targets), images.device))
    targets, *others = mixed.split([each.shape[1] for each in columns], dim=1)
    return as_bands.reshape(-1, images.shape[1], *as_bands.shape[2:]), targets, dict(zip(beside, others, strict=True))


def optimiser_step(loss: Tensor, optimiser: torch.optim.Optimizer, scaler: torch.GradScaler, rate: float) -> None:
    """Backpropagates `loss`, and updates the weights at the learning rate `rate`."""
    scaler.scale(loss).backward()  # type: ignore[no-untyped-call]
    update_weights(optimiser, scaler, rate)


def update_weights(
    optimiser: torch.optim.Optimizer, scaler: torch.GradScaler, rate: float | Tensor, clip_norm: float | None = None
) -> None:
    if clip_norm:
        scaler.unscale_(optimiser)
        nn.utils.clip_grad_norm_([p for group in optimiser.param_groups for p in group["params"]], clip_norm)
    is_recording = isinstance(rate, Tensor) and rate.is_cuda and torch.cuda.is_current_stream_capturing()
    for group in optimiser.param_groups:
        group["lr"] = rate * group.get("rate_factor", 1)
        if group.get("fused") and "capturable" in group:  # Adam wants it set while recording, and warns at other times.
            group["capturable"] = is_recording
    scaler.step(optimiser)
    scaler.update()
    optimiser.zero_grad()
