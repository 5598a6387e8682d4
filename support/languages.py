"""Language codes: finding the same language under different spellings, such as de, de_DE and deu_Latn."""

from collections.abc import Iterable
from contextlib import suppress

from langcodes import Language


def matching(given: str, codes: Iterable[str]) -> list[str]:
    """Return the codes that mean the `given` language, however each spells it: de, de_DE, deu_Latn or __de__.

    If several do, prefer those with the script of `given`. By default, that is the language's usual script.
    """
    parsed = {code: _parsed(code) for code in codes}
    same_spelling = [code for code in parsed if _spelling(code) == _spelling(given)]
    if same_spelling:
        return same_spelling
    wanted = _parsed(given)
    if wanted is None:
        return []
    same_language = {code: tag for code, tag in parsed.items() if tag and tag.language == wanted.language}
    same_script = [code for code, tag in same_language.items() if tag.script == wanted.script]
    return same_script or list(same_language)


def short_code(given: str) -> str:
    """Return a language's shortest code, such as de for deu_Latn. Chinese keeps its script, as in zh-hant."""
    found = _parsed(given)
    if found is None or not found.language:
        return given
    return f"zh-{found.script}".lower() if found.language == "zh" else found.language


def _spelling(code: str) -> str:
    return code.strip("_").lower().replace("-", "_")


def _parsed(code: str) -> Language | None:
    """Return a code's language with its script filled in, or None if the code is not a language tag."""
    with suppress(ValueError):
        return Language.get(code.strip("_")).prefer_macrolanguage().maximize()
    return None
