"""Trains models on a pool, and carries on with the others when one fails."""

from collections.abc import Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass

from teamstack.competition import Competition, Fold
from teamstack.errors import DataError, shown
from teamstack.progress import say
from teamstack_cli.members import ModelRef
from teamstack_cli.runner.plan import Plan, Request, has_predictions, in_waves, plan_model, prepare
from teamstack_cli.runner.pools import Pool
from teamstack_cli.runner.process import Launch, Outcome


@dataclass
class Result:
    model: str
    result: str
    seconds: int = 0
    failed: bool = False


def train_models(competition: Competition, models: Sequence[ModelRef], request: Request, pool: Pool) -> list[Result]:
    return [result for wave in in_waves(models) for result in _train_wave(competition, wave, request, pool)]


def _train_wave(competition: Competition, models: Sequence[ModelRef], request: Request, pool: Pool) -> list[Result]:
    results, plans = {}, []
    for model in models:
        try:
            plan = plan_model(competition, model, request)
            prepare(competition, plan, request)
        except DataError as error:
            if not all(str(problem.file).startswith(str(model.member.folder)) for problem in error.problems):
                raise  # The fault is in the competition's files, and every model would meet it.
            say(f"error: {error}")
            results[model.name] = Result(model.name, "failed: its settings cannot be read", failed=True)
            continue
        results[model.name] = Result(
            model.name, "trained" if plan.folds else plan.state.replace("done", "already done")
        )
        if plan.folds:
            say(f"{model.name}: {plan.state}")
            plans.append(plan)

    launches = [(plan, launch) for plan in plans for launch in _launches(competition, plan, request, pool.parallel)]
    running = {pool.submit(launch): (results[plan.model.name], launch) for plan, launch in launches}
    for number, future in enumerate(as_completed(running), start=1):
        result, launch = running[future]
        error_raised = future.exception()  # Such as Dask giving up on a job that keeps killing its workers.
        outcome = Outcome(1, 0.0, [repr(error_raised)]) if error_raised else future.result()
        result.seconds += round(outcome.seconds)
        ending = f"failed with status {outcome.status}" if outcome.status else f"ended after {outcome.seconds:,.0f} s"
        say(f"Job {number} of {len(running)}, {launch.label}, {ending}.")
        if outcome.status:
            say("\n".join(f"    {line}" for line in outcome.tail))
            result.result, result.failed = f"failed: see {shown(launch.log)}", True

    for plan in plans:
        result = results[plan.model.name]
        if not result.failed and not _delivered(competition, plan, request):
            result.result = f"failed: it left no sound predictions; see `teamstack validate {result.model}`"
            result.failed = True
    return list(results.values())


def _delivered(competition: Competition, plan: Plan, request: Request) -> bool:
    again = plan_model(competition, plan.model, Request(request.folds, request.overrides))
    return not again.folds or has_predictions(competition, plan.model, plan.asked)


def _launches(competition: Competition, plan: Plan, request: Request, parallel: bool) -> list[Launch]:
    """A job for each fold where jobs run side by side; otherwise one process, which starts up once."""
    config = plan.model.member.config
    # A command in another language writes whole files, so its folds cannot run as separate processes.
    apart = parallel and (config.command is None if config.fold_jobs is None else config.fold_jobs)
    groups: list[list[Fold]] = [[fold] for fold in plan.folds] if apart else [plan.folds]
    overrides = [word for override in request.overrides for word in ("--set", override)]
    launches = []
    for folds in groups:
        listed = ",".join(map(str, folds))
        log = competition.state_dir / "logs" / plan.model.name / (f"fold_{listed}.log" if apart else "train.log")
        label = f"{plan.model.name} fold {listed}" if apart else plan.model.name
        launches.append(Launch(label, plan.model.command("--folds", listed, *overrides), competition.root, log))
    return launches
