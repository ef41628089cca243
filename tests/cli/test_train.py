"""The runner, with members that stand in for networks: real processes that hand in real files."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from teamstack.validation import check_team

SCRIPT = """
import os, time
import numpy as np, teamstack

job = teamstack.Job.from_arguments()
competition = job.competition
for fold in job.folds:
    with open("started.log", "a") as log:
        print(job.member, fold, os.environ.get("CUDA_VISIBLE_DEVICES", "cpu"), os.getppid(), file=log)
    if os.path.exists(f"fail_{job.member}_{fold}"):
        raise SystemExit("out of memory")
    while os.path.exists(f"wait_{fold}"):
        time.sleep(0.05)
    random = np.random.default_rng(list(job.member.encode()))
    sizes = {"holdout": 20} if fold == "holdout" else {"oof": len(competition.split(fold)[1])}
    job.writer.save(fold, **{kind: random.random((rows, 4)) for kind, rows in (sizes | {"test": 30}).items()})
"""


@pytest.fixture
def member(tmp_path):
    def add(name, script=SCRIPT, config=""):
        folder = tmp_path / "members" / name
        (folder / "models").mkdir(parents=True)
        (folder / "models/net.yaml").write_text("epochs: 1\n")
        (folder / "train.py").write_text(script)
        (folder / "member.yaml").write_text(config)
        return folder

    return add


@pytest.fixture
def started(tmp_path):
    def read(clear=True):
        log = tmp_path / "started.log"
        lines = [line.split() for line in log.read_text().splitlines()] if log.exists() else []
        if clear:
            log.unlink(missing_ok=True)
        return lines

    return read


def test_a_failure_stops_nobody_else_and_the_next_run_trains_what_is_missing(workspace, member, cli, started, tmp_path):
    competition = workspace()
    member("a"), member("b"), member("other_task", config="tasks: [multiclass]"), member("idle", script="")
    (member("broken") / "models/net.yaml").write_text("[")
    (tmp_path / "fail_a_1").touch()
    result = cli("train", "--all", "--json")
    failed = {row["model"]: row["failed"] for row in json.loads(result.out)}
    assert failed == {"a/net": True, "b/net": False, "broken/net": True, "idle/net": True}
    assert (result.status, "out of memory" in result.err) == (1, True)
    (tmp_path / "fail_a_1").unlink()
    started()
    assert cli("train", "a", "b/net").status == 0
    assert [line[:2] for line in started()] == [["a", "1"], ["a", "2"]]
    assert [model.name for model in check_team(competition).models] == ["a/net", "b/net"]


def test_a_changed_recipe_trains_anew_but_only_when_named(workspace, member, cli, started):
    competition = workspace()
    folder = member("a")
    cli("train", "a")
    started()
    (folder / "train.py").write_text(SCRIPT + "# Only a comment.\n")
    cli("train", "a", "--set", "device=cpu")
    (folder / "models/net.yaml").write_text("epochs: 2\n")
    assert "changed since it was trained" in cli("train", "--all").out
    assert started() == []
    cli("train", "a", "--set", "rate=1e-3")
    assert len(started()) == 3
    assert check_team(competition).models[0].meta["recipe"] == {"epochs": 2, "rate": 0.001}
    assert cli("train", "a", "--set", "rate=1e-3", "--force").status == 0
    assert len(started()) == 3
    assert cli("train", "a", "--force", "--folds", "1").status == 2


def test_with_a_holdout_and_no_fold_file_a_model_trains_once(workspace, member, cli, started, tmp_path):
    workspace(holdout_rows=20)
    (tmp_path / "folds/folds.csv").unlink()
    member("a", config="after: [z]"), member("z")
    assert cli("train", "--all").status == cli("validate").status == 0
    assert [line[:2] for line in started()] == [["z", "holdout"], ["a", "holdout"]]


def test_jobs_spread_over_the_gpus(workspace, member, cli, started, monkeypatch):
    workspace()
    member("a")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    assert cli("train", "a").status == 0
    lines = started()
    assert sorted(line[1] for line in lines) == ["0", "1", "2"]
    assert {line[2] for line in lines} == {"3", "5"}


def test_a_member_in_another_language(workspace, member, cli, tmp_path):
    competition = workspace()
    folder = member("shell", script="", config="command: sh run.sh")
    (folder / "run.sh").write_text(
        'echo "$@" >> arguments; out=members/shell/predictions/net; mkdir -p $out\n'
        """fill='NR==1 {print $0",c0,c1,c2,c3"; next} {print $0","rand()","rand()","rand()","rand()}'\n"""
        'awk "$fill" folds/folds.csv > $out/oof.csv\n'
        'cut -d, -f1 sample.csv | awk "$fill" > $out/test.csv\n'
    )
    assert cli("train", "shell", "--jobs", "2").status == cli("train", "shell").status == 0
    assert (tmp_path / "arguments").read_text() == f"--model {folder}/models/net.yaml --folds 0,1,2\n"
    assert len(check_team(competition).models) == 1


@pytest.mark.parametrize("arguments", [["aa"], ["a/nett"], ["a", "--folds", "3"], ["a", "--set", "epochs"]])
def test_wrong_usage(workspace, member, cli, arguments):
    workspace()
    member("a")
    result = cli("train", *arguments)
    assert (result.status, result.err.startswith("error: ")) == (2, True)


def wait_for(condition):
    deadline = time.monotonic() + 90
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def test_a_cluster_that_loses_a_worker_in_mid_job_hands_in_each_fold_once(workspace, member, started, tmp_path):
    competition = workspace()
    member("a")
    (tmp_path / "wait_1").touch()
    processes = []

    def start(*arguments):
        processes.append(subprocess.Popen([sys.executable, "-m", *arguments], cwd=tmp_path, start_new_session=True))
        return processes[-1]

    try:
        quiet = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        start("distributed.cli.dask_scheduler", *quiet, "--port", "0", "--scheduler-file", "scheduler.json")
        file = tmp_path / "scheduler.json"
        address = json.loads(wait_for(lambda: file.exists() and file.read_text().endswith("}") and file.read_text()))[
            "address"
        ]
        for _ in range(2):
            start("distributed.cli.dask_worker", address, *quiet, "--nthreads", "1", "--no-nanny")
        runner = start("teamstack_cli", "train", "a", "--scheduler", address)
        (busy,) = wait_for(lambda: [int(line[3]) for line in started(clear=False) if line[1] == "1"])
        os.killpg(busy, signal.SIGKILL)  # The machine dies: the worker, and the member that it runs.
        (tmp_path / "wait_1").unlink()
        assert runner.wait(90) == 0
    finally:
        for process in processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    assert sorted(line[1] for line in started()) == ["0", "1", "1", "2"]
    (model,) = check_team(competition).models
    assert model.folds_done == [0, 1, 2]
    assert not model.oof.missing.any()


def test_two_commands_at_once_train_each_fold_once(workspace, member, started, tmp_path):
    competition = workspace()
    member("a")
    (tmp_path / "wait_0").touch()
    command = [sys.executable, "-m", "teamstack_cli", "train", "a"]
    with subprocess.Popen(command, cwd=tmp_path) as first:
        try:
            wait_for(lambda: started(clear=False))
            second = subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True)
            assert any("Waiting for it" in line for line in second.stderr)
        finally:
            (tmp_path / "wait_0").unlink()
        second.communicate()
    assert first.returncode == second.returncode == 0
    assert [line[1] for line in started()] == ["0", "1", "2"]
    assert len(check_team(competition).models) == 1
