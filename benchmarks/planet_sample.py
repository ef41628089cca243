"""A sample of Planet's chips through the command line, from folds to a score.

DATA holds jpg/, train.csv, sample_submission.csv and test_truth.csv. The truth is read by the last command alone.
"""

import json
from functools import partial
from pathlib import Path

from end_to_end import teamstack_in, time_plan

SMALL_CONVNEXT = "backbone=convnext_atto.d2_in1k"
WITH_SGD = ["densenet_anneal", "densenet_decay", "resnext_snapshots", "vgg_crops"]
WITH_ADAM = ["densenet_cyclic", "densenet_steps", "resnet_plateau"]
PLANET_MEMBERS = [*WITH_SGD, *WITH_ADAM, "modern"]
# The number of folds, and the members to train with their `--set` values.
PLANS = {
    "starter": (5, [(["starter"], [SMALL_CONVNEXT, "size=128", "epochs=6", "rate=0.0005"])]),
    "quick": (2, [(["starter"], [SMALL_CONVNEXT, "size=64", "epochs=3", "rate=0.0005"])]),
    "eight": (
        3,
        [
            # ConvNeXt has no batch norm, and collapses at the SGD rate that suits the members' own backbones.
            (WITH_SGD, [SMALL_CONVNEXT, "size=64", "epochs=4", "rate=0.01"]),
            (WITH_ADAM, [SMALL_CONVNEXT, "size=64", "epochs=4", "rate=0.0003"]),
            (["modern"], [SMALL_CONVNEXT, "size=160", "epochs=9", "rate=0.0005"]),
        ],
    ),
}


def run(data: Path, workspace: Path, plan: str) -> dict[str, float]:
    teamstack = partial(teamstack_in, workspace)
    folds, trainings = PLANS[plan]
    files = ["--labels", data / "train.csv", "--sample", data / "sample_submission.csv"]
    teamstack("init", "--preset", "planet", "--data", data, *files, "--folds", folds)
    teamstack("folds")
    for members, settings in trainings:
        teamstack("train", *members, *(word for setting in settings for word in ("--set", setting)))
    print(teamstack("board"))
    summary = json.loads(teamstack("stack", "--out", "stacked", "--json"))
    score = float(teamstack("score", "stacked/submission.csv", data / "test_truth.csv"))
    return {"score": score} | {key: round(summary[key], 4) for key in ("cv_score", "best_single_score")}


if __name__ == "__main__":
    time_plan(__doc__, run, "starter", {"quick": "two folds at 64 pixels", "eight": "all eight Planet members"})
