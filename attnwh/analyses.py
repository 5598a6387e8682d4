"""`warehouse.analyze`. Each method imports its analysis when it is called, so that querying stays light."""

from collections.abc import Callable

from attnwh import options
from attnwh.analysis.heads.settings import ChangeSettings, SimilaritySettings
from attnwh.analysis.probes.settings import EdgeProbeSettings, LayersSettings, ParseSettings
from attnwh.analysis.runs import FirstSequences, ReplaySettings, RunSubset, Summary
from attnwh.changed_runs import reads_runs
from attnwh.operation import takes
from attnwh.queries.session import Session
from attnwh.schema import Folder
from attnwh.support.settings import OnRun, WorkerSettings


class Analyses:
    """Compute what SQL should not, and store it as tables of the run."""

    def __init__(self, session: Callable[[], Session]) -> None:
        self._session = session

    @property
    def _folder(self) -> Folder:
        return self._session().folder

    @takes(OnRun)
    @reads_runs
    def views(self, given: OnRun) -> Summary:
        """Keep the rows of the slow standard views, as a large ingest does by itself."""
        from attnwh.queries.kept.keeping import keep_views

        return Summary(given.run, tuple(keep_views(self._session(), given)), "These views now answer at once.")

    @takes(OnRun)
    @reads_runs
    def variability(self, given: OnRun) -> Summary:
        """How much each head's pattern depends on the input."""
        from attnwh.analysis.heads.variability import variability

        return variability(self._session(), given)

    @takes(options.Similarity)
    @reads_runs
    def similarity(self, given: options.Similarity) -> Summary:
        """JSD and cosine between all heads, their map, and clustering by layer."""
        from attnwh.analysis.heads.similarity import similarity

        return similarity(self._session(), given.only(SimilaritySettings), given.only(WorkerSettings))

    @takes(ChangeSettings)
    @reads_runs
    def change(self, given: ChangeSettings) -> Summary:
        """How each head differs from itself in another run over the same words."""
        from attnwh.analysis.heads.change import change

        return change(self._session(), given)

    @takes(options.Parse)
    @reads_runs
    def parse(self, given: options.Parse) -> Summary:
        """Train and score parsing probes."""
        from attnwh.analysis.probes.parsing.parse import parse

        return parse(self._session(), given.only(ParseSettings), given.only(ReplaySettings))

    @takes(OnRun)
    @reads_runs
    def coref(self, given: OnRun) -> Summary:
        """How well each head picks a mention's antecedent."""
        from attnwh.analysis.probes.coref import coref

        return coref(self._session(), given)

    @takes(options.Saliency)
    @reads_runs
    def saliency(self, given: options.Saliency) -> Summary:
        """Gradient importance of [SEP], punctuation and other words, by layer."""
        from attnwh.analysis.interventions.saliency import saliency

        return saliency(self._session(), given.only(RunSubset), given.only(ReplaySettings))

    @takes(options.Direct)
    @reads_runs
    def direct(self, given: options.Direct) -> Summary:
        """What each head writes straight into the answer's logit, against the foil's."""
        from attnwh.analysis.interventions.direct import direct

        return direct(self._session(), given.only(FirstSequences), given.only(ReplaySettings))

    @takes(options.Layers)
    @reads_runs
    def layers(self, given: options.Layers) -> Summary:
        """Follow a question's words through the layers, in pictures and figures."""
        from attnwh.analysis.probes.layers import layers

        return layers(self._session(), given.only(LayersSettings), given.only(ReplaySettings))

    @takes(options.EdgeProbe)
    @reads_runs
    def edge_probe(self, given: options.EdgeProbe) -> Summary:
        """Train a small MLP on each layer's span vectors."""
        from attnwh.analysis.probes.edge_probe import edge_probe

        return edge_probe(self._session(), given.only(EdgeProbeSettings), given.only(ReplaySettings))
