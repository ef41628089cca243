"""`teamstack baseline`: its plans on simulated machines, and the command itself on a toy contest."""

import json
import runpy
from types import SimpleNamespace

import numpy as np
import pytest
import yaml

from teamstack_cli.baseline import clock as clock_module
from teamstack_cli.baseline import ladder, machine, planning, probe
from teamstack_cli.baseline.clock import BaselineClock
from teamstack_cli.baseline.costs import CostModel, Workload
from teamstack_cli.baseline.machine import Speeds
from teamstack_cli.baseline.planning import BaselinePlanner, PlannedModel
from teamstack_cli.baseline.run import _write_model
from tests.members.test_shapes import VIEWS, views
from tests.support.blocks import MEMBERS
from tests.support.shapes import contest

__all__ = ["contest"]

LAPTOP = Speeds(starting=6, decoding=0.002, predicting=0.08, training=0.3)
SMALL = Workload(labelled=2000, trained=1600, predicted=1400, unlabelled=1000, classes=20, folds=5, metadata_features=9)


@pytest.fixture
def simulated(monkeypatch):
    """simulated(seconds, ...) plays a plan through, on a machine that is `slowness` times slower than measured."""
    now = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(clock_module, "time", SimpleNamespace(monotonic=lambda: now.seconds))

    def play(
        seconds,
        speeds=LAPTOP,
        work=SMALL,
        slowness=1.0,
        main_slowness=1.0,
        available=lambda _: True,
        fails=lambda _: False,
    ):
        clock, costs = BaselineClock(seconds), CostModel(speeds, work)
        clock.reserved = costs.stacking()
        planner = BaselinePlanner(costs, clock.left, available)
        for model in planner.models():
            started, clock.is_main_running = now.seconds, model.is_main
            needed = model.seconds * slowness * (main_slowness if model.is_main else 1)
            while now.seconds < started + needed and not (planner.trained and clock.is_up()):
                now.seconds += seconds / 500
            (planner.failed if clock.is_up() or fails(model) else planner.trained).append(model)
            clock.record(model.seconds, now.seconds - started)
        return planner, (clock.elapsed + costs.stacking() * slowness) / seconds

    return play


@pytest.mark.parametrize("seed", range(30))
def test_it_ends_on_time_with_a_model_even_where_its_estimates_are_wrong(seed, simulated):
    random = np.random.default_rng(seed)
    speeds = Speeds(6, 0.002, fast := 10 ** random.uniform(-2.5, -1), 4 * fast, int(random.integers(1, 5)))
    planner, share_used = simulated(random.uniform(400, 3000), speeds, slowness=random.uniform(0.7, 2))
    assert planner.trained and share_used < 1.1
    if not any(model.rung == ladder.TUNED[-1] for model in planner.trained):  # Otherwise the ladder has ended.
        assert share_used > 0.75


@pytest.mark.parametrize("seconds", [200, 300, 450, 700, 900])
def test_a_main_model_that_is_somewhat_late_is_not_thrown_away(seconds, simulated):
    planner, _ = simulated(seconds, main_slowness=1.35)
    assert any(model.is_main for model in planner.trained)
    assert simulated(seconds, main_slowness=10)[1] < 1.27


def test_a_kernel_that_would_take_too_long_does_not_cost_the_main_network(simulated):
    many = Workload(12_000, 9_600, 3_400, 1_000, classes=20, folds=5, metadata_features=9)
    (main,) = (model for model in simulated(200, Speeds(6, 0.0005, 0.001, 0.004), many)[0].trained if model.is_main)
    assert main.settings["head"] == "ridge" and main.rung.network == ladder.BASE


def test_frozen_features_come_first_and_more_time_buys_larger_networks(simulated):
    def largest(seconds):
        models = simulated(seconds)[0].trained
        assert [model.member for model in models[:3]] == ["bottleneck", "metadata", "bottleneck"]
        return max(model.rung.cost for model in models if model.rung)

    assert largest(300) < largest(600) < largest(3000)


