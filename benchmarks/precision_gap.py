"""How far bfloat16 moves a trained network's D4 probabilities, and its F2, from float32 on real chips."""

import argparse
import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import fbeta_score

from planet_chips import labelled_chips
from teamstack_train import HEAD, ModelSettings, Recipe, Stage, augment, views
from teamstack_train.schedules import cosine
from teamstack_train.trainer import Trainer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA", help="holds jpg/ and train.csv")
    options = parser.parse_args()
    settings = ModelSettings(backbone="resnet18.a1_in1k", size=96)
    stages = [Stage("head", 1, cosine(1e-2), train=HEAD), Stage("all", 5, cosine(3e-3), [augment.d4()])]
    with tempfile.TemporaryDirectory() as cache:
        chips = labelled_chips(options.data / "train.csv", options.data / "jpg", settings.size, Path(cache))
        train, held_out = chips.split(0.25, seed=0)
        predictor = Trainer(Recipe(stages, views=views.d4()), settings, train).fit().predictor
        found, result = [], {}
        for name in ("float32", "bfloat16"):
            predictor.runtime = replace(predictor.runtime, dtype=getattr(torch, name))
            found.append(predictor.predict(held_out.images, held_out.rows, name))
            result[f"f2_{name}"] = fbeta_score(held_out.targets, found[-1] > 0.2, beta=2, average="samples")
    gaps = np.abs(found[0] - found[1])
    result |= {"mean_gap": gaps.mean(), "largest_gap": gaps.max()}
    print(json.dumps({name: round(float(value), 4) for name, value in result.items()}))


if __name__ == "__main__":
    main()
