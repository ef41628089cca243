"""Works out the keys of competition.yaml from the files, once, so that no later command has to guess."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from teamstack.competition import Competition
from teamstack.config import CompetitionConfig
from teamstack.errors import UsageError, shown
from teamstack.folders import CONFIG_FILE
from teamstack.image_paths import image_stem
from teamstack.labels import read_label_table
from teamstack.progress import say
from teamstack.settings import parse_settings
from teamstack.submission import answer_columns, read_sample
from teamstack.tables import write_csv
from teamstack_cli.setup import shape
from teamstack_cli.setup.survey import Survey, survey, the_only


@dataclass
class Hints:
    """What the user said on the command line. `keys` go into competition.yaml as they are."""

    data: Path | None = None
    labels: Path | None = None
    sample: Path | None = None
    keys: dict[str, Any] = field(default_factory=dict)


def describe(root: Path, preset: dict[str, Any], hints: Hints) -> dict[str, Any]:
    """A preset stands as it is until its data arrives; files that are at hand take the place of those it names."""
    folder = hints.data or (root / "data" if (root / "data").is_dir() else root)
    if hints.data and not folder.is_dir():
        raise UsageError(f"there is no folder {shown(folder)}.")
    found = survey(folder.absolute())

    def named_by_preset(key: str) -> Path | None:
        return next((path for path in found.tables if key in preset and path.name == Path(preset[key]).name), None)

    labels = (
        hints.labels
        or named_by_preset("labels")
        or the_only(found.tables_holding("labels", "train"), "labels", "--labels")
    )
    sample = hints.sample or named_by_preset("sample_submission") or found.sample()
    if preset and not (labels and sample):
        return preset | hints.keys
    by_folders = {} if labels else {"task": "multiclass"}
    labels = labels or _labels_from_folders(root, found)
    sample = sample or _sample_from_images(root, found)

    files = ("_images", "_urls", "holdout_labels")
    keys: dict[str, Any] = {"name": root.name, "folds": 5} | by_folders
    keys |= {key: value for key, value in preset.items() if not key.endswith(files)}
    keys |= {"labels": _relative(labels, root), "sample_submission": _relative(sample, root)} | hints.keys
    _add_shape(keys, labels, sample)
    holdout = [path for path in found.tables_holding("labels", "holdout") if path != labels.absolute()]
    if len(holdout) == 1:
        keys["holdout_labels"] = _relative(holdout[0], root)
    competition = Competition(root, _checked(root, {"metric": "accuracy"} | keys))
    if "metric" not in keys:
        keys["metric"] = shape.likely_metric(keys["task"], competition.classes, competition.sample)
        competition.config = _checked(root, keys)  # What has been read so far does not depend on the metric.
    if competition.metric.kind != "custom":
        answer_columns(competition)
    _add_images(keys, competition, found, preset)
    return keys


def _checked(root: Path, keys: dict[str, Any]) -> CompetitionConfig:
    return parse_settings(CompetitionConfig, keys, root / CONFIG_FILE)


def _add_shape(keys: dict[str, Any], labels: Path, sample_file: Path) -> None:
    is_json = labels.suffix.lower() == ".json"
    if is_json and "task" in keys:
        return
    table, sample = read_label_table(labels), read_sample(sample_file, keys.get("id_column"))
    id_column = table.require(keys["id_column"]) if "id_column" in keys else shape.id_column(table, sample)
    others = [name for name in table.names if name not in (id_column, table.find(keys.get("group")))]
    columns = [table.require(name) for name in keys.get("label_columns", ())] or shape.label_columns(
        table, sample, others
    )
    if id_column and not is_json:
        keys["id_column"] = id_column
    if not is_json:
        keys["label_columns"] = columns
    if "task" not in keys:
        keys["task"] = shape.task_of(table, columns, sample)
    if "group" not in keys and (group := shape.group_column(table, [name for name in others if name not in columns])):
        keys["group"] = group


def _add_images(keys: dict[str, Any], competition: Competition, found: Survey, preset: dict[str, Any]) -> None:
    root = competition.root
    for split in ("train", "test", *(["holdout"] if competition.holdout else [])):
        folders, ending = found.folders_holding(competition.ids(split), split) if found.images else ([], "")
        lists = found.tables_holding("urls", split)
        if len(lists) == 1:
            keys[f"{split}_urls"] = _relative(lists[0], root)
        places = [_relative(folder, root) for folder in folders] or preset.get(f"{split}_images")
        if places or len(lists) == 1:
            keys[f"{split}_images"] = places or [f"data/{split}"]
        if ending and split == "train":
            first = competition.ids(split)[0]
            keys["image_pattern"] = "{id}" if image_stem(first) != first else "{id}" + ending


def _labels_from_folders(root: Path, found: Survey) -> Path:
    """A file, unlike the folders, goes into git, so that predictions can be checked without the images."""
    folders = found.class_folders()
    if not folders:
        raise UsageError(
            f"found no labels in {shown(found.folder)}. Put the contest's files in {shown(root / 'data')}, "
            "or name them with --data, --labels and --sample, or use --preset."
        )
    rows = [(f"{folder.name}/{name}", folder.name) for folder in folders for name in found.images[folder]]
    return _write_new(root / "labels.csv", [row[0] for row in rows], [row[1] for row in rows], "the folders of classes")


def _sample_from_images(root: Path, found: Survey) -> Path:
    ids = [name for folder, names in found.images.items() if found.split_named_by(folder) == "test" for name in names]
    if not ids or len(set(ids)) < len(ids):
        raise UsageError(f"found no sample submission in {shown(found.folder)}. Name it with --sample.")
    return _write_new(root / "sample_submission.csv", ids, [""] * len(ids), "the test images")


def _write_new(path: Path, ids: list[str], labels: list[str], source: str) -> Path:
    if not path.exists():
        write_csv(path, {"id": ids, "label": labels})
        say(f"Wrote {shown(path)} from {source}.")
    return path


def _relative(path: Path, root: Path) -> str:
    """Inside the workspace or beside it, a relative path holds on a teammate's machine too."""
    relative = Path(os.path.relpath(path.absolute(), root))
    return (path.absolute() if relative.parts[:2] == ("..", "..") else relative).as_posix()
