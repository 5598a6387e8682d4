"""Language codes: finding the same language under different spellings, such as de, de_DE and deu_Latn."""

from collections.abc import Iterable
from contextlib import suppress

from langcodes import Language


def matching(given: str, codes: Iterable[str]) -> list[str]:
    """The codes that mean the `given` language, however each spells it: de, de_DE, deu_Latn or __de__.

    Among several, those in the given script are preferred or, if none is given, in the language's usual one.
    """
    parsed, wanted = {code: _parsed(code) for code in codes}, _parsed(given)
    if same := [code for code in parsed if _spelling(code) == _spelling(given)]:
        return same
    if wanted is None:
        return []
    found = {code: own for code, own in parsed.items() if own and own.language == wanted.language}
    return [code for code, own in found.items() if own.script == wanted.script] or list(found)


def short_code(given: str) -> str:
    """A language's shortest code, such as de for deu_Latn. Chinese keeps its script, as in zh-hant."""
    if (found := _parsed(given)) is None or not found.language:
        return given
    return f"zh-{found.script}".lower() if found.language == "zh" else found.language


def _spelling(code: str) -> str:
    return code.strip("_").lower().replace("-", "_")


def _parsed(code: str) -> Language | None:
    """A language with its script, or None for what is no language tag."""
    with suppress(ValueError):
        return Language.get(code.strip("_")).prefer_macrolanguage().maximize()
    return None
