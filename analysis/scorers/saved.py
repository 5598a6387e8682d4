"""The file of a saved scorer. It is plain JSON: the model, how inputs are built and pooled, the heads and the weights.

A file may come from someone else. So it can set only the options that are listed here, and none of them names a file to
read or write, or code to run.
"""

import json
from pathlib import Path
from typing import Any, Literal

import pydantic

from attnwh.analysis.scorers.settings import FitSettings
from attnwh.ingest import own_measures, recipe
from attnwh.ingest.corpus.records import AS_SPACED
from attnwh.ingest.corpus.settings import Languages
from attnwh.ingest.corpus.template import Template
from attnwh.ingest.encode.settings import EncodeSettings
from attnwh.ingest.own_measures import Measure
from attnwh.ingest.settings import IngestSettings
from attnwh.queries.session import Session
from attnwh.schema import Run
from attnwh.schema.tables import MEASURES
from attnwh.support import AttnwhError, Row
from attnwh.support.media import Modality
from attnwh.support.settings import flag, recorded_defaults
from attnwh.support.validation import explained

VERSION = 1  # of the file's layout
MOST_BYTES = 1 << 26
# The options of an ingest that decide a sequence's attention. The others choose the corpus's rows, or what to store.
OPTIONS = {
    *("dtype", "random_init", "stack", "mask", "kind", "pool", "layers", "heads"),
    *("text_column", "pair_column", "target_column", "id_column", "doc_column", "template", "as_chat"),
    *("unit", "window", "pair", "annotator", "keep", "lang", "target_lang"),
    *("answer_column", "no_space", "answer_ids"),
    *("image_column", "audio_column", "processor", "regions", "tier"),
    *recorded_defaults(EncodeSettings),
}
InputKind = Literal["text", "pair", "chat"]
# $2 is 1 if the last segment was generated, and so is no part of the input. Otherwise it is 0.
INPUT_KINDS = """
    SELECT DISTINCT CASE WHEN is_chat THEN 'chat' WHEN len(segment_starts) - $2 = 2 THEN 'pair' ELSE 'text' END AS kind
    FROM sequences
    JOIN (SELECT seq, count(role) > 0 AS is_chat FROM words WHERE run = $1 GROUP BY seq) USING (seq)
    WHERE run = $1
    ORDER BY kind"""
IN_EVERY_SEQUENCE = """
    SELECT name FROM spans WHERE run = ? AND name IN ? GROUP BY name HAVING count(DISTINCT seq) = ? ORDER BY name"""


class _Data(pydantic.BaseModel, extra="forbid", allow_inf_nan=False, protected_namespaces=()):
    pass


class FittedModel(_Data):
    name: str
    revision: str | None
    model_hash: str
    config_hash: str
    buffer_hash: str
    code: str


class FittedHead(_Data):
    layer: int  # from 1, like `head`
    head: int
    weight: float
    mean: float
    scale: float = pydantic.Field(gt=0)


class Recipe(_Data):
    """How a row becomes each head's feature, as it did in the run that was fitted."""

    run: str
    model: FittedModel
    options: dict[str, Any]  # keywords of `ingest`, among OPTIONS
    inputs: list[InputKind]  # the kinds that the run had
    needs_words: bool  # whether the run's corpus came split into words, which an annotator would not repeat
    required_spans: list[str]  # the template's fields, and any system prompt, that all of the run's inputs had
    detected: dict[Literal["lang", "target_lang"], str | None]
    language_codes: tuple[str | None, str | None]
    names_segments: bool
    metric: str
    src_span: str | None
    dst_span: str | None
    measure: str | None  # the SQL that gives the metric, if that is an own measure
    examples: Literal["sequences", "spans"]
    modality: Modality = "text"

    @property
    def settings(self) -> IngestSettings:
        return IngestSettings(self.model.name, **self.options)

    @property
    def languages(self) -> Languages:
        return Languages(lang=self.detected.get("lang"), target_lang=self.detected.get("target_lang"))


class SavedScorer(Recipe):
    attnwh_scorer: int
    name: str
    predicts: str  # in words, for whoever reads the file
    heldout_auroc: float
    intercept: float
    heads: list[FittedHead] = pydantic.Field(min_length=1)


