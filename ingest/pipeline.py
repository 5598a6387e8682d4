"""An ingest from end to end: check everything, write the shards that are missing, publish."""

import json
import os
import re
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from attnwh.ingest.corpus import annotation
from attnwh.ingest.corpus.prepare import Corpus, prepare
from attnwh.ingest.corpus.settings import SPLITTING, CorpusSettings
from attnwh.ingest.extract.attention_kinds import Raw
from attnwh.ingest.ingested import Ingested, first_reason, summary
from attnwh.ingest.model import masks
from attnwh.ingest.model.loading import checkpoints
from attnwh.ingest.model.model import Model
from attnwh.ingest.model.model_ref import ModelRef
from attnwh.ingest.model.settings import ModelSettings
from attnwh.ingest.plan import ENOUGH_DOCUMENTS, Plan, plan, rough_sizes, warn_of_few
from attnwh.ingest.settings import IngestSettings
from attnwh.ingest.shard import Shard, compute_shard, write_shard
from attnwh.ingest.sizes import check_room
from attnwh.queries import catalog
from attnwh.schema import staging, tables
from attnwh.schema.folder import FORMAT, Folder, check_run_name
from attnwh.schema.heads import head_name
from attnwh.schema.staging import Stage
from attnwh.schema.table import now
from attnwh.support import AttnwhError, Row, note, progress
from attnwh.support.executor import executing
from attnwh.support.settings import differing, flag, recorded

PART = "{:06d}"  # a shard's name, by its number


def ingest(folder: Folder, stages: IngestSettings) -> Ingested:
    name = default_name(stages.model, stages.extract.kind) if stages.publish.run is None else stages.publish.run
    check_run_name(name)
    catalog.check_destination(folder)
    removed = masks.read(stages.extract.mask) if stages.extract.mask else None
    if stages.publish.dry_run:
        return _dry_run(name, removed, stages)
    with _prepared(stages, stages.corpus) as corpus:
        if not stages.encode.generate:  # the annotator's models are of no more use
            annotation.create.cache_clear()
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
                check_room(folder, layout.sizes, folder.staging / key)
                stage = Stage.open(folder, key, folder.run_path(name), identity | {"shards": layout.sizes.shards})
                _write_shards(stage, corpus, layout, model, stages)
                _write_run(stage, corpus, model, layout.kind, stages, settings)
                stage.publish()
            run = folder.run(name)
            if run.skipped and corpus.understood.documents >= ENOUGH_DOCUMENTS:  # there may be too few left
                docs = {doc for shard in run.read(tables.SEQUENCES, "doc") for doc in shard[0].to_pylist()}
                warn_of_few(len(docs), run.sequences)
            return summary(folder, run, time.perf_counter() - started, wanted)


@contextmanager
def _prepared(stages: IngestSettings, settings: CorpusSettings) -> Iterator[Corpus]:
    with prepare(settings, truncates=stages.encode.too_long == "truncate") as corpus:
        lacking = corpus.lacking(stages.corpus) - ({SPLITTING} if stages.encode.generate else set())
        stages.corpus.read.warn_unused(*lacking)
        stages.corpus.annotate.warn_unused(*lacking)
        warn_of_few(corpus.understood.documents, corpus.understood.sequences)
        yield corpus


def _dry_run(name: str, removed: str | None, stages: IngestSettings) -> Ingested:
    """Stop at the plan. Stanza has weights too, so words and sentences are counted by Unicode's rules."""
    quickly = replace(stages.corpus, annotate=replace(stages.corpus.annotate, annotator="none"))
    with _prepared(stages, quickly) as corpus:
        found = corpus.understood
        size = round(rough_sizes(corpus, checkpoints.outline(stages.model), removed, stages).bytes)
    return Ingested(name, found.sequences, found.skipped, 0, found.first_skipped, size, 0, False, "", dry_run=True)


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
    done = sum(stage.part(PART.format(number)).done for number in range(len(layout.sizes.shards)))
    if done:
        note(f"Resuming: {done} of {len(layout.sizes.shards)} shards are done.")
    with progress("Ingesting", layout.sizes.characters, "char", unit_scale=True) as bar:
        missing = _missing(_shards(stage, corpus, layout, model, stages), bar)
        if stages.workers.distributed or not _has_idle_core(model):
            with executing(stages.workers) as execute:
                deque(execute(write_shard, missing, bar.update), maxlen=0)
        else:
            _overlapped(compute_shard(shard, bar.update) for shard in missing)
    if not stage.rows(tables.SEQUENCES.name):
        reason = first_reason(sorted((stage.path / tables.SKIPPED.name).iterdir()))
        staging.discard(stage.place)
        raise AttnwhError(f"Every input was skipped, so no run was stored. The first: {reason}")


def _shards(stage: Stage, corpus: Corpus, layout: Plan, model: Model, stages: IngestSettings) -> Iterator[Shard]:
    records, first = iter(corpus), 0
    own = (stages.corpus.annotate, stages.encode, stages.extract, stages.storage)
    shared = (corpus.annotator, layout.labels, corpus.has_unanswerable, ModelRef(model, stages.model), *own)
    for number, size in enumerate(layout.sizes.shards):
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
        "source_hash": corpus.understood.source_hash,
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
    sight = {"window_tokens": kind.sight(layer).window, "chunked": kind.sight(layer).chunked}
    row = {"layer": layer, "head": head, "name": head_name((layer, head)), **sight}
    if not head:  # rollout's
        return row
    own = kind.network.layers[layer]
    return row | {"code": f"L{layer - 1}H{head - 1}", "kv_head": (head - 1) * own.kv_heads // own.heads + 1}
