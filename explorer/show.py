"""`attnwh show`: one sequence's attention, as shaded text in a terminal or as an HTML page."""

import html
import math
from dataclasses import dataclass
from pathlib import Path

from attnwh.explorer import media_text, pages, shading
from attnwh.explorer.panels import sequence
from attnwh.explorer.panels.media.page import page_data
from attnwh.explorer.panels.reader import PanelReader
from attnwh.explorer.settings import ShowSettings
from attnwh.queries.session import Session
from attnwh.support import AttnwhError, Row, printable

PAGE_CELLS = 3_100_000  # the most weights that a page with several heads embeds, which is about 16 MB
TERMINAL_ROWS = 60  # a sequence with more rows is summarised in one line for each layer
LONGEST_PAGE = 4096  # positions, if all their rows are kept; one head then takes 90 MB

ROW_COUNT = "SELECT count(DISTINCT idx) AS rows FROM focus WHERE run = $run AND seq = $seq AND top_any IS NOT NULL"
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
    """What `show` returns. It prints as shaded words, and appears as an interactive page in a notebook."""

    _heading: str
    _lines: list[shading.Line]
    _forms: list[str]
    _page: str | None
    path: Path | None
    _drawing: str | None = None  # for a picture or a sound, which is printed in place of shaded words

    def __str__(self) -> str:
        if self.path:
            return printable(f"Wrote {self.path}.")
        return self._drawing or shading.for_terminal(self._heading, self._forms, self._lines)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        if self._page is None and self._drawing:
            return f"<pre>{html.escape(self._drawing)}</pre>"
        if self._page is None:
            return shading.for_notebook(self._heading, self._forms, self._lines)
        style = "width: 100%; height: 800px; border: 0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(self._page)}"></iframe>'


def show(session: Session, settings: ShowSettings) -> Shown:
    session.begin(only=[settings.run])
    key: Row = {"run": settings.run, "seq": settings.seq}
    reader = PanelReader(session)
    run = reader.run(settings.run)
    if run["focus_problem"]:
        raise AttnwhError(run["focus_problem"])
    text = sequence.text(reader, **key, short_paths=True)
    heads = list(reader.heads(settings.run))
    if settings.head is not None:
        reader.head(settings.run, settings.head)  # raises an error if the run has no such head
    if "files" in text:
        return _show_scene(reader, settings, text)
    # In cross-attention, the words from `first` on attend to those before it. Otherwise `first` is 0.
    words, first = text["words"], text["first"]
    rows, columns = [word for word in words if word["kept"]], words[: first or None]

    page = None
    on_page = _heads_that_fit(heads, settings.head, text) if run["stored"] != "none" else []
    if on_page:
        weights = sequence.weights(reader, text, on_page)
        data = sequence.holding(reader, text, on_page, weights) | {"head": settings.head or on_page[0]}
        page = pages.render("show", f"{settings.run}, seq {settings.seq}", data)
    _write(reader, settings, page, text)

    heading = f"{settings.run}, seq {settings.seq}"
    of_target, of_source = (" of the target", " of the source") if run["stack"] == "cross" else ("", "")
    if settings.head and on_page and len(words) - first <= TERMINAL_ROWS:
        heading += f", head {settings.head}: where each word{of_target} attends."
        matrix = weights[on_page.index(settings.head)]
        lines = [(word["form"], row.tolist()) for word, row in zip(rows, matrix, strict=True)]
    else:
        whose = f"head {settings.head}" if settings.head else "mean of each layer's heads"
        heading += f", {whose}: the share of attention that each word{of_source} receives."
        received = session.rows(RECEIVED, key | {"heads": [settings.head] if settings.head else heads})
        row_count = session.rows(ROW_COUNT, key)[0]["rows"]
        lines = [(f"layer {row['layer']}", [total / row_count for total in row["received"]]) for row in received]
    if settings.head and run["weights_problem"]:
        heading += f" Not every weight can be shown. {run['weights_problem']}"
    return Shown(heading, lines, [word["form"] for word in columns], page, settings.output)


def _show_scene(reader: PanelReader, settings: ShowSettings, text: Row) -> Shown:
    run, page = reader.run(settings.run), None
    if run["stored"] != "none" and _one_head_fits(text):
        page = pages.render("show", f"{settings.run}, seq {settings.seq}", page_data(reader, text, settings.head))
    _write(reader, settings, page, text)
    drawing = media_text.drawn(reader, text, reader.head(settings.run, settings.head) if settings.head else None)
    if run["weights_problem"] and (settings.head or run["stored"] == "sparse"):
        drawing += "\n" + printable(f"Not every weight can be shown. {run['weights_problem']}")
    return Shown("", [], [], page, settings.output, drawing)


def _write(reader: PanelReader, settings: ShowSettings, page: str | None, text: Row) -> None:
    """Write the page if -o asks for it, or say why there is none."""
    if settings.output is None:
        return
    if page is None:
        run = reader.run(settings.run)
        too_long = f"Sequence {settings.seq} is too long for a page of all heads. Choose one with --head."
        if not _one_head_fits(text):
            rows, columns = sequence.shape(text)
            too_long = (
                f"Sequence {settings.seq} has {rows:,} rows of {columns:,} positions, and a page holds at most "
                f"{LONGEST_PAGE:,} rows of {LONGEST_PAGE:,}, or as many weights. Query `edges` instead."
            )
        raise AttnwhError(run["weights_problem"] if run["stored"] == "none" else too_long)
    with reader.session.folder.output(settings.output) as file:
        file.write_text(page, encoding="utf-8")


def _one_head_fits(text: Row) -> bool:
    return math.prod(sequence.shape(text)) <= LONGEST_PAGE**2


def _heads_that_fit(heads: list[str], chosen: str | None, text: Row) -> list[str]:
    """The heads to embed in a page: all of them if they fit, or else the chosen head's layer, or else that head."""
    if not _one_head_fits(text):
        return []
    cells = sequence.page_cells(text)
    if len(heads) * cells <= PAGE_CELLS or len(heads) == 1:
        return heads
    if chosen is None:
        return []
    layer = [head for head in heads if head.split("-")[0] == chosen.split("-")[0]]
    return layer if len(layer) * cells <= PAGE_CELLS else [chosen]
