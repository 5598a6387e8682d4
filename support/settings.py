"""How an operation's options are declared: once, as a dataclass that the Python API and the command share."""

import dataclasses
import math
import types
import typing
from typing import Any, Literal, TypeVar

from attnwh.support.errors import AttnwhError

T = TypeVar("T")


def about(
    help: str, *, least: float | None = None, most: float | None = None, recorded: bool = True, **cli: Any
) -> dict[str, Any]:
    """A field's metadata. An option is `recorded` with the result if it can change the result's rows."""
    return {"help": help, "least": least, "most": most, "recorded": recorded, "cli": cli}


def option(default: T, help: str, **details: Any) -> T:
    return dataclasses.field(default=default, metadata=about(help, **details))


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclasses.dataclass(frozen=True)
class Options:
    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, name = getattr(self, field.name), flag(field.name)
            if value is None:
                continue
            if (choices := _choices(field.type)) and value not in choices:
                raise AttnwhError(f"{name} is one of {', '.join(choices)}, not {value!r}.")
            least, most = field.metadata["least"], field.metadata["most"]
            if least is not None and not (math.isfinite(value) and value >= least):
                raise AttnwhError(f"{name} must be at least {least}, not {value}.")
            if most is not None and value > most:
                raise AttnwhError(f"{name} must be at most {most}, not {value}.")

    def settings(self) -> dict[str, Any]:
        """The recorded options, as JSON would give them back."""
        fields = [f.name for f in dataclasses.fields(self) if f.metadata["recorded"]]
        return {name: _plain(getattr(self, name)) for name in fields}


def _plain(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if isinstance(value, str | int | float | None) else str(value)


def _choices(annotation: Any) -> tuple[str, ...]:
    origin = typing.get_origin(annotation)
    if origin is Literal:
        return typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return tuple(choice for member in typing.get_args(annotation) for choice in _choices(member))
    return ()
