"""An ingest from end to end: check everything, write the shards that are missing, and publish the run."""

import copy
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from functools import cache, partial
from itertools import groupby, islice
from typing import Any

import pyarrow.parquet as pq

from attnwh.ingest import append, ingested, inherited, older_runs, own_measures, recipe
from attnwh.ingest.append import ExistingRun
from attnwh.ingest.corpus import annotation
from attnwh.ingest.corpus.prepare import Corpus, prepare
from attnwh.ingest.corpus.settings import LANGUAGE, SPLITTING, AnnotatorSettings, Languages
from attnwh.ingest.encode.settings import EncodeSettings
from attnwh.ingest.extract.settings import ExtractSettings, StorageSettings
from attnwh.ingest.ingested import Ingested
from attnwh.ingest.job import ANOTHER_CORPUS, Job, describe_differences
from attnwh.ingest.plan import IngestPlan, ModelShape, check_builtin_fits, check_corpus_fits, make_plan
from attnwh.ingest.recipe import Recipe
from attnwh.ingest.settings import IngestSettings
from attnwh.ingest.shards import schedule
from attnwh.ingest.shards.shard import Shard
from attnwh.ingest.sizes import check_room
from attnwh.models import masks
from attnwh.models.loading import checkpoints
from attnwh.models.loading.tasks import has_decoder, reads
from attnwh.models.model_ref import ModelRef
from attnwh.models.settings import MEDIA, ModelSettings
from attnwh.queries import catalog
from attnwh.queries.kept import keeping
from attnwh.queries.session import Session
from attnwh.schema import PartWriter, staging, tables
from attnwh.schema.folder import FORMAT, Folder, check_run_name
from attnwh.schema.results import KEPT
from attnwh.schema.run import Run
from attnwh.schema.staging import Stage
from attnwh.support import AttnwhError, files, first_line, note, progress
from attnwh.support.settings import OnRun, recorded

FEWEST_KEPT = 4_000_000  # rows of `focus`. With fewer, every standard view takes under half a second
SMALL_APPEND = 0.2  # an --append that adds less than this share of a run's sequences does not keep the views again


def ingest(folder: Folder, several: Sequence[IngestSettings]) -> Iterator[Ingested]:
    """Carry out one ingest after another. Those that follow each other with the same corpus read it only once."""
    names = [_run_name(settings) for settings in several]
    for name in names:
        check_run_name(name)
    catalog.check_destination(folder)
    for _, alike in groupby(several, _shared_options):
        yield from _ingest_with_one_corpus(folder, list(alike), names)


def _run_name(settings: IngestSettings) -> str:
    return settings.run or recipe.default_name(settings.model, settings.random_init, settings.kind, settings.stack)


def _shared_options(settings: IngestSettings) -> tuple[object, ...]:
    """Return all that decides an ingest's rows, apart from its model."""
    return settings.paths, settings.append, recorded(settings)


def _ingest_with_one_corpus(folder: Folder, several: list[IngestSettings], names: list[str]) -> Iterator[Ingested]:
    """`names` are all the runs that the command writes."""
    first = several[0]
    mask = masks.read(first.mask) if first.mask else None
    measures = own_measures.read(first.measure, _run_name(first))
    if not first.dry_run:
        files.require_locks(folder.path)

    def with_model(settings: IngestSettings, corpus: Corpus) -> Ingested:
        name = _run_name(settings)
        modality = corpus.summary.modality
        if modality == "audio":
            settings = _with_defaults_for_speech(settings)
        if settings.dry_run and modality == "text":
            plan = make_plan(corpus, ModelShape.from_configuration(mask, settings), settings)
            return ingested.dry_run_summary(name, corpus, plan.sizes, settings)
        model = checkpoints.load(settings.only(ModelSettings).for_coordinator(settings), modality).without(mask)
        settings = replace(settings, date=inherited.date(folder, name, settings, corpus, model))
        job = Job(folder, name, settings, corpus, model, mask, measures)
        if settings.dry_run:  # only the model itself shows how many patches or frames a file has
            return ingested.dry_run_summary(name, corpus, _plan(job).sizes, settings)
        inherited.check_fits_series(job, names)
        inherited.warn_if_leaving_series(job)
        return _carry_out(job)

    with _prepared_corpus(first, inherited.languages(folder, _run_name(first), first)) as corpus:
        if not first.generate:  # nothing more will be annotated, so free the annotator's models
            annotation.create.cache_clear()
        for number, settings in enumerate(several, 1):
            if len(several) > 1:
                note(f"Run {_run_name(settings)}, {number} of {len(several)}.")
                checkpoints.unload()
            yield with_model(settings, copy.copy(corpus))  # an append changes where its corpus starts


