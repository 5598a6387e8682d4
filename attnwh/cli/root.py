"""The root of the command line, and `sql`. Scripts call `sql` often, so it starts without the other commands."""

import sys
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any, get_args

import click

import attnwh
from attnwh.queries import answers
from attnwh.queries.formats import Format
from attnwh.queries.session import Session
from attnwh.schema import Folder
from attnwh.support import note

INTERRUPTED = 130  # the exit status after Ctrl-C


class Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Warn if a flag that takes one value is given more than once."""
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for parameter, count in Counter(given).items():
            if count > 1 and not parameter.multiple and not getattr(parameter, "is_flag", False):
                note(f"Warning: {parameter.opts[0]} is given {count} times, and only the last is used.")
        return super().parse_args(ctx, args)

    def get_short_help_str(self, limit: int = 45) -> str:
        """Return the first line of the help in full. click would cut it off in the list of commands."""
        return (self.help or "").partition("\n")[0]


class CommandGroup(click.Group, Command):
    command_class = Command

    def list_commands(self, ctx: click.Context) -> list[str]:
        """List `ingest` first, and then the others in the order in which they were added."""
        return sorted(self.commands, key=lambda name: name != "ingest")

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # click would print "Aborted!" and exit with 1
            ctx.exit(INTERRUPTED)


@click.group(cls=CommandGroup, help=attnwh.__doc__)
@click.version_option(package_name="attnwh", message="%(version)s")
def app() -> None:
    pass


db_option = click.option(
    "--db",
    metavar="PATH",
    help="The warehouse's catalog file. By default, it is $ATTNWH_DB, or else ./warehouse.duckdb.",
)


@app.command()
@click.argument("query", required=False)
@click.option(
    "--format",
    type=click.Choice(get_args(Format)),
    help="The format of the result. By default, the ending of --output decides, or else a table is printed.",
)
@click.option("--output", "-o", type=Path, metavar="PATH", help="Write the result to this file.")
@click.option("--spreadsheet", is_flag=True, help="Write CSV so that a spreadsheet shows a word such as =1+1 as text.")
@db_option
def sql(query: str | None, format: Format | None, output: Path | None, spreadsheet: bool, db: str | None) -> None:
    """Run an SQL query and print its result.

    Without QUERY, the query is read from standard input. At a terminal, an interactive shell opens instead.
    """
    if query is None and sys.stdin.isatty() and output is None:
        from attnwh.cli import shell

        return shell.run(db, format, spreadsheet)
    text = sys.stdin.read().lstrip("\ufeff") if query in (None, "-") else str(query)
    with closing(Session(Folder.beside(db), confined=False)) as session:
        answers.write(session, text, None, output, format, spreadsheet)
