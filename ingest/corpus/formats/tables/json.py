"""JSON and JSON Lines: objects or strings, in an array, one after another, or under one key."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from attnwh.ingest.corpus import ReadSettings
from attnwh.ingest.corpus.formats.chats import is_chat
from attnwh.ingest.corpus.formats.input_file import InputFile
from attnwh.ingest.corpus.formats.json_values import json_values
from attnwh.ingest.corpus.formats.paths import looked_up
from attnwh.ingest.corpus.formats.tables import fields
from attnwh.ingest.corpus.formats.tables.columns import TEXT_NAMES, is_prose
from attnwh.ingest.corpus.formats.values import field_key, pop_field
from attnwh.support import note


def rows(source: InputFile, settings: ReadSettings) -> Iterator[fields.NamedFields]:
    found = json_values(source)
    if (first := next(found, None)) is None:
        return
    second = next(found, None)
    has_prose = isinstance(first[1], dict) and any(is_prose([field]) for field in first[1].values())
    is_lines = source.suffix in (".jsonl", ".ndjson") and has_prose  # and so one row, whatever it holds
    if second is None and not is_lines and (inner := _unwrapped(source, first[1], settings)) is not None:
        yield from (fields.row(f"{source.name}, item {number}", item) for number, item in enumerate(inner, 1))
        return
    for line, value in chain([first], [second] if second else [], found):
        yield fields.row(source.at(line), value)


def _unwrapped(source: InputFile, value: Any, settings: ReadSettings) -> list[Any] | None:
    """The rows inside a file's only object: in one of its lists, or column by column as pandas writes them."""
    if not isinstance(value, dict) or {"messages", "spans"} & value.keys() or any(map(is_chat, value.values())):
        return None
    if isinstance(value.get("translation"), dict) and not any(map(str.isdigit, value["translation"])):
        return None
    if any(isinstance(pop_field(dict(value), name), str) for name in (*settings.text_fields, *TEXT_NAMES)):
        return None
    if settings.text_column and (isinstance(text := looked_up(value, settings.text_column), str) or is_chat(text)):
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
    return _list_of_rows(source, value, settings)


def _list_of_rows(source: InputFile, value: dict[str, Any], settings: ReadSettings) -> list[Any] | None:
    """Among an object's several lists, the only one whose items have the text."""
    wanted = settings.text_fields or TEXT_NAMES
    if set(map(field_key, value)) & set(map(field_key, settings.text_fields)):
        return None
    names = [
        name
        for name, items in value.items()
        if isinstance(items, list) and any(looked_up(items[: fields.SAMPLE], field) for field in wanted)
    ]
    if len(names) > 1:
        raise source.error(None, f"{' and '.join(map(repr, names))} each hold rows. Save each as a file of its own.")
    for name in names:
        note(f"{source.name}: reading the rows under {name!r}, and none of the other keys.")
    return value[names[0]] if names else None