def _with_defaults_for_speech(settings: IngestSettings) -> IngestSettings:
    if settings.stack is None and has_decoder(checkpoints.configuration(settings.only(ModelSettings))):
        settings = replace(settings, stack="cross")
    return replace(settings, rows=settings.rows or "written") if settings.stack == "cross" else settings


@contextmanager
def _prepared_corpus(settings: IngestSettings, usual_languages: Languages | None) -> Iterator[Corpus]:
    """Read and annotate the corpus. A dry run loads no weights, not even Stanza's, and so only splits the words."""
    check_builtin_fits(settings)
    reading = replace(settings, annotator="none") if settings.dry_run else settings
    with prepare(
        reading.for_corpus(),
        truncates=settings.too_long == "truncate",
        generates=bool(settings.generate),
        sources_only=settings.decodes,
        model_reads=cache(lambda: reads(checkpoints.configuration(settings.only(ModelSettings)))),
        usual=usual_languages,
        check=partial(check_corpus_fits, settings),
    ) as corpus:
        unmet = corpus.unmet_needs(settings.for_corpus())
        unmet.discard(LANGUAGE)  # the model may use the language, which the planner finds out
        if settings.generate:
            unmet.discard(SPLITTING)
        if corpus.summary.modality == "text":
            unmet.add(MEDIA)
        settings.warn_unused(*unmet)
        if not settings.append:
            ingested.warn_if_few_documents(corpus.summary.document_sizes)
        if settings.dry_run and settings.annotator == "stanza" and corpus.annotator != "corpus":
            _detect_language(corpus, settings, usual_languages or Languages())
        yield corpus


def _detect_language(corpus: Corpus, settings: IngestSettings, usual: Languages) -> None:
    """Detect, report and check the languages that Stanza would be run in."""
    for batch in annotation.batches(corpus):
        sources, targets = annotation.texts_and_targets(record for record in batch if not record.skip)
        for segments, of_target in ((sources, False), (targets, True)):
            if segments:
                known = corpus.languages(settings.only(AnnotatorSettings))
                corpus.summary.detected.detect([text for text, _ in segments], known, usual, of_target=of_target)


def _carry_out(job: Job) -> Ingested:
    """Write and publish whatever the warehouse lacks of the job's run, and summarise the result."""
    started, folder, settings = time.perf_counter(), job.folder, job.settings
    if settings.like:
        inherited.warn_if_changed(job, folder.run(settings.like))
    # Planning may fail, so it comes before a warehouse is created. An append must first see which inputs the run has.
    plan = None if settings.append and folder.exists() else _plan(job)
    catalog.create(folder)
    with staging.claim(folder, job.name):
        existing = append.find_run(job) if settings.append else None
        has_work = len(job.corpus) > 0 if existing else _needs_writing(job)
        dropped = _write(job, plan or _plan(job), existing) if has_work else []
        run = folder.run(job.name)
        # The corpus's documents were counted before. Count the run's if appending or skipping makes them differ.
        if settings.append or (run.skipped and not ingested.are_few(job.corpus.summary.document_sizes)):
            docs = Counter(doc for shard in run.read(tables.SEQUENCES, "doc") for doc in shard[0].to_pylist())
            ingested.warn_if_few_documents(docs.values())
        added = run.sequences - existing.run.sequences if existing else None
        # Keeping the views reads the whole run, which a small --append should not have to wait for.
        is_small_append = added is not None and added < SMALL_APPEND * run.sequences
        if _keep_views(folder, run, at_once=has_work and not is_small_append):
            dropped = [result for result in dropped if result != f"{KEPT} of {job.name}"]
        summary = ingested.summary(job, run, time.perf_counter() - started, has_work)
        return replace(summary, added=added, dropped=tuple(dropped))


