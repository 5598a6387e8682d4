"""How the API's methods take their arguments: checked by pydantic, with every mistake an `AttnwhError`."""

import inspect
from collections.abc import Callable
from functools import wraps
from inspect import Parameter
from types import NoneType
from typing import Annotated, Any, Concatenate, ParamSpec, TypeVar, cast, get_args

import numpy as np
import pydantic
from pydantic.fields import FieldInfo

from attnwh.queries.session import Parameters
from attnwh.support import AttnwhError, did_you_mean, note
from attnwh.support.settings import CONFIG, flag, warn_unused
from attnwh.support.validation import explained

P = ParamSpec("P")
Self = TypeVar("Self")
Given = TypeVar("Given")
Returned = TypeVar("Returned")
Keywords = dict[str, Any]


class Named(str):
    """A path as it was typed. From Python, a list of plain strings is the texts themselves."""

    def __fspath__(self) -> str:
        return str(self)


def takes(
    settings: Callable[P, Given], complete: Callable[[Any, Keywords], list[Keywords]] = lambda self, given: [given]
) -> Callable[[Callable[[Self, Given], Returned]], Callable[Concatenate[Self, P], Returned]]:
    """Turn `method(self, settings)` into `method(self, **fields)`, for callers, type checkers and `help`.

    `complete` may add to the keywords that were given, or make several calls of them. The last gives the result.
    """
    fields = cast(Any, settings).__pydantic_fields__
    parameters = [_parameter(name, field) for name, field in fields.items()]

    def decorate(method: Callable[[Self, Given], Returned]) -> Callable[Concatenate[Self, P], Returned]:
        @wraps(method)
        def call(self: Self, /, *arguments: P.args, **keywords: P.kwargs) -> Returned:
            calls = complete(self, _by_name(signature, self, *arguments, **keywords))
            *earlier, last = (_checked(settings, _set(signature, each)) for each in calls)
            for given in earlier:
                note(str(method(self, given)))
            return method(self, last)

        own = inspect.signature(method)
        signature = own.replace(parameters=sorted([own.parameters["self"], *parameters], key=lambda p: p.kind))
        vars(call).update(__signature__=signature, fields=fields)
        listing = "\n".join(f"    {name}: {field.description}" for name, field in fields.items())
        call.__doc__ = f"{inspect.getdoc(method)}\n\nArgs:\n{listing}"
        return call

    return decorate


def _checked(settings: Any, named: Keywords) -> Any:
    with explained(flag):
        given = settings(**named)
    for name, value in named.items():
        if isinstance(value, str | int) and (getattr(given, name) is None or value == ""):
            warn_unused(name, f"a value other than {value!r}")
    given.warn_unused(*given.unmet())
    return given


def _parameter(name: str, field: FieldInfo) -> Parameter:
    kind = Parameter.KEYWORD_ONLY if field.kw_only else Parameter.POSITIONAL_OR_KEYWORD
    default = Parameter.empty if field.is_required() else field.default
    return Parameter(name, kind, default=default, annotation=field.annotation)


def checked(method: Callable[P, Returned]) -> Callable[P, Returned]:
    """Hold the arguments of a method that has no settings to their annotations."""
    signature = inspect.signature(method)
    _, *parameters = signature.parameters.values()
    fields: Any = {p.name: (p.annotation, ... if p.default is p.empty else p.default) for p in parameters}
    model = pydantic.create_model(method.__name__, __config__=CONFIG, **fields)

    @wraps(method)
    def call(*arguments: P.args, **keywords: P.kwargs) -> Returned:
        with explained(str):
            given = model(**_set(signature, _by_name(signature, *arguments, **keywords)))
        return cast(Returned, cast(Any, method)(arguments[0], **dict(given)))

    return call


def _by_name(signature: inspect.Signature, /, *arguments: Any, **keywords: Any) -> Keywords:
    """A call's arguments without `self`."""
    try:
        _, *given = signature.bind_partial(*arguments, **keywords).arguments.items()
    except TypeError as error:
        hints = (did_you_mean(name, signature.parameters) for name in keywords if name not in signature.parameters)
        raise AttnwhError(f"The call is wrong: {error}.{next(hints, '') or ' See help() on the method.'}") from None
    return dict(given)


def _set(signature: inspect.Signature, given: Keywords) -> Keywords:
    """The arguments without those that only ask for the default."""
    return {name: _python_value(v) for name, v in given.items() if not _is_unset(v, signature.parameters[name])}


def _is_unset(value: Any, parameter: Parameter) -> bool:
    """None asks for the default, and so do False and an empty list where the default is nothing."""
    if value is None:
        return NoneType not in get_args(parameter.annotation)
    empty = isinstance(value, bool | list | tuple) or (isinstance(value, str) and parameter.default is False)
    return empty and not value and not parameter.default and parameter.annotation is not Any


def _python_value(value: Any) -> Any:
    """A NumPy or torch scalar as Python's own."""
    if isinstance(value, np.floating):
        return float(str(value))  # float32's 0.1 is 0.1
    return value.item() if getattr(value, "ndim", None) == 0 else value


def _without_numpy(given: Any) -> Any:
    """A query's parameters with NumPy's numbers, which DuckDB refuses, as Python's."""
    if isinstance(given, list | tuple):
        return (list if isinstance(given, list) else tuple)(map(_without_numpy, given))
    if isinstance(given, dict):
        return {name: _without_numpy(value) for name, value in given.items()}
    return given.item() if isinstance(given, np.number | np.bool_) else given


GivenParameters = Annotated[Parameters, pydantic.PlainValidator(_without_numpy)]  # DuckDB checks the rest
