"""What a reader must know of an unusual run, before its numbers mean what they seem to."""

from attnwh.support import Row

EFFECTIVE = (
    "Effective weights can be negative, which is drawn orange, and a row does not sum to 1. "
    "So a percentage of attention here is a summed weight, and no share of the row."
)
ROLLOUT = "Rollout has one matrix for each layer, which is called head 0."
CHOSEN_ROWS = "Each figure is over the rows chosen by `--from-span` or `--from-last` only, and those that have it."


def notes(about: Row) -> list[str]:
    of_kind = {"effective": [EFFECTIVE], "rollout": [ROLLOUT]}.get(about["kind"], [])
    return of_kind + [CHOSEN_ROWS] * about["chooses_rows"]


def has_shares(about: Row) -> bool:
    return bool(about["kind"] != "effective")


def usual_metric(about: Row) -> str:
    """The metric to show when none is chosen. Without shares, there is no entropy."""
    return "entropy" if has_shares(about) else "sink"
