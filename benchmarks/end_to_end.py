"""What the benchmarks that take real images through the command line share: a workspace, the command and the clock."""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from measuring import TEAMSTACK


def teamstack_in(workspace: Path, *arguments: object) -> str:
    """The command's results. Its progress passes through, and its failure stops the benchmark."""
    done = subprocess.run([TEAMSTACK, *map(str, arguments)], cwd=workspace, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise SystemExit(f"{done.stdout}`teamstack {arguments[0]}` failed.")
    return done.stdout


def time_plan(
    description: str, run: Callable[[Path, Path, str], dict[str, float]], default: str, others: dict[str, str]
) -> None:
    """Prints what `run(data, workspace, plan)` returns, and its seconds. `others` gives each further plan's help."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, metavar="DATA")
    plans = parser.add_mutually_exclusive_group()
    for plan, words in others.items():
        plans.add_argument(f"--{plan}", dest="plan", action="store_const", const=plan, help=words)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work in this new folder, and leave it")
    options = parser.parse_args()
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as temporary:
        workspace = options.keep or Path(temporary)
        workspace.mkdir(parents=True, exist_ok=True)
        result = run(options.data.resolve(), workspace, options.plan or default)
    print(json.dumps(result | {"seconds": round(time.perf_counter() - started, 1)}))
