"""The names of a model's components, and reading a list of them such as `embed,9-7,mlp 9`."""

import re
from collections.abc import Collection
from typing import Literal, NamedTuple

from attnwh.models.network.network import Network
from attnwh.schema.heads import head_name
from attnwh.support import AttnwhError

ComponentKind = Literal["embed", "head", "mlp", "mixer", "logits", "bias"]
WORD = re.compile(r"\s*(embed|head|mlp|mixer|logits)s?\s*([0-9]{1,6})?\s*", re.IGNORECASE)


class Component(NamedTuple):
    kind: ComponentKind
    layer: int | None = None
    head: int | None = None

    @property
    def name(self) -> str:
        if self.layer is None:
            return self.kind
        return head_name((self.layer, self.head)) if self.head else f"{self.kind} {self.layer}"


def names_more_than_heads(text: str) -> bool:
    return any(word and word[1].lower() != "head" for word in map(WORD.fullmatch, text.split(",")))


def named(network: Network, text: str, offered: Collection[Component], flag: str) -> list[Component]:
    """List those of the `offered` components that a text names. A word alone, such as `mlp`, names all of its kind."""
    words = {item.strip(): WORD.fullmatch(item) for item in text.split(",")}
    plain = ",".join(item for item, word in words.items() if not word)
    chosen = (
        {Component("head", *head) for head in network.named(plain, flag)} if plain or not text.strip(", ") else set()
    )
    if removed := sorted(network.removed.intersection((each.layer, each.head) for each in chosen)):
        raise AttnwhError(f"The run's --mask has removed {head_name(removed[0])}. Choose other {flag}.")
    for item, word in words.items():
        if word:
            found = [each for each in offered if each.kind == word[1].lower()]
            found = [each for each in found if not word[2] or (each.layer == int(word[2]) and not each.head)]
            if not found and word[1].lower() == "head":
                raise AttnwhError(f"`{item}` in {flag} names no head. Write its layer and its number, such as 1-2.")
            if not found:
                kinds = ", ".join(dict.fromkeys(each.kind for each in offered if each.kind != "head"))
                raise AttnwhError(
                    f"{flag} cannot take `{item}` for this model, which has layers 1 to {network.anatomy.depth}. "
                    f"It takes heads, such as 1-2{kinds and f', and also {kinds}'}."
                )
            chosen.update(found)
    return [each for each in offered if each in chosen]
