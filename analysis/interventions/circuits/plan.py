"""Which connections a circuit considers, and which it cuts. A connection is its place in the stream's matrix."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from attnwh.analysis.interventions.settings import CircuitSettings
from attnwh.models.network.network import Network
from attnwh.models.stream import components
from attnwh.models.stream.components import Component
from attnwh.models.stream.stream import Stream
from attnwh.support import AttnwhError, Doubles, Ints

PER_THOUSAND = [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000]  # the usual sizes of a curve, from Mueller et al. (2025)


@dataclass(frozen=True)
class Plan:
    stream: Stream
    chosen: Ints  # the connections that --senders and --receivers leave
    intact: int  # how many others there are, which are never cut
    sizes: list[int]  # at which to measure the curve

    @classmethod
    def of(cls, network: Network, stream: Stream, settings: CircuitSettings) -> Self:
        chosen = _connections(network, stream, settings.senders, settings.receivers)
        if not len(chosen):
            raise AttnwhError("None of the --senders comes before any of the --receivers. Name later receivers.")
        intact = len(_connections(network, stream, None, None)) - len(chosen)
        return cls(stream, chosen, intact, _sizes(settings.sizes, len(chosen)))


@dataclass(frozen=True)
class Cuts:
    """The cuts to try on the documents of one half."""

    confirmed: Ints  # the connections to cut one at a time
    orders: list[Ints]  # all connections, by their estimates on the other half and at random
    sizes: list[int]  # how many of an order's first connections to keep

    def listed(self) -> list[Ints]:
        """List each confirmed connection, then what the curve cuts at each size, and then what the random one does."""
        return [*self.confirmed[:, None], *(order[size:] for order in self.orders for size in self.sizes)]


def usual_sizes(connections: int) -> list[int]:
    return [connections * each // 1000 for each in PER_THOUSAND]


def strongest_first(estimates: Doubles) -> Ints:
    return np.argsort(-np.abs(estimates), kind="stable")


def _connections(network: Network, stream: Stream, senders: str | None, receivers: str | None) -> Ints:
    """List the connections between these components, without those of the heads that a mask has removed."""

    def marked(every: list[Component], text: str | None, flag: str) -> torch.Tensor:
        offered = [each for each in dict.fromkeys(every) if (each.layer, each.head) not in network.removed]
        named = set(components.named(network, text, offered, flag) if text else offered)
        return torch.tensor([each in named for each in every])

    into = marked([receiver.component for receiver in stream.receivers], receivers, "--receivers")
    return np.flatnonzero(stream.connections() & into[:, None] & marked(stream.senders, senders, "--senders"))


def _sizes(given: str | None, connections: int) -> list[int]:
    if given == "none":
        return []
    if not given:
        return sorted(set(usual_sizes(connections)))
    sizes = sorted(set(map(int, given.split(","))))
    if sizes[-1] > connections:
        raise AttnwhError(f"--sizes has {sizes[-1]:,}, and there are only {connections:,} connections. Give fewer.")
    return sizes
