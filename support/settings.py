"""How options are declared.

Each option is one field of a `Settings` class. Its command-line flag, its Python keyword, its help text and its
recorded value all come from that field. A command's class inherits from the classes of the stages that it runs.
"""

import dataclasses
import os
import re
import sys
from collections.abc import Callable, Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar, dataclass_transform

import pydantic
from pydantic import BeforeValidator, ConfigDict
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from attnwh.support.messages import AttnwhError, note

T = TypeVar("T")
CONFIG = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True)
LARGEST = 2**63 - 1  # the largest count or index that fits in 64 bits


class Group(StrEnum):
    """The headings under which `--help` lists a command's flags, in this order."""

    COMMON = "Common options"
    STORED_RUN = "Starting from a stored run"
    SERIES = "Several checkpoints"
    READING = "Reading the corpus"
    MEDIA = "Images and sound"
    SEQUENCES = "Choosing the sequences"
    WORDS = "Words and languages"
    ANSWERS = "Scoring answers and labels"
    MODEL = "Loading the model"
    INPUT = "Preparing the model's input"
    GENERATION = "Generating text"
    TRAINING = "Training"
    STORAGE = "Choosing what to store"
    HARDWARE = "Devices and parallel work"


@dataclasses.dataclass(frozen=True)
class Need:
    """A condition under which an option has an effect. An option that is given without it gets a warning."""

    what: str  # completes the sentence "It needs ..."
    # Tests the condition on the settings. If that takes the corpus or the model, this is None, and the code that
    # finds the condition unmet calls `Settings.warn_unused`.
    met: Callable[[Any], object] | None = None


@dataclasses.dataclass(frozen=True)
class Details:
    """What attnwh must know about an option, besides its type, default and help text."""

    group: Group = Group.COMMON
    recorded: bool = True  # it can change the stored rows, so it is stored with them, and `ingest --like` copies it
    per_corpus: bool = False  # it may differ between the corpora that are appended to one run
    needs: Need | None = None
    short: str | None = None  # a one-letter flag, such as -o
    paths: bool = False  # the flag takes paths, though Python callers may pass the data itself
    table: bool = False  # the flag takes one path, though Python callers may pass a data frame
    repeated: bool = False  # the flag may be repeated, and the command is then carried out for each value
    python_only: bool = False  # it has no flag


def option(default: T, help: str, *, ge: float | None = None, le: float | None = None, **details: Any) -> T:
    """Declare an option that has a default. `ge` and `le` are its bounds, and `details` are fields of `Details`."""
    extra: dict[str, Any] = {"details": Details(**details)}
    return pydantic.Field(default, description=help, kw_only=True, ge=ge, le=le, json_schema_extra=extra)


def argument(help: str, *, default: Any = ..., kw_only: bool, recorded: bool = False, **details: Any) -> Any:
    """Declare what a command works on. Unless it is `kw_only`, Python callers may pass it by position.

    It is left out of `repr`, because a database URL may hold a password.
    """
    extra: dict[str, Any] = {"details": Details(recorded=recorded, **details)}
    return pydantic.Field(default, description=help, kw_only=kw_only, repr=False, json_schema_extra=extra)


def details_of(field: FieldInfo) -> Details:
    extra: Any = field.json_schema_extra
    details: Details = extra["details"]
    return details


def flag(name: str) -> str:
    """Return the command-line flag of an option: `--top-k` for `top_k`."""
    return "--" + name.replace("_", "-")


def unescape_newlines(text: str) -> str:
    r"""Turn \n in an option into a newline, since a shell makes those hard to type. \\n gives a literal \n."""
    return re.sub(r"\\?\\n", lambda match: "\n" if match[0] == r"\n" else r"\n", text)


def _as_path(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]


