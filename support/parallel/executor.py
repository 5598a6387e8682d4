"""Running a function over tasks: in this process, in local workers, or on a Dask cluster that shares the folder.

If a worker dies, its task is run again by another, so every task must be safe to repeat.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, Protocol, TypeVar

import torch

from attnwh.support.messages import AttnwhError, first_line
from attnwh.support.parallel.workers import (
    TASKS_PER_WORKER,
    WORKERS_DIED,
    Advance,
    LocalWorkers,
    choose_gpu,
    with_progress,
)
from attnwh.support.settings import WorkerSettings

__all__ = ["Advance", "Execute", "executing"]

Task = TypeVar("Task")
Result = TypeVar("Result")


class Execute(Protocol):
    def __call__(
        self, function: Callable[[Task, Advance], Result], tasks: Iterable[Task], advance: Advance
    ) -> Iterator[Result]:
        """Yield the result of `function` for each task, in order. It reports progress by calling its `Advance`."""


@contextmanager
def executing(settings: WorkerSettings) -> Iterator[Execute]:
    """Start the workers, if there are to be any. They keep their loaded models until the block ends."""
    if settings.scheduler:
        with _client(settings.scheduler) as client:
            yield partial(_on_cluster, client)
    elif settings.workers and settings.distributed:
        threads = max(1, torch.get_num_threads() // settings.workers)
        with closing(LocalWorkers(settings.workers, threads)) as workers:
            yield workers.execute
    else:
        yield lambda function, tasks, advance: (function(task, advance) for task in tasks)


def _on_cluster(client: Any, function: Callable[..., Any], tasks: Iterable[Any], advance: Advance) -> Iterator[Any]:
    pending: deque[Any] = deque()

    def wait_for_oldest() -> Any:
        result, done = pending.popleft().result()
        advance(done)
        return result

    for task in tasks:
        pending.append(client.submit(_on_worker, function, _Opaque(task), pure=False))
        if len(pending) >= TASKS_PER_WORKER * max(1, len(client.nthreads())):
            yield wait_for_oldest()
    while pending:
        yield wait_for_oldest()


class _Opaque:
    """A wrapper that stops Dask from searching a task's fields for nested tasks."""

    def __init__(self, task: Any) -> None:
        self.task = task


def _on_worker(function: Callable[[Any, Advance], Result], opaque: _Opaque) -> tuple[Result, float]:
    from distributed import get_worker

    worker = get_worker()
    if worker.state.nthreads > 1:
        raise AttnwhError("A worker has one model and runs one task at a time. Start each with --nthreads 1.")
    if isinstance(worker.name, int):  # a LocalCluster numbers its workers
        choose_gpu(worker.name)
    return with_progress(function, opaque.task)


@contextmanager
def _client(scheduler: str) -> Iterator[Any]:
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise AttnwhError('--scheduler needs Dask. In attnwh\'s folder: pip install ".[dask]"') from None
    try:
        client = Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise AttnwhError(f"--scheduler {scheduler} cannot be reached ({first_line(error)}).") from None
    with client:
        try:
            yield client
        except KilledWorker:
            raise AttnwhError(WORKERS_DIED) from None
