"""How the API's methods take their arguments. pydantic checks them, and every mistake is an `AttnwhError`."""

import inspect
import reprlib
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from inspect import Parameter
from typing import Annotated, Any, Concatenate, ParamSpec, TypeVar, cast, get_args

import numpy as np
import pydantic
from pydantic.fields import FieldInfo

from attnwh.queries.syntax import Parameters
from attnwh.support import AttnwhError, did_you_mean
from attnwh.support.settings import CONFIG, Settings, flag
from attnwh.support.validation import explained

P = ParamSpec("P")
Self = TypeVar("Self")
Given = TypeVar("Given", bound=Settings)
Returned = TypeVar("Returned")
Keywords = dict[str, Any]


class TypedPath(str):
    """A path exactly as it was typed. It has its own type because a list of plain strings is a corpus of texts."""

    def __fspath__(self) -> str:
        return str(self)


def takes(
    settings_class: Callable[P, Given],
) -> Callable[[Callable[[Self, Given], Returned]], Callable[Concatenate[Self, P], Returned]]:
    """Turn `method(self, settings)` into a method that has a keyword for each option of `settings_class`."""

    def decorate(method: Callable[[Self, Given], Returned]) -> Callable[Concatenate[Self, P], Returned]:
        @wraps(method)
        def call(self: Self, keywords: Keywords) -> Returned:
            return method(self, validated(cast(type[Given], settings_class), keywords))

        return takes_unchecked(settings_class)(call)

    return decorate


def takes_unchecked(
    settings_class: Callable[P, Settings],
) -> Callable[[Callable[[Self, Keywords], Returned]], Callable[Concatenate[Self, P], Returned]]:
    """Like `takes`, but the method gets a dictionary of the given options, so that it can add to them first.

    Type checkers read the keywords from `P`, and `help()` reads them from the signature and docstring set here.
    The command line builds its flags from the method's attribute `settings_class`.
    """
    fields = cast(type[Settings], settings_class).__pydantic_fields__
    parameters = [Parameter("self", Parameter.POSITIONAL_OR_KEYWORD)]
    parameters += [_parameter(name, field) for name, field in fields.items()]
    parameters.sort(key=lambda parameter: parameter.kind)

    def decorate(method: Callable[[Self, Keywords], Returned]) -> Callable[Concatenate[Self, P], Returned]:
        signature = inspect.signature(method).replace(parameters=parameters)

        @wraps(method)
        def call(self: Self, /, *arguments: P.args, **keywords: P.kwargs) -> Returned:
            return method(self, _by_name(signature, self, *arguments, **keywords))

        vars(call).update(__signature__=signature, settings_class=settings_class)
        listing = "\n".join(f"    {name}: {field.description}" for name, field in fields.items())
        call.__doc__ = f"{inspect.getdoc(method)}\n\nArgs:\n{listing}"
        return call

    return decorate


def _parameter(name: str, field: FieldInfo) -> Parameter:
    kind = Parameter.KEYWORD_ONLY if field.kw_only else Parameter.POSITIONAL_OR_KEYWORD
    default = Parameter.empty if field.is_required() else field.default
    return Parameter(name, kind, default=default, annotation=field.annotation)


def validated(settings_class: type[Given], keywords: Keywords) -> Given:
    """Build settings from a user's keywords, and warn about the options that have no effect."""
    given = _without_none(keywords)
    for name, value in given.items():
        if isinstance(value, str) and not value:
            raise AttnwhError(f"{flag(name)} is empty. Give it a value, or leave it out.")
        # pydantic would take False for the number 0.
        annotation = settings_class.__pydantic_fields__[name].annotation
        if isinstance(value, bool) and bool not in (annotation, *get_args(annotation)):
            raise AttnwhError(f"{flag(name)} cannot be {value}. Give it a value, or pass None for its default.")
    with explained(flag):
        settings = settings_class(**given)
    settings.warn_unused(*settings.unmet_needs())
    return settings


def checked(method: Callable[P, Returned]) -> Callable[P, Returned]:
    """Check the arguments of an ordinary method against their annotations, and convert them."""
    signature = inspect.signature(method)
    _, *parameters = signature.parameters.values()
    fields: Any = {p.name: (p.annotation, ... if p.default is p.empty else p.default) for p in parameters}
    model = pydantic.create_model(method.__name__, __config__=CONFIG, **fields)

    @wraps(method)
    def call(*arguments: P.args, **keywords: P.kwargs) -> Returned:
        with explained(str):
            given = model(**_without_none(_by_name(signature, *arguments, **keywords)))
        return cast(Returned, cast(Any, method)(arguments[0], **dict(given)))

    return call


def _by_name(signature: inspect.Signature, /, *arguments: Any, **keywords: Any) -> Keywords:
    """Return a call's arguments by name, without `self`, and with NumPy's scalars as Python's."""
    try:
        _, *given = signature.bind_partial(*arguments, **keywords).arguments.items()
    except TypeError as error:
        unknown = [name for name in keywords if name not in signature.parameters]
        hint = did_you_mean(unknown[0], signature.parameters) if unknown else ""
        raise AttnwhError(f"The call is wrong: {error}.{hint or ' See help() on the method.'}") from None
    return {name: value.item() if isinstance(value, np.generic) else value for name, value in given}


def _without_none(keywords: Keywords) -> Keywords:
    """Leave out the arguments that are None, so that they get their defaults."""
    return {name: value for name, value in keywords.items() if value is not None}


def _query_parameters(given: Any) -> Any:
    """Check that a query's parameters are a sequence or a mapping. DuckDB checks the values themselves."""
    if isinstance(given, np.ndarray):
        return given.tolist()
    if given is not None and not isinstance(given, Sequence | Mapping):
        raise AttnwhError(f"parameters should be a list or a dict, not {reprlib.repr(given)}.")
    return _without_numpy(given)


def _without_numpy(given: Any) -> Any:
    """Convert the NumPy numbers among a query's parameters to Python's, because DuckDB refuses them."""
    if isinstance(given, list):
        return [_without_numpy(value) for value in given]
    if isinstance(given, tuple):
        return tuple(_without_numpy(value) for value in given)
    if isinstance(given, dict):
        return {name: _without_numpy(value) for name, value in given.items()}
    return given.item() if isinstance(given, np.number | np.bool_) else given


GivenParameters = Annotated[Parameters, pydantic.PlainValidator(_query_parameters)]
