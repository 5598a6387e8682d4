"""An ingest from end to end: check everything, write the shards that are missing, publish."""

import json
import os
import re
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
import torch
from rich.filesize import decimal

from attnwh.ingest.corpus.prepare import Corpus, prepare
from attnwh.ingest.extract.attention_kinds import Raw
from attnwh.ingest.model import masks
from attnwh.ingest.model.loading import checkpoints
from attnwh.ingest.model.model import Model
from attnwh.ingest.model.model_ref import ModelRef
from attnwh.ingest.model.settings import ModelSettings
from attnwh.ingest.plan import Plan, check_room, plan
from attnwh.ingest.settings import IngestSettings
from attnwh.ingest.shard import Shard, compute_shard, write_shard
from attnwh.queries import catalog
from attnwh.schema import staging, tables
from attnwh.schema.folder import FORMAT, Folder, Run, check_run_name
from attnwh.schema.heads import head_name
from attnwh.schema.staging import Stage
from attnwh.schema.table import now
from attnwh.support import AttnwhError, Row, files, note, progress
from attnwh.support.executor import executing
from attnwh.support.settings import differing, flag, recorded

PART = "{:06d}"  # a shard's name, by its number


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
        lines = [f"Run {self.run} {done}: {self.sequences:,} sequences, {decimal(self.bytes)} on disk."]
        if self.skipped:
            lines.append(f"{self.skipped:,} skipped (the table `skipped` says why). The first: {self.first_reason}")
        if self.truncated:
            lines.append(f"{self.truncated:,} truncated (see `sequences.truncated`).")
        return "\n".join([*lines, f"Try: {self.next_query}"])


def ingest(folder: Folder, stages: IngestSettings) -> Ingested:
    name = default_name(stages.model, stages.extract.kind) if stages.publish.run is None else stages.publish.run
    check_run_name(name)
    catalog.check_destination(folder)
    removed = masks.read(stages.extract.mask) if stages.extract.mask else None
    with prepare(stages.corpus) as corpus:
        model = checkpoints.load(stages.model.for_directing(stages.workers)).without(removed)
        started = time.perf_counter()
        settings = recorded(stages) | {"mask": removed, "dtype": model.dtype}  # what the file and `auto` say
        hashes = {"model_hash": model.identity.model_hash, "config_hash": model.identity.config_hash}
        identity = {**hashes, "corpus_hash": corpus.hash, "depth": model.network.anatomy.depth, **settings}
        layout = plan(corpus, model, stages)
        catalog.create(folder)
        with staging.claim(folder, name):
            if wanted := _needs_writing(folder, name, identity, model, stages):
                key = staging.run_key(name)
                check_room(folder, layout, folder.staging / key)
                stage = Stage.open(folder, key, folder.run_path(name), identity | {"shards": layout.sizes})
                _write_shards(stage, corpus, layout, model, stages)
                _write_run(stage, corpus, model, layout.kind, stages, settings)
                stage.publish()
            return _summary(folder, folder.run(name), time.perf_counter() - started, wanted)


def default_name(settings: ModelSettings, kind: str) -> str:
    source = getattr(settings.model, "name_or_path", settings.model) or type(settings.model).__name__
    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", Path(str(source)).resolve().name)
    name += "-random" * settings.random_init + f"-{kind}" * (kind != "raw")
    return name if re.match("[A-Za-z]", name) else f"run-{name}"


def _needs_writing(folder: Folder, name: str, identity: dict[str, Any], model: Model, stages: IngestSettings) -> bool:
    """Whether there is anything to write. Another run under this name is an error, unless it is to go."""
    if clash := [other for other in folder.run_names() if other.lower() == name.lower() and other != name]:
        raise AttnwhError(
            f"There is a run {clash[0]!r}, and names must differ in more than case. Choose another --run."
        )
    if stages.publish.replace:
        return True
    if published := name in folder.run_names():
        run = folder.run(name)
        hashes = {"model_hash": run.model_hash, "config_hash": run.config_hash, "corpus_hash": run.corpus_hash}
        found = {**hashes, "depth": run.layers, **run.settings}
    elif unfinished := staging.unfinished(folder, staging.run_key(name)):
        found = unfinished["identity"]
    else:
        return True
    if changed := _changes(found, identity, model, recorded(stages, defaults=True)):
        raise AttnwhError(
            f"Run {name!r} {'exists' if published else 'was started'} with {', '.join(changed)}. "
            "Pass --replace to overwrite it, or choose another --run."
        )
    if published and not found["config_hash"] and any(layer.sight.window for layer in model.network.layers.values()):
        note(f"The baselines of run {name!r} ignore the model's sliding window. Pass --replace to correct them.")
    return not published


def _changes(found: dict[str, Any], wanted: dict[str, Any], model: Model, defaults: dict[str, Any]) -> list[str]:
    """Wherein a stored run differs from the one that is wanted."""
    others = differing(found, wanted, defaults | {"depth": wanted["depth"]})
    changes = [f"{flag(key)} {was}" for key, was in others.items() if key != "depth" and not key.endswith("_hash")]
    if "corpus_hash" in others:
        changes.insert(0, "another corpus")
    if other_model := model.identity.unlike(found["model_hash"], found.get("config_hash")):
        changes.insert(0, other_model)
    elif "depth" in others:
        changes.insert(0, "its attention layers numbered 1, 2, 3, and not as the model numbers them")
    return changes


