"""Every command that works on tables, as a whole process, on many shapes, beside the same step by hand (by_hand.py).

`stack` has no baseline here, since that of stack_speed.py takes minutes for each shape.
"""

import argparse
import json
import sys
import tempfile
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

from measuring import TEAMSTACK, measure
from teamstack_cli.output import print_table


@dataclass(frozen=True)
class Shape:
    task: str = "multilabel"
    metric: str = "f2"
    rows: int = 40_479
    test_rows: int = 61_191
    classes: int = 17
    models: int = 6
    groups: bool = False
    csv: bool = False


SHAPES = {
    "tiny": Shape(rows=200, test_rows=100, classes=5, models=2),
    "contest": Shape(),
    "ten_times": Shape(rows=404_790, test_rows=611_910),
    "48_models": Shape(models=48),
    "48_csv": Shape(models=48, csv=True),
    "1_model": Shape(models=1),
    "200_models": Shape(rows=5_000, test_rows=5_000, models=200),
    "2_classes": Shape("multiclass", "logloss", classes=2),
    "1000_classes": Shape("multiclass", "accuracy", 20_000, 5_000, 1_000, 3),
    "60_tags": Shape(rows=20_000, test_rows=20_000, classes=60),
    "groups": Shape(metric="auc_macro", rows=30_000, test_rows=15_000, classes=11, groups=True),
}
COMMANDS = {
    "folds": ["folds", "--force"],
    "validate": ["validate"],
    "board": ["board"],
    "score": ["score", "sample.csv", "truth.csv"],
    "stack": ["stack", "--out", "run"],
    "stack again": ["stack", "--out", "run"],
    "import": ["import", "guest/model", "foreign_oof.csv", "foreign_test.csv"],
    "init": ["init", "fresh", "--labels", "labels.csv", "--sample", "sample.csv"],
}
BY_HAND = ("folds", "validate", "board", "score", "import")


def build(shape: Shape, folder: Path) -> None:
    import numpy as np
    from pyarrow import csv, parquet

    from simulated_team import Style, random_targets, simulate, write_workspace

    sizes = {"oof": shape.rows, "test": shape.test_rows}
    targets = {kind: random_targets(shape.task, rows, shape.classes, len(kind)) for kind, rows in sizes.items()}
    groups = np.random.default_rng(0).integers(shape.rows // 9, size=shape.rows) if shape.groups else None
    models = simulate(shape.task, targets, shape.models, Style(folds=5))
    write_workspace(folder, shape.task, shape.metric, targets, models, groups=groups)
    for number, path in enumerate(sorted(folder.glob("members/*/predictions/*/*.parquet"))):
        table = parquet.read_table(path)
        if number < 2:
            names = [name if name in ("id", "fold") else f"pred_{name}" for name in table.column_names]
            csv.write_csv(table.rename_columns(names), folder / f"foreign_{path.stem}.csv")
        if shape.csv:
            csv.write_csv(table, path.with_suffix(".csv"))
            path.unlink()


def time_shape(name: str, steps: list[str], folder: Path) -> list[dict[str, object]]:
    shape, rows = SHAPES[name], []
    # In its own process, since a child's peak memory starts at its parent's.
    with get_context("spawn").Pool(1) as pool:
        pool.apply(build, (shape, folder))
    for step in steps:
        ours = measure([TEAMSTACK, *COMMANDS[step]], folder)
        row: dict[str, object] = {"shape": name, "command": step, "seconds": ours.seconds, "gb": ours.gigabytes}
        if step in BY_HAND:
            theirs = measure(
                [sys.executable, Path(__file__).with_name("by_hand.py"), step, shape.task, shape.metric], folder
            )
            row |= {"by_hand": theirs.seconds, "by_hand_gb": theirs.gigabytes, "ratio": theirs.seconds / ours.seconds}
            if step == "validate":
                row["reading_alone"] = float(theirs.output)
        print(json.dumps(row), file=sys.stderr)
        rows.append(row)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--commands", nargs="+", choices=COMMANDS, default=list(COMMANDS))
    parser.add_argument("--quick", action="store_true", help="only the shapes tiny and contest")
    arguments = parser.parse_args()
    rows = [
        {"shape": "", "command": "--help", "seconds": min(measure([TEAMSTACK, "--help"]).seconds for _ in range(5))}
    ]
    for name in ["tiny", "contest"] if arguments.quick else arguments.shapes:
        with tempfile.TemporaryDirectory() as folder:
            rows += time_shape(name, arguments.commands, Path(folder))
    print_table(rows)
    print(json.dumps({"rows": rows}))


if __name__ == "__main__":
    main()
