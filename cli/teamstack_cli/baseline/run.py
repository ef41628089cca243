"""Trains the planned models one after another, as ordinary members, until the time is used."""

import itertools
import math
from dataclasses import dataclass, replace
from functools import cache

from teamstack.competition import Competition
from teamstack.errors import DataError, UsageError, shown
from teamstack.folds.file import FOLDS_FILE, make_folds, write_folds
from teamstack.progress import say
from teamstack.settings import read_yaml, write_yaml
from teamstack_cli.baseline import machine
from teamstack_cli.baseline.clock import BaselineClock
from teamstack_cli.baseline.costs import CostModel, Workload
from teamstack_cli.baseline.ladder import Architecture
from teamstack_cli.baseline.planning import BaselinePlanner, PlannedModel
from teamstack_cli.members.examples import start_member
from teamstack_cli.members.member import Member, ModelRef
from teamstack_cli.train.plan import TrainingRequest
from teamstack_cli.train.pools import JobPool, local_pool, visible_gpus
from teamstack_cli.train.process import Process
from teamstack_cli.train.training import train_models


@dataclass(frozen=True)
class BaselineResult:
    model: str
    result: str
    seconds: int
    expected_seconds: int


def train_baseline(competition: Competition, clock: BaselineClock) -> list[BaselineResult]:
    """Returns when only the stack's time is left, or the ladder has no more to offer."""
    has_folds = (competition.root / FOLDS_FILE).exists()
    work = Workload.of(competition, by_folds=has_folds or not competition.holdout)
    costs = CostModel(machine.measure_speeds(competition), work, max(1, len(visible_gpus())))
    clock.reserved = costs.stacking()

    @cache
    def is_available(network: Architecture) -> bool:
        with clock.paused():
            return not network.pretrained or machine.download(network)

    planner = BaselinePlanner(costs, clock.left, is_available)
    if planner.least_seconds() > clock.left():
        minutes = math.ceil(1.2 * (clock.elapsed + planner.least_seconds() + clock.reserved) / 60)
        raise UsageError(f"even the smallest model takes longer on this machine. Give it --minutes {minutes} or more.")
    if not (has_folds or competition.holdout):
        folds = make_folds(competition.labels, competition.task, competition.n_folds, competition.config.seed)
        write_folds(competition.root, competition.labels, folds)
        say(f"Wrote {shown(competition.root / FOLDS_FILE)}. Commit it, so that everyone trains on these folds.")

    def stop_when_up(process: Process) -> None:
        if planner.trained and clock.is_up():  # A late submission is better than none.
            process.terminate()

    with local_pool(watch=stop_when_up) as pool:
        variables = machine.job_environment()
        ours = replace(pool, submit=lambda job: pool.submit(replace(job, environment=job.environment | variables)))
        results = [_train(competition, planned, planner, clock, ours) for planned in planner.models()]
    if not planner.trained:
        raise DataError("no model could be trained, so there is nothing to stack. The reasons are above.")
    return results


def _train(
    competition: Competition, planned: PlannedModel, planner: BaselinePlanner, clock: BaselineClock, pool: JobPool
) -> BaselineResult:
    model, started, expected = _write_model(competition, planned), clock.elapsed, round(planned.seconds * clock.pace)
    say(f"Next is {model.name}, for about {expected:,} s of the {clock.seconds - started:,.0f} s that are left.")
    clock.is_main_running = planned.is_main
    (outcome,) = train_models(competition, [model], TrainingRequest(single_models=[model.name]), pool)
    seconds, was_stopped = clock.elapsed - started, outcome.failed and clock.is_up()
    (planner.failed if outcome.failed else planner.trained).append(planned)
    if outcome.seconds and not outcome.failed and planned.member != "metadata":  # Its estimate is only a limit.
        clock.record(planned.seconds, seconds)
    result = "stopped for time; `teamstack train` resumes it" if was_stopped else outcome.result
    return BaselineResult(model.name, result, round(seconds), expected)


def _write_model(competition: Competition, planned: PlannedModel) -> ModelRef:
    """The baseline has its own copies of the examples, so it and the team's edits leave each other alone."""
    folder = competition.root / "members" / f"baseline_{planned.member}"
    if not (folder / "train.py").exists():
        start_member(competition.root, folder.name, planned.member, prefer_team=False)
        for example in Member.at(folder).models():
            example.file.unlink()
    names = itertools.chain([planned.name], (f"{planned.name}_{number}" for number in itertools.count(2)))
    files = (folder / "models" / f"{name}.yaml" for name in names)
    file = next(file for file in files if not file.exists() or read_yaml(file) == planned.settings)
    if not file.exists():
        write_yaml(file, planned.settings)
    return ModelRef(Member.at(folder), file)
