"""Running a function over tasks: in this process, in local workers, or on a Dask cluster that shares the folder.

A task that a lost worker was running is run again elsewhere, so it must be harmless to repeat.
"""

import logging
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Protocol, TypeVar

import torch

from attnwh.support.messages import AttnwhError, first_line
from attnwh.support.settings import WorkerSettings

Task = TypeVar("Task")
Result = TypeVar("Result")
Advance = Callable[[float], object]
AHEAD = 4  # tasks handed out per worker, which bounds what is held of a corpus
LOOPBACK = "127.0.0.1"


class Execute(Protocol):
    def __call__(
        self, function: Callable[[Task, Advance], Result], tasks: Iterable[Task], advance: Advance
    ) -> Iterator[Result]:
        """Give `function` of each task, in order. It reports its progress to the `Advance` that it is given."""


@contextmanager
def executing(settings: WorkerSettings) -> Iterator[Execute]:
    """Start the workers, if any. They keep what they have loaded until the block ends."""
    if not settings.distributed:
        yield lambda function, tasks, advance: (function(task, advance) for task in tasks)
        return
    threads = None if settings.scheduler else max(1, torch.get_num_threads() // (settings.workers or 1))
    with _client(settings) as client:
        yield partial(_on_workers, client, threads)


def _on_workers(
    client: Any, threads: int | None, function: Callable[..., Any], tasks: Iterable[Any], advance: Advance
) -> Iterator[Any]:
    pending: deque[Any] = deque()

    def oldest() -> Any:
        result, done = pending.popleft().result()
        advance(done)
        return result

    for task in tasks:
        pending.append(client.submit(_on_worker, function, _Sealed(task), threads, pure=False))
        if len(pending) >= AHEAD * max(1, len(client.nthreads())):
            yield oldest()
    while pending:
        yield oldest()


class _Sealed:
    """Hides a task from Dask, which would search its fields for work of its own."""

    def __init__(self, task: Any) -> None:
        self.task = task


def _on_worker(
    function: Callable[[Any, Advance], Result], sealed: _Sealed, threads: int | None
) -> tuple[Result, float]:
    import numba
    from distributed import get_worker

    worker = get_worker()
    if worker.state.nthreads > 1:
        raise AttnwhError("A worker has one model and runs one task at a time. Start each with --nthreads 1.")
    if threads:
        numba.set_num_threads(min(threads, numba.get_num_threads()))
        torch.set_num_threads(threads)
    if torch.cuda.is_available() and isinstance(worker.name, int):  # local workers take a GPU each
        torch.cuda.set_device(worker.name % torch.cuda.device_count())
    done: list[float] = []
    return function(sealed.task, done.append), sum(done)


def _leave_ctrl_c_to_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


@contextmanager
def _client(settings: WorkerSettings) -> Iterator[Any]:
    try:
        import dask
        from distributed import Client, KilledWorker, LocalCluster
    except ImportError:
        raise AttnwhError('--workers and --scheduler need Dask. In attnwh\'s folder: pip install ".[dask]"') from None
    with ExitStack() as stack:
        # Dask would otherwise hold each local worker to one thread, and stall it for memory that torch has freed.
        spawning = {"distributed.nanny.pre-spawn-environ": {"OMP_NUM_THREADS": None, "MKL_NUM_THREADS": None}}
        stack.enter_context(dask.config.set(spawning))
        address = settings.scheduler or stack.enter_context(
            LocalCluster(
                n_workers=settings.workers,
                threads_per_worker=1,
                memory_limit=0,
                host=LOOPBACK,
                dashboard_address=f"{LOOPBACK}:0",
                worker_dashboard_address=f"{LOOPBACK}:0",
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL,
            )
        )
        try:
            client = stack.enter_context(Client(address, set_as_default=False))
        except (OSError, ValueError) as error:
            raise AttnwhError(f"--scheduler {settings.scheduler} cannot be reached ({first_line(error)}).") from None
        if not settings.scheduler:
            client.run(_leave_ctrl_c_to_parent)
        try:
            yield client
        except KilledWorker:
            raise AttnwhError(
                "Every worker that took a task died, perhaps for lack of memory. Lower --batch-tokens."
            ) from None
