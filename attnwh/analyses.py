"""`warehouse.analyze`. Each method imports its analysis when it is called, so that querying stays light."""

from attnwh.analysis import options as o
from attnwh.analysis.summary import Summary
from attnwh.operation import takes
from attnwh.queries.session import Session


class Analyses:
    """Compute what SQL should not, and store it as tables of the run."""

    def __init__(self, session: Session) -> None:
        self._session = session

    @takes(o.VariabilityOptions)
    def variability(self, options: o.VariabilityOptions) -> Summary:
        """How much each head's pattern depends on the input."""
        from attnwh.analysis.variability import variability

        return variability(self._session, options)
