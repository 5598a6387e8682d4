"""The process around a command: its standard streams, and Ctrl-C.

Ctrl-C raises KeyboardInterrupt, so that a command cleans up as it unwinds. But Python cannot raise it during a call
into a library, and a library may swallow it. So a command that has not ended shortly after Ctrl-C is stopped by force.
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

INTERRUPTED = 130  # the exit status after Ctrl-C
GRACE_SECONDS = 1.2  # how long a command has to end by itself after Ctrl-C


def main() -> None:
    _replace_closed_streams()
    handles_ctrl_c = signal.getsignal(signal.SIGINT) is signal.default_int_handler  # a background job ignores it
    if handles_ctrl_c:
        signal.signal(signal.SIGINT, lambda *_: os._exit(INTERRUPTED))  # during the imports, nothing needs cleaning up
    # The libraries make a million objects that live to the end. Looking for garbage among them costs seconds.
    gc.set_threshold(100_000)
    atexit.register(_skip_garbage_collection_at_exit)
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch's large tensors then fragment the heap far less
    from attnwh import cli
    from attnwh.support import files

    def exit_by_force() -> NoReturn:
        for path in list(files.PROVISIONAL):
            files.remove(path)
        os._exit(INTERRUPTED)  # Python's own exit would wait for the libraries' threads, or abort in them

    def watch_for_ctrl_c() -> None:
        # Python writes each signal's number to the socket at once, even while a library has the main thread.
        if bytes([signal.SIGINT]) in iter(lambda: receiver.recv(1), b""):
            pressed.set()
            time.sleep(GRACE_SECONDS)
            exit_by_force()

    pressed = threading.Event()
    receiver, sender = socket.socketpair()
    if handles_ctrl_c:
        sender.setblocking(False)
        threading.Thread(target=watch_for_ctrl_c, daemon=True).start()
        signal.set_wakeup_fd(sender.fileno())
        signal.signal(signal.SIGINT, signal.default_int_handler)
    # All temporary files go into one folder, so that they can be removed together.
    with suppress(OSError):  # if the disk is full, the code that needs a temporary file will say so
        tempfile.tempdir = tempfile.mkdtemp(prefix="attnwh-")
        files.PROVISIONAL.add(Path(tempfile.tempdir))
        atexit.register(files.remove, Path(tempfile.tempdir))
    try:
        cli.main()
    finally:
        if pressed.wait(0.01):
            exit_by_force()
        signal.set_wakeup_fd(-1)


def _skip_garbage_collection_at_exit() -> None:
    # Triton comes with torch's CUDA build. It prints a page of warnings about leaks if its objects are not collected.
    if "triton" not in sys.modules:
        gc.freeze()


def _replace_closed_streams() -> None:
    """Open the null device for each closed standard stream. Otherwise the next file would get its descriptor."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115


if __name__ == "__main__":
    main()
