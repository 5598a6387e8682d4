"""The tables that are added to a published run: a user's spans, and what the analyses find."""

from attnwh.schema.table import HEAD, LAYER, SEQ, Column, Table

SEQUENCES = Column("sequences", "BIGINT", "How many sequences the figure rests on.")
STDERR = Column("stderr", "DOUBLE", "The standard error, clustered by document. NULL with fewer than two documents.")


def result(name: str, description: str, *columns: Column, shared: bool = False) -> Table:
    """A `shared` result may rest on other runs too, and is not shown once one of them is gone."""
    needs = [Column("depends_on", "VARCHAR[]", "The `run_id` of each run that the result rests on.")] * shared
    return Table(name, description, (*columns, *needs), result=True, shared=shared)


def number(name: str, description: str) -> Column:
    return Column(name, "DOUBLE", description)


ANALYSES = result(
    "analyses",
    "What has been computed for a run, and how. One row per run and stored result.",
    Column("analysis", "VARCHAR", "The result's name."),
    Column("settings", "JSON", "Every option that shaped it."),
    Column("seed", "BIGINT", "Its seed, if anything in it is random."),
    Column("created", "VARCHAR", "When it was stored (ISO 8601, UTC)."),
    shared=True,
)

SPANS = result(
    "spans",
    "Named stretches of text: a user's, a chat's turns, a question's answer. One row per span.",
    SEQ,
    Column("name", "VARCHAR", "What `span_attention` calls it."),
    Column("label", "VARCHAR", "Its label, if any."),
    Column("char_start", "INTEGER", "Where it starts in `sequences.text`, from 0."),
    Column("char_end", "INTEGER", "Where it ends, exclusive."),
)

HEAD_VARIABILITY = result(
    "head_variability",
    "How much a head's pattern depends on the input (thesis 3.5), from `analyze variability`. "
    "One row per run and head.",
    LAYER,
    HEAD,
    number("variability", "The sum over cells of abs(weight - that cell's mean over the sequences that have it)."),
    SEQUENCES,
    STDERR,
    number("uniform", "The same figure for a head that attends evenly to all it may see."),
    number("variability_norm", "The same with each sequence divided by 2n."),
    number("variability_norm_stderr", "Its standard error, clustered by document."),
    number("variability_norm_uniform", "Its value for a head that attends evenly."),
)

RESULTS = tuple(value for value in list(globals().values()) if isinstance(value, Table))