def _plan(job: Job) -> IngestPlan:
    plan = make_plan(job.corpus, ModelShape.of_loaded(job.model, job.kind, job.settings), job.settings)
    job.kind.warn()
    return plan


def _keep_views(folder: Folder, run: Run, at_once: bool) -> bool:
    """Store the rows of a large run's standard views, or say how to. Return whether they were stored.

    A failure is only a warning, because the run is published already and is complete without them.
    """
    focus = run.path.glob(f"{tables.FOCUS.folder('*')}/v*-*.parquet")
    if keeping.are_kept(run) or sum(pq.read_metadata(path).num_rows for path in focus) < FEWEST_KEPT:
        return False
    if at_once:
        note("Keeping the rows of the standard views.")
        try:
            with closing(Session(folder)) as session:
                return bool(keeping.keep_views(session, OnRun(run.name)))
        except (AttnwhError, OSError) as error:
            note(f"Warning: the views could not be kept ({first_line(error)}).")
    note(f"`attnwh analyze views --run {run.name}{folder.db_flag}` makes this run's standard views quicker.")
    return False


def _needs_writing(job: Job) -> bool:
    """Return False if the run is there already. A different run under its name is an error, without --replace."""
    names = job.folder.run_names()
    for other in names:
        if other != job.name and other.lower() == job.name.lower():
            raise AttnwhError(
                f"There is a run {other!r}, and names must differ in more than case. Choose another {job.naming_flag}."
            )
    if job.settings.replace:
        return True
    if job.name in names:
        _check_same_run(job, job.folder.run(job.name))
        return False
    unfinished = Recipe.of_unfinished(job.folder, job.name)
    if unfinished and (changes := _changes(job, unfinished)):
        raise AttnwhError(
            f"Run {job.name!r} was started with {', '.join(changes)}. "
            f"Pass --replace to overwrite it, or choose another {job.naming_flag}."
        )
    return True


def _changes(job: Job, stored: Recipe) -> list[str]:
    return job.describe_changes(stored, recipe.differences(stored.ingest, job.record()))


def _check_same_run(job: Job, run: Run) -> None:
    """Raise an error unless a stored run has the rows that this job would write."""
    stored = Recipe.of_run(run)
    differences = older_runs.without_unrecorded(recipe.differences(stored.ingest, job.record()), run)
    changes = job.describe_changes(stored, differences)
    if job.settings.series and (run.series, run.step) != job.place_in_series:
        changes += describe_differences({"series": run.series, "step": run.step})
    if not changes:
        older_runs.refuse_if_affected(job, run)
        older_runs.warn_before_repeating(job, run)
        return
    remedy = f"Pass --replace to overwrite it, or choose another {job.naming_flag}."
    if changes == [ANOTHER_CORPUS]:
        older_runs.refuse_if_affected(job, run)
        remedy = f"Pass --replace to overwrite it, --append to add to it, or choose another {job.naming_flag}."
        remedy += older_runs.other_corpus_hint(run)
    raise AttnwhError(f"Run {job.name!r} exists with {', '.join(changes)}. {remedy}")


