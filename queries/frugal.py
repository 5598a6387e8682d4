"""Unbidden, DuckDB keeps all that it reads or computes. Held to a limit, it spills to disk, unless a step cannot."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from attnwh.queries.catalog import Connection
from attnwh.queries.session import Session, explained
from attnwh.support import AttnwhError
from attnwh.support.memory import ran_out

T = TypeVar("T")
MEMORY = ("256MB", "2GB")  # for DuckDB: each is tried before the next, and then its own limit
THREADS = 4  # each needs memory of its own, and more would only wait for the one that writes


def frugally(session: Session, work: Callable[[], T], *also: Connection) -> T:
    """Do `work` in as little memory as will serve. It may be called again, and must then start afresh."""
    for limit in MEMORY:
        try:
            with ExitStack() as limits, explained(session):
                for connection in (session.connection, *also):
                    limits.enter_context(_limited(connection, limit))
                return work()
        except AttnwhError as error:
            if not ran_out(error):
                raise
    return work()


@contextmanager
def _limited(connection: Connection, memory: str) -> Iterator[None]:
    ((limit, threads),) = connection.sql(
        "SELECT current_setting('memory_limit'), current_setting('threads')"
    ).fetchall()
    change = "SET memory_limit = '{}'; SET threads = {}".format
    try:
        connection.execute(change(memory, min(THREADS, threads)))
        yield
    finally:
        connection.execute(change(limit.replace(" ", "5 "), threads))  # it was rounded down to one decimal
