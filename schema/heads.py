"""Layers and heads as a user writes them."""

import re
from collections.abc import Iterable

from attnwh.support import AttnwhError

Head = tuple[int, int]  # layer and head, from 1
CODE = re.compile(r"\bL([0-9]{1,5})\.?H([0-9]{1,5})\b", re.IGNORECASE)  # L9H9, from 0


def without_codes(text: str) -> str:
    """A text with each head that is written from 0, as L9H9, written from 1: 10-10."""
    return CODE.sub(lambda match: head_name((int(match[1]) + 1, int(match[2]) + 1)), text)


def parse_layers(text: str, layers: int) -> list[int]:
    """The layers that a text such as `1-4,8` names."""
    chosen: set[int] = set()
    for first, last in _items(text, "--layers", "1-4,8"):
        last = first if last is None else last
        if not 1 <= first <= last <= layers:
            raise AttnwhError(f"--layers {text}: the model has layers 1 to {layers}, and a range goes upwards.")
        chosen.update(range(first, last + 1))
    return sorted(chosen)


def parse_heads(text: str, layers: int, heads: int, flag: str = "--heads") -> list[Head]:
    """The heads that a text such as `8-10,9-1` names. A number alone is that head of every layer."""
    chosen: set[Head] = set()
    for first, second in _items(text, flag, "8-10,9-1 or, from 0, L7H9,L8H0"):
        chosen.update([(layer, first) for layer in range(1, layers + 1)] if second is None else [(first, second)])
    if not all(1 <= layer <= layers and 1 <= head <= heads for layer, head in chosen):
        raise AttnwhError(
            f"{flag} {text}: the model has heads 1-1 to {layers}-{heads}, written layer-head, "
            f"which are L0H0 to {head_code((layers, heads))}."
        )
    return sorted(chosen)


def head_name(head: Head) -> str:
    return "{}-{}".format(*head)


def head_code(head: Head) -> str:
    return f"L{head[0] - 1}H{head[1] - 1}"


def head_names(heads: Iterable[Head]) -> str:
    return ",".join(map(head_name, heads))


def _items(text: str, flag: str, example: str) -> list[tuple[int, int | None]]:
    matches = [re.fullmatch(r"\s*([0-9]{1,6})(?:-([0-9]{1,6}))?\s*", item) for item in text.split(",")]
    if not all(matches):
        raise AttnwhError(f"{flag} {text} cannot be read. Write it like {example}.")
    return [(int(match[1]), int(match[2]) if match[2] else None) for match in matches if match]
