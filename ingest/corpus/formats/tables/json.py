"""JSON and JSON Lines: objects or strings, in an array, one after another, or under one key."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from attnwh.ingest.corpus import ReadSettings
from attnwh.ingest.corpus.formats.chats import is_chat
from attnwh.ingest.corpus.formats.json_values import json_values
from attnwh.ingest.corpus.formats.source import Source
from attnwh.ingest.corpus.formats.tables import fields
from attnwh.ingest.corpus.formats.tables.columns import TEXT_NAMES, is_prose
from attnwh.ingest.corpus.formats.values import take


def rows(source: Source, settings: ReadSettings) -> Iterator[fields.NamedFields]:
    found = json_values(source)
    if (first := next(found, None)) is None:
        return
    second = next(found, None)
    has_prose = isinstance(first[1], dict) and any(is_prose([field]) for field in first[1].values())
    is_lines = source.suffix in (".jsonl", ".ndjson") and has_prose  # and so one row, whatever it holds
    if second is None and not is_lines and (inner := _unwrapped(first[1], settings)) is not None:
        yield from (fields.row(f"{source.name}, item {number}", item) for number, item in enumerate(inner, 1))
        return
    for line, value in chain([first], [second] if second else [], found):
        yield fields.row(source.at(line), value)


def _unwrapped(value: Any, settings: ReadSettings) -> list[Any] | None:
    """The rows inside a file's only object: under its one list, or column by column as pandas writes them."""
    if not isinstance(value, dict) or {"messages", "spans"} & value.keys() or any(map(is_chat, value.values())):
        return None
    if isinstance(value.get("translation"), dict) and not any(map(str.isdigit, value["translation"])):
        return None
    if any(isinstance(take(dict(value), name), str) for name in (*settings.text_fields, *TEXT_NAMES)):
        return None
    columns = list(value.values())
    if all(isinstance(column, dict) and column.keys() == columns[0].keys() for column in columns) and columns:
        if all(index.isdigit() for index in columns[0]):
            return [{name: column[index] for name, column in value.items()} for index in columns[0]]
        return [{"id": name} | row for name, row in value.items()]
    lists = [column for column in columns if isinstance(column, list)]
    if len(lists) == 1 and all(isinstance(item, dict) for item in lists[0]):
        return lists[0]
    if lists and len(lists) == len(columns) and len(set(map(len, lists))) == 1:
        return [dict(zip(value, row, strict=True)) for row in zip(*lists, strict=True)]
    return None
