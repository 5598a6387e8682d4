"""The corpora that come with attnwh: the demo treebank, and seeded synthetic corpora with spans and answers."""

import math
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
DEFAULT_COUNT = 100
# None of these words is in the demo corpus, so a password cannot be copied from the haystack.
PASSWORD_WORDS = """
    acorn amber anchor badger bamboo banjo beacon cactus canyon cobalt comet dragon eagle falcon fossil galaxy ginger
    harp helmet igloo jungle lantern magnet marble meadow monkey orbit panda pencil pirate rabbit ribbon rocket
    saddle temple tiger turtle velvet violin walnut"""
# Each name is one token for GPT-2 and BERT. All have four letters, so that the same spans fit `text` and `corrupt`.
NAMES = "Adam Alan Anna Carl Emma Eric Jack Jane John Kate Lisa Luke Mark Mary Paul Ryan Sara Tony"
SCENES = (
    "When {} and {} got to the station,",
    "After {} and {} had lunch in the park,",
    "While {} and {} were waiting for the bus,",
    "As {} and {} walked home from school,",
    "Before {} and {} left the office,",
    "Once {} and {} reached the beach,",
)
ACTIONS = ("gave a drink", "handed the keys", "passed a note", "offered an apple", "threw the ball")
Fragment = str | tuple[str, str]  # plain text, or a span's name and its text


class Example(NamedTuple):
    fragments: list[Fragment]  # joined together, these are the field `text`
    fields: dict[str, str | float]  # the other fields


def repeats(rng: random.Random, length: int | None) -> Example:
    """Random words, written twice. They are all different unless the vocabulary is too small for that."""
    count, vocabulary = (length or 50) // 2, _vocabulary()
    words = rng.sample(vocabulary * math.ceil(count / len(vocabulary)), count)
    once = " ".join(words)
    return Example([(FIRST, once), " ", (SECOND, once)], {"prompt": " ".join(words + words[:-1]), ANSWER: words[-1]})


def needles(rng: random.Random, length: int | None) -> Example:
    """A password among unrelated sentences, followed by a question that asks for it (Wu et al. 2024)."""
    password = " ".join(rng.sample(PASSWORD_WORDS.split(), 5))
    haystack = _filler_sentences(rng, (length or 200) - 20)
    at = rng.randint(0, len(haystack))
    before = " ".join([*haystack[:at], "The password is "])
    after = " ".join([".", *haystack[at:]]) + "\nWhat is the password? The password is"
    depth = round(at / (len(haystack) or 1), 2)
    return Example(
        [before, ("needle", password), after, " ", (ANSWER, password)],
        {"prompt": before + password + after, ANSWER: password, "depth": depth},
    )


def ioi(rng: random.Random, length: int | None) -> Example:
    """One of two people gives something to the other (Wang et al. 2022). The field `corrupt` swaps the giver."""
    receiver, giver = rng.sample(NAMES.split(), 2)
    opening, between, closing = rng.choice(SCENES).split("{}")
    first, second = rng.sample([("indirect object", receiver), ("subject", giver)], 2)
    filler = _filler_sentences(rng, (length or 0) - 14)
    scene: list[Fragment] = [" ".join([*filler, opening]), first, between, second, f"{closing} "]
    action = f" {rng.choice(ACTIONS)} "
    order = "ABBA" if first[1] == receiver else "BABA"
    return Example(
        [*scene, ("second subject", giver), action, ("end", "to")],
        {"corrupt": f"{_join(scene)}{receiver}{action}to", ANSWER: receiver, "foil": giver, "order": order},
    )


CORPORA: dict[str, Callable[[random.Random, int | None], Example]] = {
    "repeats": repeats,
    "needles": needles,
    "ioi": ioi,
}


def read(settings: ReadSettings, select: SelectSettings) -> Iterator[Record]:
    """Yield the records of a synthetic corpus. The first N are the same, however many are taken."""
    return annotation.annotate(without_words(settings, select), annotation.split_only)


def without_words(settings: ReadSettings, select: SelectSettings) -> Iterator[Record]:
    """Yield the same records without splitting them into words, which is much faster."""
    name = settings.paths[0]
    make_example = CORPORA.get(name.removeprefix(BUILTIN))
    if len(settings.paths) > 1 or not make_example:
        known = ", ".join(BUILTIN + name for name in CORPORA)
        raise AttnwhError(f"--corpus {' + '.join(settings.paths)}: give one of {known}, and no other corpus with it.")
    column = field_key(settings.text_column or "text")

    def make_record(number: int) -> Record:
        fragments, fields = make_example(random.Random(f"{name} {select.seed} {number}"), settings.length)
        texts = {"text": _join(fragments)}
        texts |= {field: str(fields[field]) for field in ("prompt", "corrupt") if field in fields}
        if column not in texts:
            raise AttnwhError(f"The texts of {name} are {' and '.join(texts)}. Give --text-column one of those.")
        text = texts[column]
        meta = {field: value for field, value in fields.items() if field != column}
        return Record(text, f"{name}, item {number}", meta=meta, spans=_spans(fragments, len(text)))

    return map(make_record, range(select.sample or select.limit or DEFAULT_COUNT))


def _join(fragments: list[Fragment]) -> str:
    return "".join(fragment if isinstance(fragment, str) else fragment[1] for fragment in fragments)


def _spans(fragments: list[Fragment], text_length: int) -> list[Span]:
    """The spans of the named fragments. They are clipped to the text, since `prompt` ends before the answer."""
    spans, start = [], 0
    for fragment in fragments:
        end = min(start + len(_join([fragment])), text_length)
        if not isinstance(fragment, str) and start < end:
            spans.append(Span(fragment[0], start, end))
        start = end
    return spans


def _filler_sentences(rng: random.Random, words: int) -> list[str]:
    """Draw sentences of the demo corpus until they have that many words. None is repeated until all are used."""
    available = _find_in_demo(r"^# text = (.*)")
    sentences: list[str] = []
    unused: list[str] = []
    while words > 0:
        unused = unused or rng.sample(available, len(available))
        sentences.append(unused.pop())
        words -= len(sentences[-1].split())
    return sentences


def _vocabulary() -> list[str]:
    return _find_in_demo(r"^\d+\t([a-z]+)\t\S+\t(?:NOUN|VERB|ADJ|ADV)\t")


@cache
def _find_in_demo(pattern: str) -> list[str]:
    return sorted(set(re.findall(pattern, DEMO.read_text(encoding="utf-8"), re.MULTILINE)))
