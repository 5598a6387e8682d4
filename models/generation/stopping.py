"""`--stop`: ending an output where the model writes a given text.

transformers' own criterion also matches a text that begins in the prompt, and does not say where in the output it lies.
"""

from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from attnwh.models.tokenizer import Tokenizer

CONTEXT = 4  # tokens decoded before an output, because a decoder may drop a text's first space
OTHER_MARKER = "\U00100000"  # the first character of a plane for private use


class StopTexts:
    """A stopping criterion for one batch, which afterwards cuts each row's output before its first stop text.

    The ids from `known` on have no text. A row that has one stops too, and is left as it is.
    """

    def __init__(self, texts: list[str], tokenizer: Tokenizer, known: int, prompts: list[list[int]]) -> None:
        self._tokenizer, self._known = tokenizer, known
        # A stop text matches a special token only as a whole, so each is written as one character that no text has.
        named = sorted({form for text in texts for form in tokenizer.marker_pattern.findall(text)})
        self._symbols = {form: chr(ord(OTHER_MARKER) + number) for number, form in enumerate(named, 1)}
        with_symbols = [tokenizer.marker_pattern.sub(lambda match: self._symbols[match[0]], text) for text in texts]
        self._texts = {*texts, *with_symbols}
        self._contexts = [prompt[-CONTEXT:] for prompt in prompts]
        self._first = max(map(len, prompts))  # where the outputs start in the padded rows
        # A token has at least one byte, so a stop text that has just been finished lies within this many.
        self._window = max((len(text.encode()) for text in texts), default=0) + CONTEXT
        self._lengths: dict[int, int] = {}  # of the rows that have stopped

    def __call__(self, ids: Tensor, logits: Any, **keywords: Any) -> Tensor:
        length = ids.shape[1] - self._first
        for row, tail in enumerate(ids[:, -min(length, self._window) :].tolist()):
            context = self._contexts[row] if length <= self._window else []
            if row not in self._lengths and (tail[-1] >= self._known or self._has_stop(self._after(context, tail))):
                self._lengths[row] = length
        return torch.tensor([row in self._lengths for row in range(len(ids))], device=ids.device)

    def cut(self, row: int, ids: list[int]) -> tuple[list[int], int]:
        """Return a row's tokens before its stop text, and how many characters of that text the last of them has."""
        ids, context = ids[: self._lengths.get(row)], self._contexts[row]
        if not self._texts or max(ids) >= self._known:
            return ids, 0
        whole = self._after(context, ids)
        if not self._has_stop(whole):
            return ids, 0
        wanted = whole[: min(whole.index(text) for text in self._texts if text in whole)]
        while ids and self._after(context, ids[:-1]).startswith(wanted):
            ids = ids[:-1]
        return ids, len(self._after(context, ids)) - len(wanted)

    def _has_stop(self, written: str) -> bool:
        return any(text in written for text in self._texts)

    def _after(self, context: list[int], ids: list[int]) -> str:
        """Return the text that some tokens add to a context."""
        return self._spell(context + ids)[len(self._spell(context)) :]

    def _spell(self, ids: list[int]) -> str:
        """Decode tokens, with a symbol for each special one."""
        tokenizer, pieces = self._tokenizer, list[str]()
        for are_special, group in groupby(ids, tokenizer.special_ids.__contains__):
            some = list(group)
            if are_special:
                forms = tokenizer.original.convert_ids_to_tokens(some)
                pieces += [self._symbols.get(form, OTHER_MARKER) for form in forms]
            else:
                pieces.append(tokenizer.decode(some))
        return "".join(pieces)
