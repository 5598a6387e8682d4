"""The edge-probing tasks. Each is the same thing: one or two spans of a sequence, and a label."""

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
from attnwh.support import Row

NAMED = {"entities": ("entity", None), "relations": ("e1", "e2")}


@dataclass(frozen=True)
class Example:
    spans: tuple[list[int], ...]  # each span's positions
    label: str


def sequences(session: Session, run: Run, *columns: str) -> Iterator[tuple[int, list[Row], list[Row]]]:
    """Each sequence's real words, and its spans, each with the `idx` that it overlaps."""
    spans = defaultdict(list)
    for span in session.rows("FROM spans WHERE run = ? ORDER BY seq, char_start, char_end, name", [run.name]):
        spans[span["seq"]].append(span)
    for seq, words in by_sequence(run, "char_start", "char_end", *columns):
        seen = [word for word in words if word["idx"] is not None]
        for span in spans[seq]:
            span["idx"] = [
                w["idx"] for w in seen if w["char_start"] < span["char_end"] and span["char_start"] < w["char_end"]
            ]
        yield seq, words, spans.pop(seq)


def examples(session: Session, run: Run, settings: EdgeProbeSettings) -> dict[int, list[Example]]:
    """A task's examples, by seq. A span that was truncated away makes none."""
    labels = {
        row["seq"]: row["label"] for row in session.rows("SELECT seq, label FROM sequences WHERE run = ?", [run.name])
    }
    found = {}
    for seq, words, spans in sequences(session, run, "misc"):
        if settings.task == "coreference":
            own = _coreference(words, random.Random(f"{settings.seed} {seq}"))
        elif settings.task == "supporting-facts":
            pairs = product(named(spans, QUESTION), named(spans, FACT) + named(spans, OTHER_SENTENCE))
            own = [Example((question["idx"], sentence["idx"]), sentence["name"]) for question, sentence in pairs]
        elif settings.task == "question-type":
            own = [Example((positions(words),), labels[seq])]
        else:
            names = NAMED.get(settings.task or "", (settings.span, settings.second_span))
            groups = product(*(named(spans, name) for name in names if name))
            own = [Example(tuple(span["idx"] for span in group), group[0]["label"] or labels[seq]) for group in groups]
        found[seq] = [example for example in own if example.label is not None and all(example.spans)]
    return {seq: own for seq, own in found.items() if own}


def named(spans: list[Row], name: str) -> list[Row]:
    return [span for span in spans if span["name"] == name]


def positions(words: list[Row]) -> list[int]:
    return [word["idx"] for word in words if word["idx"] is not None]


def _coreference(words: list[Row], chance: random.Random) -> list[Example]:
    """Pair each mention with one earlier mention of its entity and one of another, both at random."""
    found, every = [], mentions([word["misc"] for word in words])
    for mention in every:
        earlier = [m for m in every if m.last < mention.first]
        sides = [[m for m in earlier if (m.entity == mention.entity) == same] for same in (True, False)]
        for label, side in zip(("same", "different"), sides, strict=True) if all(sides) else ():
            found.append(
                Example(tuple(positions(words[m.first : m.last + 1]) for m in (chance.choice(side), mention)), label)
            )
    return found
