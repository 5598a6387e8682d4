"""`attnwh annotate --links`: attaching word alignments to a finished run, from a file with a line for each input."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from attnwh.ingest.corpus.formats.input_file import InputFile
from attnwh.ingest.settings import AnnotateSettings
from attnwh.queries.session import Session
from attnwh.schema import Run
from attnwh.schema.result_store import storing
from attnwh.schema.results import LINKS
from attnwh.support import AttnwhError, Row, counted_as, note, printable

LINK = re.compile(r"([0-9]{1,9})([-p])([0-9]{1,9})")
SIDES = ("source", "target")
REPLACED = "SELECT 1 FROM sequences WHERE run = ? AND json_exists(meta, 'reference') LIMIT 1"
PAIRS = r"""
    SELECT
        seq, truncated, [any_value(first_words), any_value(second_words)] AS words,
        [len(regexp_extract_all(text[start + 1 : segment_ends[n]], '[^\s\pZ]+')) FOR start, n IN segment_starts]
            AS spaced
    FROM (FROM sequences WHERE run = $1)
    LEFT JOIN (SELECT seq, first_words, second_words FROM internal.paired_words WHERE run = $1) USING (seq)
    GROUP BY ALL"""


@dataclass(frozen=True)
class Linked:
    run: str
    sure: int
    possible: int  # and not sure
    sequences: int
    unscored: int  # inputs that the run skipped or truncated

    def __str__(self) -> str:
        left = f" {self.unscored:,} more were skipped or truncated, and are not scored." * bool(self.unscored)
        return printable(
            f"Run {self.run} has {self.sure:,} sure and {self.possible:,} possible links in "
            f"{counted_as(self.sequences, 'sequence')}.{left} See `alignment_probe` and `best_alignment_heads`."
        )


def attach_links(session: Session, settings: AnnotateSettings) -> Linked:
    """Store a file's links with a run, in the place of any earlier ones."""
    run, source = session.folder.run(settings.run), InputFile.of_file(settings.links, "--links")
    found = session.rows("SELECT problem FROM internal.aligned_runs WHERE run = ?", [run.name])
    if not found:
        raise AttnwhError(f"Run {run.name!r} has no pairs. Ingest some, with --stack cross or --pair-column.")
    if found[0]["problem"]:
        raise AttnwhError(found[0]["problem"])
    if run.settings.get("generate") and session.rows(REPLACED, [run.name]):
        raise AttnwhError(
            f"Run {run.name!r} has generated targets in the place of the corpus's, and links are of those. Ingest it "
            "without --generate or, if the links are of the generated ones, with only the source's --text-column."
        )
    pairs = {row["seq"]: row for row in session.rows(PAIRS, [run.name])}
    rows = [row for seq, line in _lines(source, run) for row in _links(source, seq, line, pairs.get(seq), settings)]
    if not rows:
        raise AttnwhError(f"{source.name} has no links for the sequences of run {run.name!r}. Check --links.")
    if run.annotator != "corpus":
        _check_words(source, rows, pairs)
    if not settings.links_from and all(row["i"] and row["j"] for row in rows):
        note(f"Warning: no link of {source.name} has a 0. If they count from 1, repeat this with --links-from 1.")
    with storing(session.folder, run, LINKS.name, settings) as part:
        part.write_rows(LINKS, (row | {"inputs": run.inputs} for row in rows))
    sure, scored = sum(row["sure"] for row in rows), sum(not pair["truncated"] for pair in pairs.values())
    return Linked(run.name, sure, len(rows) - sure, scored, run.sequences + run.skipped - scored)


def _lines(source: InputFile, run: Run) -> Iterator[tuple[int, str]]:
    """Each input's seq and line. There may be more lines only if --limit left out the inputs of those."""
    options, inputs = [each.options for each in run.ingests], run.sequences + run.skipped
    if any(own.get("sample") for own in options):
        raise AttnwhError(f"Run {run.name!r} is a --sample, so no line can be matched to it. Ingest it with --limit.")
    lines = [line for _, line in source.lines()]
    filled = max((number for number, line in enumerate(lines, 1) if line.strip()), default=0)
    if len(lines) < inputs or (filled > inputs and [own.get("limit") for own in options] != [inputs]):
        raise AttnwhError(
            f"{source.name} has {counted_as(len(lines), 'line')}, and run {run.name!r} {counted_as(inputs, 'input')}. "
            "Give a line for each, in their order; an empty one has no links."
        )
    return enumerate(lines[:inputs])


def _links(source: InputFile, seq: int, line: str, pair: Row | None, settings: AnnotateSettings) -> list[Row]:
    """A line's links, each once. Those of an input that was skipped are read, and not kept."""
    found: dict[tuple[int, int], bool] = {}
    for written in line.split():
        if not (link := LINK.fullmatch(written)):
            raise source.error(seq + 1, f"{written[:40]!r} is no link. Write a sure one as 0-1, and a possible as 0p1.")
        i, j = ends = int(link[1]) - settings.links_from, int(link[3]) - settings.links_from
        for side, end, size in zip(SIDES, ends, pair["words"] if pair else (), strict=False):
            if not 0 <= end < (size or 0):
                raise source.error(
                    seq + 1,
                    f"the link {written} lies outside its {side}, which has {counted_as(size or 0, 'word')}, counted "
                    f"from {settings.links_from}. Check --links-from, and that the source's word comes first.",
                )
        found[i, j] = found.get((i, j), False) or link[2] == "-"
    return [{"seq": seq, "i": i, "j": j, "sure": sure} for (i, j), sure in sorted(found.items()) if pair]


def _check_words(source: InputFile, rows: list[Row], pairs: dict[int, Row]) -> None:
    """Aligners count what spaces set apart. If the run has split that further, the links must show that they do too."""
    unlike = [seq for seq, pair in pairs.items() if pair["words"] != pair["spaced"] and len(pair["spaced"]) == 2]
    beyond = (row[end] >= pairs[row["seq"]]["spaced"][side] for row in rows for side, end in enumerate("ij"))
    if unlike and not any(beyond):
        raise source.error(
            min(unlike) + 1,
            "the run has other words here than spaces set apart, and the links could count either. "
            r"To have those of the spaces, ingest it with --keep '\S+'.",
        )
