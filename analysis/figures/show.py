"""`attnwh show`: one sequence, as shaded words or as a page."""

import base64
import html
from dataclasses import dataclass
from pathlib import Path

from attnwh.analysis.figures import pages, shading
from attnwh.analysis.figures.gallery.scope import LABEL, chosen_runs
from attnwh.analysis.figures.settings import ShowSettings
from attnwh.analysis.runs.weights import matrices
from attnwh.queries.session import Session
from attnwh.schema import Head
from attnwh.support import AttnwhError, Row, printable

PAGE_CELLS = 3_000_000  # 16 MB
TERMINAL_ROWS = 60
LONGEST_PAGE = 4096  # positions; one head then takes 90 MB

SEQUENCE = f"SELECT seq, text, {LABEL} AS label, truncated, segment_ends FROM sequences WHERE run = $run AND seq = $seq"
WORDS = """
SELECT form, parent, deprel, segment FROM words WHERE run = $run AND seq = $seq AND idx IS NOT NULL ORDER BY idx"""
LINKS = """
WITH own AS (FROM paired_words WHERE run = $run AND seq = $seq AND idx IS NOT NULL)
SELECT target.idx AS src, source.idx AS dst, sure
FROM (FROM links WHERE run = $run AND seq = $seq)
JOIN own AS source ON source.segment = 0 AND source.place = i
JOIN own AS target ON target.segment = 1 AND target.place = j"""
ROWS = "SELECT count(DISTINCT idx) AS rows FROM focus WHERE run = $run AND seq = $seq AND top_any IS NOT NULL"
RECEIVED = """
SELECT layer, list(received ORDER BY idx) AS received
FROM (
    SELECT layer, idx, avg(received) AS received
    FROM focus
    WHERE run = $run AND seq = $seq AND received IS NOT NULL AND layer || '-' || head IN $heads
    GROUP BY layer, idx
)
GROUP BY layer
ORDER BY layer"""


@dataclass(frozen=True, repr=False)
class Shown:
    _heading: str
    _lines: list[shading.Line]
    _forms: list[str]
    _page: str | None
    path: Path | None

    def __str__(self) -> str:
        if self.path:
            return printable(f"Wrote {self.path}.")
        return shading.for_terminal(self._heading, self._forms, self._lines)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        if self._page is None:
            return shading.for_notebook(self._heading, self._forms, self._lines)
        style = "width: 100%; height: 800px; border: 0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(self._page)}"></iframe>'


def show(session: Session, settings: ShowSettings) -> Shown:
    (run,) = chosen_runs(session, [settings.run])
    key: Row = {"run": settings.run, "seq": settings.seq}
    sequence = _sequence(session, key)
    words = session.rows(WORDS, key)
    heads = _heads(session, settings)
    size, crosses = len(words), run["stack"] == "cross"
    first = sum(word["segment"] == 0 for word in words) * crosses  # of the rows, which then follow the columns
    rows, columns = words[first:], words[: first or size]

    page = None
    offered = _offered(list(heads), settings.head, size, len(rows) * len(columns)) if run["stored"] != "none" else []
    if offered:
        weights = matrices(session, settings.run, settings.seq, [heads[name] for name in offered], size, first)
        data = {"words": words, "first": first, "heads": offered, "head": settings.head or offered[0]}
        data["links"] = session.rows(LINKS, key) if crosses else []
        data["weights"] = base64.b64encode(weights.astype("<f4").tobytes()).decode()
        page = pages.render("show.html", run=run, sequence=sequence, data=data, partial=len(offered) < len(heads))
    if settings.output is not None:
        if page is None:
            too_long = f"Sequence {settings.seq} is too long for a page of all heads. Choose one with --head."
            if size > LONGEST_PAGE:
                too_long = f"A page holds {LONGEST_PAGE:,} positions, and this has {size:,}. Query `edges` instead."
            raise AttnwhError(run["weights_problem"] if run["stored"] == "none" else too_long)
        with session.folder.output(settings.output) as file:
            file.write_text(page, encoding="utf-8")

    heading = f"{settings.run}, seq {settings.seq}"
    if settings.head and offered and len(rows) <= TERMINAL_ROWS:
        heading += f", head {settings.head}: where each word{' of the target' * crosses} attends."
        matrix = weights[offered.index(settings.head)]
        lines = [(word["form"], row.tolist()) for word, row in zip(rows, matrix, strict=True)]
    else:
        whose = f"head {settings.head}" if settings.head else "mean of each layer's heads"
        heading += f", {whose}: the share of attention that each word{' of the source' * crosses} receives."
        received = session.rows(RECEIVED, key | {"heads": [settings.head] if settings.head else list(heads)})
        kept = session.rows(ROWS, key)[0]["rows"]
        lines = [(f"layer {row['layer']}", [total / kept for total in row["received"]]) for row in received]
    if settings.head and run["weights_problem"]:
        heading += f" Not every weight can be shown. {run['weights_problem']}"
    return Shown(heading, lines, [word["form"] for word in columns], page, settings.output)


def _sequence(session: Session, key: Row) -> Row:
    if found := session.rows(SEQUENCE, key):
        return found[0]
    skipped = session.rows("SELECT reason FROM skipped WHERE run = $run AND seq = $seq", key)
    (span,) = session.rows("SELECT min(seq) AS first, max(seq) AS last FROM sequences WHERE run = ?", [key["run"]])
    why = f" It was skipped: {skipped[0]['reason']}." if skipped else ""
    raise AttnwhError(
        f"Run {key['run']} has no sequence {key['seq']}.{why} Its numbers for --seq lie between {span['first']} "
        f"and {span['last']}, and are in the relation `sequences`."
    )


def _heads(session: Session, settings: ShowSettings) -> dict[str, Head]:
    query = "SELECT name, layer, head FROM heads WHERE run = ? ORDER BY layer, head"
    heads = {row["name"]: (row["layer"], row["head"]) for row in session.rows(query, [settings.run])}
    if settings.head is not None and settings.head not in heads:
        raise AttnwhError(
            f"Run {settings.run} has no head {settings.head!r}. Give --head one as layer-head or, from 0, as L7H9: "
            f"from {next(iter(heads))} to {next(reversed(heads))}, among those in the relation `heads`."
        )
    return heads


def _offered(heads: list[str], chosen: str | None, size: int, cells: int) -> list[str]:
    """The heads that fit on a page: all, else the chosen one's layer, else that head alone."""
    if size > LONGEST_PAGE:
        return []
    if len(heads) * cells <= PAGE_CELLS or len(heads) == 1:
        return heads
    if chosen is None:
        return []
    layer = [head for head in heads if head.split("-")[0] == chosen.split("-")[0]]
    return layer if len(layer) * cells <= PAGE_CELLS else [chosen]
