"""`attnwh plot`: any one figure."""

from attnwh.analysis.figures.figure import Figure, build, format_of, refusals
from attnwh.analysis.figures.gallery.scope import Scope
from attnwh.analysis.figures.gallery.sections import FIGURES, SECTIONS
from attnwh.analysis.figures.settings import PlotOptions
from attnwh.queries.session import Session
from attnwh.support.errors import AttnwhError, did_you_mean

__all__ = ["Figure", "listing", "plot"]


def plot(session: Session, options: PlotOptions) -> Figure | str:
    if options.name is None:
        return listing()
    if options.name not in FIGURES:
        hint = did_you_mean(options.name, FIGURES) or " `attnwh plot` lists them."
        raise AttnwhError(f"There is no figure {options.name!r}.{hint}")
    if options.output is not None:
        format_of(options.output)
    definition, scope = FIGURES[options.name], Scope(session, options)
    if (figure := build(definition, scope)) is None:
        remedy = definition.remedy(scope.names[-1])
        if "$seq" in definition.sql and options.seq is not None:
            remedy += f" --seq {options.seq}"
        why = " ".join(refusals(definition, scope)) or f"Try: {remedy}"
        raise AttnwhError(f"There is no data for {definition.name} in {', '.join(scope.names)}. {why}")
    if options.output is not None:
        figure.save(options.output)
    return figure


def listing() -> str:
    width = max(map(len, FIGURES))
    return "\n\n".join(
        "\n".join([section, *(f"  {figure.name:{width}}  {figure.title} ({figure.source})" for figure in figures)])
        for section, figures in SECTIONS.items()
    )
