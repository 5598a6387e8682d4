"""SQLAlchemy URLs and engines for a warehouse."""

import re
from typing import Any
from urllib.parse import quote

import duckdb
import sqlalchemy
from duckdb_sqlalchemy import ConnectionWrapper

from attnwh.queries.damage import branches
from attnwh.queries.interrupts import interruptibly
from attnwh.queries.session import Session
from attnwh.support import AttnwhError, note


def url(session: Session) -> str:
    """Return the read-only URL of the catalog, for a program that has SQLAlchemy and a DuckDB dialect."""
    for damage in session.damage:
        note(f"{damage} Another program would read it without noticing the damage.")
    return _url(session)


def _url(session: Session) -> str:
    # Escape as little as possible, because SQLAlchemy before 2.1, as in Superset, does not unescape the path.
    path = re.sub(r"\?|%(?=[0-9A-Fa-f]{2})", lambda match: quote(match[0]), session.folder.catalog.as_posix())
    return f"duckdb:///{path}?access_mode=read_only"


def engine(session: Session) -> sqlalchemy.Engine:
    """Return a read-only engine. Each of its connections opens the catalog anew, and can outlive the session."""
    folder = session.folder

    class Connection(ConnectionWrapper):
        """A connection with a session of its own, which checks for damage before each statement."""

        def __init__(self) -> None:
            self._session = Session(folder, confined=False)
            super().__init__(self._session.connection)

        def run(self, cursor: Any, *statement: Any) -> bool:
            self.cursor().execute("SELECT 1")  # this makes other cursors buffer their unread rows
            self._session.begin()
            self._session.check()
            try:
                interruptibly(self._session.connection, lambda: cursor.execute(*statement))
            except duckdb.Error as error:
                if damage := branches.damage_named_in(error, self._session.known_damage):
                    raise AttnwhError(str(damage)) from None
                raise
            return True  # SQLAlchemy then does not execute it again

        def close(self) -> None:
            if not self.closed:
                self._session.close()
            super().close()

    made = sqlalchemy.create_engine(_url(session), creator=Connection, poolclass=sqlalchemy.NullPool)
    for event in ("do_execute", "do_execute_no_params"):
        sqlalchemy.event.listen(made, event, lambda cursor, *given: cursor.connection.run(cursor, *given[:-1]))
    return made
