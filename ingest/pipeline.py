"""An ingest from end to end: check everything, write the shards that are missing, publish."""

import os
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import pyarrow.parquet as pq
import torch

from attnwh.ingest import inherited, outdated, own_measures, recipe
from attnwh.ingest.append import Base
from attnwh.ingest.corpus import annotation
from attnwh.ingest.corpus.prepare import Corpus, prepare
from attnwh.ingest.corpus.settings import LANGUAGE, SPLITTING, AnnotatorSettings, CorpusSettings, Languages
from attnwh.ingest.encode.settings import EncodeSettings
from attnwh.ingest.extract.settings import ExtractSettings, StorageSettings
from attnwh.ingest.ingested import Ingested, first_reason, summary
from attnwh.ingest.job import ANOTHER_CORPUS, Job
from attnwh.ingest.plan import (
    Plan,
    are_few,
    check_builtin_fits,
    check_corpus_fits,
    plan,
    rough_sizes,
    warn_of_few,
)
from attnwh.ingest.settings import IngestSettings
from attnwh.ingest.shard import Shard, compute_shard, write_shard
from attnwh.ingest.sizes import check_room
from attnwh.models import masks
from attnwh.models.loading import checkpoints
from attnwh.models.model import Model
from attnwh.models.model_ref import ModelRef
from attnwh.models.settings import ModelSettings
from attnwh.queries import catalog
from attnwh.queries.kept import keeping
from attnwh.queries.session import Session
from attnwh.schema import Part, staging, tables
from attnwh.schema.folder import FORMAT, Folder, Run, check_run_name
from attnwh.schema.results import KEPT
from attnwh.schema.staging import Stage
from attnwh.support import AttnwhError, files, first_line, note, progress
from attnwh.support.executor import executing
from attnwh.support.settings import OnRun

FEWEST_KEPT = 4_000_000  # rows of `focus`. With fewer, every standard view takes under half a second
PART = "{:06d}"  # a shard's name, by its number


def ingest(folder: Folder, stages: IngestSettings) -> Ingested:
    default = recipe.default_name(stages.model, stages.random_init, stages.kind, stages.stack)
    check_run_name(name := default if stages.run is None else stages.run)
    catalog.check_destination(folder)
    removed = masks.read(stages.mask) if stages.mask else None
    measures = own_measures.read(stages.measure, name)
    if stages.dry_run:
        return _dry_run(name, removed, stages)
    files.require_locks(folder.path)
    with _prepared(stages, stages.for_corpus(), inherited.languages(folder, name, stages)) as corpus:
        if not stages.generate:  # the annotator's models are of no more use
            annotation.create.cache_clear()
        model = checkpoints.load(stages.only(ModelSettings).for_directing(stages)).without(removed)
        stages = replace(stages, date=inherited.date(folder, name, stages, corpus, model))
        started, job = time.perf_counter(), Job(folder, name, stages, corpus, model, removed, measures)
        if stages.like:
            job.warn_if_changed(folder.run(stages.like))
        # A new warehouse is started only once the plan is known to be sound.
        layout = None if stages.append and folder.exists() else plan(corpus, model, stages)
        catalog.create(folder)
        with staging.claim(folder, name):
            base, dropped = _base(job), []
            if wanted := bool(len(corpus)) if base else _needs_writing(job):
                dropped = _write(job, layout or plan(corpus, model, stages), base)
            run = folder.run(name)
            if stages.append or (run.skipped and not are_few(corpus.summary.document_sizes)):
                docs = Counter(doc for shard in run.read(tables.SEQUENCES, "doc") for doc in shard[0].to_pylist())
                warn_of_few(docs.values())
            # Keeping the views reads the whole run, which a small --append should not have to.
            if _keep_views(folder, run, at_once=wanted and not (base and base.run.sequences > 0.8 * run.sequences)):
                dropped = [result for result in dropped if result != f"{KEPT} of {name}"]
            found = summary(job, run, time.perf_counter() - started, wanted)
            return replace(found, added=run.sequences - base.run.sequences, dropped=tuple(dropped)) if base else found


@contextmanager
def _prepared(stages: IngestSettings, settings: CorpusSettings, usual: Languages | None = None) -> Iterator[Corpus]:
    decodes, generates = stages.decodes, bool(stages.generate)
    truncates, check = stages.too_long == "truncate", partial(check_corpus_fits, stages)
    check_builtin_fits(stages)
    with prepare(settings, truncates=truncates, sources_only=decodes and generates, usual=usual, check=check) as corpus:
        lacking = corpus.unmet_needs(stages.for_corpus()) - {
            LANGUAGE,
            *[SPLITTING] * generates,
        }  # the model may use a language
        stages.warn_unused(*lacking)
        if not stages.append:
            warn_of_few(corpus.summary.document_sizes)
        yield corpus


def _keep_views(folder: Folder, run: Run, at_once: bool) -> bool:
    """Keep a large run's views, or say how to. The run is published already, and is whole without them."""
    focus = run.path.glob(f"{tables.FOCUS.folder('*')}/v*-*.parquet")
    if keeping.are_kept(run) or sum(pq.read_metadata(path).num_rows for path in focus) < FEWEST_KEPT:
        return False
    if at_once:
        note("Keeping the rows of the standard views.")
        try:
            with closing(Session(folder)) as session:
                return bool(keeping.keep_views(session, OnRun(run.name)))
        except (AttnwhError, OSError) as error:
            note(f"Warning: they could not be kept ({first_line(error)}).")
    note(f"`attnwh analyze views --run {run.name}{folder.db_flag}` makes this run's standard views quicker.")
    return False


