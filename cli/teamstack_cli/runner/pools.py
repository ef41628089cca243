"""Where jobs run. Either pool hands back `concurrent.futures` futures, so one runner serves both."""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from queue import SimpleQueue

from teamstack.errors import UsageError
from teamstack.progress import say
from teamstack_cli.runner.process import Launch, Outcome, run_process

_CONNECT_SECONDS = 15


@dataclass(frozen=True)
class Pool:
    submit: Callable[[Launch], "Future[Outcome]"]
    parallel: bool


def visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them. Asking the driver spares the runner an import of torch."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None and shutil.which("nvidia-smi"):
        query = subprocess.run(
            ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True
        )
        return query.stdout.split() if query.returncode == 0 else []
    return [gpu for gpu in (listed or "").replace(",", " ").split() if gpu != "-1"]


@contextmanager
def local_pool(jobs_per_device: int = 1) -> Iterator[Pool]:
    devices = [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in visible_gpus()] or [{}]
    size = len(devices) * jobs_per_device
    threads = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS") or str(max(1, (os.cpu_count() or 1) // size))}
    free: SimpleQueue[dict[str, str]] = SimpleQueue()
    for device in devices * jobs_per_device:
        free.put(device | threads if size > 1 else device)

    def run(launch: Launch) -> Outcome:
        slot = free.get()
        try:
            return run_process(launch, slot)
        finally:
            free.put(slot)

    executor = ThreadPoolExecutor(size)
    try:
        yield Pool(lambda launch: executor.submit(run, launch), parallel=size > 1)
    finally:
        executor.shutdown(cancel_futures=True)


@contextmanager
def cluster_pool(address: str) -> Iterator[Pool]:
    """The scheduler hands a lost worker's job to another, where the member resumes it."""
    try:
        from distributed import Client
    except ImportError:
        raise UsageError('--scheduler needs Dask: in a clone of teamstack, run `pip install ".[cluster]"`.') from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"there is no Dask scheduler at {address} ({error}). Start one: `dask scheduler`.") from None
    with client:
        threads = client.nthreads()
        say(f"The cluster has {len(threads)} workers." if threads else "Waiting for the cluster's first worker.")
        if any(number > 1 for number in threads.values()):
            say("A worker runs one job for each of its threads. For one job a GPU, start it with --nthreads 1.")
        executor = client.get_executor(pure=False)
        yield Pool(lambda launch: executor.submit(run_process, launch), parallel=True)
