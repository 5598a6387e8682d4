"""Identify the language that a corpus is written in."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from more_itertools import constrained_batches

from attnwh.ingest.corpus.settings import ENGLISH, Languages
from attnwh.support import note
from attnwh.support.languages import matching

SAMPLE_CHARACTERS = 20_000
MIN_PROBABILITY = 0.75  # below this, py3langid's answer is ignored
MIXED_SHARE = 0.2  # a corpus with this share of its characters in other languages has no single language
NO_LANGUAGE = "zxx"  # py3langid's answer for numbers, proteins and the like


@dataclass
class DetectedLanguages:
    """The languages to annotate in when neither an option nor the corpus names them. The first texts decide."""

    lang: str | None = None
    target_lang: str | None = None  # stays None if the targets are in the same language as the sources
    _first_sources: list[str] = field(default_factory=list)
    _has_seen_targets: bool = False

    def detect(self, texts: list[str], known: Languages, fallback: Languages, *, of_target: bool) -> None:
        """Detect the language of these texts unless it is already `known`. If that fails, use the `fallback`."""
        if of_target:
            self._detect_target(texts, known, fallback)
            return
        self._first_sources = self._first_sources or texts
        if known.lang:
            return
        found = identify_language(texts)
        self.lang = found or fallback.lang or ENGLISH
        how = "was detected as" if found else "could not be detected, so it is annotated as"
        note(f"The text's language {how} {self.lang}. If that is wrong, give --lang.")

    def _detect_target(self, texts: list[str], known: Languages, fallback: Languages) -> None:
        if known.target_lang or self._has_seen_targets:
            return
        self._has_seen_targets = True
        found = identify_language(texts)
        if found is None:
            self.target_lang = fallback.target_lang
        elif found != identify_language(self._first_sources) and not matching(found, [known.lang or ENGLISH]):
            self.target_lang = found
            note(f"The second segment's language was detected as {found}. If that is wrong, give --target-lang.")


def identify_language(texts: Iterable[str]) -> str | None:
    """Return the language of a corpus that begins with these texts, or None if it is uncertain or mixed."""
    starts = (text[:SAMPLE_CHARACTERS] for text in texts)
    sample = next(constrained_batches(starts, SAMPLE_CHARACTERS), ())
    language = _classify("\n".join(sample))
    if not language:
        return None
    characters: Counter[str | None] = Counter()
    for text in sample:
        characters[_classify(text)] += len(text)
    in_other_languages = characters.total() - characters[language] - characters[None]
    return language if in_other_languages < MIXED_SHARE * characters.total() else None


def _classify(text: str) -> str | None:
    code, probability = _identifier().classify(text)
    return str(code) if probability >= MIN_PROBABILITY and code != NO_LANGUAGE else None


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
