"""A warehouse as SQLAlchemy sees it."""

import re
from urllib.parse import quote

import sqlalchemy
from duckdb_sqlalchemy import ConnectionWrapper

from attnwh.queries.session import Session
from attnwh.support import note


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
            self._session = Session(folder)
            super().__init__(self._session.connection)

        def check(self) -> None:
            self.cursor().execute("SELECT 1")  # which saves the unread rows of other cursors
            self._session.begin()
            self._session.check()

        def close(self) -> None:
            if not self.closed:
                self._session.close()
            super().close()

    made = sqlalchemy.create_engine(_url(session), creator=Connection, poolclass=sqlalchemy.NullPool)
    sqlalchemy.event.listen(made, "before_cursor_execute", lambda used, *_: used.connection.dbapi_connection.check())
    return made
