"""Opens the explorer in a browser without revealing its token to the machine's other users.

Any user can read a browser's command line, so the address is not put there. Instead the browser opens a file that only
this user can read, and that file redirects it to the address.
"""

import atexit
import html
import os
import tempfile
import threading
import webbrowser
from pathlib import Path

from attnwh.support import files, first_line, note

LIFETIME = 120  # seconds until the file is deleted, which is long enough for a browser to start and read it
PAGE = """<!doctype html>
<meta charset="utf-8">
<meta http-equiv="refresh" content="0;url={url}">
<title>attnwh</title>
<a href="{url}">Open the explorer</a>
"""


class Redirect:
    """A file that redirects a browser to `url`. It is deleted by `remove`, after LIFETIME, or when the program ends."""

    def __init__(self, url: str) -> None:
        # A sandboxed browser, such as an Ubuntu snap, can read neither /tmp nor the home folder's hidden files.
        descriptor, name = tempfile.mkstemp(prefix="attnwh-explorer-", suffix=".html", dir=Path.home())
        self.path = Path(name)
        files.PROVISIONAL.add(self.path)
        atexit.register(self.remove)
        self._timer = threading.Timer(LIFETIME, self.remove)
        self._timer.daemon = True
        self._timer.start()
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(PAGE.format(url=html.escape(url)))

    def remove(self) -> None:
        self._timer.cancel()
        files.remove(self.path)
        files.PROVISIONAL.discard(self.path)


def open_in_browser(url: str) -> Redirect | None:
    """Start the browser in the background. Returns the redirect file, or None if it could not be written."""
    try:
        redirect = Redirect(url)
    except (OSError, RuntimeError) as error:  # Path.home() raises RuntimeError if there is no home folder
        note(f"No browser was opened, because the home folder cannot be written to ({first_line(error)}).")
        return None

    def launch() -> None:
        if not webbrowser.open(redirect.path.as_uri()):
            redirect.remove()

    threading.Thread(target=launch, daemon=True).start()
    return redirect