File = Annotated[Path, BeforeValidator(_as_path)]
OptionalFile = Annotated[Path | None, BeforeValidator(_as_path)]
Several = Annotated[tuple[T, ...], BeforeValidator(_as_list)]  # a single value counts as a list of one


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(argument,))
class Settings:
    """The base class of all settings. Each subclass becomes a frozen pydantic dataclass.

    A subclass may define `_check` to refuse options that conflict. The checks of all its bases run too.
    To give an inherited option a `Need`, name it in the class statement: `class Mine(Seeded, seed=need)`.
    """

    __pydantic_fields__: ClassVar[dict[str, FieldInfo]]
    _needs: ClassVar[dict[str, Need]] = {}

    def __init_subclass__(cls, **needs: Need) -> None:
        pydantic.dataclasses.dataclass(cls, frozen=True, kw_only=True, config=CONFIG)
        cls._needs = {}
        for name, field in cls.__pydantic_fields__.items():
            if need := details_of(field).needs:
                cls._needs[name] = need
        for base in cls.__bases__:
            cls._needs |= vars(base)["_needs"]
        cls._needs |= needs

    def __post_init__(self) -> None:
        for base in type(self).__mro__:
            if "_check" in vars(base):
                vars(base)["_check"](self)

    def unmet_needs(self) -> set[Need]:
        """Return the needs that are unmet, among those that the settings alone can decide."""
        return {need for need in self._needs.values() if need.met and not need.met(self)}

    def warn_unused(self, *unmet: Need) -> None:
        """Warn about each option that was given but has no effect, because its need is among the `unmet` ones."""
        for name, need in self._needs.items():
            if need in unmet and getattr(self, name) != self.__pydantic_fields__[name].default:
                note(f"Warning: {flag(name)} is not used. It needs {need.what}.")

    def only(self, base: "type[S]") -> "S":
        """Return a copy with just the options of one base class, to be a cache key or to be sent to a worker."""
        return base(**{name: getattr(self, name) for name in base.__pydantic_fields__})


S = TypeVar("S", bound=Settings)


def recorded_defaults(settings: type[Settings]) -> dict[str, Any]:
    """Return the default of each option that can change the stored rows, as a JSON value."""
    fields = settings.__pydantic_fields__
    return {name: to_jsonable_python(field.default) for name, field in fields.items() if details_of(field).recorded}


def recorded(settings: Settings) -> dict[str, Any]:
    """Return the value of each option that can change the stored rows, as a JSON value."""
    values = {}
    for name, field in settings.__pydantic_fields__.items():
        value, details = getattr(settings, name), details_of(field)
        if details.table and value is not None:
            value = source_name(value)
        if details.recorded:
            values[name] = to_jsonable_python(value, fallback=str)
    return values


def source_name(given: object) -> str:
    """Return the path of a file of rows or, for rows in memory, what kind of object holds them."""
    return os.fspath(given) if isinstance(given, str | os.PathLike) else f"({type(given).__name__} in memory)"


def differing(stored: dict[str, Any], wanted: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """Return the stored value of each `wanted` option that was stored with another value.

    An option that is missing from `stored` had its default. None, False, 0 and an empty list all mean "off".
    """
    stored = defaults | stored
    return {name: stored.get(name) for name, value in wanted.items() if (stored.get(name) or None) != (value or None)}


class Seeded(Settings):
    seed: int = option(0, "The seed for every random choice.", ge=0, le=2**32 - 1, per_corpus=True)


class OnDevice(Settings):
    device: str = option(
        "auto",
        "Where to compute: cpu, cuda, cuda:N or mps. With auto, a GPU is used if there is one.",
        recorded=False,
        group=Group.HARDWARE,
    )


class OnRun(Settings):
    run: str = argument("The name of the run.", kw_only=False)


class WorkerSettings(Settings):
    workers: int | None = option(
        None,
        "Share the work among this many local processes. If there are GPUs, the processes are spread over them.",
        ge=1,
        le=1024,
        recorded=False,
        group=Group.HARDWARE,
    )
    scheduler: str | None = option(
        None,
        "Share the work among the workers of the Dask scheduler at this address.",
        recorded=False,
        group=Group.HARDWARE,
    )

    @property
    def distributed(self) -> bool:
        """Whether other processes do the work."""
        return bool(self.scheduler) or (self.workers or 1) > 1

    def _check(self) -> None:
        if self.workers and self.scheduler:
            raise AttnwhError("A Dask scheduler has its own workers. Give --workers or --scheduler, not both.")
        if (self.workers or 1) > 1 and getattr(sys.modules["__main__"], "__file__", None) == "<stdin>":
            raise AttnwhError(
                "--workers cannot be used in a script that is read from standard input, because each worker starts "
                "by importing the script. Save the script to a file and run that, or leave out --workers."
            )

    def check_can_load(self, model: object) -> None:
        """Refuse a model in memory if other processes would have to load it."""
        if self.distributed and not isinstance(model, str | os.PathLike | None):
            raise AttnwhError(
                "Workers load the model themselves, so they cannot use a model in memory. "
                "Save it with save_pretrained, and pass the folder."
            )
