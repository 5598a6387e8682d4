"""Checking that a clean and a corrupt run have the same rows in the same order, since pairs are made by seq."""

import json
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass
from statistics import median

from attnwh.ingest.corpus.template import Template
from attnwh.queries.session import Session
from attnwh.schema import Run, tables
from attnwh.support import AttnwhError, Row, note

INPUTS = "SELECT seq, source_id, text, segment_starts, segment_ends FROM sequences WHERE run = ?"
SHORTEST_TEXT = 15  # characters
Values = dict[int, Hashable]  # by seq
Match = tuple[Values, Values]  # values of the clean rows and of the corrupt rows that should be equal within a pair


@dataclass(frozen=True)
class CorpusRows:
    """What a run stored of each row of its corpus."""

    run: Run
    ids: Values
    segments: list[Values]  # the text, or each part of a pair
    meta: dict[int, Row]

    @classmethod
    def of(cls, session: Session, run: Run) -> "CorpusRows":
        rows = session.rows(INPUTS, [run.name])
        segments: list[Values] = [{}, {}]
        for row in rows:
            places = list(zip(row["segment_starts"], row["segment_ends"], strict=True)) or [(0, len(row["text"]))]
            for segment, (start, end) in zip(segments, places, strict=False):
                segment[row["seq"]] = _normalised(row["text"][start:end])
        ids: Values = {row["seq"]: row["source_id"] for row in rows if row["source_id"]}
        # The stored files have the corpus's own fields. The view adds the attached ones, such as grades.
        stored = (row for shard in run.read(tables.SEQUENCES, "seq", "meta") for row in shard.to_pylist())
        return cls(run, ids, segments, {row["seq"]: json.loads(row["meta"] or "{}") for row in stored})

    @property
    def fields(self) -> set[str]:
        return {name for meta in self.meta.values() for name in meta}

    @property
    def template_fields(self) -> set[str]:
        template = self.run.settings.get("template")
        return set(Template(template).roots) if template else set()

    @property
    def template_texts(self) -> list[Values]:
        """The template's fields that are long enough to identify a row. Short ones, such as names, may recur."""
        fields = (self.values(name) for name in sorted(self.template_fields))
        return [
            values
            for values in fields
            if values and median(len(str(value)) for value in values.values()) >= SHORTEST_TEXT
        ]

    def values(self, *names: str) -> Values:
        """Join these fields into one text, for each row that has them all."""
        rows = {seq: meta for seq, meta in self.meta.items() if all(name in meta for name in names)}
        return {seq: "\n".join(_normalised(meta[name]) for name in names) for seq, meta in rows.items()}


def check_order(session: Session, clean_run: Run, corrupt_run: Run, seqs: Collection[int]) -> None:
    """Refuse runs whose ids or texts show that one of `seqs` is a different row in each.

    A difference in other fields proves nothing, so it gets only a warning.
    """
    clean, corrupt = CorpusRows.of(session, clean_run), CorpusRows.of(session, corrupt_run)
    evidence = {
        "id": [(clean.ids, corrupt.ids)],
        "text": _consistent(_texts_in_fields(clean, corrupt)),
        "fields": _consistent(_fields_of_one_template(clean, corrupt)),
    }
    for kind, matches in evidence.items():
        for seq, clean_seq in _misplaced(matches, seqs):
            raise AttnwhError(
                f"Seq {seq} of run {corrupt_run.name!r} belongs with seq {clean_seq} of run {clean_run.name!r}, "
                f"by its {kind}. Ingest the same rows in the same order."
            )
    differing = {seq: _differing(clean.meta[seq], corrupt.meta.get(seq, {})) for seq in seqs}
    if unlike := [(seq, fields) for seq, fields in differing.items() if fields]:
        note(
            f"Warning: in {len(unlike):,} of {len(seqs):,} pairs the runs' fields differ, as {', '.join(unlike[0][1])} "
            f"in seq {unlike[0][0]}. Unless each seq is the same row in both, the effects are wrong."
        )


def _texts_in_fields(clean: CorpusRows, corrupt: CorpusRows) -> Iterator[Match]:
    """Yield the matches in which one run's field may hold the other run's text, or a part of its template."""
    for name in sorted(clean.fields):
        yield from ((clean.values(name), segment) for segment in corrupt.segments)
        if name not in clean.template_fields:
            yield from ((clean.values(name), text) for text in corrupt.template_texts)
    for name in sorted(corrupt.fields):
        yield from ((segment, corrupt.values(name)) for segment in clean.segments)
        if name not in corrupt.template_fields:
            yield from ((text, corrupt.values(name)) for text in clean.template_texts)


def _fields_of_one_template(clean: CorpusRows, corrupt: CorpusRows) -> Iterator[Match]:
    """With templates, the rows of one run may hold the fields that only the other's text is made from."""
    names = sorted((clean.template_fields ^ corrupt.template_fields) & clean.fields & corrupt.fields)
    if names:
        yield clean.values(*names), corrupt.values(*names)


def _consistent(matches: Iterator[Match]) -> list[Match]:
    """Keep the matches that hold, in any order, for at least half of the shorter run, and so are no coincidence."""
    found = []
    for clean, corrupt in matches:
        known = set(clean.values()) - {""}
        shared = sum(value in known for value in corrupt.values())
        if shared and 2 * shared >= min(len(clean), len(corrupt)):
            found.append((clean, corrupt))
    return found


def _misplaced(matches: list[Match], seqs: Collection[int]) -> Iterator[tuple[int, int]]:
    """Yield each corrupt seq that matches a different clean seq and not its own, together with that clean seq."""
    places = [{value: seq for seq, value in clean.items()} for clean, _ in matches]
    for seq in seqs:
        if not any(seq in clean and clean[seq] == corrupt.get(seq) for clean, corrupt in matches):
            for (_, corrupt), place in zip(matches, places, strict=True):
                if corrupt.get(seq) in place:
                    yield seq, place[corrupt[seq]]


def _differing(a: Row, b: Row) -> list[str]:
    """List the shared fields whose values differ. Values that only swap places, as answer and foil may, do not."""
    names = [name for name in a if name in b and str(a[name]) != str(b[name])]
    return names if sorted(str(a[name]) for name in names) != sorted(str(b[name]) for name in names) else []


def _normalised(value: object) -> str:
    return " ".join(str(value).split())
