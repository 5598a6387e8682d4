"""How settings are declared. A stage has a small class of them, and its flags, keywords and help derive from that."""

import dataclasses
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar, dataclass_transform

import pydantic
from pydantic import BeforeValidator, ConfigDict
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from attnwh.support.messages import AttnwhError, note

T = TypeVar("T")
CONFIG = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True)
LARGEST = 2**63 - 1  # of the integers that index or count


@dataclasses.dataclass(frozen=True)
class Need:
    """What an option needs in order to apply. Without that it is still accepted, with a warning."""

    what: str
    met: Callable[[Any], object] | None = None  # if the settings tell. Otherwise a stage does, by `warn_unused`


def option(default: T, help: str, *, ge: float | None = None, le: float | None = None, **details: Any) -> T:
    """A setting with a default. `recorded=False` marks one that cannot change a result's rows; `needs`, see Need."""
    return pydantic.Field(default, description=help, kw_only=True, ge=ge, le=le, json_schema_extra=details)


def argument(help: str, *, default: Any = ..., kw_only: bool, **details: Any) -> Any:
    """A setting that says what to work on. Unless it is `kw_only`, Python callers may give it by position.

    It is left out of `repr`, since a URL may hold a password.
    """
    details = {"recorded": False} | details
    return pydantic.Field(default, description=help, kw_only=kw_only, repr=False, json_schema_extra=details)


def detail(field: FieldInfo, name: str, default: Any = None) -> Any:
    """One of the `details` that a field was declared with."""
    return field.json_schema_extra.get(name, default) if isinstance(field.json_schema_extra, dict) else default


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def warn_unused(name: str, needs: str) -> None:
    note(f"Warning: {flag(name)} is not used. It needs {needs}.")


def _as_path(value: Any) -> Any:
    return (os.fspath(value) or None) if isinstance(value, str | os.PathLike) else value


def _as_several(value: Any) -> Any:
    return value if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]


def _as_device(value: Any) -> Any:
    """A device's name, from any form that torch takes: a name, a GPU's number, or a torch.device."""
    return f"cuda:{value}" if type(value) is int else str(value) if hasattr(value, "type") else value


File = Annotated[Path, BeforeValidator(_as_path)]
OptionalFile = Annotated[Path | None, BeforeValidator(_as_path)]
Several = Annotated[tuple[T, ...], BeforeValidator(_as_several)]  # one value stands for a list of one


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(argument,))
class Settings:
    """The base of all settings.

    Each subclass is a frozen pydantic dataclass. Its `_check` method, if it has one, refuses values that clash.
    Keywords in its class statement give the needs of options that it inherits.
    """

    __pydantic_fields__: ClassVar[dict[str, FieldInfo]]
    _needs: ClassVar[dict[str, Need]] = {}

    def __init_subclass__(cls, **needs: Need) -> None:
        pydantic.dataclasses.dataclass(cls, frozen=True, kw_only=True, config=CONFIG)
        inherited = {name: need for base in cls.__bases__ for name, need in vars(base)["_needs"].items()}
        own = {name: need for name, field in cls.__pydantic_fields__.items() if (need := detail(field, "needs"))}
        cls._needs = own | inherited | needs

    def __post_init__(self) -> None:
        for stage in type(self).__mro__:
            if "_check" in vars(stage):
                vars(stage)["_check"](self)

    def unmet(self) -> set[Need]:
        """The needs that these settings show to be lacking."""
        return {need for need in self._needs.values() if need.met and not need.met(self)}

    def warn_unused(self, *lacking: Need) -> None:
        """Name each option that was given, and needs something that is lacking."""
        for name, need in self._needs.items():
            if need in lacking and getattr(self, name) not in (self.__pydantic_fields__[name].default, None, ""):
                warn_unused(name, need.what)

    def only(self, stage: type[T]) -> T:
        """The part of these settings that is one stage's or, given a dataclass of stages, each one's."""
        if issubclass(stage, Settings):
            return stage(**{name: getattr(self, name) for name in stage.__pydantic_fields__})
        return stage(**{field.name: self.only(field.type) for field in dataclasses.fields(stage)})  # type: ignore[arg-type]


def recorded(*stages: Any, defaults: bool = False) -> dict[str, Any]:
    """The settings that shape a result's rows, as JSON gives them back. With `defaults`, those in their place."""
    found: dict[str, Any] = {}
    for stage in stages:
        if not isinstance(stage, Settings):
            found |= recorded(*vars(stage).values(), defaults=defaults)
            continue
        for name, field in stage.__pydantic_fields__.items():
            if detail(field, "recorded", True):
                found[name] = to_jsonable_python(field.default if defaults else getattr(stage, name), fallback=str)
    return found


def differing(stored: dict[str, Any], wanted: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """The stored settings that are not those now wanted. One that was not recorded had its default."""
    stored = defaults | stored
    return {key: stored.get(key) for key in wanted if not _meant(stored.get(key), wanted[key], defaults.get(key))}


def _meant(stored: Any, value: Any, default: Any) -> bool:
    """Whether a stored setting had this value. Release 1.0 recorded them unconverted: 8 for "8", "no" for True."""
    if stored is None:
        return not value or value == default
    with suppress(TypeError, ValueError):
        stored = type(value)(stored) if isinstance(stored, str) or isinstance(value, str | bool) else stored
    return stored == value or not (stored or value)


class Seeded(Settings):
    seed: int = option(0, "The seed of everything random.", ge=0, le=2**32 - 1)


class OnDevice(Settings):
    device: Annotated[str, BeforeValidator(_as_device)] = option(
        "auto", "cpu, cuda, cuda:N or mps. auto takes a GPU if there is one.", recorded=False
    )


class OnRun(Settings):
    run: str = argument("The run.", kw_only=False)


class WorkerSettings(Settings):
    workers: int | None = option(
        None, "Share the work among N local processes, one per GPU if there are any.", ge=1, le=1024, recorded=False
    )
    scheduler: Annotated[str | None, BeforeValidator(lambda given: getattr(given, "scheduler_address", given))] = (
        option(None, "Or among the workers of the Dask scheduler at this address.", recorded=False)
    )

    @property
    def distributed(self) -> bool:
        return bool(self.scheduler) or (self.workers or 1) > 1

    def _check(self) -> None:
        if self.workers and self.scheduler:
            raise AttnwhError("A scheduler has its own workers. Give --workers or --scheduler.")
