"""One connection of a circuit, and the strongest of those that share one of its ends."""

from attnwh.explorer.panels.heads.roles import CONNECTION
from attnwh.explorer.panels.reader import PanelReader
from attnwh.support import AttnwhError, Row

CIRCUIT = "FROM connections\nWHERE run = $run AND corrupt_run = $corrupt_run AND metric = $measured"
ITSELF = f"""
SELECT
    sender, receiver, input, rank, count(*) OVER () AS among, estimate, ci_low, ci_high,
    effect, effect_ci_low, effect_ci_high, sequences, clean_metric, corrupt_metric, meaningful
{CIRCUIT}
QUALIFY sender = $sender AND receiver = $receiver AND input = $input"""
AROUND = f"SELECT\n    {CONNECTION}\n{CIRCUIT} AND {{}}\nORDER BY rank\nLIMIT 10"


def connection(
    reader: PanelReader, run: str, corrupt_run: str, measured: str, sender: str, receiver: str, input: str
) -> Row:
    """Return a connection and those before and after it. `measured` is the circuit's metric, such as margin."""
    values = {"run": run, "corrupt_run": corrupt_run, "measured": measured}
    values |= {"sender": sender, "receiver": receiver, "input": input}
    itself = reader.panel(ITSELF, **values)
    if not itself["rows"]:
        raise AttnwhError(
            f"Run {run} has no connection from {sender} to {receiver} in a circuit against {corrupt_run}. "
            "The relation `connections` lists those that it has."
        )
    return {
        "itself": itself,
        "before": reader.panel(AROUND.format("receiver = $sender"), **values),
        "after": reader.panel(AROUND.format("sender = $receiver"), **values),
    }
