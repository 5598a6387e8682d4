"""Which of a table's columns are the input: a text, a pair, a chat or a question. What is not obvious is asked."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import regex

from attnwh.ingest.corpus import ReadSettings, Record
from attnwh.ingest.corpus.formats import chats, media, spans
from attnwh.ingest.corpus.formats.questions import squad
from attnwh.ingest.corpus.formats.values import as_text, field_key, pop_field
from attnwh.ingest.corpus.records import joined
from attnwh.ingest.corpus.template import Template
from attnwh.support import AttnwhError, note
from attnwh.support.settings import flag

Fields = dict[str, Any]
TEXT_NAMES = ("text", "sentence", "content", "body", "review", "tweet", "comment", "utterance")
INSTRUCTIONS = ("instruction", "input", "context", "output", "response")  # Alpaca's and Dolly's
# Roughly a word, also in scripts that have no spaces.
WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]{1,2}|\p{Thai}{1,5}|[^\s\p{Han}]+")


class Columns(NamedTuple):
    """The columns that make the input, and the function that takes them out of a row as a record."""

    kind: str
    names: list[str]
    read: Callable[[str, Fields, list[str]], Record]


def choose(
    origin: str, sample: list[Fields], settings: ReadSettings, template: Template | None, with_media: set[str]
) -> Columns:
    """`with_media` are the columns that hold images or audio, which are never the text."""
    names = list(dict.fromkeys(name for fields in sample for name in fields))
    where = f"{origin}: the fields are {', '.join(map(repr, names))}"
    values = {field_key(name): [fields[name] for fields in sample if fields.get(name) is not None] for name in names}
    for option in ("text_column", "pair_column", "target_column"):
        if (column := getattr(settings, option)) and field_key(column) not in values:
            raise AttnwhError(f"{where}, and none is {column!r}. Check {flag(option)}.")
    usual = "text_pair" if "text_pair" in map(field_key, sample[0]) and not template else None
    second = [*filter(None, [settings.pair_column or settings.target_column or usual])]
    named = template.paths if template else filter(None, [settings.text_column])
    if asked := with_media.intersection(map(field_key, [*named, *second])):
        raise AttnwhError(f"{where}. {min(asked)!r} is not text, and {media.UNSUPPORTED}. Name only fields of text.")
    if template:
        template.check(origin, sample)
        return Columns("text", ["--template", *second], partial(_from_template, template))
    taken = (*second, settings.label_column, settings.id_column, settings.doc_column, "spans", *with_media)
    free = {name: found for name, found in values.items() if name not in map(field_key, filter(None, taken))}
    talks = [name for name, found in values.items() if any(map(chats.is_chat, found))]
    if column := settings.text_column:
        kind, read = ("chat", chats.from_messages) if field_key(column) in talks else ("text", _from_text)
        return Columns(kind, [column, *second], read)
    if column := _chat_column(where, free, [name for name in talks if name in free]):
        _left_over(column, {name: _size(found) for name, found in free.items() if name not in chats.COMPANIONS})
        return Columns("chat", [column, *second], chats.from_messages)
    if "text" not in free and not second:
        if free.keys() >= squad.COLUMNS and any(map(squad.has_starts, free["answers"])):
            return Columns("question", sorted(squad.COLUMNS, reverse=True), squad.from_row)
        if "instruction" in free and len({"output", "response"} & free.keys()) == 1:
            return Columns("chat", [name for name in INSTRUCTIONS if name in free], chats.from_instruction)
    if with_media and not any(name in TEXT_NAMES or is_prose(found) for name, found in free.items()):
        raise AttnwhError(f"{where}, and {media.UNSUPPORTED}. If one of them holds text, name it with --text-column.")
    return Columns("text", [_text_column(where, free), *second], _from_text)


def _from_text(origin: str, fields: Fields, columns: list[str]) -> Record:
    values = [pop_field(fields, column) for column in columns]
    for column, value in zip(columns, values, strict=True):
        if isinstance(value, list | dict):
            raise AttnwhError(f"{origin}: {column} is not text. Join it into a string, or give another --text-column.")
    return joined(origin, [value if isinstance(value, str) else as_text(value) or "" for value in values], " ")


def _from_template(template: Template, origin: str, fields: Fields, columns: list[str]) -> Record:
    """The fields that the template reads stay in the row, so that they can be grouped by."""
    filled = template.filled(origin, fields)
    filled.spans += spans.parse_in_prompt(origin, pop_field(fields, "spans"), filled)
    second = [_from_text(origin, fields, [column]).text for column in columns[1:]]
    whole = joined(origin, [filled.text, *second], " ")
    return replace(filled, text=whole.text, segments=whole.segments)


def _chat_column(where: str, free: dict[str, list[Any]], talks: list[str]) -> str | None:
    if "messages" in free and ("messages" in talks or "text" not in free):
        return "messages"
    if not talks:
        return None
    prose = [name for name in free if name not in (*talks, *chats.COMPANIONS) and is_prose(free[name])]
    if len(talks) == 1 and "text" not in free and (talks[0] in chats.NAMES or not prose):
        return talks[0]
    more = f", with --pair-column {talks[1]} if that continues it" if len(talks) > 1 else ""
    raise AttnwhError(
        f"{where}. There are lists of messages in {' and '.join(map(repr, talks))}, and what to read is not obvious. "
        f"Give --text-column {talks[0]} for that chat{more}, or name a column of text."
    )


def _text_column(where: str, free: dict[str, list[Any]]) -> str:
    """The column that is called as a text is, or else the only prose."""
    prose = [name for name, found in free.items() if is_prose(found)]
    known = [name for name in TEXT_NAMES if name in free]
    guesses = (["text"] * ("text" in free), list(free), known if not prose or set(known) & set(prose) else [], prose)
    if (column := next((names[0] for names in guesses if len(names) == 1), None)) is None:
        raise AttnwhError(
            f"{where}, and which is the text is not obvious. Give --text-column, and --pair-column for a pair."
        )
    sizes = {name: _size(found) for name, found in free.items()}
    if column not in TEXT_NAMES and sizes[largest := max(sizes, key=sizes.__getitem__)] > sizes[column]:
        raise AttnwhError(
            f"{where}. {column!r} could be the text, but most of the words are in {largest!r}. "
            f"Give --text-column {column} to leave those in `meta`, or join them into one string."
        )
    _left_over(column, sizes)
    return column


def _left_over(column: str, sizes: dict[str, int]) -> None:
    if others := [repr(name) for name, size in sizes.items() if name != column and size > sizes[column] / 2]:
        note(f"Warning: the words of {' and '.join(others)} go to `meta` unread. See --text-column and --pair-column.")


def is_prose(values: list[Any]) -> bool:
    texts = [value for value in values if isinstance(value, str)]
    return sum(len(WORD.findall(text)) for text in texts) > 2.5 * len(texts) > 0


def _size(values: list[Any]) -> int:
    """How many words a column has in strings or lists of several, however deep they lie."""
    pending, count = list(values), 0
    while pending:
        item = pending.pop()
        if isinstance(item, list) and all(isinstance(word, str) for word in item):
            item = " ".join(item)
        if isinstance(item, list | dict):
            pending += item.values() if isinstance(item, dict) else item
        elif isinstance(item, str) and len(words := WORD.findall(item)) > 2:
            count += len(words)
    return count
