"""`attnwh report`: every figure, and a card for every head, in one file."""

from pathlib import Path

from attnwh.analysis.figures import pages
from attnwh.analysis.figures.cards import cards
from attnwh.analysis.figures.figure import absence, build
from attnwh.analysis.figures.gallery.scope import Scope
from attnwh.analysis.figures.gallery.sections import FIGURES, SECTIONS
from attnwh.analysis.figures.settings import ReportSettings
from attnwh.queries.session import Session


def report(session: Session, settings: ReportSettings) -> Path:
    scope = Scope(session, settings)
    with session.folder.output(settings.output) as file:
        figures = {name: figure for name, definition in FIGURES.items() if (figure := build(definition, scope))}
        specs = {name: figure.spec() | {"title": ""} for name, figure in figures.items()}
        data = {"specs": specs, "cards": [cards(session, run) for run in scope.runs]}
        why = {name: absence(definition, scope) for name, definition in FIGURES.items() if name not in figures}
        page = pages.render("report.html", runs=scope.runs, sections=SECTIONS, figures=figures, absences=why, data=data)
        file.write_text(page, encoding="utf-8")
    return settings.output
