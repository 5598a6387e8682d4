"""The commands. Each parses, calls one method of `Warehouse`, and prints."""

import inspect
import io
import os
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic.fields import FieldInfo
from typer.core import TyperCommand

import attnwh
from attnwh.analyses import Analyses
from attnwh.operation import Named
from attnwh.queries.formats import Format
from attnwh.support import AttnwhError, files, note
from attnwh.support.memory import ran_out
from attnwh.support.settings import detail, flag
from attnwh.warehouse import Warehouse

app = typer.Typer(
    help=attnwh.__doc__,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
analyze = typer.Typer(help=Analyses.__doc__, no_args_is_help=True)
Db = Annotated[Path | None, typer.Option(help="The catalog. Without it, $ATTNWH_DB or ./warehouse.duckdb.")]
Output = Annotated[Path | None, typer.Option("--output", "-o", help="The file to write.")]
# What a command line can give, for the settings that take more from Python.
TYPED_AS: dict[Any, Any] = {
    Any: str | None,
    tuple[str, ...]: list[str] | None,
    tuple[int, ...]: list[int] | None,
    int | float | None: int | None,
}


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Say so if a flag is given twice that takes one value."""
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for parameter, count in Counter(given).items():
            if count > 1 and not parameter.multiple and not getattr(parameter, "is_flag", False):
                note(f"Warning: {parameter.opts[0]} is given {count} times, and only the last is used.")
        return super().parse_args(ctx, args)


def expose(group: typer.Typer, method: Any, positional: str | None = None) -> None:
    """Make a command of a method that `takes` settings, with a flag for each of them but the `positional` one."""

    def command(context: typer.Context, db: Path | None, **given: Any) -> None:
        given = {name: value for name, value in given.items() if _is_typed(context, name)}
        for name in (name for name in given if detail(method.fields[name], "paths")):
            given[name] = list(map(Named, given[name]))
        with Warehouse(db) as warehouse:
            print(result := method(warehouse.analyze if group is analyze else warehouse, **given), flush=True)
            if method is Warehouse.ui:
                result.wait()

    _, *keywords = inspect.signature(method).parameters.values()
    offered = [keyword for keyword in keywords if not detail(method.fields[keyword.name], "python_only")]
    offered.sort(key=lambda keyword: keyword.default is not keyword.empty)
    parameters = [_for_typer(keyword, method.fields[keyword.name], keyword.name == positional) for keyword in offered]
    parameters.append(inspect.Parameter("db", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Db))
    parameters.append(inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context))
    vars(command)["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    group.command(method.__name__.replace("_", "-"), cls=Command, help=inspect.getdoc(method.__wrapped__))(command)


def _is_typed(context: typer.Context, name: str) -> bool:
    """Whether a flag was given. With --like, one that repeats its default still counts."""
    return getattr(context.get_parameter_source(name), "name", None) != "DEFAULT"


def _for_typer(keyword: inspect.Parameter, field: FieldInfo, positional: bool) -> inspect.Parameter:
    flags, help = filter(None, [flag(keyword.name), detail(field, "short")]), field.description
    shown = typer.Argument(help=help) if positional else typer.Option(*flags, help=help)
    kind = list[str] | None if detail(field, "paths") else TYPED_AS.get(field.annotation, field.annotation)
    return keyword.replace(kind=keyword.KEYWORD_ONLY, annotation=Annotated[kind, shown])


def _version(asked: bool) -> None:
    if asked:
        print(attnwh.__version__)
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Show the version.")] = False,
) -> None:
    pass


expose(app, Warehouse.ingest)


@app.command(cls=Command)
def sql(
    query: Annotated[str | None, typer.Argument(help="Without it: standard input, or a shell.")] = None,
    format: Annotated[Format | None, typer.Option(help="Without it, by the ending of -o, else table.")] = None,
    output: Output = None,
    spreadsheet: Annotated[
        bool, typer.Option("--spreadsheet", help="In CSV, keep a word such as =1+1 as text.")
    ] = False,
    db: Db = None,
) -> None:
    """Answer a query."""
    with Warehouse(db) as warehouse:
        if query is None and sys.stdin.isatty() and output is None:
            from attnwh import shell

            shell.run(warehouse, format, spreadsheet)
        else:
            text = sys.stdin.read().lstrip("\ufeff") if query in (None, "-") else str(query)
            warehouse.write(text, output, format, spreadsheet=spreadsheet)


@app.command(cls=Command)
def ls(db: Db = None) -> None:
    """List the runs."""
    with Warehouse(db) as warehouse:
        print(warehouse.ls())


@app.command(cls=Command)
def describe(name: Annotated[str | None, typer.Argument(help="A relation or macro.")] = None, db: Db = None) -> None:
    """Describe a relation and its columns, or list them all."""
    print(Warehouse(db).describe(name))


@app.command(cls=Command)
def drop(run: Annotated[str, typer.Argument(help="The run's name.")], db: Db = None) -> None:
    """Delete a run with its results."""
    Warehouse(db).drop(run)
    note(f"Dropped {run}.")


@app.command(cls=Command)
def verify(run: Annotated[str | None, typer.Option(help="Only this run.")] = None, db: Db = None) -> None:
    """Check the files and their rows, and name what is damaged."""
    print(Warehouse(db).verify(run))


@app.command(cls=Command)
def repair(db: Db = None) -> None:
    """Rebuild a lost, damaged or moved catalog, and clear unfinished work."""
    print(Warehouse(db).repair())


for method in (Warehouse.annotate, Warehouse.finetune, Warehouse.ablate, Warehouse.prune, Warehouse.patch):
    expose(app, method)
expose(app, Warehouse.export)
expose(app, Warehouse.ui)
expose(app, Warehouse.plot, positional="name")
expose(app, Warehouse.report)
expose(app, Warehouse.show)
for name, method in vars(Analyses).items():
    if not name.startswith("_"):
        expose(analyze, method)
app.add_typer(analyze, name="analyze")


def _flush() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would try again as it exits
        raise


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            app(prog_name="attnwh")
        finally:
            _flush()
    except BrokenPipeError:  # as under `| head`
        pass
    except AttnwhError as error:
        sys.exit(f"Error: {error}")
    except (MemoryError, RuntimeError) as error:
        if not ran_out(error):
            raise
        sys.exit(
            "Error: out of memory. Try --dtype auto, --device-map or a lower --max-tokens. Nothing published was lost."
        )
    except OSError as error:
        remedy = "Free some space" if error.errno in files.FULL else "Check the path and its permissions"
        sys.exit(f"Error: {error}. {remedy}, then repeat the command. Nothing published was lost.")
