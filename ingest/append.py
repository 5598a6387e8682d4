"""`--append`: a longer run is staged with links to the old one's files, and takes its place as a replacement would."""

import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from attnwh.ingest import recipe
from attnwh.ingest.attach.spans import stored_spans
from attnwh.ingest.corpus import Record
from attnwh.ingest.corpus.prepare import Corpus
from attnwh.queries.session import Session
from attnwh.schema import Folder, Run
from attnwh.schema.containment import read_manifest
from attnwh.schema.dependencies import ATTACHED, OUTDATED, RESULTS
from attnwh.schema.part import OF_INGEST
from attnwh.schema.results import KEPT
from attnwh.schema.staging import Stage
from attnwh.schema.tables import RUNS
from attnwh.support import AttnwhError, counted_as, files, note

# The options that say how to get at a corpus, and not what its sequences become. Each corpus may have its own.
PER_CORPUS = {"limit", "sample", "seed", "length", "input_format", "encoding", "sheet", "no_header"}
PER_CORPUS |= {f"{field}_column" for field in ("text", "pair", "target", "label", "id", "doc")}
DOCUMENTS = """
    SELECT doc, number FROM documents WHERE run = $1
    UNION SELECT doc, doc_number FROM skipped WHERE run = $1 AND doc IS NOT NULL"""
INPUTS = """
    SELECT source_id, label, left(text, segment_ends[-1 - $2]) AS text, nullif(doc, '(seq ' || seq || ')') AS doc
    FROM sequences WHERE run = $1"""


class Base:
    """The run that is to grow. It leaves of `corpus` what the run does not have yet."""

    def __init__(self, folder: Folder, run: Run, corpus: Corpus) -> None:
        self.folder, self.run, self.ingests = folder, run, recipe.ingests_of(run)
        self.inputs = run.inputs
        self.shards = sum(path.stem.isdecimal() for path in run.path.glob("manifest/*.json"))
        # A corpus that begins as an earlier one did, as a file that has grown, is new only after that.
        sizes = sorted(((each["inputs"], each["corpus_hash"]) for each in self.ingests), reverse=True)
        corpus.start = next((n for n, digest in sizes if n <= len(corpus) and corpus.digest(n) == digest), 0)
        if not len(corpus):
            return
        if corpus.start:
            note(f"The run has the first {counted_as(corpus.start, 'input')} already.")
        if taken := corpus.summary.own_spans.keys() & {row["name"] for row in stored_spans(run, ATTACHED)}:
            raise AttnwhError(f"Spans named {min(taken)!r} were attached to run {run.name!r}. Rename the corpus's.")
        with closing(Session(folder)) as session:
            self._numbers = {row["doc"]: row["number"] for row in session.rows(DOCUMENTS, [run.name])}
            self._check_new(session, corpus)
            for row in session.rows("SELECT DISTINCT label, label_name FROM sequences WHERE run = ?", [run.name]):
                corpus.summary.add_label(row["label"], row["label_name"])  # a classifier's are matched to all
        corpus.has_unanswerable |= any(each.get("abstains") for each in self.ingests)

    def _check_new(self, session: Session, corpus: Corpus) -> None:
        """A text may well recur. An input that surely does is a mistake, which could not be undone."""
        docs = defaultdict(set)
        for batch in session.stream(INPUTS, [self.run.name, int(bool(self.run.settings.get("generate")))]).batches:
            for source_id, label, text, doc in map(dict.values, batch.to_pylist()):
                docs[self._key(source_id, label, text)].add(doc)
        known = ((record, docs.get(self._key(record.source_id, record.label, record.text))) for record in corpus)
        old = [record for record, where in known if where and (not record.doc or {None, record.doc} & where)]
        if not old:
            return
        found = f"Run {self.run.name!r} has {len(old):,} of these {counted_as(len(corpus), 'input')} already"
        sampled = corpus.sampled_from or any(each["options"].get("sample") for each in self.ingests)
        is_same = sampled and corpus.name in self.run.corpus.split(" + ")
        if is_same or 2 * len(old) > len(corpus) or any(record.source_id for record in old):
            raise AttnwhError(
                f"{found}, such as {old[0].origin}. Append only new ones or, to repeat texts, give them new ids."
            )
        note(f"Warning: {found}, such as {old[0].origin}, and will have them twice.")

    def _key(self, source_id: str | None, label: str | None, text: str) -> int:
        """What tells inputs apart. Earlier releases trimmed a table's cells, so in their runs white space does not."""
        return hash((source_id, label, "".join(text.split()) if self.run.is_before_release_3 else text))

    def continued(self, corpus: Corpus) -> Iterator[Record]:
        """The records with their documents numbered on. A name that the run has is the same document.

        That is not so for a document that is named after a place, such as `item 0`, in another corpus.
        """
        numbers: dict[str | int, int] = {**self._numbers}
        last = max(numbers.values())
        for at, record in enumerate(corpus.with_segment_spans()):
            if not corpus.start and record.doc in self._numbers and record.doc == record.origin:
                record.doc = f"{record.doc} (ingest {len(self.ingests) + 1})"
            if (doc := record.doc or at) not in numbers:
                numbers[doc] = last = last + 1
            yield replace(record, doc_number=numbers[doc])

    def carry(self, stage: Stage) -> None:
        """Give the stage every file of the run but its row of `runs`."""
        for manifest in self.run.path.glob("manifest/*.json"):
            kept = {name: entry for name, entry in read_manifest(manifest).items() if not name.startswith(RUNS.name)}
            if kept:
                with stage.part("heads" if manifest.stem == "run" else manifest.stem) as part:
                    for name in kept:
                        files.link(self.run.path / name, stage.path / name)
                    part.written |= kept

    def publish(self, stage: Stage) -> list[str]:
        """Put the longer run in its place, with its results. Returns those that are dropped: any kept views."""
        had_kept_views = any(self.run.path.glob(f"results/{KEPT}.*"))
        stage.publish(lambda: self._carry_results(stage))
        return [f"{KEPT} of {self.run.name}"] if had_kept_views else []

    def _carry_results(self, stage: Stage) -> None:
        """Give the stage the run's results as they are. They name the run by an id that it keeps in `earlier_ids`.

        Kept views stand for the whole run, and so are left behind. `carry` has seen to what came with the corpus.
        """
        for earlier_attempt in [*stage.path.glob(RESULTS), *stage.path.glob(OUTDATED)]:
            if earlier_attempt.name != OF_INGEST:
                files.remove(earlier_attempt)
        for home in [*self.run.path.glob(RESULTS), *self.run.path.glob(OUTDATED)]:
            if home.is_dir() and home.name != OF_INGEST and not home.name.startswith(f"{KEPT}."):
                target = stage.path / home.relative_to(self.run.path)
                shutil.copytree(home, target, copy_function=lambda old, new: files.link(Path(old), Path(new)))
