"""A warehouse as SQLAlchemy sees it."""

import re
from typing import Any
from urllib.parse import quote

import duckdb
import sqlalchemy
from duckdb_sqlalchemy import ConnectionWrapper

from attnwh.queries.damage import quarantine
from attnwh.queries.interrupts import interruptibly
from attnwh.queries.session import Session
from attnwh.support import AttnwhError, note


def url(session: Session) -> str:
    """The read-only URL of the catalog, for a program that has SQLAlchemy and a DuckDB dialect."""
    session.check()
    for damage in session.damage:
        note(f"{damage} Another program would read it unawares.")
    return _url(session)


def _url(session: Session) -> str:
    # Escape no more than must be: SQLAlchemy before 2.1, as in Superset, takes the path as it stands.
    path = re.sub(r"\?|%(?=[0-9A-Fa-f]{2})", lambda match: quote(match[0]), session.folder.catalog.as_posix())
    return f"duckdb:///{path}?access_mode=read_only"


def engine(session: Session) -> sqlalchemy.Engine:
    """A read-only engine. Each connection opens the catalog as it then is, and outlives the session."""
    folder = session.folder

    class Connection(ConnectionWrapper):
        """A connection on a session of its own: `duckdb.connect(file)` would share a stale instance."""

        def __init__(self) -> None:
            self._session = Session(folder, confined=False)
            super().__init__(self._session.connection)

        def run(self, cursor: Any, *statement: Any) -> bool:
            self.cursor().execute("SELECT 1")  # which saves the unread rows of other cursors
            self._session.begin()
            self._session.check()
            try:
                interruptibly(self._session.connection, lambda: cursor.execute(*statement))
            except duckdb.Error as error:
                if damage := quarantine.sprung(str(error), self._session.damage):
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
