"""The corpora that come with attnwh: the demo treebank, and seeded synthetic ones with their spans and answers."""

import random
import re
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from attnwh.ingest.corpus import annotation
from attnwh.ingest.corpus.formats.values import field_key
from attnwh.ingest.corpus.records import ANSWER, FIRST, SECOND, Record, Span
from attnwh.ingest.corpus.settings import BUILTIN, ReadSettings, SelectSettings
from attnwh.support import AttnwhError

DEMO = Path(__file__).with_name("demo.conllu")
USUAL_COUNT = 100
# None is in the demo corpus, so a password cannot be copied from the haystack.
SECRETS = """
    acorn amber anchor badger bamboo banjo beacon cactus canyon cobalt comet dragon eagle falcon fossil galaxy ginger
    harp helmet igloo jungle lantern magnet marble meadow monkey orbit panda pencil pirate rabbit ribbon rocket
    saddle temple tiger turtle velvet violin walnut"""
# Each is one token to GPT-2 and BERT. All have four letters, so that the same spans fit `text` and `corrupt`.
NAMES = "Adam Alan Anna Carl Emma Eric Jack Jane John Kate Lisa Luke Mark Mary Paul Ryan Sara Tony"
SCENES = (
    "When {} and {} got to the station,",
    "After {} and {} had lunch in the park,",
    "While {} and {} were waiting for the bus,",
    "As {} and {} walked home from school,",
    "Before {} and {} left the office,",
    "Once {} and {} reached the beach,",
)
DEEDS = ("gave a drink to", "handed the keys to", "passed a note to", "offered an apple to", "threw the ball to")
Piece = str | tuple[str, str]  # text, or a span's name and its text


class Example(NamedTuple):
    pieces: list[Piece]
    fields: dict[str, str | float]  # all but `text`


def repeats(chance: random.Random, length: int | None) -> Example:
    """Random words, written twice. They are distinct as long as the vocabulary lasts."""
    count, vocabulary = (length or 50) // 2, _vocabulary()
    words = chance.sample(vocabulary * -(-count // len(vocabulary)), count)
    once = " ".join(words)
    return Example([(FIRST, once), " ", (SECOND, once)], {"prompt": " ".join(words + words[:-1]), ANSWER: words[-1]})


def needles(chance: random.Random, length: int | None) -> Example:
    """A password somewhere among unrelated sentences, and then asked for (Wu et al. 2024)."""
    secret, hay = " ".join(chance.sample(SECRETS.split(), 5)), _prose(chance, (length or 200) - 20)
    at = chance.randint(0, len(hay))
    before, after = " ".join([*hay[:at], "The password is "]), " ".join([".", *hay[at:]])
    after += "\nWhat is the password? The password is"
    fields: dict[str, str | float] = {"prompt": before + secret + after, ANSWER: secret}
    return Example(
        [before, ("needle", secret), after, " ", (ANSWER, secret)], fields | {"depth": round(at / (len(hay) or 1), 2)}
    )


def ioi(chance: random.Random, length: int | None) -> Example:
    """Two people, of whom one gives something to the other (Wang et al. 2022). In `corrupt`, the other does."""
    receiver, giver = chance.sample(NAMES.split(), 2)
    opening, between, closing = chance.choice(SCENES).split("{}")
    first, second = chance.sample([("indirect object", receiver), ("subject", giver)], 2)
    start: list[Piece] = [
        " ".join([*_prose(chance, (length or 0) - 14), opening]),
        first,
        between,
        second,
        f"{closing} ",
    ]
    deed = f" {chance.choice(DEEDS)}"
    fields = {"corrupt": _text(start) + receiver + deed, ANSWER: receiver, "foil": giver}
    order = "ABBA" if first[1] == receiver else "BABA"
    return Example([*start, ("second subject", giver), deed[:-2], ("end", deed[-2:])], {**fields, "order": order})


CORPORA: dict[str, Callable[[random.Random, int | None], Example]] = {f.__name__: f for f in (repeats, needles, ioi)}


def read(settings: ReadSettings, select: SelectSettings) -> Iterator[Record]:
    """The records of a synthetic corpus. The first N are the same, however many are taken."""
    return annotation.annotate(without_words(settings, select), annotation.split_only)


def without_words(settings: ReadSettings, select: SelectSettings) -> Iterator[Record]:
    """The records before they are split into words, which takes far longer than making them."""
    name = settings.paths[0]
    if len(settings.paths) > 1 or not (make := CORPORA.get(name.removeprefix(BUILTIN))):
        known = ", ".join(BUILTIN + name for name in CORPORA)
        raise AttnwhError(f"--corpus {' + '.join(settings.paths)}: give one of {known}, and no other corpus with it.")

    def record(number: int) -> Record:
        pieces, fields = make(random.Random(f"{name} {select.seed} {number}"), settings.length)
        texts = {"text": _text(pieces)} | {
            field: str(fields[field]) for field in ("prompt", "corrupt") if field in fields
        }
        if (column := field_key(settings.text_column or "text")) not in texts:
            raise AttnwhError(f"The texts of {name} are {' and '.join(texts)}. Give --text-column one of those.")
        spans = (Span(s.name, s.start, min(s.end, len(texts[column]))) for s in _spans(pieces))
        meta = {field: value for field, value in fields.items() if field != column}
        return Record(texts[column], f"{name}, item {number}", meta=meta, spans=[s for s in spans if s.start < s.end])

    return map(record, range(select.sample or select.limit or USUAL_COUNT))


def _text(pieces: list[Piece]) -> str:
    return "".join(piece if isinstance(piece, str) else piece[1] for piece in pieces)


def _spans(pieces: list[Piece]) -> Iterator[Span]:
    for at, piece in enumerate(pieces):
        if not isinstance(piece, str):
            yield Span(piece[0], len(_text(pieces[:at])), len(_text(pieces[: at + 1])))


def _prose(chance: random.Random, words: int) -> list[str]:
    """Sentences of the demo corpus, with about so many words. None comes again until all have come."""
    sentences: list[str] = []
    unused: list[str] = []
    while words > 0:
        unused = unused or chance.sample(_demo(r"^# text = (.*)"), len(_demo(r"^# text = (.*)")))
        sentences.append(unused.pop())
        words -= len(sentences[-1].split())
    return sentences


def _vocabulary() -> list[str]:
    return _demo(r"^\d+\t([a-z]+)\t\S+\t(?:NOUN|VERB|ADJ|ADV)\t")


@cache
def _demo(pattern: str) -> list[str]:
    return sorted(set(re.findall(pattern, DEMO.read_text(encoding="utf-8"), re.MULTILINE)))
