"""Letting Ctrl-C stop a query. DuckDB itself checks for the signal only between tasks, and a task can take hours."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

import duckdb

T = TypeVar("T")
POLL = 0.05  # seconds


def interruptibly(connection: duckdb.DuckDBPyConnection, work: Callable[[], T]) -> T:
    """Run `work` on another thread, so that the main thread can receive Ctrl-C and interrupt the connection."""
    if threading.current_thread() is not threading.main_thread():
        return work()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(work)
        try:
            while not wait([future], POLL).done:
                pass
        finally:
            while not future.done():  # repeat it, because DuckDB forgets an interrupt between two steps
                connection.interrupt()
                wait([future], POLL)
        return future.result()
