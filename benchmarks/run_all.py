"""`make bench`: every benchmark in turn, and each one's closing line of JSON at the end."""

import argparse
import json
import subprocess
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path


@dataclass(frozen=True)
class Benchmark:
    """In `command`, DATA stands for the data folder. `quick` holds the short form's options; None leaves it out."""

    command: str
    quick: str | None = None
    needs: str | None = None


BENCHMARKS = [
    Benchmark("commands.py", "--quick"),
    Benchmark("python_calls.py", "--quick"),
    Benchmark("workspace_speed.py", "--quick"),
    Benchmark("serving_speed.py", "--quick"),
    Benchmark("blocks_calls.py", "--quick"),
    Benchmark("duplicates_speed.py", "--quick"),
    Benchmark("folds_speed.py DATA", ""),
    Benchmark("stack_speed.py DATA --case planet", "--quick"),
    Benchmark("stack_speed.py DATA --case furniture"),
    Benchmark("stack_speed.py DATA --case holdout", ""),
    Benchmark("stack_quality.py DATA"),
    Benchmark("greedy_speed.py", needs="autogluon"),
    Benchmark("audit_speed.py", "--quick"),
    Benchmark("audit_faults.py DATA"),
    Benchmark("duplicates_quality.py DATA"),
    Benchmark("fetch_speed.py", "--quick"),
    Benchmark("train_speed.py", "--quick"),
    Benchmark("cache_memory.py"),
    Benchmark("bottleneck_memory.py"),
    Benchmark("techniques.py DATA"),
    Benchmark("planet_sample.py DATA/planet_sample"),
    Benchmark("planet_sample.py DATA/planet_sample --eight"),
    Benchmark("grocery.py DATA/grocery"),
    Benchmark("grocery.py DATA/grocery --four"),
]


def run(benchmark: Benchmark, data: Path | None, quick: bool) -> object:
    if "DATA" in benchmark.command and data is None:
        return "skipped: it needs --data"
    if benchmark.needs and not find_spec(benchmark.needs):
        return f"skipped: it needs {benchmark.needs}"
    script, *words = f"{benchmark.command} {benchmark.quick if quick else ''}".split()
    print(f"\n== {benchmark.command}", file=sys.stderr)
    command = [sys.executable, str(Path(__file__).with_name(script)), *(w.replace("DATA", str(data)) for w in words)]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    *table, last = result.stdout.splitlines() or [""]
    print(*table, sep="\n", flush=True)
    return "failed" if result.returncode else json.loads(last)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of real data that docs/benchmarks/README.md describes")
    parser.add_argument("--quick", action="store_true", help="short forms of the timings only")
    arguments = parser.parse_args()
    chosen = [benchmark for benchmark in BENCHMARKS if benchmark.quick is not None or not arguments.quick]
    results = {benchmark.command: run(benchmark, arguments.data, arguments.quick) for benchmark in chosen}
    for command, result in results.items():
        print(f"{command}: {json.dumps(result)[:300]}")
    print(json.dumps(results))
    sys.exit("failed" in results.values())


if __name__ == "__main__":
    main()
