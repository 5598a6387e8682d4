"""Tasks for test_workers.py. A worker imports this module, which is therefore light."""

import os
import signal
import time
from pathlib import Path

from attnwh import AttnwhError


def square(task, advance):
    """The square of a number. If the task names a file, and can delete it, its worker dies."""
    number, fuse = task
    if fuse and Path(fuse).exists():
        Path(fuse).unlink()
        die(task, advance)
    advance(1)
    return number**2


def die(task, advance):
    os.kill(os.getpid(), signal.SIGKILL)


def fail_or_stall(task, advance):
    if task == "fail":
        raise AttnwhError("It failed.")
    print(os.getpid(), flush=True)
    time.sleep(600)
