"""Warnings for a run whose numbers do not mean what they usually do."""

from attnwh.support import Row

EFFECTIVE = (
    "Effective weights can be negative, which is drawn orange, and a row does not sum to 1. "
    "So a percentage of attention here is a sum of weights, not a share of the row."
)
ROLLOUT = "Rollout has one matrix for each layer, which is called head 0."
CHOSEN_ROWS = "Each value covers only the rows chosen by `--from-span` or `--from-last`, where it is defined."
PATCH_ORDER = (
    "Patches are numbered row by row, so a patch's previous and next positions mostly lie to its left and right."
)


def notes(about: Row) -> list[str]:
    of_kind = {"effective": [EFFECTIVE], "rollout": [ROLLOUT]}.get(about["kind"], [])
    return [*of_kind, CHOSEN_ROWS] if about["chooses_rows"] else of_kind


def notes_on_traits(about: Row) -> list[str]:
    """Return the notes for a place that says in words what heads do."""
    has_rows_of_patches = about["modality"] == "image" and not about["chooses_rows"]
    return [*notes(about), PATCH_ORDER] if has_rows_of_patches else notes(about)


def has_shares(about: Row) -> bool:
    return bool(about["kind"] != "effective")


def usual_metric(about: Row) -> str:
    """Return the metric to show when none is chosen. Effective attention has no entropy."""
    return "entropy" if has_shares(about) else "sink"
