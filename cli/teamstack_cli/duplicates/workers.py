"""Work on every core, with the results in order."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, ThreadPoolExecutor
from typing import TypeVar

from threadpoolctl import threadpool_limits

from teamstack.errors import DataError
from teamstack.progress import track

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_WORKERS = 16
_BLOCK_ROWS = 512


def in_threads(work: Callable[[Item], Result], items: Sequence[Item]) -> Generator[Result, None, None]:
    """For work on large arrays, during which numpy and Pillow release the interpreter's lock."""
    return _mapped(work, items, ThreadPoolExecutor)


def in_blocks(work: Callable[[slice], None], count: int, description: str) -> None:
    """Rows 0 to `count`, in threads, in blocks that fit the processor's cache."""
    blocks = [slice(start, start + _BLOCK_ROWS) for start in range(0, count, _BLOCK_ROWS)]
    for _ in track(in_threads(work, blocks), f"{description}, block", len(blocks)):
        pass


def in_processes(work: Callable[[Item], Result], items: Sequence[Item]) -> Generator[Result, None, None]:
    """For work that holds that lock much of the time, as opening small images does."""
    try:
        yield from _mapped(work, items, lambda workers: ProcessPoolExecutor(workers, initializer=_start_process))
    except BrokenExecutor:
        raise DataError("a process was ended, perhaps for lack of memory. Run the command again to go on.") from None


def _mapped(
    work: Callable[[Item], Result], items: Sequence[Item], make_pool: Callable[[int], Executor]
) -> Generator[Result, None, None]:
    workers = min(len(items), os.cpu_count() or 1, _MOST_WORKERS)
    if workers < 2:
        yield from map(work, items)
        return
    pool = make_pool(workers)
    try:
        yield from pool.map(work, items)
    finally:
        pool.shutdown(cancel_futures=True)


def _start_process() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle.
    threadpool_limits(1)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """The workers of a parent that was killed would wait for ever."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
