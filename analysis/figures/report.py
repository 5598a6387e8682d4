"""`attnwh report`: a few findings, every figure, and a card for every head, in one file."""

from pathlib import Path

from attnwh.analysis.figures import building, pages
from attnwh.analysis.figures.gallery.scope import Scope
from attnwh.analysis.figures.gallery.sections import SECTIONS
from attnwh.analysis.figures.panels import card, runs
from attnwh.analysis.figures.panels.reader import Reader
from attnwh.analysis.figures.settings import ReportSettings
from attnwh.queries.session import Session


def report(session: Session, settings: ReportSettings) -> Path:
    scope, reader = Scope(session, settings), Reader(session)
    with session.folder.output(settings.output) as file:
        data = {
            "runs": [run | {"findings": runs.findings(reader, run["run"])["rows"]} for run in scope.runs],
            "sections": {title: [building.panel(each, scope) for each in own] for title, own in SECTIONS.items()},
            "cards": pages.packed({run: card.all_cards(reader, run) for run in scope.names}),
        }
        file.write_text(pages.render("report", f"Attention in {', '.join(scope.names)}", data), encoding="utf-8")
    return settings.output
