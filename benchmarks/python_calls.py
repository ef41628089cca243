"""The contract's Python entry points beside pandas and scikit-learn, in one process, with imports already paid."""

import argparse
import json
import tempfile
import timeit
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import metrics

import by_hand
import teamstack
from simulated_team import random_targets, write_workspace
from teamstack.metrics import Metric
from teamstack.submission import write_submission
from teamstack_cli.output import print_table

Call = Callable[[], object]


def pairs(folder: Path, rows: int) -> dict[str, tuple[Call, Call]]:
    truth = random_targets("multilabel", rows, 17)
    competition = write_workspace(folder, "multilabel", "f2", {"oof": truth, "test": truth}, [])
    classes, task, held_out = np.array(competition.classes), competition.task, competition.split(0)[1]
    scores = task.link(2 * truth - 2 + np.random.default_rng(0).standard_normal(truth.shape, np.float32))
    chosen, writer = competition.metric.plain_answer(scores), competition.writer("a/b")

    def save_by_hand() -> None:
        pd.DataFrame(scores[held_out], competition.train.ids[held_out], classes).to_parquet("oof.parquet")
        pd.DataFrame(scores, competition.test_ids, classes).to_parquet("test.parquet")

    def submit_by_hand() -> None:
        pd.Series([" ".join(classes[row]) for row in chosen > 0], competition.test_ids).to_csv("by_hand.csv")

    return {
        "load().train": (lambda: teamstack.load().train, lambda: by_hand.targets("labels.csv", "multilabel")),
        "writer.save": (lambda: writer.save(0, oof=scores[held_out], test=scores), save_by_hand),
        "write_submission": (lambda: write_submission(competition, chosen, folder / "ours.csv"), submit_by_hand),
        "metric f2": (
            lambda: competition.metric(truth, chosen),
            lambda: metrics.fbeta_score(truth, chosen, beta=2, average="samples", zero_division=0),
        ),
        "metric auc_macro": (
            lambda: Metric("auc_macro", task)(truth, scores),
            lambda: metrics.roc_auc_score(truth, scores),
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="leave out ten times the contest's size")
    table = []
    for rows in (200, 40_479, 404_790)[: 2 if parser.parse_args().quick else 3]:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            for name, calls in pairs(Path(folder), rows).items():
                ours, theirs = (min(timeit.repeat(call, number=1, repeat=3)) for call in calls)
                table.append({"call": name, "rows": rows, "seconds": ours, "by_hand": theirs, "ratio": theirs / ours})
    print_table(table)
    print(json.dumps({"rows": table}))


if __name__ == "__main__":
    main()
