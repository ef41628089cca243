"""Device mistakes. Meta tensors refuse both a CPU operand and any read of their values, so they need no GPU."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from planet_sample import PLANET_MEMBERS
from teamstack_train import ModelSettings, Recipe, Stage, augment, losses, views
from teamstack_train.cache import ImageSet
from teamstack_train.device import Runtime, choose_runtime
from teamstack_train.inference import Predictor
from teamstack_train.schedules import constant
from teamstack_train.trainer import Trainer

MEMBERS = Path(__file__).parents[2] / "members"
NAMES = ["starter", *PLANET_MEMBERS]
OTHER_STEPS = [augment.mirror(), augment.rotate(), augment.five_crops(), augment.noise(), augment.fancy_pca()]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def shipped(name, tiny, **changes):
    script = runpy.run_path(str(MEMBERS / name / "train.py"))
    settings = tiny(script.get("Settings", ModelSettings), **changes)
    return script["recipe"](settings), settings


def step_without_a_gpu(recipe, settings, data):
    """One step of each stage, then the views; returns the probabilities."""
    # Meta has no fused optimiser kernels.
    recipe = replace(recipe, optimiser=torch.optim.SGD)
    runtime = Runtime(torch.device("meta"))
    trainer = Trainer(recipe, settings.model_copy(update={"epochs": 0.01}), data, runtime=runtime)
    trainer.feed.keep_on_device()
    for lap in trainer.laps:
        (found,) = trainer.steps(lap, np.arange(trainer.batch), np.random.default_rng(0))
        assert found.is_meta and found.shape == (trainer.batch,)
    learner = trainer.learner
    predictor = Predictor([learner.result], learner.bands, recipe, settings, data.task, runtime).optimised()
    return predictor.run(trainer.feed.batches([np.arange(2)]))


@pytest.mark.parametrize("name", NAMES)
def test_a_members_steps_stay_on_the_device_and_never_wait_for_it(name, tiny, examples):
    found = step_without_a_gpu(*shipped(name, tiny, backbone="small:4"), examples())
    assert found.is_meta and found.shape == (2, 3)


def test_so_do_the_other_blocks(tiny, examples):
    data = examples("multiclass")
    data = replace(data, images=ImageSet.of(data.images.parts[0][..., [0, 1, 2, 0]].astype(np.uint16)))
    stages = [Stage("all", 1, constant(1), OTHER_STEPS)]
    recipe = Recipe(stages, loss=losses.cross_entropy(True, 0.1), views=views.random(OTHER_STEPS, 2))
    assert step_without_a_gpu(recipe, tiny(bands=["red", "nir", "ndvi"]), data).is_meta


@pytest.mark.parametrize("mistake", [lambda x, _: x + torch.ones(3, 1, 1), lambda x, _: x / x.max().item()])
def test_that_check_notices_a_mistake(mistake, tiny, examples):
    with pytest.raises(RuntimeError, match="meta"):
        step_without_a_gpu(Recipe([Stage("all", 1, constant(1), [mistake])]), tiny(), examples())


@pytest.mark.parametrize(("capability", "dtype"), [((7, 5), torch.float16), ((8, 0), torch.bfloat16)])
def test_a_gpu_is_preferred_at_the_precision_that_it_has(capability, dtype, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert choose_runtime() == Runtime(torch.device("cuda"), dtype)


@needs_gpu
@pytest.mark.parametrize("precision", ["auto", "float16"])
@pytest.mark.parametrize("name", NAMES)
def test_on_a_gpu_each_member_learns_and_resumes(name, precision, tiny, examples, tmp_path):
    rate = 0.2 if name in ("densenet_anneal", "densenet_decay", "resnext_snapshots", "vgg_crops") else 0.01
    changes = {"device": "cuda", "precision": precision, "epochs": 8, "rate": rate, "checkpoint_seconds": 0}
    arguments, data = shipped(name, tiny, **changes), examples(rows=128)
    first, again = (Trainer(*arguments, data, checkpoint=tmp_path / "c").fit() for _ in range(2))
    assert first.curves[-1]["train_loss"] < first.curves[0]["train_loss"]
    np.testing.assert_allclose(first.predictor.predict(data.images), again.predictor.predict(data.images), atol=0.01)


@needs_gpu
@pytest.mark.parametrize("compile", [False, True])
def test_a_gpu_predicts_what_the_cpu_does(compile, tiny, examples):
    data, recipe = examples(), Recipe([Stage("all", 3, constant(0.01), OTHER_STEPS)], views=views.d4())
    trained = Trainer(recipe, tiny(device="cuda", compile=compile), data).fit()
    found = trained.predictor.predict(data.images)
    parts = [trained.network.cpu()], trained.predictor.bands.cpu(), recipe, tiny(), data.task
    np.testing.assert_allclose(found, Predictor(*parts, Runtime(torch.device("cpu"))).predict(data.images), atol=5e-3)
