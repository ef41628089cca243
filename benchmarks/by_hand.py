"""The baselines of commands.py: each step as a competent user writes it with pandas and scikit-learn.

Run in a simulated workspace as `by_hand.py STEP TASK METRIC`. Each step imports only what it uses.
"""

import sys
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd


def read(path: Path | str) -> pd.DataFrame:
    frame = pd.read_parquet(path) if str(path).endswith(".parquet") else pd.read_csv(path, dtype={"id": str})
    return frame.set_index("id")


def targets(path: str, task: str) -> pd.DataFrame:
    frame = read(path).drop(columns="patient", errors="ignore")
    if "label" not in frame:
        return frame
    return pd.get_dummies(frame["label"]) if task == "multiclass" else frame["label"].str.get_dummies(" ")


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


def init(task: str, metric: str) -> None:
    import yaml

    assert read("sample.csv").index.is_unique
    config = {"task": task, "metric": metric, "classes": targets("labels.csv", task).columns.tolist()}
    Path("by_hand.yaml").write_text(yaml.safe_dump(config))


def usual_second_level() -> dict[str, Any]:
    from sklearn.ensemble import ExtraTreesRegressor
    from sklearn.linear_model import Ridge
    from sklearn.neural_network import MLPClassifier
    from xgboost import XGBClassifier

    return {
        "ridge": Ridge(),
        "extra_trees": ExtraTreesRegressor(100, min_samples_leaf=5, max_features="sqrt", n_jobs=-1, random_state=0),
        "mlp": MLPClassifier((256,), batch_size=256, max_iter=20, random_state=0),
        "xgboost": XGBClassifier(n_estimators=100, max_depth=3),
    }


def stack(task: str, metric: str) -> None:
    """The mean of the usual second level's models, its cross-validated score and a submission, with no report."""
    warnings.simplefilter("ignore")  # Twenty epochs are the recipe, converged or not.
    truth, test_ids = targets("labels.csv", task).astype(int), read("sample.csv").index
    fold = read("folds/folds.csv")["fold"].reindex(truth.index).to_numpy()
    oof, test = (
        np.hstack([read(path).reindex(ids)[truth.columns] for path in sorted(Path().glob(f"members/*/*/*/{kind}.*"))])
        for kind, ids in (("oof", truth.index), ("test", test_ids))
    )
    held_out, tested = np.zeros(truth.shape), []
    for number in np.unique(fold):
        for model in (models := usual_second_level()).values():
            model.fit(oof[fold != number], truth[fold != number].to_numpy())
            predict = getattr(model, "predict_proba", model.predict)
            held_out[fold == number] += predict(oof[fold == number]).clip(0, 1) / len(models)
            tested.append(predict(test).clip(0, 1))
    print(scored(truth, pd.DataFrame(held_out, truth.index, truth.columns), metric))
    submit(pd.DataFrame(np.mean(tested, axis=0), test_ids, truth.columns), metric)


def apply(task: str, metric: str) -> None:
    """The plain mean, with no second level and no fitted decision."""
    paths = list(Path().glob("new_images/*/*"))
    submit(sum(map(read, paths)) / len(paths), metric)


def submit(answer: pd.DataFrame | pd.Series, metric: str) -> None:
    if metric == "f2":
        classes = answer.columns.to_numpy()
        answer = pd.Series([" ".join(classes[row]) for row in answer.to_numpy() > 0.2], answer.index)
    (answer.idxmax(axis=1) if metric == "accuracy" else answer).to_csv("by_hand_submission.csv")


def score(task: str, metric: str) -> None:
    print(scored(targets("truth.csv", task), targets("sample.csv", task), metric))


if __name__ == "__main__":
    steps = {step.__name__: step for step in (init, folds, validate, board, stack, apply, score)} | {"import": convert}
    steps[sys.argv[1]](*sys.argv[2:])
