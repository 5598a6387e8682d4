"""One sequence: its words, and what a head does there."""

import base64
import math
from collections.abc import Sequence

import numpy as np
from pydantic import NonNegativeInt

from attnwh.analysis.figures.gallery.scope import LABEL, READABLE
from attnwh.analysis.runs.weights import matrices
from attnwh.explorer.panels import caveats, ranks
from attnwh.explorer.panels.media.scene import scene
from attnwh.explorer.panels.reader import PanelReader
from attnwh.queries.library import written_out
from attnwh.schema import Head
from attnwh.schema.heads import head_name
from attnwh.support import AttnwhError, Floats, Row

HELD_CELLS = 400_000  # up to this many weights, the explorer sends those of all heads at once
WINDOW = 64  # the most rows of a matrix that are shown cell by cell
OVERVIEW = 256  # the most squares along each side of the overview of a whole matrix

SEQUENCE = f"""
SELECT seq, text, {LABEL} AS label, nullif(meta::VARCHAR, '{{}}') AS meta, truncated
FROM sequences WHERE run = $run AND seq = $seq"""
WORDS = f"""
SELECT form, {READABLE} AS text, special, parent, deprel, segment, char_start
FROM words JOIN sequences USING (run, seq) WHERE run = $run AND seq = $seq AND idx IS NOT NULL ORDER BY idx"""
SPANS = """
SELECT name, label, min(idx) AS first, max(idx) AS last
FROM spans JOIN words USING (run, seq)
WHERE run = $run AND seq = $seq AND idx IS NOT NULL
    AND words.char_start < spans.char_end AND spans.char_start < words.char_end
GROUP BY name, label, spans.char_start, spans.char_end
ORDER BY first, last DESC, name"""
LINKS = """
WITH own AS (FROM internal.paired_words WHERE run = $run AND seq = $seq AND idx IS NOT NULL)
SELECT target.idx AS src, source.idx AS dst, sure
FROM (FROM links WHERE run = $run AND seq = $seq)
JOIN own AS source ON source.segment = 0 AND source.place = i
JOIN own AS target ON target.segment = 1 AND target.place = j"""
HEADS = """
SELECT layer, head, {} AS value FROM head_measures WHERE run = $run AND seq = $seq ORDER BY layer, head"""
FOCUS = """
SELECT
    layer, head, list(top_any ORDER BY idx) AS top, list(top_word ORDER BY idx) AS top_word,
    list(top_giver ORDER BY idx) AS top_giver, list(round(top_weight::DOUBLE, 4) ORDER BY idx) AS weight,
    [printf('%.4g', total / count(top_any))::DOUBLE FOR total IN list(received ORDER BY idx)] AS share
FROM focus
WHERE run = $run AND seq = $seq AND layer IN $layers AND head IN $heads
GROUP BY layer, head"""
CELLS = "FROM attention\nWHERE run = $run AND seq = $seq AND layer = $layer AND head = $head"
ROWS = f"SELECT src - $start AS y, dst AS x, weight {CELLS} AND src >= $start AND src < $start + {WINDOW}"
SQUARES = f"SELECT (src - $first) // $step AS y, dst // $step AS x, max(weight) AS weight {CELLS} GROUP BY y, x"


def text(reader: PanelReader, run: str, seq: int) -> Row:
    """Return a sequence without its weights. `first` is the first position that attends: 0, except in a cross run.

    A sequence with patches or frames also has the parts of its scene, such as `files`.
    """
    about, key = reader.run(run), {"run": run, "seq": seq}
    found = reader.rows(SEQUENCE, **key)
    if not found:
        raise _no_such_sequence(reader, run, seq)
    words, crosses = reader.rows(WORDS, level=about["level"], **key), about["stack"] == "cross"
    last, usual = 0, caveats.usual_metric(about)
    for word in words:
        start = word.pop("char_start")
        word["opens_line"] = "\n" in found[0]["text"][last : start or 0]
        last = start or last
    media = scene(reader, run, seq)
    if media:
        words = [word | placed for word, placed in zip(words, media["words"], strict=True)]
    return (
        found[0]
        | (media or {})
        | {
            "run": run,
            "stored": about["stored"],
            "has_focus": not about["focus_problem"],
            "where": written_out("run = $run AND seq = $seq", key),
            "words": words,
            "first": sum(word["segment"] == 0 for word in words) if crosses else 0,
            "spans": reader.rows(SPANS, **key),
            "links": reader.rows(LINKS, **key) if crosses else [],
            "heads": reader.rows(HEADS.format(usual), **key),
            "metric": ranks.described([usual])[usual] | {"name": usual},
            "caveats": caveats.notes(about),
            "window": WINDOW,
            "overview": OVERVIEW,
        }
    )


