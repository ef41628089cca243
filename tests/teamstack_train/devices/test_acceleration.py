"""A faster step must prove itself, and its trial leaves no trace. Stand-ins take the place of a CUDA graph."""

import random
import time

import numpy as np
import pytest
import torch

from teamstack_train import Recipe, Stage, augment, classifier
from teamstack_train.devices import acceleration
from teamstack_train.devices.runtime import Runtime
from teamstack_train.optimisers import adam, sgd
from teamstack_train.schedules import cosine
from teamstack_train.trainer import Trainer


def frozen_argument(place):
    return lambda step, inputs: lambda *given: step(*given[:place], inputs[place], *given[place + 1 :])


def breaks_after_a_step(step, inputs):
    step(*inputs)
    raise RuntimeError("it cannot be recorded")


def slow(step, inputs):
    return lambda *given: time.sleep(0.2) or step(*given)


@pytest.fixture
def train(tiny, examples, monkeypatch, capsys):
    """train(stand-in, ...) gives all the network's numbers, and what the run said."""

    def run(graph=None, optimiser=None, least_speed_up=0.0, loss=None, **settings):
        monkeypatch.setattr(
            Runtime, "uses_graphs", property(lambda runtime: runtime.allows_graphs and graph is not None)
        )
        monkeypatch.setattr("teamstack_train.loop.step.is_worth_a_trial", lambda *_: graph is not None)
        monkeypatch.setattr(acceleration, "CudaGraph", graph)
        monkeypatch.setattr(acceleration, "LEAST_SPEED_UP", least_speed_up)
        stages, more = [Stage("all", 3, cosine(0.05), [augment.d4()])], {"loss": loss} if loss else {}
        recipe = Recipe(stages, optimiser or adam(0.01), network=classifier(dropout=0.3), ema=0.2, clip_norm=9, **more)
        network = Trainer(recipe, tiny(**settings), examples()).fit().network
        return torch.cat([each.flatten() for each in network.state_dict().values()]), capsys.readouterr().err

    return run


@pytest.mark.parametrize(
    ("graph", "least_speed_up", "said"),
    [
        (breaks_after_a_step, 0, "runs plainly. Not as a CUDA graph: it cannot be recorded."),
        (frozen_argument(0), 0, "its results differ"),
        (frozen_argument(1), 0, "its results differ"),
        (frozen_argument(2), 0, "its results differ"),
        (slow, 1.05, "it is no faster"),
    ],
)
@pytest.mark.parametrize("optimiser", [adam(0.01), sgd()])
def test_a_failed_trial_leaves_the_run_exactly_as_it_would_have_been(train, graph, least_speed_up, said, optimiser):
    weights, messages = train(graph, optimiser, least_speed_up)
    assert said in messages and torch.equal(weights, train(None, optimiser)[0])


def test_a_step_that_agrees_is_used_with_the_schedules_rates(train):
    rates = []
    weights, messages = train(lambda step, _: lambda *given: rates.append(float(given[2])) or step(*given))
    assert "runs as a CUDA graph" in messages and rates[-4:] == sorted(set(rates[-4:]), reverse=True)
    torch.testing.assert_close(weights, train()[0], atol=1e-4, rtol=1e-4)


def test_an_optimiser_that_is_not_fused_is_named_as_the_reason(train):
    assert "needs an optimiser with `fused=True`" in train(lambda step, _: step, torch.optim.RMSprop)[1]


@pytest.mark.parametrize("draw", [random.random, np.random.rand, None])
def test_a_loss_that_counts_or_draws_in_python_is_not_recorded(train, draw):
    def build(examples):
        calls = 0

        def loss(logits, targets):
            nonlocal calls
            calls += draw is None
            return (logits - targets).square().mean(1) * (1 + 1e-6 * (draw() if draw else calls))

        return loss

    assert "runs plainly. Not as a CUDA graph: it counts or draws" in train(lambda step, _: step, loss=build)[1]


def test_parts_of_a_batch_add_up_to_its_gradient(tiny, examples):
    def network(plan):
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 16 * 16, 3))

    recipe = Recipe([Stage("all", 1, cosine(0.05))], sgd(), network=network)
    whole, parts = (Trainer(recipe, tiny(accumulate=count), examples()).fit().network[1].weight for count in (1, 3))
    torch.testing.assert_close(parts, whole)


def test_checkpointed_activations_give_the_same_weights(tiny, examples):
    recipe, settings = Recipe([Stage("all", 0.5, cosine(0.05))], sgd()), {"backbone": "test_convnext", "size": 32}
    trained = [Trainer(recipe, tiny(checkpoint_activations=on, **settings), examples()).fit() for on in (False, True)]
    assert [any(getattr(each, "grad_checkpointing", 0) for each in t.network.modules()) for t in trained] == [
        False,
        True,
    ]
    torch.testing.assert_close(*(each.network.state_dict() for each in trained))


def test_kept_images_are_given_up_when_memory_runs_out_and_the_step_is_taken_again(tiny, examples):
    def trained(failures):
        def hungry(images, draw):
            if failures and failures.pop(0):
                raise torch.OutOfMemoryError("CUDA out of memory")
            return images

        trainer = Trainer(Recipe([Stage("all", 2, cosine(0.05), [hungry])]), tiny(), examples())
        trainer.feed.keep_on_device(trainer.examples.rows)
        return trainer.fit().network.state_dict()

    torch.testing.assert_close(trained([False, True]), trained([]))
    with pytest.raises(torch.OutOfMemoryError):
        trained([True, True])


@pytest.mark.parametrize("clip_norm", [None, 5])
def test_in_float16_an_update_that_runs_out_of_memory_is_taken_again_in_full(clip_norm, tiny, examples):
    def trained(failures):
        def fail_sometimes(*_):
            if failures and failures.pop(0):
                raise torch.OutOfMemoryError("CUDA out of memory")

        def optimiser(parameters):
            (built := sgd()(parameters)).register_step_pre_hook(fail_sometimes)
            return built

        def network(plan):
            return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 16 * 16, 3))

        recipe = Recipe([Stage("all", 1, cosine(0.01))], optimiser, network=network, clip_norm=clip_norm)
        trainer = Trainer(recipe, tiny(precision="float16"), examples())
        trainer.feed.keep_on_device(trainer.examples.rows)
        return trainer.fit().network[1].weight

    torch.testing.assert_close(trained([False, True]), trained([]))
