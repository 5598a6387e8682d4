"""The report's figures, one at a time."""

from attnwh.analysis.figures import building, figure
from attnwh.analysis.figures.gallery.scope import Scope
from attnwh.analysis.figures.gallery.sections import FIGURES, SECTIONS
from attnwh.analysis.figures.settings import MASS, ScopeSettings
from attnwh.explorer.panels.reader import PanelReader
from attnwh.support import Row, unknown


def figures(reader: PanelReader) -> Row:
    return {title: list(map(figure.described, own)) for title, own in SECTIONS.items()}


def drawn(reader: PanelReader, run: str, name: str, other: str | None = None) -> Row:
    if name not in FIGURES:
        raise unknown("figure", name, FIGURES, "plot")
    runs, series = [run, other] if other else [run], []
    if name == "trajectory":  # which is of the runs' whole series
        query = "SELECT DISTINCT series FROM runs WHERE run IN ? AND series IS NOT NULL ORDER BY series"
        series = [row["series"] for row in reader.session.rows(query, [runs])]
    settings = ScopeSettings(run=tuple(runs), series=tuple(series), mass=MASS)
    return building.panel(FIGURES[name], Scope(reader.session, settings))
