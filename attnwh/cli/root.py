"""The command line's root, with `sql`, which scripts call often and so must start without the other commands."""

import sys
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import attnwh
from attnwh.queries import answers
from attnwh.queries.formats import Format
from attnwh.queries.session import Session
from attnwh.schema import Folder
from attnwh.support import note

app = typer.Typer(
    help=attnwh.__doc__,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
Db = Annotated[Path | None, typer.Option(help="The catalog. Without it, $ATTNWH_DB or ./warehouse.duckdb.")]


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Say so if a flag is given twice that takes one value."""
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for parameter, count in Counter(given).items():
            if count > 1 and not parameter.multiple and not getattr(parameter, "is_flag", False):
                note(f"Warning: {parameter.opts[0]} is given {count} times, and only the last is used.")
        return super().parse_args(ctx, args)


def _version(asked: bool) -> None:
    if asked:
        print(attnwh.__version__)
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Show the version.")] = False,
) -> None:
    pass


@app.command(cls=Command)
def sql(
    query: Annotated[str | None, typer.Argument(help="Without it: standard input, or a shell.")] = None,
    format: Annotated[Format | None, typer.Option(help="Without it, by the ending of -o, else table.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The file to write.")] = None,
    spreadsheet: Annotated[
        bool, typer.Option("--spreadsheet", help="In CSV, keep a word such as =1+1 as text.")
    ] = False,
    db: Db = None,
) -> None:
    """Answer a query."""
    if query is None and sys.stdin.isatty() and output is None:
        from attnwh.cli import shell

        return shell.run(db, format, spreadsheet)
    text = sys.stdin.read().lstrip("\ufeff") if query in (None, "-") else str(query)
    with closing(Session(Folder.beside(db), confined=False)) as session:
        answers.write(session, text, None, output, format, spreadsheet)
