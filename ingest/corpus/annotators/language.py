"""Identifying the language that a corpus is written in."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from more_itertools import constrained_batches

from attnwh.ingest.corpus.settings import ENGLISH, Languages
from attnwh.support import note
from attnwh.support.languages import matching

CHARACTERS = 20_000  # that are looked at
SURE = 0.75  # the probability from which the library's answer is taken
MIXED = 0.2  # the share of the characters that, in another language, makes a corpus mixed
NO_LANGUAGE = "zxx"  # the library's answer for numbers, proteins and the like


@dataclass
class Detected:
    """The languages to annotate in, where nobody has named them. Each is settled by the first texts of its side."""

    lang: str | None = None
    target_lang: str | None = None  # None also if it is the same
    _sources: list[str] = field(default_factory=list)
    _has_seen_targets: bool = False

    def detect(self, texts: list[str], named: Languages, usual: Languages, *, of_target: bool) -> None:
        if of_target:
            self._detect_target(texts, named, usual)
            return
        self._sources = self._sources or texts
        if named.lang:
            return
        found = identify_language(texts)
        self.lang = found or usual.lang or ENGLISH
        how = "was detected as" if found else "could not be detected, so it is annotated as"
        note(f"The text's language {how} {self.lang}. For another, give --lang.")

    def _detect_target(self, texts: list[str], named: Languages, usual: Languages) -> None:
        if named.target_lang or self._has_seen_targets:
            return
        self._has_seen_targets, found = True, identify_language(texts)
        if found is None:
            self.target_lang = usual.target_lang
        elif found != identify_language(self._sources) and not matching(found, [named.lang or ENGLISH]):
            self.target_lang = found
            note(f"The second segment's language was detected as {found}. For another, give --target-lang.")


def identify_language(texts: Iterable[str]) -> str | None:
    """The language of a corpus that begins with these texts, or None if that is not sure."""
    starts = (text[:CHARACTERS] for text in texts)
    sample = next(constrained_batches(starts, CHARACTERS), ())
    if not (found := _sure_of("\n".join(sample))):
        return None
    sizes: Counter[str | None] = Counter()
    for text in sample:
        sizes[_sure_of(text)] += len(text)
    others = sizes.total() - sizes[found] - sizes[None]
    return found if others < MIXED * sizes.total() else None


def _sure_of(text: str) -> str | None:
    code, probability = _identifier().classify(text)
    return str(code) if probability >= SURE and code != NO_LANGUAGE else None


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
