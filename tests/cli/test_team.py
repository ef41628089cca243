"""A team's week in git: real clones, real training, the hook and make."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import teamstack
from teamstack_cli.demo.contest import write_demo

REPOSITORY = Path(__file__).parents[2]
TINY = [f"--set={setting}" for setting in ("backbone=test_resnet", "pretrained=false", "size=32", "epochs=2")]


@pytest.fixture(autouse=True)
def git_identity(monkeypatch):
    for name in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{name}_NAME", "test")
        monkeypatch.setenv(f"GIT_{name}_EMAIL", "test@example.invalid")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)


def git(folder, *arguments):
    result = subprocess.run(["git", *map(str, arguments)], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def commit(folder):
    git(folder, "add", "--all")
    git(folder, "commit", "--message", "work")


def test_three_clones_merge_without_conflict_and_stack(tmp_path, cli, guess):
    write_demo(tmp_path / "images", 90)
    first, origin = tmp_path / "first", tmp_path / "origin.git"
    shutil.copytree(tmp_path / "images/data", first / "data", ignore=shutil.ignore_patterns("*truth*"))
    shutil.copy(REPOSITORY / "Makefile", first)
    git(first, "init", "--initial-branch", "main")
    assert cli("init", "--metric", "f2", "--folds", "2", cwd=first).status == cli("folds", cwd=first).status == 0
    commit(first)
    git(tmp_path, "init", "--bare", "--initial-branch", "main", origin)
    git(first, "push", origin.as_uri(), "main")

    clones = {name: tmp_path / name for name in ("blocks", "own_loop", "files")}
    for name, clone in clones.items():
        git(tmp_path, "clone", origin.as_uri(), clone)
        assert cli("hook", cwd=clone).status == 0
        if name == "files":
            competition = teamstack.load(clone)
            for split in ("train", "test"):
                frame = pd.DataFrame(guess(competition, split), competition.ids(split), competition.classes)
                frame.add_prefix("pred_").to_csv(tmp_path / f"{split}.csv")
            result = cli("import", "files/net", "../train.csv", "../test.csv", "--assume-team-folds", cwd=clone)
        else:
            shutil.copytree(first / "data", clone / "data", dirs_exist_ok=True)
            cli("new", name, *["--plain"] * (name == "own_loop"), cwd=clone)
            result = cli("train", f"{name}/{min(clone.glob(f'members/{name}/models/*')).stem}", *TINY, cwd=clone)
        assert result.status == 0, result.text
        commit(clone)
    for clone in clones.values():
        git(clone, "pull", "--no-rebase", "--no-edit")
        git(clone, "push")

    last = clones["files"]
    assert not [
        name for name in git(last, "ls-files").split() if name.endswith((".png", ".safetensors")) or "parts" in name
    ]
    made = ["make", "stack", "--old-file=install", f"TEAMSTACK={sys.executable} -m teamstack_cli"]
    result = subprocess.run(made, cwd=last, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    (summary,) = last.glob("submissions/*/summary.json")
    assert {name.partition("/")[0] for name in json.loads(summary.read_text())["models"]} == set(clones)
    assert git(last, "status", "--porcelain") == ""


def test_folds_trained_in_two_clones_merge_into_one_model(workspace, hand_in, cli, tmp_path):
    one, two = tmp_path / "one", tmp_path / "two"
    workspace(folder=one)
    git(one, "init")
    commit(one)
    git(tmp_path, "clone", one, two)
    for clone, folds in ((one, [0]), (two, [1, 2])):
        hand_in(teamstack.load(clone), "a/b", folds=folds)
        commit(clone)
    git(two, "pull", "--no-rebase", "--no-edit")
    assert json.loads(cli("validate", "--json", cwd=two).out)["models"] == ["a/b"]


def test_the_hook_stops_a_bad_file_and_a_half_staged_model(workspace, hand_in, cli, tmp_path):
    root = tmp_path / "contest"
    folder = hand_in(workspace(folder=root), "a/b")
    git(tmp_path, "init")
    cli("hook", cwd=root)
    git(root, "add", folder / "oof.parquet")
    with pytest.raises(AssertionError, match="differs from what is staged"):
        git(root, "commit", "--message", "half")
    commit(root)
    pd.read_parquet(folder / "test.parquet")[1:].to_parquet(folder / "test.parquet")
    with pytest.raises(AssertionError, match="1 test id missing"):
        git(root, "commit", "--all", "--message", "bad")


def test_the_demo_s_stack_beats_its_best_model(cli, tmp_path):
    result = cli("demo")
    assert result.status == 0, result.text
    summary = json.loads((tmp_path / "demo/submissions/demo/summary.json").read_text())
    assert len(summary["models"]) == 3
    assert summary["cv_score"] > summary["best_single_score"] > 0.8


def test_the_demo_leaves_other_folders_alone(workspace, cli):
    workspace()
    assert "holds other files" in cli("demo", ".").err
