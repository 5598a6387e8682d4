"""Lining up two runs word by word, though their models have different tokens and special positions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from more_itertools import map_reduce

from attnwh.analysis.runs import documents, weights
from attnwh.queries.session import Session
from attnwh.schema import Head, Run
from attnwh.schema.tables import SEQUENCES, WORDS
from attnwh.support import AttnwhError, Floats, counted_as

# In both queries, $1 is the run and $2 the base run. A word may be absent from one of them if that truncated its text.
FIRST_DIFFERENCE = """
    SELECT seq, word, ours.form AS ours, theirs.form AS theirs
    FROM (SELECT seq, word, form FROM words WHERE run = $1 AND special IS NULL) AS ours
    JOIN (SELECT seq, word, form FROM words WHERE run = $2 AND special IS NULL) AS theirs USING (seq, word)
    WHERE ours.form != theirs.form
    ORDER BY seq, word LIMIT 1"""
SAME_POSITIONS = """
    WITH seen AS (
        SELECT run, seq, count(*) AS words, sum(hash(word)) AS digest
        FROM words
        WHERE run IN ($1, $2) AND special IS NULL AND idx IS NOT NULL
        GROUP BY run, seq
    )
    SELECT seq FROM (FROM seen WHERE run = $1) JOIN (FROM seen WHERE run = $2) USING (seq, words, digest)
    ORDER BY seq"""


@dataclass(frozen=True)
class Shards:
    """Some shards of one run."""

    run: Run
    paths: list[Path]
    has_sinks: bool

    def word_cells(self, heads: list[Head], seqs: set[int]) -> Iterator[tuple[int, int, Floats]]:
        """Yield each of `seqs` with its number of real source words, and the heads' weights from those as [head, cell].

        The cells are first those between real words, in row order. Then each row has one for all its special positions
        together, which includes a learned sink.
        """
        for shard in self.paths:
            is_real = _real_positions(self.run, shard)
            for seq, n, cells in weights.cells(self.run, heads, [shard]):
                if seq in seqs:
                    yield seq, *self._merged(cells, n, is_real[seq])

    def _merged(self, cells: Floats, n: int, is_real: list[bool]) -> tuple[int, Floats]:
        lengths = np.arange(1, n + 1) if self.run.causal else np.full(n, cells.shape[1] // n)
        starts = np.cumsum(lengths) - lengths
        real_rows = np.array(is_real[-n:])  # in cross-attention, the target's rows come after the source's columns
        to_word = np.concatenate([is_real[:length] for length in lengths])
        special = np.add.reduceat(cells * ~to_word, starts, axis=1)
        if self.has_sinks:
            special += np.maximum(0, 1 - np.add.reduceat(cells, starts, axis=1))
        between_words = cells[:, to_word & np.repeat(real_rows, lengths)]
        return int(real_rows.sum()), np.ascontiguousarray(np.hstack([between_words, special[:, real_rows]]))


def _real_positions(run: Run, shard: Path) -> dict[int, list[bool]]:
    """Return, by seq, whether each position is a real word."""
    words = pq.ParquetFile(run.file(WORDS, shard)).read(["seq", "idx", "special"]).sort_by("idx").to_pylist()
    placed = (word for word in words if word["idx"] is not None)
    return map_reduce(placed, lambda word: word["seq"], lambda word: word["special"] is None)


@dataclass(frozen=True)
class ShardPair:
    """The compared sequences of one of the run's shards, with the shards of the base run that have them."""

    seqs: list[int]
    first_half: set[int]
    ours: Shards
    theirs: Shards

    def word_cells(self, heads: list[Head], base_heads: list[Head]) -> Iterator[tuple[int, int, Floats, Floats]]:
        """Yield each seq, its number of real source words, and both runs' `Shards.word_cells`."""
        ours, theirs = self.ours.word_cells(heads, set(self.seqs)), self.theirs.word_cells(base_heads, set(self.seqs))
        # This stops after the last of `seqs`, and leaves the rest of the base run's shard unread.
        for _, (seq, rows, our_cells), (_, _, their_cells) in zip(self.seqs, ours, theirs, strict=False):
            yield seq, rows, our_cells, their_cells


@dataclass(frozen=True)
class SameWords:
    """The sequences in which two runs' models saw the same words."""

    ours: Shards
    theirs: Shards
    docs: dict[int, int]  # each one's document
    first_half: set[int]  # those in every other document

    @classmethod
    def of(cls, session: Session, run: Run, base: Run) -> "SameWords":
        both, names = f"Runs {run.name!r} and {base.name!r}", [run.name, base.name]
        for row in session.rows(FIRST_DIFFERENCE, names):
            raise AttnwhError(
                f"{both} have different words: word {row['word']} of seq {row['seq']} is {row['ours']!r} and "
                f"{row['theirs']!r}. Ingest one --like the other, with its own --model."
            )
        all_docs = documents(session, run)
        docs = {seq: all_docs[seq] for seq in session.table(SAME_POSITIONS, names)[0].to_pylist()}
        if not docs:
            raise AttnwhError(
                f"{both} have no sequence in which both models saw the same words. Ingest one --like the other, with "
                "its own --model, on texts that neither truncates."
            )
        first_docs = set(sorted(set(docs.values()))[::2])
        ours, theirs = (Shards(each, each.files(SEQUENCES), weights.has_sinks(session, each)) for each in (run, base))
        return cls(ours, theirs, docs, {seq for seq, doc in docs.items() if doc in first_docs})

    @property
    def left_out(self) -> int:
        """How many of the run's sequences are not compared."""
        return self.ours.run.sequences - len(self.docs)

    @property
    def why_left_out(self) -> str:
        if not self.left_out:
            return ""
        return (
            f"Left out: {counted_as(self.left_out, 'sequence')} that {self.theirs.run.name} lacks, or in which one "
            "model did not see a word that the other did.\n"
        )

    def shard_pairs(self) -> Iterator[ShardPair]:
        their_shard = {seq: path for path in self.theirs.paths for seq in weights.seqs_in(path)}
        for path in self.ours.paths:
            seqs = [seq for seq in weights.seqs_in(path) if seq in self.docs]
            their_paths = list(dict.fromkeys(their_shard[seq] for seq in seqs))
            if seqs:
                ours, theirs = replace(self.ours, paths=[path]), replace(self.theirs, paths=their_paths)
                yield ShardPair(seqs, self.first_half.intersection(seqs), ours, theirs)
