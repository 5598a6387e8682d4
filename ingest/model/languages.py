"""An encoder-decoder's tokenizer, set for the source and for the target. A multilingual one marks their languages."""

import copy
import re
from functools import lru_cache
from typing import Any

from attnwh.ingest.model.loading.tokenizers import wrapped
from attnwh.ingest.model.tokenizer import Tokenizer
from attnwh.support import AttnwhError, did_you_mean

CODE = re.compile(r"__([a-z]{2,3})__|([a-z]{2,3}_[A-Z][A-Za-z]{1,3})")  # as M2M100 writes one, or mBART and NLLB


@lru_cache(maxsize=1)
def for_both_sides(tokenizer: Tokenizer, lang: str, target_lang: str | None) -> tuple[Tokenizer, Tokenizer]:
    if not hasattr(tokenizer.original, "_switch_to_target_mode"):
        return tokenizer, tokenizer
    source, target = (copy.deepcopy(tokenizer.original) for _ in range(2))
    if hasattr(source, "src_lang"):
        source.src_lang = _code(source, lang, "--lang")
        target.tgt_lang = _code(target, target_lang or target.tgt_lang, "--target-lang")
    target._switch_to_input_mode = target._switch_to_target_mode  # so that it stays there
    target._switch_to_target_mode()
    return wrapped(source), wrapped(target)


def _code(original: Any, given: str | None, flag: str) -> str:
    """The tokenizer's own code for a language. `fr` finds `fr_XX`."""
    codes = sorted(match[1] or match[2] for match in map(CODE.fullmatch, original.get_vocab()) if match)
    codes = codes or sorted(getattr(original, "lang_code_to_id", []))
    if len(found := [code for code in codes if given in (code, code.partition("_")[0])]) != 1:
        problem = f"{given} is not one of its codes" if given else "it has not been told the target's"
        raise AttnwhError(
            f"This model needs both languages, and {problem}.{did_you_mean(given or '', codes)} "
            f"Give {flag} a code such as {', '.join((found or codes)[:4])}."
        )
    return str(found[0])
