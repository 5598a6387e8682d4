"""Command-line flags, built from the fields of a settings class and listed in groups by `--help`."""

from collections import defaultdict
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

import click
from pydantic.fields import FieldInfo

from attnwh.cli.root import Command
from attnwh.operation import TypedPath
from attnwh.support.settings import Group, details_of, flag

PLACEHOLDERS = {int: "N", float: "NUMBER", Path: "PATH"}  # what stands for a flag's value in `--help`
LONGEST_CHOICES = 36  # characters. A longer list of choices goes into the help text, where it can wrap


class Flag(click.Option):
    """The flag of one option."""

    def __init__(self, name: str, field: FieldInfo) -> None:
        details = details_of(field)
        self.group = details.group
        declaration: dict[str, Any] = {"help": field.description}
        if field.annotation is bool:
            declaration["is_flag"] = True
        elif details.paths:
            declaration |= {"type": TypedPath, "multiple": True, "metavar": "PATH"}
        else:
            declaration |= _describe_value(field)
        names = [flag(name), details.short] if details.short else [flag(name)]
        super().__init__(names, **declaration)


def _describe_value(field: FieldInfo) -> dict[str, Any]:
    """Return click's keywords for the type and default of a flag's value."""
    kind: Any = field.annotation
    found: dict[str, Any] = {"multiple": get_origin(kind) is tuple, "required": field.is_required()}
    while get_origin(kind) in (Union, UnionType, tuple):  # as in `int | None` and `tuple[int, ...]`
        kind = get_args(kind)[0]
    if get_origin(kind) is Literal:
        choices = get_args(kind)
        found["type"] = click.Choice(choices)
        if len("|".join(choices)) > LONGEST_CHOICES:
            found |= {"metavar": "NAME", "help": f"{field.description} The choices are {', '.join(choices)}."}
    else:
        found |= {"type": kind if kind in (int, float) else str, "metavar": PLACEHOLDERS.get(kind, "TEXT")}
    if not field.is_required() and field.default not in (None, ()):
        found |= {"default": field.default, "show_default": True}
    return found


class GroupedCommand(Command):
    """A command whose `--help` lists its flags under headings."""

    def grouped_options(self, ctx: click.Context) -> dict[str, list[click.Option]]:
        """Return the flags by heading, in the order of `Group`."""
        by_group = defaultdict(list)
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option):
                by_group[getattr(parameter, "group", Group.COMMON)].append(parameter)
        if len(by_group) == 1:
            return {"Options": by_group[Group.COMMON]}
        return {group.value: by_group[group] for group in Group if group in by_group}

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, options in self.grouped_options(ctx).items():
            rows = [option.get_help_record(ctx) for option in options]
            with formatter.section(heading):
                formatter.write_dl([row for row in rows if row], col_max=22)
