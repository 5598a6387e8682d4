"""The tables that are added to a published run. Here are those of `annotate`, and the kept views."""

from attnwh.schema.media import place_columns
from attnwh.schema.table import DEPENDS_ON, FILE, SEQ, Column, Table


def result(
    name: str,
    description: str,
    *columns: Column,
    version: int = 1,
    shown: str | None = None,
    needs: tuple[str, ...] = (),
    command: str = "",
) -> Table:
    """Declare a result's table. If it has the column DEPENDS_ON, its rows are shown only while those runs exist."""
    return Table(name, description, columns, version, result=True, shown=shown, needs=needs, command=command)


def number(name: str, description: str) -> Column:
    return Column(name, "DOUBLE", description)


ANALYSES = result(
    "analyses",
    "What has been computed for a run, and how. One row per run and stored result.",
    Column("analysis", "VARCHAR", "The name of the result."),
    Column("settings", "JSON", "The options that it was computed with."),
    Column("seed", "BIGINT", "The random seed, if the analysis uses one."),
    Column("created", "VARCHAR", "When the result was stored (ISO 8601, UTC)."),
    DEPENDS_ON,
    Column(
        "inputs",
        "INTEGER",
        "How many inputs the run had when the result was computed. Any `seq` from this number on was appended later, "
        "and is not covered.",
    ),
    version=2,
)

SPANS = result(
    "spans",
    "Named stretches of text, such as those you attach, a chat's turns or a question's answer, and named regions of "
    "pictures or sounds. One row per span.",
    SEQ,
    Column("name", "VARCHAR", "The span's name. The span views treat a sequence's spans of one name together."),
    Column("label", "VARCHAR", "The span's label, if any."),
    Column("char_start", "INTEGER", "Where the span starts in `sequences.text`, from 0. NULL for a region."),
    Column("char_end", "INTEGER", "Where the span ends in `sequences.text`, exclusive."),
    Column("attached", "BOOLEAN", "Whether `attnwh annotate` added the span. NULL if release 1.0 stored it."),
    Column("region", "INTEGER", "A region's number among the sequence's regions of its name, from 0."),
    FILE,
    *place_columns("a region", "a region"),
    Column("polygons", "JSON", "The region's outlines, each a list of [x, y], if it is not the whole of its box."),
    Column("positions", "INTEGER[]", "The `idx` of each patch or frame whose centre lies in the region."),
    version=3,
    # Spans attached as `first` or `second` take the place of a pair's own.
    shown="attached OR bool_or(attached) OVER (PARTITION BY run, name) IS NOT TRUE",
)

SEQUENCE_VALUES = result(
    "sequence_values",
    "The columns that `attnwh annotate --sequences` attached. They are also keys of `sequences.meta`. One row per run, "
    "sequence and column, except where the column is empty.",
    SEQ,
    Column("name", "VARCHAR", "The column's name."),
    Column("value", "JSON", "The column's value."),
)

WORD_VALUES = result(
    "word_values",
    "The columns that `attnwh annotate --words` attached. One row per run, sequence, word and column, except where the "
    "column is empty. With --level token, there is a row for each of the word's tokens.",
    SEQ,
    Column("idx", "INTEGER", "The word's position, as in `words`. NULL if the model did not see the word."),
    Column("word", "INTEGER", "The word's number in its sequence, from 1."),
    Column("form", "VARCHAR", "The word as written."),
    Column("name", "VARCHAR", "The column's name."),
    number("value", "The value as a number, with 1 for true and 0 for false. NULL in a column of text."),
    Column("text", "VARCHAR", "The value as text."),
)

LINKS = result(
    "links",
    "The gold word alignments, from `attnwh annotate --links`. One row per run, sequence and link.",
    SEQ,
    Column("i", "INTEGER", "The word's place in the source, or first segment, from 0."),
    Column("j", "INTEGER", "The word's place in the target, or second segment, from 0."),
    Column("sure", "BOOLEAN", "True for a sure link (written i-j), and false for a possible one (written ipj)."),
    Column(
        "inputs",
        "INTEGER",
        "How many inputs the links were given for. A `seq` from this number on was appended later, and is not scored.",
    ),
    version=2,
)

KEPT_ROWS = result(
    "kept_rows",
    "The rows of the slow standard views as release 2.0 kept them. Their standard errors are outdated, so no view "
    "reads them, and `attnwh analyze views` deletes them. One row per run, view and row of that view.",
    Column("view", "VARCHAR", "The view, and a digest of its SQL."),
    Column("texts", "VARCHAR[]", "One row's text columns, in order."),
    Column("numbers", "DOUBLE[]", "Its other columns."),
)

RESULTS = tuple(value for value in list(globals().values()) if isinstance(value, Table))

# Kept views. These tables are a cache that only those views read, so they are no relations of the catalog.

KEPT = "views"  # the name of each result that holds kept rows begins with this and a dot
FORMULA = Column("formula", "VARCHAR", "A digest of the SQL that computed the rows.")
KEPT_VIEWS = result(
    "kept_views", "The views that are kept. One row per run and view.", Column("view", "VARCHAR", "The view."), FORMULA
)


def _kept_table(view: str, **types: str) -> tuple[str, Table]:
    """Declare the table for a view's kept rows, given the view's columns after `run`, in order."""
    columns = [Column(name, type, f"As in `{view}`.") for name, type in types.items()]
    return view, result(f"kept_{view}", f"The kept rows of `{view}`.", *columns, FORMULA)


_HEAD = {"layer": "INTEGER", "head": "INTEGER"}
_ERROR = {"sequences": "BIGINT", "stderr": "DOUBLE"}
_INTERVAL = {"df": "DOUBLE", "ci_low": "DOUBLE", "ci_high": "DOUBLE"}
KEPT_TABLES = dict(  # by view, in the order in which they are computed
    [
        _kept_table("even_columns", reach="INTEGER", seq="INTEGER", idx="INTEGER", received="DOUBLE"),
        _kept_table(
            "special_attention", **_HEAD, special="VARCHAR", attention="DOUBLE", **_ERROR, uniform="DOUBLE", **_INTERVAL
        ),
        _kept_table(
            "pos_attention",
            **_HEAD,
            upos="VARCHAR",
            share="DOUBLE",
            lift="DOUBLE",
            **_ERROR,
            uniform="DOUBLE",
            **_INTERVAL,
        ),
        _kept_table(
            "pos_probe",
            **_HEAD,
            rule="VARCHAR",
            upos="VARCHAR",
            accuracy="DOUBLE",
            **_ERROR,
            base_rate="DOUBLE",
            **_INTERVAL,
        ),
        _kept_table(
            "dependency_probe",
            **_HEAD,
            rule="VARCHAR",
            relation="VARCHAR",
            relation_level="VARCHAR",
            n="BIGINT",
            hits="BIGINT",
            accuracy="DOUBLE",
            **_ERROR,
            reachable="DOUBLE",
            odd_n="BIGINT",
            odd_hits="BIGINT",
            **_INTERVAL,
        ),
    ]
)
