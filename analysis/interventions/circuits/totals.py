"""Running totals over a task's pairs, which take no more memory for more pairs, and from which work can resume."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from attnwh.analysis.interventions.circuits.measuring import Measured
from attnwh.analysis.interventions.task import Task
from attnwh.analysis.runs import Means
from attnwh.schema.staging import Stage
from attnwh.support import progress
from attnwh.support.parallel.executor import Advance, Execute

Measure = Callable[[Task, Advance], Iterable[Measured]]


class Totals:
    """The sum of some values as a share of the gap between the clean and the corrupt metric."""

    def __init__(self, docs: dict[int, int], shares: Means | None = None, metrics: Means | None = None) -> None:
        self._docs = docs
        self.shares = shares or Means(docs)
        self.metrics = metrics or Means(docs)  # clean, corrupt, and the gap
        self.halves: list[Any] = [0, 0]  # the values' sums over the even documents, and over the odd

    def part(self, task: Task) -> "Totals":
        seqs = list(task.docs)
        return Totals(task.docs, self.shares.part(seqs), self.metrics.part(seqs))

    def add(self, found: Measured) -> None:
        gap, half = found.clean - found.corrupt, self._docs[found.seq] % 2
        self.shares.add(found.seq, found.values, divisor=gap)
        self.metrics.add(found.seq, [found.clean, found.corrupt, gap])
        self.halves[half] = self.halves[half] + found.values.astype(float)

    def merge(self, part: "Totals") -> None:
        self.shares.merge(part.shares)
        self.metrics.merge(part.metrics)
        self.halves = [ours + theirs for ours, theirs in zip(self.halves, part.halves, strict=True)]

    def state(self) -> dict[str, Any]:
        halves = {"even": self.halves[0], "odd": self.halves[1]}
        return self.shares.state("shares") | self.metrics.state("metrics") | halves

    def restore(self, state: dict[str, Any]) -> None:
        self.shares.restore("shares", state)
        self.metrics.restore("metrics", state)
        self.halves = [state.get("even", 0), state.get("odd", 0)]


def add_up(
    stage: Stage, title: str, pieces: Sequence[tuple[Task, Measure]], execute: Execute, passes: int = 1
) -> Totals:
    """Measure each piece that an earlier attempt has not. Each pair advances the progress bar by so many `passes`."""
    totals = Totals({seq: doc for piece, _ in pieces for seq, doc in piece.docs.items()})
    saved = stage.progress(title.lower())
    totals.restore(saved)
    done = int(saved.get("pieces", 0))
    work = ((totals.part(piece), piece, measure) for piece, measure in pieces[done:])
    remaining = sum(len(piece.docs) for piece, _ in pieces[done:])
    with progress(title, passes * remaining, "pair" if passes == 1 else "pass") as bar:
        for count, part in enumerate(execute(_filled, work, bar.update), done + 1):
            totals.merge(part)
            stage.save_progress(title.lower(), totals.state() | {"pieces": np.array(count)})
    return totals


def _filled(work: tuple[Totals, Task, Measure], advance: Advance) -> Totals:
    totals, task, measure = work
    for found in measure(task, advance):
        totals.add(found)
    return totals
