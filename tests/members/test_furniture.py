"""The four members, from images to prediction files and back to new images."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
import timm
import torch
import yaml
from PIL import Image

import teamstack
from teamstack.predictions.parts import read_part
from teamstack.validation import check_team
from teamstack_train.extras.bottleneck import BottleneckSettings
from teamstack_train.extras.specialists import training as specialists
from teamstack_train.trainer import Trainer
from tests.support.members import read_probabilities

MEMBERS = Path(__file__).parents[2] / "members"
QUICK = {
    "finetune": {"epochs": 8, "rate": 0.03},
    "spatial_transformer": {"epochs": 6, "rate": 0.01},
    "specialists": {"epochs": 6, "rate": 0.02, "least_confusion": 1e-6, "largest_cluster": 2, "confusion_share": 0.2},
    "bottleneck": {"epochs": 15, "rate": 0.01, "hidden": [32], "head_batch": 16},
}


def only_model(competition):
    team = check_team(competition, audited=False)
    team.raise_for_errors()
    (model,) = team.models
    return model


def predicted(member, name, paths, **keys):
    listing, output = paths[0].parent / "list.txt", paths[0].parent / "answers.csv"
    listing.write_text("\n".join(map(str, paths)))
    member(name, "--predict", listing, "--output", output, **keys)
    return read_probabilities(output)


@pytest.mark.parametrize("name", QUICK)
def test_a_member_trains_once_without_some_images_and_predicts_as_it_handed_in(name, pictured, member, tmp_path):
    competition = pictured("multiclass", holdout_rows=18)
    for lost in ("train/train_3", "test/test_11", "holdout/holdout_0"):
        (tmp_path / f"{lost}.png").unlink()
    (tmp_path / "train/train_0.png").write_text("not an image")
    member(name, "--folds", "holdout", **QUICK[name])
    model = only_model(competition)
    assert [np.flatnonzero(each.missing).tolist() for each in (model.test, model.holdout)] == [[11], [0]]
    assert np.mean(model.holdout.values[1:].argmax(1) == competition.holdout.targets[1:].argmax(1)) > 0.9
    found = predicted(member, name, competition.image_paths("test")[:11])
    np.testing.assert_allclose(found, model.test.values[:11], atol=2e-3)


@pytest.mark.parametrize(("task", "head"), [("multiclass", "mlp"), ("multilabel", "mlp"), ("multiclass", "kernel")])
def test_bottleneck_joins_networks_by_folds_and_resumes(task, head, pictured, member, tmp_path):
    competition = pictured(task)
    (tmp_path / "train/train_3.png").unlink()
    base = {"networks": "[small:8-24, {backbone: small:6, size: 12}]", "pretrained": False, "precision": "float32"}
    base |= {"head": head, "share": 1 / 3}
    name = member("bottleneck", "--folds", "1", base=base, **QUICK["bottleneck"])
    first = read_part(competition, name, 1)["oof"]
    member("bottleneck", base=base, **QUICK["bottleneck"])
    model = only_model(competition)
    assert model.meta["details"]["fold_0"]["components"] == 24 // 3 + 6 // 3
    assert np.flatnonzero(model.oof.missing).tolist() == [3]
    assert np.array_equal(model.oof.values[~first.missing], first.values[~first.missing])
    assert (competition.task.decide(model.oof.values) == competition.train.targets).all(axis=1).mean() > 0.85
    found = predicted(member, "bottleneck", competition.image_paths("test"), base={})
    np.testing.assert_allclose(found, model.test.values, atol=2e-3)


@pytest.mark.parametrize("name", ["bottleneck", "specialists"])
@pytest.mark.parametrize("fold", [0, "holdout"])
def test_the_labels_that_score_a_model_change_nothing_in_it(name, fold, pictured, member, tmp_path):
    competition = pictured("multiclass", holdout_rows=18)
    settings = QUICK[name] | {"epochs": 1}
    before = read_part(competition, member(name, "--folds", fold, **settings), fold)
    held_out = competition.split(0)[1]
    for file, rows in {"holdout.csv": range(18), "labels.csv": held_out if fold == 0 else []}.items():
        lines = (tmp_path / file).read_text().splitlines()
        for row in rows:
            lines[row + 1] = lines[row + 1].partition(",")[0] + ",c0"
        (tmp_path / file).write_text("\n".join(lines))
    shutil.rmtree(tmp_path / "members")
    shutil.rmtree(competition.state_dir)
    after = read_part(teamstack.load(tmp_path), member(name, "--folds", fold, **settings), fold)
    assert all(np.array_equal(before[kind].values, after[kind].values, equal_nan=True) for kind in before)


def test_confusions_come_from_rows_that_the_general_network_never_saw(pictured, member, monkeypatch):
    competition, trained, confused = pictured("multiclass"), [], []
    fit, soft_confusion = Trainer.fit, specialists.soft_confusion
    monkeypatch.setattr(Trainer, "fit", lambda self: trained.append(self.examples) or fit(self))
    monkeypatch.setattr(specialists, "soft_confusion", lambda *both: confused.append(both[0]) or soft_confusion(*both))
    member("specialists", "--folds", 0, **QUICK["specialists"] | {"epochs": 1})
    (general, specialist), rows = trained, competition.split(0)[0]
    assert np.array_equal(confused[0].sum(0), competition.train.targets[np.setdiff1d(rows, general.rows)].sum(0))
    assert {*general.rows, *specialist.rows} <= {*rows}
    assert specialist.targets.shape == (32, 2)


def test_specialists_resume_after_the_general_network_and_export(pictured, member, monkeypatch, tmp_path):
    competition, planned, run = pictured("multiclass", holdout_rows=9), [], Trainer._train_epoch
    settings = {"epochs": 2, "clusters": "[[c2, c0]]", "checkpoint_seconds": 0}

    def stop_once(self, epoch):
        planned.append(self.label)
        if planned[-2:] == ["holdout general", "holdout specialist 1"]:
            raise KeyboardInterrupt
        run(self, epoch)

    monkeypatch.setattr(Trainer, "_train_epoch", stop_once)
    with pytest.raises(KeyboardInterrupt):
        member("specialists", "--folds", "holdout", **settings)
    planned.clear()
    member("specialists", "--folds", "holdout", **settings)
    assert set(planned) == {"holdout specialist 1"}
    model = only_model(competition)
    assert model.meta["details"]["holdout"]["clusters"] == [["c2", "c0"]]
    member("specialists", "--export", tmp_path / "model.pt2")
    pixels = torch.tensor(np.stack([np.array(Image.open(path)) for path in competition.image_paths("test")]))
    np.testing.assert_allclose(torch.export.load(tmp_path / "model.pt2").module()(pixels), model.test.values, atol=1e-4)


def test_bottleneck_reads_sixteen_bit_bands(pictured, member, tmp_path):
    competition = pictured("multilabel")
    for path in tmp_path.glob("t*/*.png"):
        bands = np.array(Image.open(path))[..., [2, 1, 0, 0]].astype(np.uint16) * 20 + 3000
        tifffile.imwrite(path.with_suffix(".tif"), bands, photometric="minisblack", planarconfig="contig")
        path.unlink()
    member("bottleneck", image_pattern="'{id}.tif'", **QUICK["bottleneck"])
    model = only_model(competition)
    assert np.mean((model.oof.values > 0.5) == competition.train.targets) > 0.9
    found = predicted(member, "bottleneck", competition.image_paths("test", pattern="{id}.tif"))
    np.testing.assert_allclose(found, model.test.values, atol=2e-3)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("specialists", {"clusters": "[[c0, c11]]"}, "'c11' under `clusters` is not a class. Did you mean 'c1'?"),
        ("specialists", {"clusters": "[[c0, c1], [c1, c2]]"}, "each class one cluster at most"),
        ("bottleneck", {"networks": "[{backbone: small:8, sise: 9}]"}, "Did you mean 'size'?"),
        ("bottleneck", {"weights": "absent.safetensors"}, "absent.safetensors does not exist"),
        ("bottleneck", {"rate": 1e30}, "Lower `rate`"),
    ],
)
def test_a_mistake_is_explained(name, settings, message, pictured, member, capsys):
    pictured("multiclass")
    with pytest.raises(SystemExit):
        member(name, "--folds", 0, **settings)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("file", sorted(MEMBERS.glob("bottleneck/models/*.yaml")), ids=lambda file: file.stem)
def test_every_listed_network_has_published_weights_and_its_layers(file):
    networks = BottleneckSettings(networks=yaml.safe_load(file.read_text())["networks"]).chosen_networks()
    assert {network.backbone for network in networks} <= set(timm.list_pretrained())
    for network in (network for network in networks if network.layers):
        with torch.device("meta"):
            assert set(network.layers) <= dict(timm.create_model(network.backbone).named_modules()).keys()
