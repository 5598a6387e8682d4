"""Dotted paths into a row's nested fields, such as `body.messages` or `answers.0`."""

from typing import Any

from attnwh.ingest.corpus.formats.values import field_key, parse_json_cell, pop_field


def looked_up(value: Any, path: str) -> Any:
    """What lies at a dotted path, or None. A number picks an item of a list, and a name is looked up in each item."""
    step, _, rest = path.partition(".")
    value = parse_json_cell(value)
    if isinstance(value, list) and not step.isdecimal():
        found = [looked_up(item, path) for item in value]
        return found if any(item is not None for item in found) else None
    if isinstance(value, list):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return None
    by_key = {field_key(name): item for name, item in value.items()}
    if (
        whole := value.get(path, by_key.get(field_key(path)))
    ) is not None or not rest:  # a column's name may have a dot
        return whole
    return looked_up(by_key.get(field_key(step)), rest)


def lifted(fields: dict[str, Any], paths: dict[str, str]) -> dict[str, Any]:
    """A row in which what lies at each of the `paths` is a field of its own, by the name that they give it."""
    names = set(map(field_key, fields))
    found = {path: looked_up(fields, path) for path, name in paths.items() if field_key(name) not in names}
    for path, value in found.items():
        if value is not None:
            fields = _without(fields, path) | {paths[path]: value}
    return fields


def _without(fields: dict[str, Any], path: str) -> dict[str, Any]:
    """The fields without the one at a path. An item of a list stays, so that the others keep their numbers."""
    step, _, rest = path.partition(".")
    if not rest:
        pop_field(fields := dict(fields), step)
        return fields
    return {
        name: _without(value, rest) if field_key(name) == field_key(step) and isinstance(value, dict) else value
        for name, value in fields.items()
    }
