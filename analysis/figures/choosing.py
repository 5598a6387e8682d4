"""Finding the figure that `attnwh plot` asks for, by its name or from a query."""

from dataclasses import replace
from typing import get_args

from attnwh.analysis.figures import own_query
from attnwh.analysis.figures.building import build, why_no_data
from attnwh.analysis.figures.figure import Figure
from attnwh.analysis.figures.gallery import many_runs
from attnwh.analysis.figures.gallery.definition import Definition
from attnwh.analysis.figures.gallery.scope import Scope
from attnwh.analysis.figures.gallery.sections import FIGURES, SECTIONS
from attnwh.analysis.figures.settings import BY_PARAMETER, MASS, OF_METRIC, PlotSettings
from attnwh.analysis.interventions.settings import Metric
from attnwh.queries.session import Session
from attnwh.support import AttnwhError, unknown

PAIR_METRICS = get_args(Metric)


def by_name(name: str) -> Definition:
    if name not in FIGURES:
        raise unknown("figure", name, FIGURES, "plot")
    return FIGURES[name]


def check(settings: PlotSettings) -> None:
    """Refuse an unknown figure, and warn of options that the figure does not use."""
    sql = "" if settings.name is None else by_name(settings.name).sql
    settings.warn_unused(*(need for name, need in BY_PARAMETER.items() if name not in sql))
    if "$metric" in sql and settings.metric not in (None, *PAIR_METRICS):
        raise AttnwhError(f"--metric {settings.metric} is not one of {', '.join(PAIR_METRICS)}. Choose one of those.")
    if "$metric" not in sql and settings.name != "trajectory":
        settings.warn_unused(OF_METRIC)


def figure(session: Session, settings: PlotSettings) -> Figure:
    return _named(session, definition_of(settings), settings) if settings.name else own_query.figure(session, settings)


def definition_of(settings: PlotSettings) -> Definition:
    if settings.name == "trajectory":
        metric = settings.metric or many_runs.DEFAULT_METRIC
        return many_runs.trajectory(metric, log_x=settings.log_x, log_y=settings.log_y)
    return by_name(str(settings.name))


def _named(session: Session, definition: Definition, settings: PlotSettings) -> Figure:
    scope = Scope(session, replace(settings, mass=settings.mass or MASS))
    figure = build(definition, scope)
    if figure is None:
        reasons = " ".join(why_no_data(definition, scope))
        raise AttnwhError(f"There is no data for {definition.name} in {', '.join(scope.names)}. {reasons}")
    return figure


def listing() -> str:
    """List the figures by section, as `attnwh plot` does without a name."""
    width = max(map(len, FIGURES))
    return "\n\n".join(
        "\n".join([section, *(f"  {figure.name:{width}}  {figure.title} ({figure.citation})" for figure in figures)])
        for section, figures in SECTIONS.items()
    )
