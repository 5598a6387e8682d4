"""Opening the explorer in a browser without showing its token to the machine's other users.

Anyone can read a browser's command line. So the browser is given a file that only this user can read, and the file
sends it on to the address.
"""

import atexit
import html
import os
import tempfile
import threading
import webbrowser
from pathlib import Path

from attnwh.support import files, first_line, note

LIFETIME = 120  # seconds, in which even a browser that has yet to start will have read the file
PAGE = """<!doctype html>
<meta charset="utf-8">
<meta http-equiv="refresh" content="0;url={url}">
<title>attnwh</title>
<a href="{url}">Open the explorer</a>
"""


class Redirect:
    """The file that leads a browser to `url`. It lasts until it is removed, its time is up or the program ends."""

    def __init__(self, url: str) -> None:
        # A browser in a sandbox, as Ubuntu's snaps are, can read neither /tmp nor the home folder's hidden files.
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
    """Start the browser, and do not wait for it. Gives the file that it will read, if one could be written."""
    try:
        redirect = Redirect(url)
    except (OSError, RuntimeError) as error:  # the latter if there is no home folder
        note(f"No browser was opened, because the home folder cannot be written to ({first_line(error)}).")
        return None

    def launch() -> None:
        if not webbrowser.open(redirect.path.as_uri()):
            redirect.remove()

    threading.Thread(target=launch, daemon=True).start()
    return redirect
