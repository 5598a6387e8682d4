"""Identify the language that a corpus is written in."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from more_itertools import constrained_batches

from attnwh.ingest.corpus.settings import ENGLISH, Languages
from attnwh.support import AttnwhError, note
from attnwh.support.languages import matching, short_code

SAMPLE_CHARACTERS = 20_000
MIN_PROBABILITY = 0.75  # below this, py3langid's answer is ignored
MIXED_SHARE = 0.2  # a corpus with this share of its characters in other languages has no single language
WARNING_SHARE = 0.05  # real corpora of one language seem to have up to 1% in others
NO_LANGUAGE = "zxx"  # py3langid's answer for numbers, proteins and the like


@dataclass
class LanguageTally:
    """How many characters of the texts so far are clearly in another language than `language`."""

    language: str
    characters: int = 0
    others: Counter[str] = field(default_factory=Counter)
    _has_warned: bool = False

    def add(self, texts: Iterable[str]) -> None:
        for text in texts:
            self.characters += len(text)
            found = _classify(text[:SAMPLE_CHARACTERS])
            if found and short_code(found) != short_code(self.language):
                self.others[found] += len(text)

    @property
    def is_mixed(self) -> bool:
        return bool(self.others) and self.others.total() >= MIXED_SHARE * self.characters

    def check(self, texts: list[str], flag: str) -> None:
        """Add some texts, and refuse to annotate them if much of the corpus so far is in other languages."""
        self.add(texts)
        others = ", ".join(found for found, _ in self.others.most_common(3))
        if self.is_mixed:
            raise AttnwhError(
                f"The text has no single language: much of it is in {others}, and annotating that as "
                f"{self.language} would give wrong parses. Ingest each language as a run of its own, or give "
                f"--annotator none. To annotate it all in one language anyway, give {flag}."
            )
        if self.others.total() > WARNING_SHARE * self.characters and not self._has_warned:
            self._has_warned = True
            note(
                f"Warning: some of the text seems to be in {others}, and is annotated as {self.language} like the "
                "rest. Remove it from the corpus if you will use its tags or parses."
            )


@dataclass
class DetectedLanguages:
    """The languages to annotate in when neither an option nor the corpus names them.

    The first texts decide. All later ones are checked too, since a corpus is often sorted by language.
    """

    lang: str | None = None
    target_lang: str | None = None  # stays None if the targets are in the same language as the sources
    _first_sources: list[str] = field(default_factory=list)
    _sources: LanguageTally | None = None  # None if their language is named
    _targets: LanguageTally | None = None

    def detect(self, texts: list[str], known: Languages, fallback: Languages, *, of_target: bool) -> None:
        """Detect the language of these texts unless it is already `known`. If that fails, use the `fallback`."""
        if of_target:
            self._detect_target(texts, known, fallback)
        else:
            self._detect_source(texts, known, fallback)

    def _detect_source(self, texts: list[str], known: Languages, fallback: Languages) -> None:
        self._first_sources = self._first_sources or texts
        if self._sources:
            self._sources.check(texts, "--lang")
        elif not known.lang:
            found = identify_language(texts)
            self.lang = found or fallback.lang or ENGLISH
            self._sources = LanguageTally(self.lang)
            self._sources.check(texts, "--lang")
            how = "was detected as" if found else "could not be detected, so it is annotated as"
            note(f"The text's language {how} {self.lang}. If that is wrong, give --lang.")

    def _detect_target(self, texts: list[str], known: Languages, fallback: Languages) -> None:
        if self._targets:
            self._targets.check(texts, "--target-lang")
        elif not known.target_lang:
            found = identify_language(texts)
            self._targets = LanguageTally(found or fallback.target_lang or known.lang or ENGLISH)
            self._targets.check(texts, "--target-lang")
            if found is None:
                self.target_lang = fallback.target_lang
            elif found != identify_language(self._first_sources) and not matching(found, [known.lang or ENGLISH]):
                self.target_lang = found
                note(f"The second segment's language was detected as {found}. If that is wrong, give --target-lang.")


def identify_language(texts: Iterable[str]) -> str | None:
    """Return the language of a corpus that begins with these texts, or None if it is uncertain or mixed."""
    sample = _sample(texts)
    language = _classify("\n".join(sample))
    if not language:
        return None
    tally = LanguageTally(language)
    tally.add(sample)
    return None if tally.is_mixed else language


def _sample(texts: Iterable[str]) -> tuple[str, ...]:
    starts = (text[:SAMPLE_CHARACTERS] for text in texts)
    return next(constrained_batches(starts, SAMPLE_CHARACTERS), ())


def _classify(text: str) -> str | None:
    code, probability = _identifier().classify(text)
    return str(code) if probability >= MIN_PROBABILITY and code != NO_LANGUAGE else None


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
