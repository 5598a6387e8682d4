"""Turning a circuit's totals into the rows of `connections` and `circuit_curve`, and into a summary."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.integrate import trapezoid

from attnwh.analysis.interventions.circuits.totals import Totals
from attnwh.analysis.interventions.pairing.pairs import Pairs, gap_lines
from attnwh.analysis.interventions.settings import CircuitSettings
from attnwh.analysis.runs import Summary, summary
from attnwh.models.stream.components import Component
from attnwh.models.stream.stream import Stream
from attnwh.queries.session import Session
from attnwh.schema import PartWriter
from attnwh.schema.intervention_results import CIRCUIT_CURVE, CONNECTIONS
from attnwh.support import AttnwhError, Doubles, Ints, Row

PER_THOUSAND = [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000]  # the usual sizes of a curve, from Mueller et al. (2025)
OWN = "run = $run AND corrupt_run = $corrupt_run AND metric = $metric"
STRONGEST = f"""
    SELECT sender, receiver, input, estimate, effect AS confirmed_effect, effect_ci_low, effect_ci_high
    FROM connections WHERE {OWN} AND rank <= 10 ORDER BY rank"""
CURVE = f"SELECT size, faithfulness, ci_low, ci_high, random FROM circuit_curve WHERE {OWN} ORDER BY size"
NO_CURVE = (
    "There is no faithfulness curve. Its connections are chosen on the odd documents and scored on the even, and the "
    "reverse, so it needs both. Ingest more documents, or raise --limit."
)


def usual_sizes(connections: int) -> list[int]:
    return [connections * each // 1000 for each in PER_THOUSAND]


def strongest_first(estimates: Doubles) -> Ints:
    return np.argsort(-np.abs(estimates), kind="stable")


class Findings:
    """The estimates of the `chosen` connections, and the `sizes` at which the curve is measured."""

    def __init__(
        self, settings: CircuitSettings, stream: Stream, chosen: Ints, estimated: Totals, sizes: list[int]
    ) -> None:
        self.settings, self.stream, self.chosen, self.sizes = settings, stream, chosen, sizes
        self.estimates, self.metrics = estimated.shares.result(), estimated.metrics.result()
        if not self.metrics.mean[2]:
            raise AttnwhError(
                f"The clean and corrupt inputs have the same mean {settings.metric}, so there is no difference for a "
                "circuit to explain. Make the corrupt inputs differ in the part that decides the answer."
            )
        self.ranked = strongest_first(self.estimates.mean)  # as places in `chosen`
        self.confirmed = self.ranked[: settings.confirm]
        self.distance = np.nan

    def _common(self, session: Session) -> Row:
        """Return the columns that are the same in every row."""
        (clean, corrupt, gap), documents = self.metrics.mean, float(self.metrics.documents[0])
        stderr = None if np.isnan(self.metrics.stderr[2]) else float(self.metrics.stderr[2])
        query = "SELECT internal.is_meaningful(?, ?, ?::DOUBLE, ?) AS meaningful"
        (row,) = session.rows(query, [self.settings.metric, float(gap), stderr, documents])
        keys = {name: getattr(self.settings, name) for name in ("corrupt_run", "metric", "steps")}
        sample = {"sequences": int(self.metrics.n[0]), "documents": documents}
        return row | keys | sample | {"clean_metric": clean, "corrupt_metric": corrupt}

    def write(self, session: Session, part: PartWriter, exact: Totals | None) -> None:
        """`exact` has the effect of each confirmed connection, then the curve, and then the random curve."""
        common, count = self._common(session), len(self.confirmed)
        measured = np.stack([(found := exact.shares.result()).mean, found.stderr]) if exact else np.empty((2, 0))
        effects = np.pad(measured[:, :count], [(0, 0), (0, len(self.chosen) - count)], constant_values=np.nan)
        receivers, senders = np.divmod(self.chosen[self.ranked], len(self.stream.senders))
        sender, sender_layer, sender_head = _columns(self.stream.senders, senders)
        receiver, layer, head = _columns([each.component for each in self.stream.receivers], receivers)
        rank = np.arange(1, len(self.chosen) + 1)
        part.write_columns(
            CONNECTIONS,
            sender=sender,
            receiver=receiver,
            input=np.array([each.input for each in self.stream.receivers], object)[receivers],
            sender_layer=sender_layer,
            sender_head=sender_head,
            layer=layer,
            head=head,
            rank=rank,
            estimate=self.estimates.mean[self.ranked],
            stderr=self.estimates.stderr[self.ranked],
            confirmed=rank <= count,
            effect=effects[0],
            effect_stderr=effects[1],
            **{name: np.array(value, object) for name, value in common.items()},
        )
        if self.sizes:
            curve, random = np.split(measured[:, count:], 2, axis=1)
            self._write_curve(part, curve, random, common)

    def _write_curve(self, part: PartWriter, curve: Doubles, random: Doubles, common: Row) -> None:
        if not self.settings.sizes:
            faithfulness = curve[0, [self.sizes.index(size) for size in usual_sizes(len(self.chosen))]]
            self.distance = trapezoid(np.abs(1 - faithfulness), np.array(PER_THOUSAND) / 1000)
        part.write_columns(
            CIRCUIT_CURVE,
            size=np.array(self.sizes),
            share=np.array(self.sizes) / len(self.chosen),
            faithfulness=curve[0],
            stderr=curve[1],
            random=random[0],
            random_stderr=random[1],
            distance=self.distance,
            **{name: np.array(value, object) for name, value in common.items()},
        )

    def summary(self, session: Session, paired: Pairs) -> Summary:
        run, keys = self.settings.run, {"corrupt_run": self.settings.corrupt_run, "metric": self.settings.metric}
        lines = gap_lines(self.settings.metric, self._common(session)) + paired.left_out_lines()
        lines.append(
            f"Estimated {len(self.chosen):,} connections, and confirmed the strongest {len(self.confirmed):,}. "
            "An estimate can be far off, so go by the confirmed effect:"
        )
        strongest = summary(session, run, [CONNECTIONS], "\n".join(lines), STRONGEST, **keys)
        if self.settings.sizes == "none":
            return strongest
        if not self.sizes:
            return replace(strongest, text=f"{strongest.text.rstrip()}\n{NO_CURVE}")
        distance = "" if np.isnan(self.distance) else f" The circuit distance is {self.distance:.3f}."
        title = (
            f"{strongest.text.rstrip()}\n\nThe share of the difference that so many connections keep by themselves, "
            f"on other documents than those that chose them.{distance}"
        )
        return summary(session, run, [CONNECTIONS, CIRCUIT_CURVE], title, CURVE, **keys)


def _columns(components: list[Component], places: Ints) -> tuple[Any, Any, Any]:
    """Return the name, the layer and the head of the components at these places."""
    layers, heads = np.array([(each.layer, each.head) for each in components], float).T
    return np.array([each.name for each in components], object)[places], layers[places], heads[places]
