"""The baselines of commands.py: each step as a competent user writes it with pandas and scikit-learn.

Run in a simulated workspace as `by_hand.py STEP TASK METRIC`. Each step imports only what it uses.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd


def read(path: Path | str) -> pd.DataFrame:
    frame = pd.read_parquet(path) if str(path).endswith(".parquet") else pd.read_csv(path, dtype={"id": str})
    return frame.set_index("id")


def targets(path: str, task: str) -> pd.DataFrame:
    frame = read(path).drop(columns="patient", errors="ignore")
    if "label" not in frame:
        return frame
    return pd.get_dummies(frame["label"]) if task == "multiclass" else frame["label"].fillna("").str.get_dummies(" ")


def scored(truth: pd.DataFrame, answer: pd.DataFrame, metric: str) -> float:
    from sklearn import metrics

    true, given = truth.to_numpy(), answer.reindex(index=truth.index, columns=truth.columns, fill_value=0).to_numpy()
    if metric == "f2":
        return metrics.fbeta_score(true, given > 0.2, beta=2, average="samples", zero_division=0)
    if metric == "auc_macro":
        return metrics.roc_auc_score(true, given)
    if metric == "logloss":
        return metrics.log_loss(true.argmax(axis=1), given)
    return metrics.accuracy_score(true.argmax(axis=1), given.argmax(axis=1))


def folds(task: str, metric: str) -> None:
    from iterstrat.ml_stratifiers import MultilabelStratifiedKFold
    from sklearn.model_selection import GroupKFold, StratifiedKFold

    frame = read("labels.csv")
    if "patient" in frame:
        splits = GroupKFold(5).split(frame, groups=frame["patient"])
    elif task == "multiclass":
        splits = StratifiedKFold(5, shuffle=True).split(
            frame, frame["label"] if "label" in frame else frame.idxmax(axis=1)
        )
    else:
        splits = MultilabelStratifiedKFold(5, shuffle=True).split(frame, targets("labels.csv", task))
    numbers = np.empty(len(frame), dtype=int)
    for fold, (_, rows) in enumerate(splits):
        numbers[rows] = fold
    pd.Series(numbers, frame.index, name="fold").to_csv("by_hand_folds.csv")


def validate(task: str, metric: str) -> None:
    """The schema only, with no audit. Also prints how long the reading alone took."""
    team, test_ids, reading = read("folds/folds.csv")["fold"], read("sample.csv").index, 0.0
    for path in sorted(Path("members").glob("*/predictions/*/*")):
        start = time.perf_counter()
        frame = read(path)
        reading += time.perf_counter() - start
        frame = frame.reindex(team.index if path.stem == "oof" else test_ids)
        assert path.stem != "oof" or frame.pop("fold").eq(team).all()
        values = frame.to_numpy()
        assert ((values >= 0) & (values <= 1)).all()
    print(f"{reading:.3f}")


def board(task: str, metric: str) -> None:
    """Each model's score only, with neither its noise nor what it adds."""
    truth = targets("labels.csv", task)
    for path in Path("members").glob("*/predictions/*/oof.*"):
        print(path, scored(truth, read(path), metric))


def convert(task: str, metric: str) -> None:
    for kind, ids in (("oof", "labels.csv"), ("test", "sample.csv")):
        frame = read(f"foreign_{kind}.csv").reindex(read(ids).index)
        frame.rename(columns=lambda name: name.removeprefix("pred_")).astype("float32").to_parquet(
            f"by_hand_{kind}.parquet"
        )


def score(task: str, metric: str) -> None:
    print(scored(targets("truth.csv", task), targets("sample.csv", task), metric))


if __name__ == "__main__":
    steps = {"folds": folds, "validate": validate, "board": board, "import": convert, "score": score}
    steps[sys.argv[1]](*sys.argv[2:])
