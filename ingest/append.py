"""`--append`. A longer run is written with hard links to the old run's files, and then replaces the old run."""

import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from attnwh.ingest import older_runs, recipe
from attnwh.ingest.attach.storage import stored_rows
from attnwh.ingest.corpus import Record
from attnwh.ingest.corpus.prepare import Corpus
from attnwh.ingest.corpus.records import PackedRecord
from attnwh.ingest.job import Job
from attnwh.ingest.recipe import Recipe
from attnwh.queries.session import Session
from attnwh.schema import Folder, Run
from attnwh.schema.containment import read_manifest
from attnwh.schema.dependencies import ATTACHED, result_folders
from attnwh.schema.parquet.part import OF_INGEST
from attnwh.schema.results import KEPT
from attnwh.schema.staging import Stage
from attnwh.schema.tables import RUNS
from attnwh.support import AttnwhError, counted_as, files, note
from attnwh.support.media import NOUNS

DOCUMENTS = """
    SELECT doc, number FROM documents WHERE run = $1
    UNION SELECT doc, doc_number FROM skipped WHERE run = $1 AND doc IS NOT NULL"""
# $2 is 1 if the last segment was generated, and so is no part of the input. Otherwise it is 0.
INPUTS = """
    SELECT source_id, label, left(text, segment_ends[-1 - $2]) AS text, nullif(doc, '(seq ' || seq || ')') AS doc,
        hashes
    FROM sequences
    LEFT JOIN (SELECT seq, list(hash ORDER BY file) AS hashes FROM media WHERE run = $1 GROUP BY seq) USING (seq)
    WHERE run = $1"""


def find_run(job: Job) -> "ExistingRun | None":
    """Return the run that the job appends to, after checking that it may. Return None if the job starts the run."""
    if job.name not in job.folder.run_names():
        note(f"There is no run {job.name!r} to append to yet, so this starts it.")
        return None
    run = job.folder.run(job.name)
    differences = older_runs.without_unrecorded(recipe.differences_from_run(run.ingests, job.record()), run)
    changes = job.describe_changes(Recipe.of_run(run), differences)
    if run.modality != job.model.modality:
        changes = [NOUNS[run.modality] + (" alone" if run.modality == "text" else "")]
    if older_runs.ignored_window(job, run):
        changes.append("baselines that ignore its window")
    if changes:
        raise AttnwhError(
            f"Run {run.name!r} has {', '.join(changes)}, and what is appended must be made in the same way. "
            "Give the flags that the run had, or choose another --run."
        )
    older_runs.refuse_if_affected(job, run)
    older_runs.warn_before_appending(run)
    if run.annotator != job.corpus.annotator:
        note(
            f"Warning: the annotator of run {run.name} is {run.annotator}, and here {job.corpus.annotator}. "
            "The views about parts of speech and parents will combine the annotations of both."
        )
    return ExistingRun(job.folder, run, job.corpus)


