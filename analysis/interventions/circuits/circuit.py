"""The command: estimate every connection, then confirm the strongest and measure the faithfulness curve."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from more_itertools import chunked

from attnwh.analysis.interventions import task as tasks
from attnwh.analysis.interventions.circuits import rows
from attnwh.analysis.interventions.circuits.measuring import Measured, estimates, with_cuts
from attnwh.analysis.interventions.circuits.totals import Totals, add_up
from attnwh.analysis.interventions.pairing.pairs import pairs
from attnwh.analysis.interventions.settings import CircuitSettings
from attnwh.analysis.interventions.task import Task
from attnwh.analysis.runs import Summary
from attnwh.models.network.network import Network
from attnwh.models.stream import components
from attnwh.models.stream.checking import checked_stream
from attnwh.models.stream.components import Component
from attnwh.models.stream.stream import Stream
from attnwh.queries.session import Session
from attnwh.schema import Run
from attnwh.schema.result_store import digest, storing_parts
from attnwh.support import AttnwhError, Ints
from attnwh.support.executor import Advance, executing

PIECES_IN_PART = 4  # A pair takes dozens of passes, so the work is saved more often than other commands save theirs.


@dataclass(frozen=True)
class Trials:
    """The cuts to try on the documents of one half."""

    confirmed: Ints  # the connections to cut one at a time
    orders: list[Ints]  # all connections, by their estimates on the other half and at random
    sizes: list[int]  # how many of an order's first connections to keep

    @property
    def cuts(self) -> list[Ints]:
        return [*self.confirmed[:, None], *(order[size:] for order in self.orders for size in self.sizes)]


def circuit(session: Session, settings: CircuitSettings) -> Summary:
    run, corrupt = session.folder.run(settings.run), session.folder.run(settings.corrupt_run)
    task = Task(session, run, settings, workers=settings)
    task.require_metric()
    stream = checked_stream(task.network).stream
    chosen = chosen_connections(task.network, stream, settings.senders, settings.receivers)
    paired = pairs(session, task, corrupt, None, in_source=False)
    pieces = _pieces(task.only(paired.lined_up))
    has_both_halves = len({half for _, half in pieces}) == 2
    sizes = _sizes(settings, len(chosen))

    name = f"circuit.{digest(repr((corrupt.name, settings.metric)))}"
    division = digest(repr((paired, [list(piece.docs) for piece, _ in pieces])))
    storing = storing_parts(session.folder, run, name, settings, corrupt, input=division, outlasts_append=True)
    with storing as stage, executing(settings) as execute:
        estimated = add_up(stage, "Estimating", partial(_estimate, corrupt, chosen, settings.steps), pieces, execute)
        found = rows.Findings(settings, stream, chosen, estimated, sizes if has_both_halves else [])
        trials = _trials(found, estimated, settings.seed)
        exact = None
        if passes := len(trials[0].cuts):
            work = [(piece, trials[half]) for piece, half in pieces]
            exact = add_up(stage, "Confirming", partial(_cut, corrupt), work, execute, passes)
        with stage.part("all") as part:
            found.write(session, part, exact)
        paired.store_left_out(stage, corrupt.name, None)
    return found.summary(session, paired)


def chosen_connections(network: Network, stream: Stream, senders: str | None, receivers: str | None) -> Ints:
    """List the connections that --senders and --receivers leave, without those of the heads that a mask has removed."""

    def marked(every: list[Component], text: str | None, flag: str) -> torch.Tensor:
        offered = [each for each in dict.fromkeys(every) if (each.layer, each.head) not in network.removed]
        named = set(components.named(network, text, offered, flag) if text else offered)
        return torch.tensor([each in named for each in every])

    into = marked([receiver.component for receiver in stream.receivers], receivers, "--receivers")
    chosen = np.flatnonzero(stream.connections() & into[:, None] & marked(stream.senders, senders, "--senders"))
    if not len(chosen):
        raise AttnwhError("None of the --senders comes before any of the --receivers. Name later receivers.")
    return chosen


def _sizes(settings: CircuitSettings, connections: int) -> list[int]:
    if settings.sizes == "none":
        return []
    if not settings.sizes:
        return sorted(set(rows.usual_sizes(connections)))
    sizes = sorted(set(map(int, settings.sizes.split(","))))
    if sizes[-1] > connections:
        raise AttnwhError(f"--sizes has {sizes[-1]:,}, and there are only {connections:,} connections. Give fewer.")
    return sizes


def _pieces(task: Task) -> list[tuple[Task, int]]:
    """Split a task into pieces of even or of odd documents, each with its half. A document's pairs stay together."""
    size, by_document = max(1, tasks.PART // PIECES_IN_PART), sorted(task.docs, key=task.docs.__getitem__)
    return [
        (task.only(seqs), half)
        for half in (0, 1)
        for seqs in chunked((seq for seq in by_document if task.docs[seq] % 2 == half), size)
    ]


def _trials(found: rows.Findings, estimated: Totals, seed: int) -> list[Trials]:
    """Return the trials for the even documents, and those for the odd."""
    confirmed, rng, trials = found.chosen[found.confirmed], np.random.default_rng(seed), []
    for other_half in reversed(estimated.halves):
        orders = [found.chosen[rows.strongest_first(other_half)], rng.permutation(found.chosen)] if found.sizes else []
        trials.append(Trials(confirmed, orders, found.sizes))
    return trials


def _estimate(corrupt: Run, chosen: Ints, steps: int, task: Task, half: int, advance: Advance) -> Iterator[Measured]:
    return estimates(task, corrupt, chosen, steps, advance)


def _cut(corrupt: Run, task: Task, trials: Trials, advance: Advance) -> Iterator[Measured]:
    """Measure what each confirmed connection's cut loses of the metric, and then what each circuit keeps."""
    count = len(trials.confirmed)
    for found in with_cuts(task, corrupt, trials.cuts, advance):
        lost, kept = found.clean - found.values[:count], found.values[count:] - found.corrupt
        yield replace(found, values=np.concatenate([lost, kept]))
