"""An ingest from end to end: check everything, write the shards that are missing, publish."""

import json
import os
import re
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
import torch

from attnwh.ingest.corpus.prepare import Corpus, prepare
from attnwh.ingest.model import checkpoints
from attnwh.ingest.model.checkpoints import Model
from attnwh.ingest.model.model_ref import ModelRef
from attnwh.ingest.options import IngestOptions
from attnwh.ingest.plan import Plan, check_room, chosen_heads, is_causal, plan
from attnwh.ingest.shard import Shard, compute_shard, write_shard
from attnwh.queries import catalog
from attnwh.schema import staging, tables
from attnwh.schema.folder import FORMAT, Folder, Run, check_run_name
from attnwh.schema.staging import Stage
from attnwh.support import files
from attnwh.support.errors import AttnwhError, note
from attnwh.support.executor import execute
from attnwh.support.progress import progress
from attnwh.support.settings import flag


@dataclass(frozen=True)
class Ingested:
    """What an ingest left in the warehouse."""

    run: str
    sequences: int
    skipped: int
    truncated: int
    first_reason: str | None  # why the first skipped input was
    bytes: int
    seconds: float
    written: bool  # False if the run was there already
    next_query: str

    def __str__(self) -> str:
        done = f"was written in {self.seconds:.1f} s" if self.written else "is already there"
        lines = [f"Run {self.run} {done}: {self.sequences:,} sequences, {files.human_size(self.bytes)} on disk."]
        if self.skipped:
            lines.append(f"{self.skipped:,} skipped (the table `skipped` says why). The first: {self.first_reason}")
        if self.truncated:
            lines.append(f"{self.truncated:,} truncated (see `sequences.truncated`).")
        return "\n".join([*lines, f"Try: {self.next_query}"])


def ingest(folder: Folder, options: IngestOptions) -> Ingested:
    name = default_name(options) if options.run is None else options.run
    check_run_name(name)
    catalog.check_destination(folder)
    with prepare(options) as corpus:
        model = checkpoints.load(options).without(options.removed)
        started = time.perf_counter()
        identity = {"model_hash": model.hash, "corpus_hash": corpus.hash, **options.settings()}
        layout = plan(corpus, model, options)
        catalog.create(folder)
        with staging.claim(folder, name):
            if wanted := _is_wanted(folder, name, identity, options):
                check_room(folder, layout, folder.staging / staging.run_key(name))
                stage = Stage.open(
                    folder, staging.run_key(name), folder.run_path(name), identity | {"shards": layout.sizes}
                )
                _write(stage, corpus, layout, model, options)
                stage.publish()
            return _summary(folder, folder.run(name), time.perf_counter() - started, wanted)


def default_name(options: IngestOptions) -> str:
    source = getattr(options.model, "name_or_path", options.model) or type(options.model).__name__
    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", Path(str(source)).resolve().name)
    name += "-random" * options.random_init + f"-{options.kind}" * (options.kind != "raw")
    return name if re.match("[A-Za-z]", name) else f"run-{name}"


def _is_wanted(folder: Folder, name: str, identity: dict[str, Any], options: IngestOptions) -> bool:
    """Whether there is anything to write. Another run under this name is an error, unless it is to go."""
    if clash := [other for other in folder.run_names() if other.lower() == name.lower() and other != name]:
        raise AttnwhError(
            f"There is a run {clash[0]!r}, and names must differ in more than case. Choose another --run."
        )
    if options.replace:
        return True
    if published := name in folder.run_names():
        run = folder.run(name)
        found = {"model_hash": run.model_hash, "corpus_hash": run.corpus_hash, **run.settings}
    elif unfinished := staging.unfinished(folder, staging.run_key(name)):
        found = unfinished["identity"]
    else:
        return True
    found = IngestOptions(options.model).settings() | found  # an option newer than the run had its default
    names = {"model_hash": "other weights", "corpus_hash": "another corpus"}
    if changed := [names.get(key, f"{flag(key)} {found[key]}") for key in identity if found[key] != identity[key]]:
        raise AttnwhError(
            f"Run {name!r} {'exists' if published else 'was started'} with {', '.join(changed)}. "
            "Pass --replace to overwrite it, or choose another --run."
        )
    return not published


