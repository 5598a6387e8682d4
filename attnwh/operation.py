"""Methods whose arguments are the fields of an options class, so that each option is declared once."""

import dataclasses
import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

P = ParamSpec("P")
Self = TypeVar("Self")
Given = TypeVar("Given")
Returned = TypeVar("Returned")


def takes(
    options: Callable[P, Given],
) -> Callable[[Callable[[Self, Given], Returned]], Callable[Concatenate[Self, P], Returned]]:
    """Turn `method(self, options)` into `method(self, **fields)`, for callers, type checkers and `help`."""

    def decorate(method: Callable[[Self, Given], Returned]) -> Callable[Concatenate[Self, P], Returned]:
        @wraps(method)
        def call(self: Self, /, *arguments: P.args, **keywords: P.kwargs) -> Returned:
            return method(self, options(*arguments, **keywords))

        own, fields = inspect.signature(method), dataclasses.fields(cast(Any, options))
        parameters = [own.parameters["self"], *inspect.signature(options).parameters.values()]
        vars(call).update(__signature__=own.replace(parameters=parameters), fields=fields)
        listing = "\n".join(f"    {field.name}: {field.metadata['help']}" for field in fields)
        call.__doc__ = f"{inspect.getdoc(method)}\n\nArgs:\n{listing}"
        return call

    return decorate
