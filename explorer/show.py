"""`attnwh show`: one sequence, as shaded words or as a page."""

import html
from dataclasses import dataclass
from pathlib import Path

from attnwh.explorer import pages, shading
from attnwh.explorer.panels import sequence
from attnwh.explorer.panels.reader import Reader
from attnwh.explorer.settings import ShowSettings
from attnwh.queries.export.paths import ShortPaths, names_document
from attnwh.queries.session import Session
from attnwh.support import AttnwhError, Row, printable

PAGE_CELLS = 3_000_000  # 16 MB
TERMINAL_ROWS = 60
LONGEST_PAGE = 4096  # positions; one head then takes 90 MB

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
    session.begin(only=[settings.run])
    key: Row = {"run": settings.run, "seq": settings.seq}
    run = (reader := Reader(session)).run(settings.run)
    found, heads = sequence.text(reader, **key), list(reader.heads(settings.run))
    if settings.head is not None:
        reader.head(settings.run, settings.head)
    words, first, crosses = found["words"], found["first"], run["stack"] == "cross"
    size, rows, columns = len(words), words[first:], words[: first or None]

    page = None
    offered = _offered(heads, settings.head, size, len(rows) * len(columns)) if run["stored"] != "none" else []
    if offered:
        if names_document(found["meta"]):
            found["meta"] = ShortPaths(session).value("meta", found["meta"])
        weights = sequence.weights(reader, found, offered)
        data = sequence.holding(reader, found, offered, weights) | {"head": settings.head or offered[0]}
        page = pages.render("show", f"{settings.run}, seq {settings.seq}", data)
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
        received = session.rows(RECEIVED, key | {"heads": [settings.head] if settings.head else heads})
        kept = session.rows(ROWS, key)[0]["rows"]
        lines = [(f"layer {row['layer']}", [total / kept for total in row["received"]]) for row in received]
    if settings.head and run["weights_problem"]:
        heading += f" Not every weight can be shown. {run['weights_problem']}"
    return Shown(heading, lines, [word["form"] for word in columns], page, settings.output)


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
