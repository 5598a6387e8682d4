"""A command that dies at its Nth change to the warehouse. It is forked from a process that has done the importing."""

import os
import signal
import sys

import transformers.models.bert.modeling_bert  # noqa: F401

import attnwh
from attnwh.ingest import pipeline, sizes  # noqa: F401
from attnwh.support import files

ACTIONS = ("ingest", "replace", "replace in two renames", "analyze", "drop")


def run(events, path, model, action, point):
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
    else:
        warehouse.ingest(model, limit=7, run="b" if action == "ingest" else "a", replace=action != "ingest")
    os._exit(0)