class ExistingRun:
    """The run that is appended to. Creating this makes `corpus` pass over the inputs that the run has already."""

    def __init__(self, folder: Folder, run: Run, corpus: Corpus) -> None:
        self.run = run
        self.shard_count = sum(path.stem.isdecimal() for path in run.path.glob("manifest/*.json"))
        corpus.start = self._count_known_inputs(corpus)
        if not len(corpus):
            return
        if corpus.start:
            note(f"The run has the first {counted_as(corpus.start, 'input')} already.")
        own_names = corpus.summary.own_spans.keys() | corpus.summary.region_names
        clashing = own_names & {row["name"] for row in stored_rows(run, ATTACHED)}
        if clashing:
            raise AttnwhError(
                f"Spans named {min(clashing)!r} were attached to run {run.name!r}, and the corpus has spans of that "
                "name too. Rename them in the corpus."
            )
        with closing(Session(folder)) as session:
            self._doc_numbers = {row["doc"]: row["number"] for row in session.rows(DOCUMENTS, [run.name])}
            self._check_inputs_are_new(session, corpus)
            # A classifier's labels are matched with those of the whole run.
            for row in session.rows("SELECT DISTINCT label, label_name FROM sequences WHERE run = ?", [run.name]):
                corpus.summary.add_label(row["label"], row["label_name"])
        corpus.has_unanswerable |= any(ingest.abstains for ingest in run.ingests)

    def _count_known_inputs(self, corpus: Corpus) -> int:
        """Count the inputs at the corpus's start that an earlier ingest read, as in a file that has grown since."""
        for ingest in sorted(self.run.ingests, key=lambda ingest: ingest.inputs, reverse=True):
            if ingest.inputs <= len(corpus) and corpus.digest(ingest.inputs) == ingest.corpus_hash:
                return ingest.inputs
        return 0

    def _check_inputs_are_new(self, session: Session, corpus: Corpus) -> None:
        """Refuse inputs that are surely in the run already, since an append cannot be undone.

        A few texts may well recur by chance, and those only get a warning.
        """
        repeated = self._repeated_records(session, corpus)
        if not repeated:
            return
        found = (
            f"Run {self.run.name!r} has {len(repeated):,} of these {counted_as(len(corpus), 'input')} already, "
            f"such as {repeated[0].origin}"
        )
        any_sampled = corpus.summary.sampled_from or any(each.options.get("sample") for each in self.run.ingests)
        overlaps_sample = any_sampled and corpus.name in self.run.corpus.split(" + ")
        if overlaps_sample or 2 * len(repeated) > len(corpus) or any(record.source_id for record in repeated):
            raise AttnwhError(f"{found}. Append only new ones or, to repeat texts, give them new ids.")
        note(f"Warning: {found}, and will have them twice.")

    def _repeated_records(self, session: Session, corpus: Corpus) -> list[Record]:
        """Return the records that the run has too, unless it has them only in other documents."""
        has_generated = bool(self.run.ingests[0].options.get("generate"))
        docs_by_input = defaultdict(set)
        for batch in session.stream(INPUTS, [self.run.name, int(has_generated)]).batches:
            for source_id, label, text, doc, hashes in map(dict.values, batch.to_pylist()):
                docs_by_input[self._input_key(source_id, label, text, hashes or [])].add(doc)
        repeated = []
        for record in corpus:
            hashes = [file.hash for file in record.files]
            docs = docs_by_input.get(self._input_key(record.source_id, record.label, record.text, hashes))
            if docs and (not record.doc or None in docs or record.doc in docs or self._has_made_up_document(record)):
                repeated.append(record)
        return repeated

    def _has_made_up_document(self, record: Record) -> bool:
        """Whether attnwh made up the record's document to group its --generations. Such a name identifies no text."""
        return self.run.generations > 1 and record.doc == record.origin

    def _input_key(self, source_id: str | None, label: str | None, text: str, hashes: list[str | None]) -> int:
        return hash((source_id, label, older_runs.comparable_text(text, self.run), *hashes))

    def renumbered_records(self, corpus: Corpus) -> Iterator[PackedRecord]:
        """Yield the records, with new documents numbered after the run's last.

        A document whose name the run has is the same document. The exception is a name that only says where the text
        stood in another corpus, such as `item 0`.
        """
        numbers: dict[str | int, int] = {**self._doc_numbers}
        last = max(numbers.values())
        for position, packed in enumerate(corpus.packed()):
            record = packed.record
            if not corpus.start and record.doc in self._doc_numbers and record.doc == record.origin:
                record.doc = f"{record.doc} (ingest {len(self.run.ingests) + 1})"
            doc = record.doc or position  # a record without a document is a document of its own
            if doc not in numbers:
                last += 1
                numbers[doc] = last
            record.doc_number = numbers[doc]
            yield packed

    def link_files(self, stage: Stage) -> None:
        """Link every file of the run into the stage, except its row of `runs`."""
        for manifest in self.run.path.glob("manifest/*.json"):
            kept = {name: entry for name, entry in read_manifest(manifest).items() if not name.startswith(RUNS.name)}
            if kept:
                with stage.part("heads" if manifest.stem == "run" else manifest.stem) as part:
                    for name in kept:
                        files.link(self.run.path / name, stage.path / name)
                    part.written |= kept

    def publish(self, stage: Stage) -> list[str]:
        """Replace the run with the longer one, keeping its results. Return those that are dropped: any kept views."""
        had_kept_views = any(self.run.path.glob(f"results/{KEPT}.*"))
        stage.publish(lambda: self._link_results(stage))
        return [f"{KEPT} of {self.run.name}"] if had_kept_views else []

    def _link_results(self, stage: Stage) -> None:
        """Link the run's results into the stage. They refer to the run by an id that it keeps in `earlier_ids`.

        Kept views must cover the whole run, so they are left behind. `link_files` has linked the corpus's own spans.
        """
        for earlier_attempt in result_folders(stage.path):
            if earlier_attempt.name != OF_INGEST:
                files.remove(earlier_attempt)
        for result in result_folders(self.run.path):
            if result.is_dir() and result.name != OF_INGEST and not result.name.startswith(f"{KEPT}."):
                target = stage.path / result.relative_to(self.run.path)
                shutil.copytree(result, target, copy_function=lambda old, new: files.link(Path(old), Path(new)))
