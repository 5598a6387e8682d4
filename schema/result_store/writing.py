"""Storing a result inside its run: staged and published as a run is, so that running it again replaces it whole."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from attnwh.schema import dependencies, staging
from attnwh.schema.dependencies import ATTACHED, SPAN_RECORD, SpansRead, attached_spans
from attnwh.schema.folder import Folder, Run, RunChanged
from attnwh.schema.part import Part
from attnwh.schema.result_store.outdated import set_aside
from attnwh.schema.results import ANALYSES
from attnwh.schema.staging import Stage
from attnwh.schema.table import now
from attnwh.support import AttnwhError, Row, files
from attnwh.support.settings import Settings, recorded


def digest(text: str) -> str:
    """What tells the results of one command apart. Stored names have it, so it must not change."""
    return hashlib.sha256(text.encode()).hexdigest()[:12]


@contextmanager
def storing(
    folder: Folder, run: Run, name: str, settings: Settings, *others: Run, outlasts_append: bool = False
) -> Iterator[Part]:
    """Give the one part of a result to write to. The result may rest on `others` as well as on `run`."""
    parts = storing_parts(folder, run, name, settings, *others, outlasts_append=outlasts_append)
    with parts as stage, stage.part("all") as part:
        yield part


@contextmanager
def storing_parts(
    folder: Folder,
    run: Run,
    name: str,
    given: Settings,
    *others: Run,
    input: str | None = None,
    outlasts_append: bool = False,
) -> Iterator[Stage]:
    """Give a stage to write parts to. Parts that an interrupted attempt with these settings finished are kept.

    `input` is a digest of whatever else those parts must have had in common. Work that has chosen its sequences
    before it starts `outlasts_append`: it is stored even if one of its runs grows meanwhile.
    """
    settings = recorded(given)
    runs, spans_read = (run, *others), SpansRead.by(name, settings)
    key, needs = staging.result_key(run.run_id, name), sorted({each.run_id for each in runs})

    def check_unchanged() -> None:
        for each in runs:
            each.check_unchanged(may_have_grown=outlasts_append)

    def prepare_to_publish() -> None:
        check_unchanged()
        for each in runs if spans else ():
            if spans_read.record(attached_spans(each.path), each.inputs) != spans[each.run_id]:
                raise _spans_changed(each)
        if name == ATTACHED:
            set_aside(folder, {run.path: stage.path})

    with folder.lock(key, f"Another attnwh is computing {name} for run {run.name!r}. Wait for it."):
        with staging.standing_still(folder):
            spans = _spans_at_start(runs, spans_read)
        identity = settings | ({"input": input} if input else {}) | ({"spans": spans} if spans else {})
        stage = Stage.open(folder, key, run.path / "results" / name, identity, needs)
        try:
            yield stage
            if spans:
                files.write_json(stage.path / SPAN_RECORD, spans, stage.place / "scratch")
            row = {"analysis": name, "settings": json.dumps(settings), "seed": settings.get("seed")}
            with stage.part("analysis") as part:
                part.write_rows(ANALYSES, [row | {"created": now(), "inputs": run.inputs}])
            stage.publish(prepare_to_publish)
        except Exception as error:
            try:  # if a run has gone, that is the cause, whatever failed
                with staging.standing_still(folder):
                    check_unchanged()
            except RunChanged as changed:
                staging.discard(stage.place)
                raise changed from None
            if isinstance(error, AttnwhError) and not any(stage.path.glob("manifest/*")):  # nothing to resume from
                staging.discard(stage.place)
            raise


def _spans_at_start(runs: Sequence[Run], read: SpansRead) -> dict[str, Row]:
    """The record of the spans that a command reads. It may have read them already, so they must be as they were."""
    for run in runs:
        run.check_unchanged()
        if read.names and run.span_files != dependencies.span_files(run.path):
            raise _spans_changed(run)
    return {run.run_id: read.record(attached_spans(run.path), run.inputs) for run in runs if read.names}


def _spans_changed(run: Run) -> AttnwhError:
    return AttnwhError(f"The spans of run {run.name!r} changed meanwhile, so nothing was stored. Repeat the command.")