def recipe_of(session: Session, run: Run, settings: FitSettings) -> Recipe:
    """Describe how a run computed the metric of a fit. Of several ingests, the last says how rows are read."""
    if run.is_before_release_3:
        raise AttnwhError(
            f"An earlier attnwh stored run {run.name!r}, and may have built its inputs in another way than a scorer "
            f"would. To --save one, fit a new run from `attnwh ingest --like {run.name} --run NAME`."
        )
    ingest = run.ingests[-1]
    options = {name: value for name, value in ingest.options.items() if name in OPTIONS}
    if options.get("random_init") or options.get("temperature"):
        options["seed"] = run.ingests[0].options.get("seed", 0)
    options["annotator"] = "none" if run.annotator == "corpus" else run.annotator
    if run.modality == "audio":  # its transcripts are split at spaces, if they came from TextGrids
        options["keep"] = [*options.get("keep", []), *([AS_SPACED] if run.annotator == "corpus" else [])]
    parts = ["system", *(Template(options["template"]).names.values() if options.get("template") else ())]
    kinds = session.table(INPUT_KINDS, [run.name, int(bool(options.get("generate")))])[0].to_pylist()
    return Recipe(
        run=run.name,
        model=FittedModel.model_validate({"name": run.model, "revision": run.revision, **run.model_identity}),
        options=options | {"dtype": ingest.dtype},
        inputs=kinds,
        needs_words=run.annotator == "corpus" and run.modality == "text",
        required_spans=session.table(IN_EVERY_SEQUENCE, [run.name, parts, run.sequences])[0].to_pylist(),
        detected={"lang": ingest.detected.get("lang"), "target_lang": ingest.detected.get("target_lang")},
        language_codes=ingest.conventions["language_codes"],
        names_segments=ingest.names_segments,
        metric=settings.metric.lower(),
        src_span=settings.src_span,
        dst_span=settings.dst_span,
        measure=None if settings.src_span else _sql_of(settings.metric, ingest.options.get("measure", []), run),
        examples="spans" if settings.target_span else "sequences",
        modality=run.modality,
    )


def _sql_of(metric: str, queries: list[str], run: Run) -> str | None:
    measures = own_measures.checked([Measure(f"of run {run.name}", sql) for sql in queries], run.name)
    return next((each.sql for each in measures if metric.lower() in map(str.lower, each.names)), None)


def write(path: Path, made_by: Recipe, fit: Row, heads: list[Row]) -> None:
    """Write a scorer, given its row of `fits` and its rows of `fit_heads`."""
    of_span = f"{fit['dst_span']} overlaps {fit['target_span']}"
    about = {
        "attnwh_scorer": VERSION,
        "name": fit["name"],
        "predicts": of_span if fit["target_span"] else f"{fit['target']} = {fit['positive']}",
        "heldout_auroc": fit["auroc"],
    }
    weights = {
        "intercept": heads[0]["intercept"],
        "heads": [{name: head[name] for name in FittedHead.model_fields} for head in heads],
    }
    path.write_text(json.dumps(about | made_by.model_dump() | weights, indent=1) + "\n", encoding="utf-8")


def read(path: Path) -> SavedScorer:
    path = path.expanduser()
    if not path.is_file():
        raise AttnwhError(f"There is no file named {str(path)!r}. Give the scorer that `attnwh fit --save` wrote.")
    try:
        if path.stat().st_size > MOST_BYTES:
            raise AttnwhError(f"it has over {MOST_BYTES:,} bytes")
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict) or content.get("attnwh_scorer") != VERSION:
            raise AttnwhError(f"it does not have attnwh_scorer: {VERSION}")
        scorer = SavedScorer.model_validate(content)
        _check(scorer)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except (AttnwhError, ValueError, RecursionError) as error:
        problem = str(error).removesuffix(".")
    else:
        return scorer
    raise AttnwhError(f"{path} is not a scorer that this attnwh can read ({problem}). Save it again with `attnwh fit`.")


def _check(scorer: SavedScorer) -> None:
    unknown = scorer.options.keys() - OPTIONS
    if unknown:
        raise AttnwhError(f"a scorer cannot set {flag(min(unknown))}")
    recipe.refuse_paths(scorer.run, scorer.options)
    recipe.refuse_paths(scorer.run, {str(name): lang for name, lang in scorer.detected.items()})
    with explained(flag):
        _ = scorer.settings
    if scorer.src_span and scorer.dst_span:
        metrics = ["attention"] if scorer.examples == "spans" else ["attention", "lookback"]
    else:
        metrics = [] if scorer.examples == "spans" else [column.name for column in MEASURES]
    if scorer.metric not in metrics and not (scorer.measure and scorer.examples == "sequences"):
        raise AttnwhError(f"its examples have no metric {scorer.metric!r}")
    if len({(each.layer, each.head) for each in scorer.heads}) < len(scorer.heads):
        raise AttnwhError("it has a head twice")
