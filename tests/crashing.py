"""Commands that die or lack room. Each is forked from a process that has done the importing."""

import itertools
import multiprocessing
import os
import resource
import signal
import sys
from pathlib import Path
from unittest.mock import patch

import pandas  # noqa: F401
import transformers.models.bert.modeling_bert
import transformers.models.gpt2.modeling_gpt2  # noqa: F401
from helpers import ROOT

import attnwh
from attnwh import cli
from attnwh.analysis.heads import variability  # noqa: F401
from attnwh.analysis.interventions import patching  # noqa: F401
from attnwh.cli import commands  # noqa: F401
from attnwh.ingest import pipeline, sizes  # noqa: F401
from attnwh.schema.parquet.part import PartWriter
from attnwh.support import files

ACTIONS = ("ingest", "replace", "replace in two renames", "append", "analyze", "patch", "drop")
FORKS = multiprocessing.get_context("forkserver")


def start(target, *arguments):
    FORKS.set_forkserver_preload([__name__])
    with patch.dict(os.environ, PYTHONPATH=str(ROOT / "tests")):
        (process := FORKS.Process(target=target, args=arguments)).start()
    return process


def exit_code(process):
    process.join()
    return process.exitcode


def command(log, arguments, room=resource.RLIM_INFINITY):
    """Run a command, with its stderr in `log`, and no file larger than `room`."""
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    sys.argv = ["attnwh", *map(str, arguments)]
    cli.main()


def die_in_third_shard(model):
    sizes.SHARD_RECORDS, write = 10, PartWriter.write_pages

    def write_then_die(part, table, chunks, layer=None):
        write(part, table, chunks, layer)
        if (part.name, table.name, layer) == ("000002", "attention", 2):
            os.kill(os.getpid(), signal.SIGKILL)

    PartWriter.write_pages = write_then_die
    attnwh.open().ingest(model, limit=45, run="a")


def is_change(event, arguments, warehouse_path):
    """Whether an audit event is about to change a file or folder of the warehouse."""
    if event == "open":
        return warehouse_path in str(arguments[0]) and bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
    if event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.link"):
        is_by_folder_handle = arguments[-1] not in (None, -1)  # as shutil.rmtree deletes
        return is_by_folder_handle or warehouse_path in str(arguments[0])
    return False


def die_at_rename(point, arguments):
    """Run a command, and die just before the `point`-th file or folder of a warehouse is renamed."""
    numbers = itertools.count(1)

    def count(event, given):
        if event == "os.rename" and ".duckdb.data" in str(given[0]) and next(numbers) == point:
            os.kill(os.getpid(), signal.SIGKILL)

    os.fsync = lambda descriptor: None
    sys.addaudithook(count)
    sys.argv = ["attnwh", *map(str, arguments)]
    cli.main()


def published_files(warehouse_path):
    runs = Path(f"{warehouse_path}.data").glob("run=[!~]*")
    return {(folder, name) for run in runs for folder, _, names in os.walk(run) for name in names}


def die_at(point, changes, publishing, path, model, action):
    """Carry out an action, and die just before the `point`-th change to the warehouse. At point 0 it does not die.

    The shared value `changes` counts the changes. At point 0, `publishing` gets the first point at which the
    published files are no longer what they were.
    """

    def count(event, arguments):
        if not is_change(event, arguments, path):
            return
        number = changes.value = next(numbers)
        if number == point:
            os.kill(os.getpid(), signal.SIGKILL)
        if not point and not publishing.value and published_files(path) != files_before:
            publishing.value = number

    sizes.SHARD_RECORDS = 3
    if "two renames" in action:
        files.exchange = lambda a, b: False
    os.fsync = lambda descriptor: None  # what a killed process has written survives without it
    warehouse, files_before = attnwh.open(path), published_files(path)
    numbers = itertools.count(1)  # unlike +=, it loses no step between threads
    sys.addaudithook(count)
    if action == "drop":
        warehouse.drop("a")
    elif action == "analyze":
        warehouse.analyze.variability("a")
    elif action == "patch":
        warehouse.patch("clean", corrupt_run="corrupt")
    elif action == "append":
        warehouse.ingest(run="a", limit=9, append=True)
    else:
        warehouse.ingest(model, limit=7, run="b" if action == "ingest" else "a", replace=action != "ingest")
    os._exit(0)
