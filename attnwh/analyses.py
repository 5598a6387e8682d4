"""`warehouse.analyze`. Each method imports its analysis when it is called, so that querying stays light."""

from attnwh.analysis import options as o
from attnwh.analysis.runs.summary import Summary
from attnwh.ingest.options import RunOptions
from attnwh.operation import takes
from attnwh.queries.session import Session


class Analyses:
    """Compute what SQL should not, and store it as tables of the run."""

    def __init__(self, session: Session) -> None:
        self._session = session

    @takes(RunOptions)
    def variability(self, options: RunOptions) -> Summary:
        """How much each head's pattern depends on the input."""
        from attnwh.analysis.heads.variability import variability

        return variability(self._session, options)

    @takes(o.SimilarityOptions)
    def similarity(self, options: o.SimilarityOptions) -> Summary:
        """JSD and cosine between all heads, their map, and clustering by layer."""
        from attnwh.analysis.heads.similarity import similarity

        return similarity(self._session, options)

    @takes(o.ChangeOptions)
    def change(self, options: o.ChangeOptions) -> Summary:
        """How each head differs from itself in another run over the same words."""
        from attnwh.analysis.heads.change import change

        return change(self._session, options)

    @takes(o.ParseOptions)
    def parse(self, options: o.ParseOptions) -> Summary:
        """Train and score parsing probes."""
        from attnwh.analysis.probes.parsing.parse import parse

        return parse(self._session, options)

    @takes(RunOptions)
    def coref(self, options: RunOptions) -> Summary:
        """How well each head picks a mention's antecedent."""
        from attnwh.analysis.probes.coref import coref

        return coref(self._session, options)

    @takes(o.TaskOptions)
    def saliency(self, options: o.TaskOptions) -> Summary:
        """Gradient importance of [SEP], punctuation and other words, by layer."""
        from attnwh.analysis.interventions.saliency import saliency

        return saliency(self._session, options)

    @takes(o.LayersOptions)
    def layers(self, options: o.LayersOptions) -> Summary:
        """Follow a question's words through the layers, in pictures and figures."""
        from attnwh.analysis.probes.layers import layers

        return layers(self._session, options)

    @takes(o.EdgeProbeOptions)
    def edge_probe(self, options: o.EdgeProbeOptions) -> Summary:
        """Train a small MLP on each layer's span vectors."""
        from attnwh.analysis.probes.edge_probe import edge_probe

        return edge_probe(self._session, options)
