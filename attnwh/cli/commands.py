"""Every command except `sql`. Each parses its arguments, calls one method of `Warehouse`, and prints the result."""

import inspect
from typing import Any

import click
from click.core import ParameterSource
from pydantic.fields import FieldInfo

from attnwh.analyses import Analyses
from attnwh.cli.flags import Flag, GroupedCommand
from attnwh.cli.root import CommandGroup, app, db_option
from attnwh.support import note
from attnwh.support.settings import details_of
from attnwh.warehouse import Warehouse

analyze = CommandGroup("analyze", help=Analyses.__doc__)


def add_command(group: click.Group, method: Any, positional: str | None = None, *, serves: bool = False) -> None:
    """Add a command for a method that `takes` settings. Each option gets a flag, except the `positional` one.

    If the method `serves`, the command goes on until it is stopped.
    """

    def run(db: str | None, **values: Any) -> None:
        # Only what was typed is passed on. With --like, a flag that repeats its default still overrides the run's.
        source_of = click.get_current_context().get_parameter_source
        typed = {name: value for name, value in values.items() if source_of(name) is not ParameterSource.DEFAULT}
        with Warehouse(db) as warehouse:
            result = method(warehouse.analyze if group is analyze else warehouse, **typed)
            print(result, flush=True)
            if serves:
                result.wait()

    fields = method.settings_class.__pydantic_fields__
    parameters: list[click.Parameter] = []
    for name in sorted(fields, key=lambda name: _rank(fields[name])):
        if name == positional:
            parameters.append(click.Argument([name], required=False))
        elif not details_of(fields[name]).python_only:
            parameters.append(Flag(name, fields[name]))
    name, help = method.__name__.replace("_", "-"), inspect.getdoc(method.__wrapped__)
    group.add_command(db_option(GroupedCommand(name, callback=run, params=parameters, help=help)))


def _rank(field: FieldInfo) -> int:
    """Order the flags of a group: what the command works on, then what else it needs, then the rest as declared."""
    if not field.kw_only:
        return 0
    return 1 if field.is_required() or details_of(field).paths else 2


@app.command()
@db_option
def ls(db: str | None) -> None:
    """List the runs."""
    with Warehouse(db) as warehouse:
        print(warehouse.ls())


@app.command()
@click.argument("name", required=False)
@click.option("--search", metavar="WORD", help="List the relations with this word in a name, column or description.")
@db_option
def describe(name: str | None, search: str | None, db: str | None) -> None:
    """List the tables, views and macros, or describe one.

    With NAME, it explains that relation or macro and each of its columns.
    """
    print(Warehouse(db).describe(name, search=search))


@app.command()
@click.argument("run")
@db_option
def drop(run: str, db: str | None) -> None:
    """Delete a run and its results.

    RUN is the run's name, as `attnwh ls` lists it.
    """
    Warehouse(db).drop(run)
    note(f"Dropped {run}.")


@app.command()
@click.option("--run", help="Check only this run. By default, every run is checked.")
@db_option
def verify(run: str | None, db: str | None) -> None:
    """Check the stored files and their rows, and report any damage."""
    print(Warehouse(db).verify(run))


@app.command()
@db_option
def repair(db: str | None) -> None:
    """Rebuild a lost, damaged or moved catalog, and delete unfinished work."""
    print(Warehouse(db).repair())


add_command(app, Warehouse.ingest)
add_command(app, Warehouse.annotate)
add_command(app, Warehouse.finetune)
add_command(app, Warehouse.ablate)
add_command(app, Warehouse.prune)
add_command(app, Warehouse.patch)
add_command(app, Warehouse.export)
add_command(app, Warehouse.ui, serves=True)
add_command(app, Warehouse.plot, positional="name")
add_command(app, Warehouse.report)
add_command(app, Warehouse.show)
for name, method in vars(Analyses).items():
    if not name.startswith("_"):
        add_command(analyze, method)
app.add_command(analyze)
