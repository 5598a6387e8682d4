"""Coreference mentions, from the `Entity=` brackets of CoNLL-U's MISC field."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from attnwh.support import AttnwhError

BRACKET = re.compile(r"\((?P<opens>[^()-]+)[^()]*(?P<single>\))?|(?P<closes>[^()]+)\)")


@dataclass(frozen=True)
class Mention:
    entity: str
    first: int  # places in the list of words, inclusive
    last: int


def mentions(miscs: list[str | None]) -> list[Mention]:
    """The mentions, by first word. One that a window's edge cuts is left out; of a broken one, part 1 counts."""
    found, opened = [], defaultdict[str, list[int]](list)
    for at, misc in enumerate(miscs):
        entity = next((field[7:] for field in (misc or "").split("|") if field.startswith("Entity=")), "")
        for match in BRACKET.finditer(entity):
            if match["opens"]:
                if not re.search("[0-9]", match["opens"]):
                    raise AttnwhError(f"Entity={entity} does not start with the entity's id. Use CorefUD's layout.")
                opened[match["opens"]].append(at)
            if (name := match["closes"] or (match["single"] and match["opens"])) and opened[name]:
                found.append(Mention(re.sub(r"\[1/\d+\]$", "", name), opened[name].pop(), at))
    return sorted((m for m in found if "[" not in m.entity), key=lambda m: (m.first, -m.last))


def head_word(mention: Mention, words: list[dict[str, Any]]) -> dict[str, Any]:
    """A mention's first word, punctuation aside, whose parent is outside the mention."""
    inside = words[mention.first : mention.last + 1]
    numbers = {word["word"] for word in inside}
    return min(inside, key=lambda word: (word["parent_word"] in numbers, word["upos"] == "PUNCT"))
