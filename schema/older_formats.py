"""Reading what earlier releases stored, so that the rest of the code sees only today's format.

Release 1.0 wrote format 1 and release 2.0 wrote format 6. Published files are never rewritten, so whatever those
formats lack is filled in here each time that they are read. Formats 2 to 5 were never released, and are refused.

Which of their runs were computed wrongly is another question, which ingest/outdated.py answers.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from attnwh.support import AttnwhError, Row

RELEASED_FORMATS = (1, 6)
FIRST_EXACT_FORMAT = 7  # a run of an earlier format may have the faults that CHANGELOG.md lists


def refuse_unreleased_format(data_folder: Path, format: int) -> None:
    """Raise an error for a warehouse that a development version wrote between two releases."""
    if format < FIRST_EXACT_FORMAT and format not in RELEASED_FORMATS:
        raise AttnwhError(
            f"{data_folder} has storage format {format}, which only development versions of attnwh wrote. "
            "This version cannot read it. Ingest its runs again into another --db."
        )


# A run's row

STOCK_CODE = "transformers"  # the value of `runs.code` if transformers' own classes ran the model
ANY_OWN_CODE = "own"  # release 2.0 recorded only that a checkpoint's own code was allowed, and not which code it was


def upgrade_run(row: Row) -> Row:
    """Return a row of `runs` with a value for every column that its format lacks. Its JSON is already parsed."""
    defaults: Row = {
        "config_hash": None,
        "sources": "all",
        "source_hash": None,
        "stack": "encoder",
        "buffer_hash": None,
        "code": _code_of_format_6(row),
        "earlier_ids": [],
        "earlier_inputs": [],
    }
    row = defaults | row
    if row["format"] < FIRST_EXACT_FORMAT:
        row["settings"] = typed_settings(row["settings"])
    ingests = row.get("ingests") or [_ingest_of_format_1(row)]
    row["ingests"] = [_upgrade_ingest(ingest, row, is_first=n == 0) for n, ingest in enumerate(ingests)]
    return row


def _code_of_format_6(row: Row) -> str | None:
    """Derive `runs.code` from --trust-remote-code. That was not recorded by 1.0, nor for a model in memory."""
    options = row["ingests"][0]["options"] if row.get("ingests") else {}
    if "model" not in options:
        return None
    return ANY_OWN_CODE if options.get("trust_remote_code") else STOCK_CODE


def could_be_same_model(a: Mapping[str, str | None], b: Mapping[str, str | None]) -> bool:
    """Whether two runs' model hashes agree, leaving out those that either run's release did not record."""
    unrecorded = (None, ANY_OWN_CODE)
    return all(a[key] == b[key] for key in a if a[key] not in unrecorded and b[key] not in unrecorded)


def corpus_names_match(a: str, b: str) -> bool:
    """Compare two runs' corpora by name, for format 1, which has no `source_hash`."""
    return Path(a) == Path(b)


# How a run was made

# The options whose recorded values may need converting, by the type that they have today.
FLAGS = ("random_init", "pair", "no_bos", "no_attention")
INTEGERS = ("seed", "max_tokens", "window", "sample", "limit", "generate", "top_k", "batch_size")
FLOATS = ("min_weight", "epochs", "learning_rate", "validation_share", "filter_share")
STRINGS = ("layers", "heads", "sheet", "filter_keep", *(f"{x}_column" for x in ("text", "pair", "label", "id", "doc")))


def typed_settings(settings: Row) -> Row:
    """Return the settings of an older run or fine-tuned model with the types that they have today.

    Release 1.0 recorded each Python argument as it was given, such as "8" for a NumPy 8 and 0 for all layers. Both 1.0
    and 2.0 also took values that are refused now. Each becomes the value that has the same effect.
    """
    typed = dict(settings)
    for name, value in settings.items():
        with suppress(TypeError, ValueError, OverflowError):  # a value that cannot be converted stays as it is
            typed[name] = _typed_value(name, value)
    return typed


def _typed_value(name: str, value: Any) -> Any:
    if name in FLAGS:
        return bool(value)  # 1.0 took any text for True, even "no"
    if name == "annotator":
        return value or "none"
    if name == "keep":
        return list(value or [])
    if name in INTEGERS:
        return int(value)
    if name in FLOATS:
        return float(value)
    if name in STRINGS:
        return str(value) if value else None
    if name == "min_words":  # which could be a fraction
        return math.ceil(float(value))
    if name == "max_words":
        return math.floor(float(value))
    return value


def _ingest_of_format_1(run: Row) -> Row:
    """Return what format 6 would have put in `runs.ingests`. Format 1 has no such column."""
    options = {"model": run["model"], "revision": run["revision"]} | run["settings"]
    if not run["corpus"].endswith(" in memory)"):
        options["corpus"] = [] if run["corpus"] == "demo" else [run["corpus"]]
    return {"options": options, "inputs": run["sequences"] + run["skipped"], "corpus_hash": run["corpus_hash"]}


def _upgrade_ingest(ingest: Row, run: Row, is_first: bool) -> Row:
    """Return an item of `runs.ingests` with every field of today's `IngestRecord`."""
    if "dtype" in ingest:
        return ingest
    options = typed_settings(ingest["options"])
    options = {name: value for name, value in options.items() if value or name == "corpus"}
    if options.get("lang") == "en":  # the default at the time. Today's is to detect the language
        del options["lang"]
    if is_first and run["settings"].get("annotator") == "none":  # 2.0 left annotator=None out of the options
        options["annotator"] = "none"
    annotator = options.get("annotator", "stanza")
    unrecorded = {"names_segments": False, "abstains": False, "conventions": {}, "detected": {}}
    derived = {
        "options": options,
        "dtype": run["settings"]["dtype"],
        "annotator": annotator if annotator == run["annotator"] else "corpus",
    }
    return unrecorded | ingest | derived


# A model's hash


def module_hashed_in_format_1(model: Any) -> Any:
    """Return the module whose weights 1.0 hashed, if it loaded this model without its output head. Otherwise None."""
    if not (model.config.is_encoder_decoder or type(model).__name__.endswith("ForConditionalGeneration")):
        return None
    return model.get_encoder() if model.config.model_type in ("t5", "mt5") else model.base_model


def has_format_1_hash(stored: Mapping[str, Any], format_1_hash: str | None) -> bool:
    """Whether a run is of format 1, which has no `config_hash`, and has the hash of `module_hashed_in_format_1`."""
    return not stored.get("config_hash") and stored["model_hash"] == format_1_hash


# Queries


def top_weight_sql(format: int) -> str:
    """Return the SQL for `focus.top_weight`, in a query with the parameters $run and $seqs.

    Format 1 did not store it, so there it is looked up in `attention`. That is too slow for the view itself to do.
    """
    if format != 1:
        return "top_weight"
    return """(
    SELECT weight FROM attention AS cell
    WHERE (cell.layer, cell.head, cell.seq, cell.src, cell.dst) = (focus.layer, focus.head, focus.seq, idx, top_any)
        AND run = $run AND seq IN $seqs
)"""
