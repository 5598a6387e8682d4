"""The settings of `attnwh plot`, and those that choose the runs and words of any figure."""

from attnwh.support import AttnwhError
from attnwh.support.settings import Need, OptionalFile, Settings, Several, argument, option

FIGURE = Need("the name of a figure, such as `attnwh plot entropy`", lambda settings: settings.name is not None)
OF_WORDS = Need("a figure about chosen words, such as `attnwh plot words`")
OF_SEQUENCE = Need("a figure of one sequence: `attnwh plot layer-points`")
OF_SPANS = Need("a figure about two spans, such as `attnwh plot lookback`")
OF_MASS = Need("`attnwh plot attention-budget`")
MASS = 0.9
BY_PARAMETER = {"$forms": OF_WORDS, "$seq": OF_SEQUENCE, "$src_span": OF_SPANS, "$mass": OF_MASS}
DRAWING = Need(FIGURE.what + ", or --sql", lambda settings: settings.name is not None or settings.sql)


class ScopeSettings(Settings):
    run: Several[str] = option((), "A run to draw. May be repeated. Without it, all runs.")
    form: Several[str] = option((), "A word for the figures about chosen words, as written. May be repeated.")
    seq: int | None = option(None, "The sequence for layer-points. Without it, the first that has them.", ge=0)
    src_span: str | None = option(None, "The span that attends. Without it, the one that comes last.")
    dst_span: str | None = option(None, "The span that is attended to. Without it, the name with the most spans.")
    mass: float | None = option(
        None,
        f"The share for attention-budget. Without it `plot` takes {MASS}, and `report` spares the work.",
        ge=0.001,
        le=1,
    )


class PlotSettings(
    ScopeSettings, run=FIGURE, form=OF_WORDS, seq=OF_SEQUENCE, src_span=OF_SPANS, dst_span=OF_SPANS, mass=OF_MASS
):
    name: str | None = argument("The figure. Without it, list them.", default=None, kw_only=False)
    sql: str | None = option(None, "Or a query: layer, head and a number make a grid, and layer and a number a line.")
    output: OptionalFile = option(None, "The file to write: .svg, .png, .pdf or .html.", short="-o", needs=DRAWING)

    def _check(self) -> None:
        if self.name and self.sql:
            raise AttnwhError("Give the name of a figure or --sql, and not both.")
