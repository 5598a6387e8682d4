"""Starts and stops the explorer's server, which listens on 127.0.0.1 and runs in background threads."""

import secrets
import socket
import threading
from typing import Self

import uvicorn

from attnwh.explorer.browser import open_in_browser
from attnwh.explorer.guard import Guard
from attnwh.explorer.routes import application
from attnwh.explorer.session_pool import SessionPool
from attnwh.explorer.settings import UiSettings
from attnwh.schema import Folder
from attnwh.support import AttnwhError, note

HOST = "127.0.0.1"
POLL = 0.05  # seconds


class Explorer:
    """A running explorer. It serves at `url` until it is closed, or the program ends."""

    def __init__(self, folder: Folder, settings: UiSettings) -> None:
        self._pool = SessionPool(folder)
        token = secrets.token_urlsafe(24)
        if self._pool.exists():
            with self._pool.reader():  # fail now, rather than in the browser, if the file is not a warehouse
                pass
        else:
            note(f"There is no warehouse at {folder.catalog} yet. Ingest a run to create it, or give another --db.")
        try:
            listening = socket.create_server((HOST, settings.port or 0))
        except OSError as error:
            raise AttnwhError(
                f"Port {settings.port} cannot be used ({error.strerror}). Give another --port, or leave it out."
            ) from None
        self.url = f"http://{HOST}:{listening.getsockname()[1]}/?token={token}"
        self._app = application(self._pool)
        self._app.state.stopping = False
        config = uvicorn.Config(Guard(self._app, token), log_config=None, access_log=False, lifespan="off", ws="none")
        self._server = uvicorn.Server(config)
        self._threads = [
            threading.Thread(target=self._server.run, args=([listening],), daemon=True),
            threading.Thread(target=self._pool.prefetch_ranks, daemon=True),
        ]
        for thread in self._threads:
            thread.start()
        self._redirect = None if settings.no_browser else open_in_browser(self.url)

    def wait(self) -> None:
        """Serve until Ctrl-C."""
        note(
            "The explorer is running at the address above. "
            "If no page opens, paste it into your browser. Ctrl-C stops it."
        )
        with self:
            self._threads[0].join()

    def close(self) -> None:
        if self._redirect:
            self._redirect.remove()
        self._server.should_exit = self._app.state.stopping = True
        for thread in self._threads:
            while thread.is_alive():
                self._pool.interrupt()
                thread.join(POLL)
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return self.url
