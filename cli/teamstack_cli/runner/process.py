"""Runs one member's command, here or on a cluster's worker, and keeps what it prints."""

import os
import subprocess
import sys
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from teamstack.progress import say

_TAIL_LINES = 12
_BAR_SECONDS = 5.0


@dataclass(frozen=True)
class Launch:
    label: str
    command: list[str]
    folder: Path
    log: Path
    python: str = field(default_factory=lambda: sys.executable)


@dataclass(frozen=True)
class Outcome:
    status: int
    seconds: float
    tail: list[str]


def run_process(launch: Launch, environment: Mapping[str, str] | None = None) -> Outcome:
    # A worker's Python need not lie where that of the machine that planned the job does.
    command = [sys.executable if word == launch.python else word for word in launch.command]
    start = bar_shown = time.monotonic()
    tail: deque[str] = deque(maxlen=_TAIL_LINES)
    launch.log.parent.mkdir(parents=True, exist_ok=True)
    try:
        process = subprocess.Popen(
            command,
            cwd=launch.folder,
            env={**os.environ, "PYTHONUNBUFFERED": "1", **(environment or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    except OSError as error:
        return Outcome(127, 0.0, [f"cannot run {command[0]}: {error.strerror}. Check `command` in member.yaml."])
    assert process.stdout
    with (
        process,
        launch.log.open("a", encoding="utf-8", buffering=1) as log,
        open(process.stdout.fileno(), encoding="utf-8", errors="replace", newline="", closefd=False) as output,
    ):
        for line in output:
            if line.endswith("\r"):  # A progress bar redraws itself many times a second.
                if time.monotonic() < bar_shown + _BAR_SECONDS:
                    continue
                bar_shown = time.monotonic()
            if line := line.rstrip():
                tail.append(line)
                log.write(line + "\n")
                say(f"[{launch.label}] {line}")
    return Outcome(process.returncode, time.monotonic() - start, list(tail))
