"""Keeping DuckDB's memory small while it copies large relations.

DuckDB keeps every file that it reads and every block that it writes in memory, until it reaches its limit of 80% of
the machine's. A copy never needs them again. The queries themselves keep that limit, and spill to disk beyond it,
because some of their steps cannot spill and would fail under a lower one.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from attnwh.queries.catalog import Connection

THREADS = 4  # each thread needs memory of its own, and more would only wait for the one that writes
INSERT_MEMORY = 256 << 20  # bytes, for a connection that only inserts rows
INSERT_HEADROOM = 8  # how many times the size of its largest insert such a connection may use, if that is more


@contextmanager
def reading_once(con: Connection) -> Iterator[None]:
    """Turn off DuckDB's cache of file contents, and use few threads, until the block ends."""
    settings = "SELECT current_setting('enable_external_file_cache'), current_setting('threads')"
    ((cache, threads),) = con.execute(settings).fetchall()
    try:
        con.execute(f"SET enable_external_file_cache = false; SET threads = {min(THREADS, threads)}")
        yield
    finally:
        con.execute(f"SET enable_external_file_cache = {cache}; SET threads = {threads}")


def limit_for_inserts(con: Connection, largest_insert: int) -> None:
    """Give a connection enough memory to insert this many bytes at a time. It writes whatever else it holds to disk."""
    limit = max(INSERT_MEMORY, INSERT_HEADROOM * largest_insert)
    con.execute(f"SET memory_limit = '{limit}B'; SET threads = least({THREADS}, current_setting('threads'))")
