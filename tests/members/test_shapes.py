"""The starter and the bottleneck member, unedited, on every task and every layout of images."""

import numpy as np
import pytest
from PIL import Image

from teamstack.predictions.parts import read_part
from teamstack_train.loop import curves
from tests.support.blocks import TINY
from tests.support.shapes import KINDS, picture

QUICK = {
    "starter": {"base": TINY, "epochs": 10, "rate": 0.02},
    "bottleneck": {"base": TINY, "model": "modern", "epochs": 30, "rate": 0.01, "head_batch": 16, "hidden": "[32]"},
    "bottleneck ridge": {"base": TINY, "model": "modern", "head": "ridge", "share": 1},
    "bottleneck kernel ridge": {"base": TINY, "model": "modern", "head": "kernel", "share": 1},
}
VIEWS = ["{id}_a.png", "{id}_b.png", "{id}_c.png"]
READER = "import numpy as np\n\n\ndef read(path):\n    return np.loadtxt(path) - 1000\n"


def views(folder, name, level, random):
    """Only the last view shows the level. Some rows lack one of the others."""
    for view, shown in zip("abc", [0.5, 0.5, level], strict=True):
        if view == "c" or random.random() < 0.9:
            Image.fromarray(picture(shown, random)).save(folder / f"{name}_{view}.png")


def frames(folder, name, level, random):
    (folder / name).mkdir()
    for frame in range(random.integers(1, 5)):
        Image.fromarray(picture(level, random)).save(folder / name / f"{frame}.png")


def bands(folder, name, level, random):
    for band, shown in {"red": 0.5, "green": 0.2, "yellow": level}.items():
        if band != "red" or random.random() < 0.95:
            Image.fromarray(picture(shown, random, (16, 16))).save(folder / f"{name}_{band}.png")


def spectrograms(folder, name, level, random):
    np.save(folder / f"{name}.npy", picture(level, random, (2, 12, 40)).astype(np.float16) / 1000)


def text_files(folder, name, level, random):
    (folder.parent / "readers.py").write_text(READER)
    np.savetxt(folder / f"{name}.txt", picture(level, random, (16, 16)), "%d")


def noise(folder, name, level, random):
    Image.fromarray(picture(0.5, random)).save(folder / f"{name}.png")


# How each row's files are written, the keys of the competition, and those of the model.
LAYOUTS = {
    "views": (views, {"image_pattern": VIEWS}, {"image_pooling": "attention"}),
    "frames": (frames, {"image_pattern": "{id}/*.png"}, {"image_pooling": "max", "max_frames": 3}),
    "bands": (bands, {"image_pattern": "{id}_{band}.png", "image_bands": ["red", "green", "yellow"]}, {}),
    "wide arrays": (spectrograms, {"image_pattern": "{id}.npy"}, {"size": "[8, 24]"}),
    "own reader": (text_files, {"image_pattern": "{id}.txt", "reader": "readers.py:read"}, {}),
    "metadata": (noise, {"metadata": ["hint", "site"]}, {"use_metadata": True}),
}


@pytest.fixture
def trained(member, monkeypatch):
    """trained(competition, name, **settings) trains fold 0, and gives its test predictions."""
    monkeypatch.setattr(curves, "draw", lambda *_: None)

    def train(competition, name, **settings):
        found = read_part(competition, member(name.split()[0], "--folds", "0", **QUICK[name] | settings), 0)["test"]
        assert not found.missing.any()
        return found.values

    return train


@pytest.mark.parametrize("name", QUICK)
@pytest.mark.parametrize("kind", KINDS)
def test_every_task_is_learnt(kind, name, contest, trained):
    made = contest(kind)
    assert made.share_explained(trained(made.competition, name)) > 0.5


@pytest.mark.parametrize("name", QUICK)
@pytest.mark.parametrize("outputs", ["number", "cumulative"])
def test_grades_are_learnt_in_either_form_and_handed_in_as_classes(outputs, name, contest, trained):
    made = contest("grades")
    assert made.share_explained(trained(made.competition, name, grade_outputs=outputs)) > 0.7


@pytest.mark.parametrize("name", QUICK)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_is_learnt_from(layout, name, contest, trained):
    write, keys, settings = LAYOUTS[layout]
    if name.endswith("ridge") and layout == "views":
        settings = {}  # It cannot learn attention.
    made = contest("prices", write, **keys)
    assert made.share_explained(trained(made.competition, name, **settings)) > 0.5
