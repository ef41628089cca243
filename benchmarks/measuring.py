"""Times a command as a whole process, start-up included."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

TEAMSTACK = Path(sys.executable).with_name("teamstack")


class Measured(NamedTuple):
    seconds: float
    processor_seconds: float
    gigabytes: float
    output: str


def measure(command: Sequence[str | Path], folder: Path | None = None, most_seconds: float = 86_400) -> Measured:
    """Stops the benchmark, with what the command said, if it fails. Past `most_seconds` the command is cut short."""
    # Installed libraries come compiled, so a checkout must be allowed to keep its own compiled files.
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=errors, env=environment)
        timer = threading.Timer(most_seconds, process.kill)
        timer.daemon = True
        timer.start()
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        timer.cancel()
        output.seek(0)
        errors.seek(0)
        if process.returncode and seconds < most_seconds:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{output.read()}{errors.read()}")
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
        return Measured(seconds, usage.ru_utime + usage.ru_stime, peak, output.read())