def _write(job: Job, plan: IngestPlan, existing: ExistingRun | None) -> list[str]:
    """Write the run out of sight, and then publish it. Return the results that an append has dropped."""
    stage = _open_stage(job, plan, existing)
    _write_shards(stage, job, plan, existing)
    if existing:
        existing.link_files(stage)
    if stage.rows(tables.SEQUENCES.name) == (existing.run.sequences if existing else 0):
        reason = ingested.first_reason(sorted(stage.path.glob(tables.SKIPPED.file(f"{stage.id}-*"))))
        staging.discard(stage.place)
        why = job.model.why_limited(job.token_limit) if str(reason).startswith("too long") else ""
        raise AttnwhError(
            f"Every input was skipped, so {'nothing' if existing else 'no run'} was stored. The first: {reason}.{why}"
        )
    if job.measures and not stage.rows(tables.OWN_MEASURES.name):
        note("Warning: --measure gave no rows. Check its conditions against the corpus.")
    job.write_run(stage, existing.run if existing else None)
    if existing:
        return existing.publish(stage)
    stage.publish()
    return []


def _open_stage(job: Job, plan: IngestPlan, existing: ExistingRun | None) -> Stage:
    """Open the folder that the run is written in. It keeps the shards of an interrupted attempt at the same rows."""
    key = staging.run_key(job.name)
    check_room(job.folder, plan.sizes, job.folder.staging / key, job.settings.workers or 1)
    # That attempt may have named the same files by other paths. Reusing its recipe makes the stage recognise it.
    unfinished = Recipe.of_unfinished(job.folder, job.name)
    made_by = unfinished if unfinished and not _changes(job, unfinished) else job.as_recipe()
    identity = {
        "recipe": asdict(made_by),
        "shards": plan.sizes.shards,
        "format": FORMAT,
        "after": existing.run.run_id if existing else None,
    }
    return Stage.open(job.folder, key, job.folder.run_path(job.name), identity)


def _write_shards(stage: Stage, job: Job, plan: IngestPlan, existing: ExistingRun | None) -> None:
    first = existing.shard_count if existing else 0
    parts = [stage.part(f"{first + n:06d}") for n in range(len(plan.sizes.shards))]
    done = sum(part.done for part in parts)
    if done:
        note(f"Resuming: {done} of {len(parts)} shards are done.")
    # Progress is counted in characters. That number means nothing for pictures or sound, so their bar leaves it out.
    bar_format = None if job.model.modality == "text" else "{l_bar}{bar}| [{elapsed}<{remaining}]"
    with progress("Ingesting", plan.sizes.characters, "char", unit_scale=True, bar_format=bar_format) as bar:
        missing = _missing(_shards(parts, job, plan, existing), bar)
        schedule.write_shards(missing, plan.sizes.characters, job.kind, job.settings, bar.update)


def _shards(parts: list[PartWriter], job: Job, plan: IngestPlan, existing: ExistingRun | None) -> Iterator[Shard]:
    """Divide the records among the shards. Each carries only its stages' settings, since it may go to a worker."""
    corpus, settings = job.corpus, job.settings
    records = existing.renumbered_records(corpus) if existing else corpus.packed()
    first_seq = existing.run.inputs if existing else 0
    annotate = corpus.languages(settings.only(AnnotatorSettings))
    if job.model.modality == "audio":
        annotate = annotate.with_languages(job.languages.target, None)
    make_shard = partial(
        Shard,
        annotator=corpus.annotator,
        labels=plan.labels,
        abstains=corpus.has_unanswerable,
        gold_column=settings.gold_column,
        languages=job.languages,
        model=ModelRef(job.model, settings.only(ModelSettings)),
        annotate=annotate.of_target if settings.decodes else annotate,
        encode=settings.only(EncodeSettings),
        extract=settings.only(ExtractSettings),
        storage=settings.only(StorageSettings),
        measures=job.measures,
        run=job.name,
    )
    for part, size in zip(parts, plan.sizes.shards, strict=True):
        yield make_shard(part, dict(enumerate(islice(records, size), first_seq)))
        first_seq += size


def _missing(shards: Iterator[Shard], bar: Any) -> Iterator[Shard]:
    """Yield the shards that are not written yet, and take the others out of the progress bar's total."""
    for shard in shards:
        if shard.part.done:
            bar.total -= shard.characters
        else:
            yield shard
