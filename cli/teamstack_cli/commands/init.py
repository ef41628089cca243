"""`teamstack init`."""

from pathlib import Path
from typing import Annotated

import typer


def command(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="The workspace.")] = Path(),
    preset: Annotated[str | None, typer.Option(metavar="planet|furniture", help="A contest that is known.")] = None,
    data: Annotated[Path | None, typer.Option(help="Where the contest's files are. Default: DIR/data, or DIR.")] = None,
    metric: Annotated[str | None, typer.Option(help="Such as f2, accuracy, logloss, auc_macro or map@3.")] = None,
    folds: Annotated[int | None, typer.Option(help="How many folds.")] = None,
    labels: Annotated[Path | None, typer.Option(help="The training labels.")] = None,
    sample: Annotated[Path | None, typer.Option(help="The sample submission.")] = None,
    task: Annotated[str | None, typer.Option(metavar="multilabel|multiclass")] = None,
    id_column: Annotated[str | None, typer.Option(help="The labels' column of ids.")] = None,
    label_columns: Annotated[
        list[str] | None, typer.Option("--label-column", help="A column of labels; repeat it for several.")
    ] = None,
    group: Annotated[str | None, typer.Option(help="A column whose rows must share a fold, such as a patient.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing competition.yaml.")] = False,
) -> None:
    """Look at a contest's files, and write competition.yaml and the example members."""
    from teamstack.config import read_config
    from teamstack.errors import UsageError, shown, suggestion
    from teamstack.folders import CONFIG_FILE
    from teamstack.progress import doing, say
    from teamstack_cli.setup.describe import Hints, describe
    from teamstack_cli.setup.presets import PRESETS
    from teamstack_cli.setup.workspace import furnish, write_config

    preset = preset and preset.lower()
    if preset and preset not in PRESETS:
        raise UsageError(
            f"there is no preset {preset!r}. {suggestion(preset, PRESETS)}There are: {', '.join(PRESETS)}."
        )
    root = folder.resolve()
    if (root / CONFIG_FILE).exists() and not force:
        raise UsageError(f"{shown(root / CONFIG_FILE)} already exists. Edit it, or pass --force to replace it.")
    given = {
        "metric": metric,
        "folds": folds,
        "task": task,
        "id_column": id_column,
        "label_columns": label_columns,
        "group": group,
    }
    hints = Hints(data, labels, sample, {key: value for key, value in given.items() if value is not None})
    root.mkdir(parents=True, exist_ok=True)
    with doing("Looking through the files"):
        keys = describe(root, PRESETS[preset] if preset else {}, hints)

    guessed = "A guess from the sample's form: set the contest's own metric here."
    print(write_config(root, keys, {} if metric or preset else {"metric": guessed}), end="")
    added = furnish(root, read_config(root / CONFIG_FILE), preset)
    say(f"\nWrote {shown(root / CONFIG_FILE)}." + (f" Added the members {', '.join(added)}." if added else ""))
    if not (metric or preset):
        say(f"No file states the metric. Check that {keys['metric']} is the contest's.")
    if "train_images" not in keys:
        say("Found no images named after the ids. To train here, set train_images, test_images and image_pattern.")
    absent = [keys[key] for key in ("labels", "sample_submission") if not (root / keys[key]).exists()]
    steps = [f"put the contest's files in {shown(root / 'data')} ({', '.join(absent)} and the rest)"] if absent else []
    steps += ["`teamstack fetch`"] if any(key.endswith("_urls") for key in keys) else []
    steps += [] if "holdout_labels" in keys else ["`teamstack folds`"]
    say(f"Next: {', then '.join([*steps, '`teamstack train`'])}. `teamstack hook` checks predictions at each commit.")
