"""The process around a command: its standard streams, and Ctrl-C.

Ctrl-C raises KeyboardInterrupt, so that a command tidies up as it unwinds. But Python raises it only between two calls
into a library, and a library may swallow it. So a command that has not ended after a moment is cut short.
"""

import atexit
import gc
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

INTERRUPTED = 130
GRACE = 1.2  # seconds


def main() -> None:
    # A closed stream is an empty one. Otherwise its descriptor would go to the next file that is opened.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115
    if heeds := signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a background job does not
        signal.signal(signal.SIGINT, lambda *_: os._exit(INTERRUPTED))  # while there is nothing to tidy
    # The libraries make a million objects that live to the end. Looking for garbage among them costs seconds.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch's large tensors then fragment the heap far less
    from attnwh import cli
    from attnwh.support import files

    def leave() -> NoReturn:
        for path in list(files.PROVISIONAL):
            files.remove(path)
        os._exit(INTERRUPTED)  # Python's own exit would wait for the libraries' threads, or abort in them

    def watch() -> None:
        if bytes([signal.SIGINT]) in iter(lambda: alarm.recv(1), b""):  # Python writes each signal's number at once
            pressed.set()
            time.sleep(GRACE)
            leave()

    pressed, (alarm, bell) = threading.Event(), socket.socketpair()
    if heeds:
        bell.setblocking(False)
        threading.Thread(target=watch, daemon=True).start()
        signal.set_wakeup_fd(bell.fileno())
        signal.signal(signal.SIGINT, signal.default_int_handler)
    with suppress(OSError):  # whatever needs it will say that there is no room
        tempfile.tempdir = tempfile.mkdtemp(prefix="attnwh-")
        files.PROVISIONAL.add(Path(tempfile.tempdir))
        atexit.register(files.remove, Path(tempfile.tempdir))
    try:
        cli.main()
    finally:
        if pressed.wait(0.01):
            leave()
        signal.set_wakeup_fd(-1)


if __name__ == "__main__":
    main()
