"""Each head's nearest heads in another run over the same words, whatever the two models' shapes and tokenizers."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from more_itertools import chunked

from attnwh.analysis.heads import divergence
from attnwh.analysis.heads.divergence import PAIRS_AT_ONCE
from attnwh.analysis.heads.same_words import SameWords, ShardPair
from attnwh.analysis.heads.settings import MatchSettings
from attnwh.analysis.runs import Means, Summary, summary, weights
from attnwh.analysis.runs.means import Estimates
from attnwh.queries.needs import left_out
from attnwh.queries.session import Session
from attnwh.schema import Head, Run
from attnwh.schema.result_store import names, storing
from attnwh.schema.results.analyses import HEAD_MATCHES
from attnwh.support import AttnwhError, Doubles, Ints, Row, counted_as, progress
from attnwh.support.devices import choose_device
from attnwh.support.parallel.executor import Advance, executing

NEAREST = 10  # how many matches are stored for each head
BY_LAYER = """
    SELECT layer, mode(other_layer ORDER BY other_layer) AS commonest_layer, count(*) AS heads,
        count_if(halves_agree) AS halves_agree, avg(jsd) AS jsd, avg(chance_jsd) AS chance_jsd,
        avg(sink_jsd) AS sink_jsd
    FROM head_matches WHERE run = $run AND base_run = $base AND rank = 1 GROUP BY layer ORDER BY layer"""


def match(session: Session, settings: MatchSettings) -> Summary:
    run, base = session.folder.run(settings.run), session.folder.run(settings.base_run)
    _require_comparable(session, run, base)
    heads, base_heads = weights.whole_heads(session, run.name), weights.whole_heads(session, base.name)
    words = SameWords.of(session, run, base)
    with storing(session.folder, run, names.match(base.name), settings, base) as part:
        rows: list[Row] = []
        # For each of the base run's heads, the least JSD from any of this run's heads.
        least = np.full(len(base_heads), np.inf)
        for some, found in _compare(words, heads, base_heads, settings):
            rows += _nearest(some, base_heads, found)
            least = np.minimum(least, found.jsd.min(axis=0))
        least_by_head = dict(zip(base_heads, least, strict=True))
        for row in rows:
            row["mutual"] = bool(row["jsd"] <= least_by_head[row["other_layer"], row["other_head"]])
        part.write_rows(HEAD_MATCHES, (row | {"base_run": base.name, "left_out": words.left_out} for row in rows))
    title = (
        f"{words.why_left_out}Each head's nearest in {base.name}, on {counted_as(len(words.docs), 'sequence')}. "
        "The mean JSD in bits is from that match, from a head taken at random, and from a pure sink:"
    )
    return summary(session, run.name, [HEAD_MATCHES], title, BY_LAYER, base=base.name)


def _require_comparable(session: Session, run: Run, base: Run) -> None:
    for each in (run, base):
        left_out.require_for(session, each.name, HEAD_MATCHES)
    if (run.stack == "cross") != (base.stack == "cross"):
        raise AttnwhError(
            f"Only one of runs {run.name!r} and {base.name!r} has cross-attention. Ingest both with the same --stack."
        )
    if run.causal != base.causal:
        causal, other = (run, base) if run.causal else (base, run)
        raise AttnwhError(
            f"The heads of run {causal.name!r} see only earlier words, and those of {other.name!r} see all, so their "
            "rows cannot be compared. Match two causal models, or two that are not."
        )


@dataclass(frozen=True)
class Divergences:
    """How far some heads are from each of the base run's. The arrays are [head, base head]."""

    jsd: Doubles
    stderr: Doubles
    halves: tuple[Doubles, Doubles] | None  # on every other document, and on the rest. None with one document
    from_sink: Doubles  # [head]
    sequences: int
    documents: float

    @classmethod
    def of(cls, estimates: Estimates, first_share: float) -> "Divergences":
        """Unpack the means of what `_compare_shard` adds. `first_share` of the sequences are in the first half."""
        jsd, in_first = estimates.mean[:, :, :-1]
        halves = (in_first / first_share, (jsd - in_first) / (1 - first_share)) if first_share < 1 else None
        return cls(
            jsd=jsd,
            stderr=estimates.stderr[0, :, :-1],
            halves=halves,
            from_sink=estimates.mean[0, :, -1],  # the sink comes after the base run's heads
            sequences=int(estimates.n.flat[0]),
            documents=float(estimates.documents.flat[0]),
        )


def _compare(
    words: SameWords, heads: list[Head], base_heads: list[Head], settings: MatchSettings
) -> Iterator[tuple[list[Head], Divergences]]:
    """Yield the run's heads, as many at a time as one pass over the weights compares, with their divergences."""
    at_once = max(1, PAIRS_AT_ONCE // len(base_heads))
    passes = list(chunked(heads, at_once))
    shard_pairs = list(words.shard_pairs())
    first_share = len(words.first_half) / len(words.docs)
    with progress("Matching", len(passes) * len(words.docs), "seq") as bar, executing(settings) as execute:
        for some in passes:
            means = Means(words.docs)
            tasks = ((shard_pair, means.part(shard_pair.seqs)) for shard_pair in shard_pairs)
            for of_shard in execute(partial(_compare_shard, some, base_heads, settings.device), tasks, bar.update):
                means.merge(of_shard)
            yield some, Divergences.of(means.result(), first_share)


def _compare_shard(
    heads: list[Head], base_heads: list[Head], device_name: str, task: tuple[ShardPair, Means], advance: Advance
) -> Means:
    """Add each sequence's JSD from the base heads and from a pure sink, and the same again if it is in the first half.

    This may run in a worker.
    """
    shard_pair, means = task
    device = choose_device(device_name)
    means = copy.deepcopy(means)  # the original must stay empty, in case the task is retried
    for seq, rows, ours, theirs in shard_pair.word_cells(heads, base_heads):
        sink = np.zeros_like(theirs[:1])
        sink[:, -rows:] = 1
        jsd = divergence.between(ours, np.concatenate([theirs, sink]), rows, device)
        means.add(seq, [jsd, jsd * (seq in shard_pair.first_half)])
        advance(1)
    return means


def _nearest(heads: list[Head], base_heads: list[Head], found: Divergences) -> Iterator[Row]:
    for at, (layer, head) in enumerate(heads):
        halves = [half[at] for half in found.halves or ()]
        chosen_by_halves = [_nearest_first(half) for half in halves]
        for place, other in enumerate(_nearest_first(found.jsd[at])):
            row = {
                "layer": layer,
                "head": head,
                "other_layer": base_heads[other][0],
                "other_head": base_heads[other][1],
                "rank": place + 1,
                "jsd": found.jsd[at, other],
                "stderr": found.stderr[at, other],
                "chance_jsd": found.jsd[at].mean(),
                "sink_jsd": found.from_sink[at],
                "sequences": found.sequences,
                "documents": found.documents,
            }
            if halves:
                by_first, by_second = (chosen[place] for chosen in chosen_by_halves)
                row["halves_agree"] = bool(by_first == by_second == other)
                row["heldout_jsd"] = (halves[1][by_first] + halves[0][by_second]) / 2
            yield row


def _nearest_first(jsd: Doubles) -> Ints:
    return np.argsort(jsd, kind="stable")[:NEAREST]
