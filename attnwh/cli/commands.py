"""The commands but `sql`. Each parses, calls one method of `Warehouse`, and prints."""

import inspect
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic.fields import FieldInfo

from attnwh.analyses import Analyses
from attnwh.cli.root import Command, Db, app
from attnwh.operation import TypedPath
from attnwh.support import note
from attnwh.support.settings import details_of, flag
from attnwh.warehouse import Warehouse

analyze = typer.Typer(help=Analyses.__doc__, no_args_is_help=True)
# What a command line can give, for the settings that take more from Python.
TYPED_AS: dict[Any, Any] = {
    Any: str | None,
    tuple[str, ...]: list[str] | None,
    tuple[int, ...]: list[int] | None,
}


def expose(group: typer.Typer, method: Any, positional: str | None = None, *, serves: bool = False) -> None:
    """Make a command of a method that `takes` settings, with a flag for each of them but the `positional` one.

    If it `serves`, the command goes on until it is stopped.
    """

    def command(context: typer.Context, db: Path | None, **given: Any) -> None:
        given = {name: value for name, value in given.items() if _is_typed(context, name)}
        for name in (name for name in given if details_of(method.settings_class.__pydantic_fields__[name]).paths):
            given[name] = list(map(TypedPath, given[name]))
        with Warehouse(db) as warehouse:
            print(result := method(warehouse.analyze if group is analyze else warehouse, **given), flush=True)
            if serves:
                result.wait()

    _, *keywords = inspect.signature(method).parameters.values()
    offered = [
        keyword
        for keyword in keywords
        if not details_of(method.settings_class.__pydantic_fields__[keyword.name]).python_only
    ]
    offered.sort(key=lambda keyword: keyword.default is not keyword.empty)
    parameters = [
        _for_typer(keyword, method.settings_class.__pydantic_fields__[keyword.name], keyword.name == positional)
        for keyword in offered
    ]
    parameters.append(inspect.Parameter("db", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Db))
    parameters.append(inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context))
    vars(command)["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    group.command(method.__name__.replace("_", "-"), cls=Command, help=inspect.getdoc(method.__wrapped__))(command)


def _is_typed(context: typer.Context, name: str) -> bool:
    """Whether a flag was given. With --like, one that repeats its default still counts."""
    return getattr(context.get_parameter_source(name), "name", None) != "DEFAULT"


def _for_typer(keyword: inspect.Parameter, field: FieldInfo, positional: bool) -> inspect.Parameter:
    flags, help = filter(None, [flag(keyword.name), details_of(field).short]), field.description
    shown = typer.Argument(help=help) if positional else typer.Option(*flags, help=help)
    kind = list[str] | None if details_of(field).paths else TYPED_AS.get(field.annotation, field.annotation)
    return keyword.replace(kind=keyword.KEYWORD_ONLY, annotation=Annotated[kind, shown])


expose(app, Warehouse.ingest)
app.registered_commands.reverse()  # so that --help lists it before `sql`


@app.command(cls=Command)
def ls(db: Db = None) -> None:
    """List the runs."""
    with Warehouse(db) as warehouse:
        print(warehouse.ls())


@app.command(cls=Command)
def describe(
    name: Annotated[str | None, typer.Argument(help="A relation or macro.")] = None,
    search: Annotated[
        str | None, typer.Option(metavar="WORD", help="List the relations with this in a name, column or description.")
    ] = None,
    db: Db = None,
) -> None:
    """Describe a relation and its columns, or list them all."""
    print(Warehouse(db).describe(name, search=search))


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
expose(app, Warehouse.ui, serves=True)
expose(app, Warehouse.plot, positional="name")
expose(app, Warehouse.report)
expose(app, Warehouse.show)
for name, method in vars(Analyses).items():
    if not name.startswith("_"):
        expose(analyze, method)
app.add_typer(analyze, name="analyze")
