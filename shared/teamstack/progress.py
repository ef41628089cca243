"""Progress, on standard error, in a form that suits both a terminal and a log."""

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

Item = TypeVar("Item")

_QUIET_SECONDS = 1.5
_TERMINAL_SECONDS = 0.2
_LOG_SECONDS = 5.0


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def track(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Yield the items, and count them aloud once that has taken long enough for someone to wonder."""
    if total is None and isinstance(items, Sized):
        total = len(items)
    terminal = sys.stderr.isatty()
    start = time.monotonic()
    due = start + _QUIET_SECONDS
    try:
        for done, item in enumerate(items, start=1):
            yield item
            now = time.monotonic()
            if now < due:
                continue
            due = now + (_TERMINAL_SECONDS if terminal else _LOG_SECONDS)
            line = f"{description}: {done:,}"
            if total:
                line += f" of {total:,}, about {(now - start) * (total - done) / done:,.0f} s left"
            print(f"\r{line}\x1b[K" if terminal else f"{line}\n", end="", file=sys.stderr, flush=True)
    finally:
        if terminal and due > start + _QUIET_SECONDS:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
