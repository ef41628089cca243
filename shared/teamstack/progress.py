"""Progress, on standard error, in a form that suits both a terminal and a log."""

import math
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import ExitStack, contextmanager
from typing import TypeVar

Item = TypeVar("Item")

_QUIET_SECONDS = 1.3
_GRACE_SECONDS = 0.4  # A count says more than a name, so it gets the first chance.
_TERMINAL_SECONDS = 0.2
_LOG_SECONDS = 5.0

_first_word_due = math.inf


def start_command() -> None:
    """From now on, many short steps count as one long one, until something is said."""
    global _first_word_due
    _first_word_due = time.monotonic() + _QUIET_SECONDS


def say(message: str) -> None:
    _write(f"{message}\n")


@contextmanager
def doing(description: str) -> Iterator[None]:
    """Name a step that cannot be counted, once it has taken long enough for someone to wonder."""
    due = _next_word_due() + _GRACE_SECONDS
    if time.monotonic() >= due:  # A thread would race with the step, which may fork or name steps of its own.
        say(f"{description}...")
        yield
        return
    timer = threading.Timer(due - time.monotonic(), say, [f"{description}..."])
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        if time.monotonic() >= due:  # It may be speaking, and must not do so after what follows.
            timer.join()


def track(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Yield the items, and count them aloud once that has taken long enough for someone to wonder."""
    if total is None and isinstance(items, Sized):
        total = len(items)
    terminal, counted = sys.stderr.isatty(), False
    start, due = time.monotonic(), _next_word_due()
    try:
        with ExitStack() as until_counted:
            until_counted.enter_context(doing(description.partition(", ")[0]))  # Less the unit: "Indexing, block".
            for done, item in enumerate(items, start=1):
                yield item
                now = time.monotonic()
                if now < due or done == total:
                    continue
                until_counted.close()
                due, counted = now + (_TERMINAL_SECONDS if terminal else _LOG_SECONDS), True
                line = f"{description}: {done:,}"
                if total:
                    line += f" of {total:,}"
                if total and now - start > _GRACE_SECONDS and (done > 1 or total < 20):  # A first item warms up.
                    line += f", about {(now - start) * (total - done) / done:,.0f} s left"
                _write(line if terminal else f"{line}\n")
    finally:
        if terminal and counted:
            _write("")


def _next_word_due() -> float:
    return min(_first_word_due, time.monotonic() + _QUIET_SECONDS)


def _write(text: str) -> None:
    global _first_word_due
    _first_word_due = math.inf
    # On a terminal, the text takes the place of a count.
    print(f"\r\x1b[K{text}" if sys.stderr.isatty() else text, end="", file=sys.stderr, flush=True)
