"""Storing a result inside its run: staged and published as a run is, so that running it again replaces it whole."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager

from attnwh.schema import staging
from attnwh.schema.folder import Folder, Run
from attnwh.schema.part import Part
from attnwh.schema.results import ANALYSES
from attnwh.schema.staging import Stage
from attnwh.schema.table import now
from attnwh.support import AttnwhError
from attnwh.support.settings import Settings, recorded

DIGEST = re.compile(r"\.[0-9a-f]{12}$")  # at the end of a result's name


def digest(text: str) -> str:
    """What tells the results of one command apart. Stored names have it, so it must not change."""
    return hashlib.sha256(text.encode()).hexdigest()[:12]


@contextmanager
def storing(folder: Folder, run: Run, name: str, settings: Settings, *others: Run) -> Iterator[Part]:
    """Give the one part of a result to write to. The result may rest on `others` as well as on `run`."""
    with storing_parts(folder, run, name, settings, *others) as stage, stage.part("all") as part:
        yield part


@contextmanager
def storing_parts(
    folder: Folder, run: Run, name: str, given: Settings, *others: Run, input: str | None = None
) -> Iterator[Stage]:
    """Give a stage to write parts to. Parts that an interrupted attempt with these settings finished are kept.

    If the result also rests on something that can change, as attached spans can, `input` is a digest of that.
    """
    settings = recorded(given)
    key, needs = staging.result_key(run.run_id, name), sorted({r.run_id for r in (run, *others)})
    with folder.lock(key, f"Another attnwh is computing {name} for run {run.name!r}. Wait for it."):
        staging.complete_swaps(folder)
        stage = Stage.open(
            folder, key, run.path / "results" / name, settings | ({"input": input} if input else {}), needs
        )
        try:
            yield stage
        except AttnwhError:
            if not any(stage.path.glob("manifest/*")):  # nothing to resume from
                staging.discard(stage.place)
            raise
        row = {"analysis": name, "settings": json.dumps(settings), "seed": settings.get("seed"), "created": now()}
        with stage.part("analysis") as part:
            part.write_rows(ANALYSES, [row | {"inputs": run.inputs}])
        stage.publish()