def _write_shards(stage: Stage, corpus: Corpus, layout: Plan, model: Model, stages: IngestSettings) -> None:
    done = sum(stage.part(PART.format(number)).done for number in range(len(layout.sizes)))
    if done:
        note(f"Resuming: {done} of {len(layout.sizes)} shards are done.")
    with progress("Ingesting", layout.characters, "char", unit_scale=True) as bar:
        missing = _missing(_shards(stage, corpus, layout, model, stages), bar)
        if stages.workers.distributed or not _has_idle_core(model):
            with executing(stages.workers) as execute:
                deque(execute(write_shard, missing, bar.update), maxlen=0)
        else:
            _overlapped(compute_shard(shard, bar.update) for shard in missing)
    if not stage.rows(tables.SEQUENCES.name):
        reason = _first_reason(sorted((stage.path / tables.SKIPPED.name).iterdir()))
        staging.discard(stage.place)
        raise AttnwhError(f"Every input was skipped, so no run was stored. The first: {reason}")


def _shards(stage: Stage, corpus: Corpus, layout: Plan, model: Model, stages: IngestSettings) -> Iterator[Shard]:
    records, first = iter(corpus), 0
    own = (stages.corpus.annotate, stages.encode, stages.extract, stages.storage)
    shared = (corpus.annotator, layout.labels, ModelRef(model, stages.model), *own)
    for number, size in enumerate(layout.sizes):
        yield Shard(stage.part(PART.format(number)), first, list(islice(records, size)), *shared)
        first += size


def _missing(shards: Iterator[Shard], bar: Any) -> Iterator[Shard]:
    for shard in shards:
        if shard.part.done:
            bar.total -= sum(len(record.text) for record in shard.records)
        else:
            yield shard


def _has_idle_core(model: Model) -> bool:
    return model.network.device.type != "cpu" or torch.get_num_threads() < (os.cpu_count() or 1)


def _overlapped(writings: Iterator[Callable[[], None]]) -> None:
    """Write each shard while the next is computed."""
    with ThreadPoolExecutor(1) as writer:
        previous = writer.submit(lambda: None)
        for write in writings:
            previous.result()
            previous = writer.submit(write)
        previous.result()


def _write_run(
    stage: Stage, corpus: Corpus, model: Model, kind: Raw, stages: IngestSettings, settings: dict[str, Any]
) -> None:
    network, stored = model.network, stage.rows(tables.SEQUENCES.name)
    row = {
        "run_id": stage.id,
        "model": model.name,
        "revision": model.revision,
        "model_hash": model.identity.model_hash,
        "config_hash": model.identity.config_hash,
        "corpus": corpus.name,
        "corpus_hash": corpus.hash,
        "kind": stages.extract.kind,
        "level": stages.encode.level,
        "stored": stages.storage.stored,
        "sources": stages.encode.sources,
        "causal": kind.causal,
        "layers": network.anatomy.depth,
        "heads": network.heads,
        "kv_heads": max(layer.kv_heads for layer in network.layers.values()),
        "sequences": stored,
        "skipped": len(corpus) - stored,
        "sampled_from": corpus.sampled_from,
        "annotator": corpus.annotator,
        "settings": json.dumps(settings),
        "versions": json.dumps({name: version(name) for name in ("attnwh", "torch", "transformers")}),
        "format": FORMAT,
        "created": now(),
    }
    with stage.part("run") as part:
        part.write_rows(tables.RUNS, [row])
        part.write_rows(tables.HEADS, (_head_row(kind, at, head) for at, own in kind.heads.items() for head in own))


def _head_row(kind: Raw, layer: int, head: int) -> Row:
    row = {"layer": layer, "head": head, "name": head_name((layer, head)), "window_tokens": kind.sight(layer).window}
    if not head:  # rollout's
        return row
    own = kind.network.layers[layer]
    return row | {"code": f"L{layer - 1}H{head - 1}", "kv_head": (head - 1) * own.kv_heads // own.heads + 1}


def _summary(folder: Folder, run: Run, seconds: float, written: bool) -> Ingested:
    query = (
        f"SELECT layer, head, attention FROM relative_position WHERE run = '{run.name}' AND delta = -1 "
        "ORDER BY attention DESC LIMIT 5"
    )
    return Ingested(
        run=run.name,
        sequences=run.sequences,
        skipped=run.skipped,
        truncated=sum(sum(shard[0].to_pylist()) for shard in run.read(tables.SEQUENCES, "truncated")),
        first_reason=_first_reason(run.files(tables.SKIPPED)),
        bytes=files.size(run.path),
        seconds=seconds,
        written=written,
        next_query=f'attnwh sql{folder.db_flag} "{query}"',
    )


def _first_reason(skipped: list[Path]) -> str | None:
    return str(pq.ParquetFile(skipped[0]).read(["reason"])[0][0]) if skipped else None
