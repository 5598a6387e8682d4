"""Turning pydantic's validation errors into messages for users."""

import reprlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pydantic

from attnwh.support.messages import AttnwhError

PLAINER_WORDING = {  # by pydantic's error type
    "greater_than_equal": "must be at least {ge}",
    "less_than_equal": "must be at most {le}",
    "literal_error": "must be one of {expected}",
    "path_type": "must be a path",
    "int_from_float": "must be a whole number",
    "string_type": "must be a string",
}


@contextmanager
def explained(display_name: Callable[[str], str]) -> Iterator[None]:
    """Raise pydantic's first error as an `AttnwhError`. `display_name` gives a field's name as the user knows it."""
    try:
        yield
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        name, kind = display_name(str(first["loc"][0])), first["type"]
        if kind.startswith("missing"):
            raise AttnwhError(f"{name} is missing. Give it a value.") from None
        if kind in PLAINER_WORDING:
            rule = PLAINER_WORDING[kind].format(**first.get("ctx", {}))
        else:  # such as "Input should be a valid integer, unable to parse string as an integer"
            rule = first["msg"].removeprefix("Input ").split(", unable")[0]
        raise AttnwhError(f"{name} {rule}, not {reprlib.repr(first['input'])}.") from None