def _dry_run(name: str, removed: str | None, stages: IngestSettings) -> Ingested:
    """Stop at the plan. Stanza has weights too, so words and sentences are counted by Unicode's rules."""
    quickly = replace(stages, annotator="none").for_corpus()
    with _prepared(stages, quickly) as corpus:
        found = corpus.summary
        if stages.annotator == "stanza" and corpus.annotator != "corpus":
            texts = [record.text[slice(*record.parts[0])] for record in islice(corpus, annotation.BATCH_RECORDS)]
            found.detected.detect(texts, corpus.languages(stages.only(AnnotatorSettings)), Languages(), of_target=False)
        size = round(rough_sizes(corpus, checkpoints.outline(stages.only(ModelSettings)), removed, stages).bytes)
    planned = Ingested(name, found.sequences, found.skipped, 0, found.first_skipped, size, 0, False, "", dry_run=True)
    return replace(planned, added=found.sequences) if stages.append else planned


def _base(job: Job) -> Base | None:
    """The run that is appended to, if any."""
    if job.stages.append and job.name in job.folder.run_names():
        job.check_continues(run := job.folder.run(job.name))
        outdated.refuse_if_affected(job, run)
        return Base(job.folder, run, job.corpus)
    if job.stages.append:
        note(f"There is no run {job.name!r} to append to yet, so this starts it.")
    return None


def _needs_writing(job: Job) -> bool:
    """Whether there is anything to write. Another run under this name is an error, unless it is to go."""
    if clash := [other for other in job.folder.run_names() if other.lower() == job.name.lower() and other != job.name]:
        raise AttnwhError(
            f"There is a run {clash[0]!r}, and names must differ in more than case. Choose another --run."
        )
    if job.stages.replace:
        return True
    run = job.folder.run(job.name) if job.name in job.folder.run_names() else None
    unfinished = staging.unfinished(job.folder, staging.run_key(job.name)) or {}
    found = run or unfinished.get("identity")
    changed = job.unlike(found) if found else []
    only_corpus = changed == [ANOTHER_CORPUS]
    if run and (only_corpus or not changed):
        outdated.refuse_if_affected(job, run)
    if changed:
        grow = ", --append to add to it" * bool(run and only_corpus)
        reread = f" {outdated.MISREAD_HINT}" * bool(run and only_corpus and run.is_before_release_3)
        raise AttnwhError(
            f"Run {job.name!r} {'exists' if run else 'was started'} with {', '.join(changed)}. "
            f"Pass --replace to overwrite it{grow}, or choose another --run.{reread}"
        )
    if run and job.ignores_window(run):
        note(f"The baselines of run {job.name!r} ignore the model's sliding window. Pass --replace to correct them.")
    return not run


def _write(job: Job, layout: Plan, base: Base | None) -> list[str]:
    """Stage the run and publish it. Returns the results that an append has dropped."""
    key, place = (
        staging.run_key(job.name),
        {"shards": layout.sizes.shards, "format": FORMAT} | ({"after": base.run.run_id} if base else {}),
    )
    check_room(job.folder, layout.sizes, job.folder.staging / key, job.stages.workers or 1)
    stage = Stage.open(job.folder, key, job.folder.run_path(job.name), job.identity | place)
    _write_shards(stage, job, layout, base)
    if base:
        base.carry(stage)
    if stage.rows(tables.SEQUENCES.name) == (base.run.sequences if base else 0):
        reason = first_reason(sorted(stage.path.glob(tables.SKIPPED.file(f"{stage.id}-*"))))
        staging.discard(stage.place)
        why = job.model.why_limited(job.token_limit) if str(reason).startswith("too long") else ""
        raise AttnwhError(
            f"Every input was skipped, so {'nothing' if base else 'no run'} was stored. The first: {reason}.{why}"
        )
    if job.measures and not stage.rows(tables.OWN_MEASURES.name):
        note("Warning: --measure gave no rows. Check its conditions against the corpus.")
    job.write_run(stage, layout.kind, base)
    if base:
        return base.publish(stage)
    stage.publish()
    return []


def _write_shards(stage: Stage, job: Job, layout: Plan, base: Base | None) -> None:
    parts = [stage.part(PART.format(n + (base.shards if base else 0))) for n in range(len(layout.sizes.shards))]
    if done := sum(part.done for part in parts):
        note(f"Resuming: {done} of {len(parts)} shards are done.")
    with progress("Ingesting", layout.sizes.characters, "char", unit_scale=True) as bar:
        missing = _missing(_shards(parts, job, layout, base), bar)
        if job.stages.distributed or not _has_idle_core(job.model):
            with executing(job.stages) as execute:
                deque(execute(write_shard, missing, bar.update), maxlen=0)
        else:
            _overlapped(compute_shard(shard, bar.update) for shard in missing)


def _shards(parts: list[Part], job: Job, layout: Plan, base: Base | None) -> Iterator[Shard]:
    corpus, stages = job.corpus, job.stages
    records, first = (base.continued(corpus), base.inputs) if base else (corpus.with_segment_spans(), 0)
    annotate, model = corpus.languages(stages.only(AnnotatorSettings)), ModelRef(job.model, stages.only(ModelSettings))
    annotate = annotate.of_target if stages.decodes else annotate
    own = (
        annotate,
        stages.only(EncodeSettings),
        stages.only(ExtractSettings),
        stages.only(StorageSettings),
        job.measures,
        job.name,
    )
    shared = (corpus.annotator, layout.labels, corpus.has_unanswerable, layout.languages, model, *own)
    for part, size in zip(parts, layout.sizes.shards, strict=True):
        yield Shard(part, first, list(islice(records, size)), *shared)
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
