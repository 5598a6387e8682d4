"""Field names and values, made the same whichever program wrote them."""

import json
import math
import re
from collections.abc import Hashable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

SURROGATE = re.compile("[\ud800-\udfff]")


class ClassLabel(int):
    """A class's number, which knows the class's name."""

    name: str

    @classmethod
    def of(cls, value: Any, names: list[str]) -> Any:
        """The value with its name, if it has one: a test split marks its hidden labels with -1."""
        if type(value) is int and 0 <= value < len(names):
            (value := cls(value)).name = names[value]
        return value


@lru_cache(maxsize=4096, typed=True)
def field_key(name: Hashable) -> str:
    """What a field's name is matched by, so that case and spacing make no difference."""
    return re.sub(r"[\s_-]+", "_", str(name).strip().lower())


def json_safe(value: Any) -> Any:
    """A value as JSON and Parquet can hold it. Half an emoji, as in a cut tweet, becomes U+FFFD."""
    if isinstance(value, str):
        return SURROGATE.sub("\ufffd", value)
    if isinstance(value, Mapping):
        return {json_safe(str(name)): json_safe(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_safe(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if hasattr(value, "tolist"):
        return json_safe(value.tolist())
    return value if value is None or isinstance(value, int) else str(value)


def parse_json_cell(value: Any) -> Any:
    """A list or object that a table's cell holds as JSON. Any other value stays as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json_safe(json.loads(value))
    return value


def as_text(value: Any) -> str | None:
    """A label or an id as text, so that 1, 1.0 and "1" are one label."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return None if value is None else str(value).strip() or None


def pop_field(fields: dict[str, Any], name: str) -> Any:
    """Remove a field and give its value, or None."""
    found = name if name in fields else next((other for other in fields if field_key(other) == field_key(name)), None)
    return None if found is None else fields.pop(found)
