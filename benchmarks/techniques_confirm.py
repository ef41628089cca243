"""`starter` and `modern` against other versions of themselves, on a seed and folds that techniques.py never uses.

DATA holds planet_sample/ and grocery/. MEMBERS is the members/ folder to compare with, such as an earlier commit's.
"""

import argparse
import json
import runpy
import tempfile
from pathlib import Path

import torch

from teamstack.job import recipe_key
from teamstack.settings import read_yaml
from techniques_data import Outcome, Sample, samples
from techniques_gains import paired_gains, row_scores
from techniques_training import train_recipe

OUR_MEMBERS = Path(__file__).resolve().parents[1] / "members"
FRESH_SEED = 100
CHECKS = ("starter:planet", "starter:grocery", "modern:planet")
# Each member keeps its own epochs, and `starter` its own backbone and rate too.
SCALED_DOWN = {"starter": {"size": 96}, "modern": {"size": 64, "backbone": "convnext_atto.d2_in1k"}}


def outcome(member: Path, sample: Sample, changes: dict[str, object]) -> Outcome:
    (model,) = member.glob("models/*.yaml")
    keys = read_yaml(model) | changes | {"seed": FRESH_SEED}
    run = f"{member.name}_{recipe_key(model, keys)}"
    if not sample.file(run, FRESH_SEED).exists():
        script = runpy.run_path(str(member / "train.py"))
        settings = script["Settings"](**keys)
        sample.save(run, FRESH_SEED, train_recipe(run, script["recipe"](settings), sample, settings))
    return sample.outcomes()[run][FRESH_SEED]


def compare(sample: Sample, ours: Outcome, theirs: Outcome) -> dict[str, object]:
    scores = [{FRESH_SEED: row_scores(sample.judge, each.probabilities)} for each in (ours, theirs)]
    metric, loss = paired_gains(sample.judge, *scores)
    return {
        "ours_and_theirs": [round(each[FRESH_SEED][0].mean(), 4) for each in scores],
        "gain_and_noise": [round(metric.value, 4), round(metric.images, 4)],
        "in_log_loss": [round(loss.value, 4), round(loss.images, 4)],
        "cost": round(ours.seconds / theirs.seconds, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("members", type=Path, metavar="MEMBERS")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work in this folder, and leave it")
    parser.add_argument("--only", choices=CHECKS, help="one of the comparisons")
    parser.add_argument("--size", type=int, help="in place of 96 pixels for starter and 64 for modern")
    parser.add_argument("--quick", action="store_true", help="a few steps of each: shows only that everything runs")
    options = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        work = (options.keep or Path(scratch)).resolve() / "confirm"
        both = {sample.name: sample for sample in samples(options.data.resolve(), work, 3, FRESH_SEED)}
        figures = {}
        for check in [options.only] if options.only else CHECKS:
            name, sample = check.split(":")
            changes = SCALED_DOWN[name] | ({"size": options.size} if options.size else {})
            changes |= {"size": 32, "epochs": 0.1} if options.quick else {}
            outcomes = [outcome(folder / name, both[sample], changes) for folder in (OUR_MEMBERS, options.members)]
            figures[check] = compare(both[sample], *outcomes)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
