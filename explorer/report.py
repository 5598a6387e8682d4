"""`attnwh report`: one HTML file with the main findings, every figure, and a card for every head."""

from pathlib import Path

from attnwh.analysis.figures import building
from attnwh.analysis.figures.gallery.scope import Scope
from attnwh.analysis.figures.gallery.sections import SECTIONS
from attnwh.explorer import pages
from attnwh.explorer.panels import card, runs
from attnwh.explorer.panels.media.highlights import highlights
from attnwh.explorer.panels.reader import PanelReader
from attnwh.explorer.settings import ReportSettings
from attnwh.queries.export.paths import ShortPaths
from attnwh.queries.kept.for_report import computed_once
from attnwh.queries.session import Session
from attnwh.support import Row, note


def report(session: Session, settings: ReportSettings) -> Path:
    scope, reader = Scope(session, settings), PanelReader(session)
    names = scope.names
    if len(names) > 1:
        choice = "" if settings.run else " To choose fewer, give --run for each."
        note(f"The report covers {len(names):,} runs: {', '.join(names)}.{choice}")
    with session.folder.output(settings.output) as file, computed_once(session, names):
        paths = ShortPaths(session)
        data = {
            "runs": [_summary(reader, run, paths) for run in scope.runs],
            "sections": {
                title: [building.panel(figure, scope) for figure in figures] for title, figures in SECTIONS.items()
            },
            "highlights": pages.packed({run: highlights(reader, scope, run) for run in names}),
            "cards": pages.packed({run: _cards(reader, run, paths) for run in names}),
        }
        file.write_text(pages.render("report", f"Attention in {', '.join(names)}", data), encoding="utf-8")
    return settings.output


def _summary(reader: PanelReader, run: Row, paths: ShortPaths) -> Row:
    shortened = {column: paths.value(column, run[column]) for column in ("model", "corpus")}
    return run | shortened | {"findings": runs.findings(reader, run["run"])["rows"]}


def _cards(reader: PanelReader, run: str, paths: ShortPaths) -> Row:
    """The cards of a run's heads, with any file paths in their examples shortened."""
    cards = card.all_cards(reader, run)
    # An example has only the start of its `meta`, which may end in the middle of a path. So the whole value is fetched,
    # its paths are shortened, and it is then cut to the same length again.
    examples = [row for head in cards["heads"].values() for row in head["examples"]["rows"] if row["meta"]]
    query = "SELECT seq, meta FROM sequences WHERE run = ? AND seq IN (SELECT unnest(?::INTEGER[]))"
    whole = {row["seq"]: row["meta"] for row in reader.session.rows(query, [run, [row["seq"] for row in examples]])}
    for row in examples:
        row["meta"] = paths.value("meta", whole[row["seq"]])[: len(row["meta"])]
    return cards
