"""The settings of `attnwh plot`, and those that choose the runs and words of any figure."""

from typing import Literal

from attnwh.support import AttnwhError
from attnwh.support.settings import Need, OptionalFile, Settings, Several, argument, option

FIGURE = Need("the name of a figure, such as `attnwh plot entropy`", lambda settings: settings.name is not None)
OF_WORDS = Need("a figure about chosen words, such as `attnwh plot words`")
OF_SEQUENCE = Need("a figure of one sequence: `attnwh plot layer-points`")
OF_SPANS = Need("a figure about two spans, such as `attnwh plot lookback`")
OF_MASS = Need("`attnwh plot attention-budget`")
OF_PAIRS = Need("one of the figures patching, circuit and faithfulness")
OF_PATCH = Need("`attnwh plot patching`")
OF_CIRCUIT = Need("`attnwh plot circuit`")
OF_FIT = Need("one of the figures fit-weights and fit-roc")
SIZE = 50  # how many connections the figure circuit draws by default
MASS = 0.9  # the default of --mass in `plot`
# An option is used only if the figure's query has its parameter.
BY_PARAMETER = {
    **{"$forms": OF_WORDS, "$seq": OF_SEQUENCE, "$src_span": OF_SPANS, "$mass": OF_MASS},
    **{"$corrupt_run": OF_PAIRS, "$part": OF_PATCH, "$size": OF_CIRCUIT, "$fit": OF_FIT},
}
# The options that choose among results.
CHOOSERS = ("corrupt_run", "metric", "part", "method", "direction", "at", "fit")
DRAWING = Need(FIGURE.what + ", or --sql", lambda settings: settings.name is not None or settings.sql)


class ScopeSettings(Settings):
    run: Several[str] = option((), "A run to draw. May be repeated. By default, all runs are drawn.")
    form: Several[str] = option(
        (), "A word, as the text spells it, for the figures about chosen words. May be repeated."
    )
    seq: int | None = option(
        None, "The sequence for the figure layer-points. By default, the first that `analyze layers` drew.", ge=0
    )
    src_span: str | None = option(
        None,
        "The name of the spans that attend, in figures about two spans. "
        "By default, the name that comes last in the text.",
    )
    dst_span: str | None = option(
        None, "The name of the spans that are attended to. By default, the name with the most spans."
    )
    mass: float | None = option(
        None,
        f"The share of attention to cover in the figure attention-budget. By default, `plot` uses {MASS}, "
        "and `report` leaves that figure out.",
        ge=0.001,
        le=1,
    )


class PlotSettings(
    ScopeSettings, run=FIGURE, form=OF_WORDS, seq=OF_SEQUENCE, src_span=OF_SPANS, dst_span=OF_SPANS, mass=OF_MASS
):
    name: str | None = argument(
        "The name of the figure. Leave it out to list the figures.", default=None, kw_only=False
    )
    sql: str | None = option(
        None,
        "Draw this query instead of a named figure. The columns layer, head and a number make a grid of heads. "
        "The columns layer and a number make a line.",
    )
    output: OptionalFile = option(None, "The file to write: .svg, .png, .pdf or .html.", short="-o", needs=DRAWING)
    corrupt_run: str | None = option(None, "Draw only the patches or circuits against this run.", needs=OF_PAIRS)
    metric: Literal["margin", "probability", "kl"] | None = option(
        None, "Draw only the patches or circuits with this metric.", needs=OF_PAIRS
    )
    part: Literal["output", "query", "key", "value", "pattern"] | None = option(
        None, "Draw only the patches of this part.", needs=OF_PATCH
    )
    method: Literal["exact", "gradient"] | None = option(None, "Draw only the patches by this method.", needs=OF_PATCH)
    direction: Literal["restore", "break"] | None = option(
        None, "Draw only the patches in this direction.", needs=OF_PATCH
    )
    at: str | None = option(
        None, "Draw only the patches at this span or, with *, those at every position.", needs=OF_PATCH
    )
    fit: str | None = option(None, "Draw only the fit of this name.", needs=OF_FIT)
    size: int = option(SIZE, "Draw this many of a circuit's strongest connections.", ge=1, le=500, needs=OF_CIRCUIT)

    def _check(self) -> None:
        if self.name and self.sql:
            raise AttnwhError("Give the name of a figure or --sql, not both.")
