"""Command-line flags, built from the fields of a settings class and listed in groups by `--help`."""

from collections import defaultdict
from inspect import Parameter
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import typer
from pydantic.fields import FieldInfo
from typer.core import TyperArgument, TyperOption

from attnwh.cli.root import Command
from attnwh.support.settings import Group, details_of, flag

PLACEHOLDERS = {int: "N", float: "NUMBER", Path: "PATH", bool: None}  # what stands for a flag's value in `--help`
LONGEST_CHOICES = 36  # characters. A longer list of choices goes into the help text, where it can wrap


def argument_parameter(name: str, field: FieldInfo) -> Parameter:
    """Describe a setting that is given without a flag, as the function parameter that typer expects."""
    annotation = Annotated[str | None, typer.Argument(help=field.description, metavar=name.upper())]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def flag_parameter(name: str, field: FieldInfo) -> Parameter:
    """Describe a setting's flag, as the function parameter that typer expects."""
    details, help = details_of(field), field.description
    kind = Path if details.paths or details.table else _value_type(field.annotation)
    placeholder = PLACEHOLDERS.get(kind, "TEXT")
    if get_origin(kind) is Literal:
        placeholder = f"[{'|'.join(get_args(kind))}]"
        if len(placeholder) > LONGEST_CHOICES:
            placeholder, help = "NAME", f"{help} The choices are {', '.join(get_args(kind))}."
    elif kind not in (int, float, bool):
        kind = str  # The settings class converts it, as it does for a call from Python.
    if details.paths or details.repeated or get_origin(field.annotation) is tuple:
        kind = list[kind]  # type: ignore[valid-type]
    names = [flag(name), details.short] if details.short else [flag(name)]
    option = typer.Option(*names, help=help, metavar=placeholder, rich_help_panel=details.group.value)
    default = Parameter.empty if field.is_required() else None if field.default == () else field.default
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option])


def _value_type(annotation: Any) -> Any:
    """Return the type of one value, such as int for `int | None` or `tuple[int, ...]`."""
    while get_origin(annotation) in (Union, UnionType, tuple):
        annotation = get_args(annotation)[0]
    return annotation


class GroupedCommand(Command):
    """A command whose `--help` lists its flags under headings. typer does that only in help that is drawn in boxes."""

    def grouped_options(self, ctx: Any) -> dict[str, list[TyperOption]]:
        """Return the flags by heading, in the order of `Group`."""
        by_heading = defaultdict(list)
        for parameter in self.get_params(ctx):
            if isinstance(parameter, TyperOption):
                by_heading[parameter.rich_help_panel or Group.COMMON.value].append(parameter)
        if len(by_heading) == 1:
            return {"Options": by_heading[Group.COMMON.value]}
        return {group.value: by_heading[group.value] for group in Group if group.value in by_heading}

    def format_options(self, ctx: Any, formatter: Any) -> None:
        arguments = [parameter for parameter in self.params if isinstance(parameter, TyperArgument)]
        sections: dict[str, Any] = {"Arguments": arguments, **self.grouped_options(ctx)}
        for heading, parameters in sections.items():
            if parameters:
                with formatter.section(heading):
                    formatter.write_dl([parameter.get_help_record(ctx) for parameter in parameters], col_max=22)
