"""Scoring a probe on the held-out sentences, beside right-branching."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csgraph
from torch import Tensor

from attnwh.analysis.probes.parsing.probes import in_batches
from attnwh.analysis.probes.parsing.sentences import Group, Sentence
from attnwh.analysis.runs.means import pooled
from attnwh.support import Row

Scorer = Callable[[Group], Tensor]


class Scores:
    """Collects the rows of `parse_probe` and `parse_predictions`."""

    def __init__(self, groups: list[Group], docs: dict[int, int]) -> None:
        self.batches, self.docs = in_batches(groups), docs
        self.rows: list[Row] = []
        self.predictions: list[Row] = []

    def parents(self, probe: str, predict: Scorer) -> None:
        """Score a probe that picks each word's parent, by UAS. Roots count, and punctuation does not."""
        counts = []
        for sentence, guesses in self._each(predict):
            right, next_right = guesses == sentence.gold, _next_words(len(guesses)).numpy() == sentence.gold
            counts.append(
                (sentence.seq, [right[sentence.scored].sum(), next_right[sentence.scored].sum()], sum(sentence.scored))
            )
            numbers, key = [0, *sentence.numbers], {"probe": probe, "seq": sentence.seq}
            self.predictions += [
                key | {"idx": sentence.idx[at], "predicted_word": numbers[guesses[at]], "correct": bool(right[at])}
                for at in np.flatnonzero(sentence.scored)
            ]
        self._add(probe, "uas", counts)

    def right_branching(self) -> None:
        self.parents("right-branching", lambda group: _next_words(group.gold.shape[1]).expand_as(group.gold))

    def trees(self, probe: str, distances: Scorer, layer: int) -> None:
        """Score distances by the UUAS of their minimum spanning tree, punctuation aside. The baseline is a chain."""
        counts = []
        for sentence, found in self._each(distances):
            kept = np.flatnonzero(sentence.scored)
            gold = {frozenset((word, sentence.gold[word] - 1)) for word in kept if sentence.gold[word] - 1 in kept}
            if gold:
                lengths = found[np.ix_(kept, kept)].astype(float)
                tree = csgraph.minimum_spanning_tree(np.triu(lengths - lengths.min() + 1, 1)).nonzero()  # 0 is no edge
                arcs = [zip(kept[tree[0]], kept[tree[1]], strict=True), pairwise(kept)]
                counts.append(
                    (sentence.seq, [len(gold.intersection(map(frozenset, each))) for each in arcs], len(gold))
                )
        self._add(probe, "uuas", counts, layer)

    def _each(self, scorer: Scorer) -> Iterator[tuple[Sentence, NDArray[Any]]]:
        for group in self.batches:
            with torch.no_grad():
                found = scorer(group).numpy()
            yield from zip(group.sentences, found, strict=True)

    def _add(self, probe: str, metric: str, counts: list[tuple[int, list[Any], int]], layer: int | None = None) -> None:
        if not any(n for _, _, n in counts):
            return
        found = pooled([(self.docs[seq], hits, n) for seq, hits, n in counts])
        score, baseline = found.mean
        self.rows.append(
            {"probe": probe, "layer": layer, metric: score, "baseline": baseline}
            | {"stderr": found.stderr[0], "n": int(found.n[0]), "documents": found.documents[0]}
        )


def _next_words(m: int) -> Tensor:
    """The right-branching parents of m words. The last, which has no next, goes to ROOT."""
    return torch.arange(2, m + 2) % (m + 1)
