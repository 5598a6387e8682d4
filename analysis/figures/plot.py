"""`attnwh plot`: any one figure."""

from attnwh.analysis.figures.figure import Figure, absence, build, format_of
from attnwh.analysis.figures.gallery.scope import Scope
from attnwh.analysis.figures.gallery.sections import FIGURES, SECTIONS
from attnwh.analysis.figures.settings import OF_SEQUENCE, OF_WORDS, PlotSettings
from attnwh.queries.session import Session
from attnwh.support import AttnwhError, unknown


def plot(session: Session, settings: PlotSettings) -> Figure | str:
    if settings.name is None:
        settings.warn_unused(OF_WORDS, OF_SEQUENCE)
        return listing()
    if settings.name not in FIGURES:
        raise unknown("figure", settings.name, FIGURES, "plot")
    if settings.output is not None:
        format_of(settings.output)
    definition, scope = FIGURES[settings.name], Scope(session, settings)
    settings.warn_unused(
        *(need for name, need in (("$forms", OF_WORDS), ("$seq", OF_SEQUENCE)) if name not in definition.sql)
    )
    if (figure := build(definition, scope)) is None:
        reasons, remedy = absence(definition, scope)
        if remedy and "$seq" in definition.sql and settings.seq is not None:
            remedy += f" --seq {settings.seq}"
        why = " ".join(reasons + [f"Try: {remedy}"] * bool(remedy))
        raise AttnwhError(f"There is no data for {definition.name} in {', '.join(scope.names)}. {why}")
    if settings.output is not None:
        figure.save(settings.output)
    return figure


def listing() -> str:
    width = max(map(len, FIGURES))
    return "\n\n".join(
        "\n".join([section, *(f"  {figure.name:{width}}  {figure.title} ({figure.source})" for figure in figures)])
        for section, figures in SECTIONS.items()
    )
