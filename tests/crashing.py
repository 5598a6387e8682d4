"""Commands that die or lack room. Each is forked from a process that has done the importing."""

import multiprocessing
import os
import resource
import signal
import sys
from unittest.mock import patch

import transformers.models.bert.modeling_bert  # noqa: F401
from helpers import ROOT

import attnwh
from attnwh import cli
from attnwh.analysis.interventions import patching  # noqa: F401
from attnwh.cli import commands  # noqa: F401
from attnwh.ingest import pipeline, sizes  # noqa: F401
from attnwh.schema.part import Part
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
    sizes.SHARD_RECORDS, write = 10, Part.write_pages

    def write_then_die(part, table, chunks, layer=None):
        write(part, table, chunks, layer)
        if (part.name, table.name, layer) == ("000002", "attention", 2):
            os.kill(os.getpid(), signal.SIGKILL)

    Part.write_pages = write_then_die
    attnwh.open().ingest(model, limit=45, run="a")


def die_at(point, events, path, model, action):
    """Die at the `point`-th change to the warehouse, counting the changes in `events`."""

    def count(event, arguments):
        if event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "open") and (
            path in str(arguments[0]) or (event != "open" and arguments[-1] not in (None, -1))  # by folder handle
        ):
            events.value += 1
            if events.value == point:
                os.kill(os.getpid(), signal.SIGKILL)

    sizes.SHARD_RECORDS = 3
    if "two renames" in action:
        files.exchange = lambda a, b: False
    warehouse = attnwh.open(path)
    warehouse.sql("FROM runs")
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
