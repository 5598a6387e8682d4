"""The sessions that answer a page's panels side by side, and the answers that they share."""

import hashlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from attnwh.explorer.panels import ranks, runs
from attnwh.explorer.panels.reader import Answer, Reader
from attnwh.queries.session import Session
from attnwh.schema import Folder
from attnwh.support import AttnwhError

AHEAD = 3  # how many of the newest runs are ranked before anyone asks


class Readers:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._idle: list[Session] = []
        self._busy: set[Session] = set()
        self._lock = threading.Lock()
        self._state = ""  # of the warehouse, when the idle sessions were opened and the answers found
        self._answers: dict[str, Answer] = {}

    def exists(self) -> bool:
        return self.folder.catalog.exists() or self.folder.exists()

    def state(self) -> str:
        """A value that changes whenever a run, a result or a user's view comes or goes."""
        catalog = self.folder.catalog
        found = catalog.exists() and catalog.stat().st_mtime_ns, sorted(self.folder.generation())
        return hashlib.sha256(repr(found).encode()).hexdigest()[:16]

    @contextmanager
    def reader(self, *only: str) -> Iterator[Reader]:
        """A reader that promises to read `only` some runs, if any are named."""
        with self._lock:
            if self._state != (state := self.state()):
                self.close()
                self._state, self._answers = state, {}
            session, answers = self._idle.pop() if self._idle else None, self._answers
        self._busy.add(session := session or Session(self.folder))
        try:
            session.begin(only)
            yield Reader(session, answers)
        finally:
            self._busy.remove(session)
            with self._lock:
                if state == self._state:
                    self._idle.append(session)
                else:
                    session.close()

    def rank_ahead(self) -> None:
        """Whatever goes wrong here is said by the page that needs it."""
        with suppress(AttnwhError):
            with self.reader() as reader:
                names = [row["run"] for row in runs.runs(reader)["rows"]]
            for name in names[:AHEAD]:
                with self.reader(name) as reader:
                    ranks.ranked(reader, name)

    def interrupt(self) -> None:
        for session in list(self._busy):
            session.connection.interrupt()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
