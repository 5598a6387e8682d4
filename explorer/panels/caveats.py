"""Warnings for a run whose numbers do not mean what they usually do."""

from attnwh.support import Row

EFFECTIVE = (
    "Effective weights can be negative, which is drawn orange, and a row does not sum to 1. "
    "So a percentage of attention here is a sum of weights, not a share of the row."
)
ROLLOUT = "Rollout has one matrix for each layer, which is called head 0."
CHOSEN_ROWS = "Each value covers only the rows chosen by `--from-span` or `--from-last`, where it is defined."


def notes(about: Row) -> list[str]:
    of_kind = {"effective": [EFFECTIVE], "rollout": [ROLLOUT]}.get(about["kind"], [])
    return [*of_kind, CHOSEN_ROWS] if about["chooses_rows"] else of_kind


def has_shares(about: Row) -> bool:
    return bool(about["kind"] != "effective")


def usual_metric(about: Row) -> str:
    """Return the metric to show when none is chosen. Effective attention has no entropy."""
    return "entropy" if has_shares(about) else "sink"
