"""Turning pydantic's validation errors into messages for users."""

import reprlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pydantic

from attnwh.support.messages import AttnwhError

RULES = {  # pydantic's errors that have a plainer wording
    "greater_than_equal": "must be at least {ge}",
    "less_than_equal": "must be at most {le}",
    "literal_error": "is one of {expected}",
    "path_type": "should be a path",
}


@contextmanager
def explained(spelt: Callable[[str], str]) -> Iterator[None]:
    """pydantic's first complaint as our error, with the argument's name `spelt` as the user knows it."""
    try:
        yield
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        name, kind = spelt(str(first["loc"][0])), first["type"]
        if kind.startswith("missing"):
            raise AttnwhError(f"{name} is missing. Give it a value.") from None
        rule = RULES[kind].format(**first.get("ctx", {})) if kind in RULES else first["msg"].removeprefix("Input ")
        raise AttnwhError(f"{name} {rule.split(', unable')[0]}, not {reprlib.repr(first['input'])}.") from None
