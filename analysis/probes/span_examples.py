"""Builds the examples for edge probing. In every task, an example is one or two spans of a sequence and a label."""

import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from attnwh.analysis.probes.mentions import mentions
from attnwh.analysis.probes.settings import EdgeProbeSettings
from attnwh.analysis.runs import by_sequence
from attnwh.ingest.corpus.records import FACT, OTHER_SENTENCE, QUESTION
from attnwh.queries.session import Session
from attnwh.schema import Run
from attnwh.support import Row, counted_as, note

SPAN_NAMES = {"entities": ("entity", None), "relations": ("e1", "e2")}


@dataclass(frozen=True)
class Example:
    spans: tuple[list[int], ...]  # each span's positions
    label: str


def sequences(session: Session, run: Run, *columns: str) -> Iterator[tuple[int, list[Row], list[Row]]]:
    """Yield each seq with its words and its spans. A span gets the key `idx`, with the positions that it overlaps."""
    spans = defaultdict(list)
    for span in session.rows("FROM spans WHERE run = ? ORDER BY seq, char_start, char_end, name", [run.name]):
        spans[span["seq"]].append(span)
    for seq, words in by_sequence(run, "char_start", "char_end", *columns):
        with_tokens = [word for word in words if word["idx"] is not None]
        for span in spans[seq]:
            span["idx"] = [
                w["idx"]
                for w in with_tokens
                if w["char_start"] < span["char_end"] and span["char_start"] < w["char_end"]
            ]
        yield seq, words, spans.pop(seq)


def examples(session: Session, run: Run, settings: EdgeProbeSettings) -> dict[int, list[Example]]:
    """A task's examples, by seq. Those without a label, or with a span that was truncated away, are only counted."""
    labels = {
        row["seq"]: row["label"] for row in session.rows("SELECT seq, label FROM sequences WHERE run = ?", [run.name])
    }
    found = {}
    unusable = 0
    for seq, words, spans in sequences(session, run, "misc"):
        if settings.task == "coreference":
            candidates = _coreference_examples(words, random.Random(f"{settings.seed} {seq}"))
        elif settings.task == "supporting-facts":
            pairs = product(named(spans, QUESTION), named(spans, FACT) + named(spans, OTHER_SENTENCE))
            candidates = [Example((question["idx"], sentence["idx"]), sentence["name"]) for question, sentence in pairs]
        elif settings.task == "question-type":
            candidates = [Example((positions(words),), labels[seq])]
        else:
            names = SPAN_NAMES.get(settings.task or "", (settings.span, settings.second_span))
            groups = product(*(named(spans, name) for name in names if name))
            candidates = [
                Example(tuple(span["idx"] for span in group), group[0]["label"] or labels[seq]) for group in groups
            ]
        found[seq] = [example for example in candidates if example.label is not None and all(example.spans)]
        unusable += len(candidates) - len(found[seq])
    if unusable:
        note(f"The probe leaves out {counted_as(unusable, 'unlabelled or truncated example')} of run {run.name!r}.")
    return {seq: usable for seq, usable in found.items() if usable}


def named(spans: list[Row], name: str) -> list[Row]:
    return [span for span in spans if span["name"] == name]


def positions(words: list[Row]) -> list[int]:
    return [word["idx"] for word in words if word["idx"] is not None]


def _coreference_examples(words: list[Row], rng: random.Random) -> list[Example]:
    """Pair each mention with a random earlier mention of the same entity, and with one of a different entity.

    A mention that lacks either kind gives no example, so that the two labels stay balanced.
    """
    found = []
    all_mentions = mentions([word["misc"] for word in words])
    for mention in all_mentions:
        earlier = [other for other in all_mentions if other.last < mention.first]
        same = [other for other in earlier if other.entity == mention.entity]
        different = [other for other in earlier if other.entity != mention.entity]
        if same and different:
            for label, candidates in (("same", same), ("different", different)):
                pair = (rng.choice(candidates), mention)
                found.append(Example(tuple(positions(words[m.first : m.last + 1]) for m in pair), label))
    return found