def test_a_backbone_that_cannot_be_had_or_fails_is_passed_over(simulated):
    planner, _ = simulated(3000, available=lambda network: network != ladder.BASE)
    networks = {model.rung.network for model in planner.trained if model.rung}
    assert ladder.TINY in networks and ladder.BASE not in networks
    planner, _ = simulated(3000, fails=lambda model: model.rung and model.rung.network == ladder.BASE)
    assert not any("base_" in model.name.replace("dino_base", "") for model in planner.trained)
    assert any(model.name.startswith("tiny") for model in planner.trained)


def test_every_planned_model_is_one_that_its_member_accepts(simulated):
    models = [model for seconds in (200, 3000, 10**6) for model in simulated(seconds)[0].trained]
    models += simulated(600, available=lambda network: not network.pretrained)[0].trained
    members = {name: runpy.run_path(str(MEMBERS / name / "train.py")) for name in {model.member for model in models}}
    assert members.keys() == {"bottleneck", "metadata", "starter"}
    for model in models:
        assert members[model.member]["recipe"](members[model.member]["Settings"](**model.settings))


def test_a_model_file_that_the_team_edited_is_left_alone(workspace):
    competition, planned = workspace(), PlannedModel("starter", "quick", {"epochs": 3}, 1)
    first = _write_model(competition, planned)
    assert _write_model(competition, planned) == first and first.member.models() == [first]
    first.file.write_text("epochs: 4\n")
    assert yaml.safe_load(_write_model(competition, planned).file.read_text()) == {"epochs": 3}
    assert first.file.read_text() == "epochs: 4\n"


def test_the_probe_gives_the_speeds_of_rows_with_several_images(contest, monkeypatch):
    competition = contest("prices", views, image_pattern=VIEWS).competition
    for name, value in {
        "TINY": ladder.UNTRAINED,
        "ATTO": ladder.UNTRAINED,
        "_SIZE": 16,
        "_SECONDS_TO_TIME": 0.01,
    }.items():
        monkeypatch.setattr(probe, name, value)
    measured = probe.measure(competition)
    speeds = Speeds(measured.pop("seconds_measuring"), **measured)
    assert speeds.images_per_row == 3 and min(vars(speeds).values()) > 0


def test_without_any_download_it_still_goes_from_a_new_workspace_to_a_submission(contest, cli, monkeypatch, tmp_path):
    contest("prices", metadata=["hint"], folds=2)
    (tmp_path / "folds/folds.csv").unlink()
    monkeypatch.setattr(machine, "measure_speeds", lambda _: Speeds(1, 0, 0, 1e-9))
    monkeypatch.setattr(planning, "_MOST_ROUNDS", 40)
    monkeypatch.setattr(planning, "_MOST_EPOCHS_FROM_SCRATCH", 3)
    monkeypatch.setattr(machine, "download", lambda _: False)
    monkeypatch.setattr(
        ladder, "FROM_SCRATCH", [ladder.Rung(ladder.Architecture("toy", "small:4", 1, (), 0.02, False), 8)]
    )
    done = cli("baseline", "--minutes", "60", "--out", "stacked", "--json")
    assert done.status == 0, done.text
    summary = json.loads(done.out)
    assert sorted(summary["models"]) == ["baseline_metadata/trees", "baseline_starter/toy_8"]
    assert summary["cv_score"] < 0.9  # A constant has 1.4. How far below depends on how busy the machine is.
    assert (tmp_path / "stacked/submission.csv").exists() and cli("validate").status == 0


@pytest.mark.parametrize(("minutes", "said"), [("0", "above 0"), ("nan", "above 0"), ("0.1", "or more")])
def test_too_little_time_is_refused_before_anything_is_written(minutes, said, workspace, cli, monkeypatch, tmp_path):
    workspace()
    monkeypatch.setattr(machine, "measure_speeds", lambda _: LAPTOP)
    assert (done := cli("baseline", "--minutes", minutes)).status == 2 and said in done.err
    assert not (tmp_path / "members").exists()