def shape(sequence: Row) -> tuple[int, int]:
    """Return the number of rows and columns of a sequence's matrix."""
    size, first = len(sequence["words"]), sequence["first"]
    return size - first, first or size


def weights(reader: PanelReader, sequence: Row, heads: Sequence[str]) -> Floats:
    run, size = sequence["run"], len(sequence["words"])
    known = reader.heads(run)
    return matrices(reader.session, run, sequence["seq"], [known[name] for name in heads], size, sequence["first"])


def holding(reader: PanelReader, sequence: Row, heads: Sequence[str], held: Floats) -> Row:
    """Add some heads' weights, as [head, src, dst], to a sequence, so that its page need not request them."""
    known = reader.heads(sequence["run"])
    focus = _focus(reader, sequence["run"], sequence["seq"], [known[name] for name in heads])
    return sequence | {"held": heads, "weights": _as_base64(held), "focus": focus}


def sequence(reader: PanelReader, run: str, seq: int) -> Row:
    found, heads = text(reader, run, seq), list(reader.heads(run))
    if "files" in found:
        return found  # its page asks for the rows that it draws
    fits = found["stored"] != "none" and len(heads) * math.prod(shape(found)) <= HELD_CELLS
    return holding(reader, found, heads, weights(reader, found, heads)) if fits else found | {"held": []}


def focus(reader: PanelReader, run: str, seq: int, head: str) -> Row:
    """Return each position's most attended target, the weight on that target, and the share that it receives."""
    chosen, problem = reader.head(run, head), reader.run(run)["focus_problem"]
    if problem:
        raise AttnwhError(problem)
    return _focus(reader, run, seq, [chosen])[head_name(chosen)]


def window(reader: PanelReader, run: str, seq: int, head: str, start: int, columns: NonNegativeInt) -> Row:
    """Return WINDOW rows of a head's matrix, from `start` on."""
    return _cells(reader, ROWS, (WINDOW, columns), run, head, seq=seq, start=start)


def overview(reader: PanelReader, run: str, seq: int, head: str, first: int, step: int) -> Row:
    """Return a head's whole matrix scaled down: the largest weight in each square of `step` by `step` cells."""
    return _cells(reader, SQUARES, (OVERVIEW, OVERVIEW), run, head, seq=seq, first=first, step=step)


def _cells(reader: PanelReader, query: str, size: tuple[int, int], run: str, name: str, **values: int) -> Row:
    layer, head = reader.head(run, name)
    statement = written_out(query, {"run": run, "layer": layer, "head": head} | values)
    y, x, weight = (column.to_numpy() for column in reader.session.table(statement).columns)
    found = np.full(size, np.nan, np.float32)
    found[y, x] = weight
    return {"weights": _as_base64(found)}


def _focus(reader: PanelReader, run: str, seq: int, heads: Sequence[Head]) -> dict[str, Row]:
    layers, numbers = (sorted(set(column)) for column in zip(*heads, strict=True))
    rows = reader.rows(FOCUS, run=run, seq=seq, layers=layers, heads=numbers)
    return {head_name((row.pop("layer"), row.pop("head"))): row for row in rows}


def _as_base64(weights: Floats) -> str:
    return base64.b64encode(weights.astype("<f4").tobytes()).decode()


def _no_such_sequence(reader: PanelReader, run: str, seq: int) -> AttnwhError:
    skipped = reader.rows("SELECT reason FROM skipped WHERE run = $run AND seq = $seq", run=run, seq=seq)
    (span,) = reader.rows("SELECT min(seq) AS first, max(seq) AS last FROM sequences WHERE run = $run", run=run)
    why = f" It was skipped: {skipped[0]['reason']}." if skipped else ""
    return AttnwhError(
        f"Run {run} has no sequence {seq}.{why} Its numbers lie between {span['first']} and {span['last']}, "
        "and are in the relation `sequences`."
    )
