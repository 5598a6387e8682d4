"""The local processes of --workers. They get their tasks through pipes, and open no port for anyone else to reach."""

import multiprocessing
import os
import pickle
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import islice
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from attnwh.support.messages import AttnwhError

Task = TypeVar("Task")
Result = TypeVar("Result")
Advance = Callable[[float], object]
AHEAD = 4  # tasks handed out per worker, which bounds what is held of a corpus
ATTEMPTS = 3
DIED = "Every worker that took a task died, perhaps for lack of memory. Lower --batch-tokens."
SPAWN = multiprocessing.get_context("spawn")  # a forked process can use neither CUDA nor torch's threads


class LocalWorkers:
    """So many processes, each with so many threads. If one dies, all start anew and repeat the tasks in hand."""

    def __init__(self, count: int, threads: int) -> None:
        self._count, self._threads = count, threads
        self._start()

    def _start(self) -> None:
        # Nothing is sent through this pipe. The workers end when our end closes, as it does even if we are killed.
        their_end, self._lifeline = SPAWN.Pipe(duplex=False)
        arguments = (their_end, SPAWN.Value("i"), self._threads)
        self._pool = ProcessPoolExecutor(self._count, SPAWN, _set_up, arguments)

    def close(self) -> None:
        """End the workers, whatever they are doing, and wait until they have gone."""
        self._lifeline.close()
        self._pool.shutdown(cancel_futures=True)
        del self._pool  # and with it the counter's semaphore, which Python would report as leaked after Ctrl-C

    def execute(
        self, function: Callable[[Task, Advance], Result], tasks: Iterable[Task], advance: Advance
    ) -> Iterator[Result]:
        # multiprocessing's own pickler would put tensors in shared memory, and pass them on through a socket.
        calls = (pickle.dumps((function, task)) for task in tasks)
        in_hand = deque(islice(calls, AHEAD * self._count))
        futures: deque[Future[bytes]] = deque()
        while in_hand:
            result, done = pickle.loads(self._finish_oldest(in_hand, futures))
            advance(done)
            yield result
            in_hand.extend(islice(calls, 1))

    def _finish_oldest(self, in_hand: deque[bytes], futures: deque[Future[bytes]]) -> bytes:
        """Submit the calls that have no future yet, and take the oldest with its result."""
        for _ in range(ATTEMPTS):
            try:
                for call in islice(in_hand, len(futures), None):
                    futures.append(self._pool.submit(_call, call))
                result = futures.popleft().result()
            except BrokenProcessPool:
                futures.clear()
                self.close()
                self._start()
            else:
                in_hand.popleft()
                return result
        raise AttnwhError(f'{DIED} In a script, call attnwh under `if __name__ == "__main__":`.')


def with_progress(function: Callable[[Task, Advance], Result], task: Task) -> tuple[Result, float]:
    """A task's result, and the sum of the progress that it reported."""
    done: list[float] = []
    return function(task, done.append), sum(done)


def take_gpu(worker: int) -> None:
    """Deal the machine's GPUs, if it has any, to workers numbered from 0."""
    import torch

    if torch.cuda.is_available():
        torch.cuda.set_device(worker % torch.cuda.device_count())


def _set_up(lifeline: Connection, started: Any, threads: int) -> None:
    """Ready a new worker. It heeds the lifeline before the slow imports, so that it can be ended during them."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=_end_with, args=(lifeline,), daemon=True).start()
    import numba
    import torch
    from tqdm import tqdm

    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which Python would report as leaked
    numba.set_num_threads(min(threads, numba.get_num_threads()))
    torch.set_num_threads(threads)
    with started.get_lock():
        number = started.value
        started.value += 1
    take_gpu(number)


def _end_with(lifeline: Connection) -> None:
    multiprocessing.connection.wait([lifeline])
    os._exit(0)


def _call(pickled: bytes) -> bytes:
    return pickle.dumps(with_progress(*pickle.loads(pickled)))