def _write(stage: Stage, corpus: Corpus, layout: Plan, model: Model, options: IngestOptions) -> None:
    done = sum(stage.part(_part_name(number)).done for number in range(len(layout.sizes)))
    if done:
        note(f"Resuming: {done} of {len(layout.sizes)} shards are done.")
    with progress("Ingesting", layout.characters, "char", unit_scale=True) as bar:
        missing = _missing(_shards(stage, corpus, layout, model, options), bar)
        if options.distributed or not _has_idle_core(model):
            deque(execute(write_shard, missing, options, bar.update), maxlen=0)
        else:
            _overlapped(compute_shard(shard, bar.update) for shard in missing)
    if not stage.rows(tables.SEQUENCES.name):
        reason = _first_reason(sorted((stage.path / tables.SKIPPED.name).iterdir()))
        stage.discard()
        raise AttnwhError(f"Every input was skipped, so no run was stored. The first: {reason}")
    _write_run(stage, corpus, model, options)


def _part_name(number: int) -> str:
    return f"{number:06d}"


def _shards(stage: Stage, corpus: Corpus, layout: Plan, model: Model, options: IngestOptions) -> Iterator[Shard]:
    records, first = iter(corpus), 0
    shared = (
        corpus.annotator,
        layout.labels,
        ModelRef(model, options),
        replace(options, corpus=None, model=model.name, tokenizer=None),
    )
    for number, size in enumerate(layout.sizes):
        yield Shard(stage.part(_part_name(number)), first, list(islice(records, size)), *shared)
        first += size


def _missing(shards: Iterator[Shard], bar: Any) -> Iterator[Shard]:
    for shard in shards:
        if shard.part.done:
            bar.total -= sum(len(record.text) for record in shard.records)
        else:
            yield shard


def _has_idle_core(model: Model) -> bool:
    return model.adapter.device.type != "cpu" or torch.get_num_threads() < (os.cpu_count() or 1)


def _overlapped(writings: Iterator[Callable[[], None]]) -> None:
    """Each shard is written while the next is computed."""
    with ThreadPoolExecutor(1) as writer:
        previous = writer.submit(lambda: None)
        for write in writings:
            previous.result()
            previous = writer.submit(write)
        previous.result()


def _write_run(stage: Stage, corpus: Corpus, model: Model, options: IngestOptions) -> None:
    adapter, stored = model.adapter, stage.rows(tables.SEQUENCES.name)
    row = {
        "run_id": stage.id,
        "model": model.name,
        "revision": model.revision,
        "model_hash": model.hash,
        "corpus": corpus.name,
        "corpus_hash": corpus.hash,
        "kind": options.kind,
        "level": options.level,
        "stored": options.stored,
        "causal": is_causal(model, options),
        "layers": adapter.layers,
        "heads": adapter.heads,
        "kv_heads": adapter.kv_heads,
        "sequences": stored,
        "skipped": corpus.count - stored,
        "sampled_from": corpus.sampled_from,
        "annotator": corpus.annotator,
        "settings": json.dumps(options.settings()),
        "versions": json.dumps({name: version(name) for name in ("attnwh", "torch", "transformers")}),
        "format": FORMAT,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
    }
    heads = [(layer, head) for layer, chosen in chosen_heads(model, options).items() for head in chosen]
    with stage.part("run") as part:
        part.write_rows(tables.RUNS, [row])
        part.write_rows(
            tables.HEADS, ({"layer": layer, "head": head, "name": f"{layer}-{head}"} for layer, head in heads)
        )


def _summary(folder: Folder, run: Run, seconds: float, written: bool) -> Ingested:
    query = (
        f"SELECT layer, head, attention FROM relative_position WHERE run = '{run.name}' AND delta = -1 "
        "ORDER BY attention DESC LIMIT 5"
    )
    flags = (pq.ParquetFile(file).read(["truncated"])[0] for file in run.files(tables.SEQUENCES))
    return Ingested(
        run=run.name,
        sequences=run.sequences,
        skipped=run.skipped,
        truncated=sum(sum(column.to_pylist()) for column in flags),
        first_reason=_first_reason(run.files(tables.SKIPPED)),
        bytes=files.size(run.path),
        seconds=seconds,
        written=written,
        next_query=f'attnwh sql{folder.db_flag} "{query}"',
    )


def _first_reason(skipped: list[Path]) -> str | None:
    return str(pq.ParquetFile(skipped[0]).read(["reason"])[0][0]) if skipped else None
