"""Dotted paths into a row's nested fields, such as `body.messages` or `answers.0`."""

from typing import Any

from attnwh.ingest.corpus.formats.values import field_key, parse_json_cell, pop_field


def look_up(value: Any, path: str) -> Any:
    """Return the value at a dotted path, or None.

    In a list, a number picks one item, and a name is looked up in every item.
    """
    step, _, rest = path.partition(".")
    value = parse_json_cell(value)
    if isinstance(value, list) and not step.isdecimal():
        found = [look_up(item, path) for item in value]
        return found if any(item is not None for item in found) else None
    if isinstance(value, list):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return None
    by_key = {field_key(name): item for name, item in value.items()}
    exact_match = value.get(path, by_key.get(field_key(path)))  # a column's name may itself contain a dot
    if exact_match is not None or not rest:
        return exact_match
    return look_up(by_key.get(field_key(step)), rest)


def move_to_top_level(fields: dict[str, Any], new_names: dict[str, str]) -> dict[str, Any]:
    """Return the row with nested values moved to its top level. `new_names` maps each dotted path to a field name."""
    taken = set(map(field_key, fields))
    found = {path: look_up(fields, path) for path, name in new_names.items() if field_key(name) not in taken}
    for path, value in found.items():
        if value is not None:
            fields = _without(fields, path) | {new_names[path]: value}
    return fields


def _without(fields: dict[str, Any], path: str) -> dict[str, Any]:
    """Copy the fields without the value at `path`. List items are never removed, so that their indexes stay valid."""
    step, _, rest = path.partition(".")
    remaining = dict(fields)
    if not rest:
        pop_field(remaining, step)
        return remaining
    for name, value in fields.items():
        if field_key(name) == field_key(step) and isinstance(value, dict):
            remaining[name] = _without(value, rest)
    return remaining
