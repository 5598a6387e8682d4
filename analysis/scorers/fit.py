"""`attnwh fit`: fit some of a run's heads to a target, measure how well that does held out, and store the result."""

from contextlib import ExitStack

import numpy as np
import polars as pl

from attnwh.analysis.runs import Summary, summary
from attnwh.analysis.scorers import evaluation, examples, regression, saved
from attnwh.analysis.scorers.examples import Examples
from attnwh.analysis.scorers.regression import HeldOut
from attnwh.analysis.scorers.settings import FitSettings
from attnwh.queries.session import Session
from attnwh.schema import Run
from attnwh.schema.result_store import digest, storing
from attnwh.schema.results.fits import BASELINES, FIT_HEADS, FIT_RESULTS, FIT_SCORES, FITS
from attnwh.support import Row, counted_as

AUROC = "{0}auroc AS auroc, {0}ci_low AS ci_low, {0}ci_high AS ci_high"
TOP1 = ", {0}top1 AS top1, {0}top1_ci_low AS top1_ci_low, {0}top1_ci_high AS top1_ci_high"


def fit(session: Session, settings: FitSettings) -> Summary:
    run = session.folder.run(settings.run)
    with ExitStack() as outputs:  # The file is checked first, and appears only once the fit is stored.
        path = outputs.enter_context(session.folder.output(settings.save, "--save")) if settings.save else None
        recipe = saved.recipe_of(session, run, settings) if path else None
        found = examples.read(session, run, settings)
        folds = regression.folds_of(found.docs, found.positive, settings.seed)
        held = regression.held_out(found.features, found.shape, found.positive, folds, settings.top)
        heads = _head_rows(found, held, settings)
        row = _fit_row(run, found, held, settings) | {"heads": len(heads)}
        if path and recipe:
            saved.write(path, recipe, row, heads)
        with storing(session.folder, run, f"fit.{digest(settings.name)}", settings) as part:
            part.write_rows(FITS, [row])
            part.write_rows(FIT_HEADS, heads)
            part.write(FIT_SCORES, [_score_rows(found, held, settings).to_arrow()])
    return summary(session, run.name, FIT_RESULTS, _title(row, found, settings), _query(row), name=settings.name)


def _head_rows(found: Examples, held: HeldOut, settings: FitSettings) -> list[Row]:
    """Fit the scorer on all the examples, and return its rows of `fit_heads`."""
    aurocs = regression.own_aurocs(found.features, found.positive)
    chosen = np.sort(regression.strongest(aurocs, settings.top))
    scaler, logistic = regression.regression(found.features[:, chosen], found.positive)
    return [
        {
            "name": settings.name,
            "layer": found.heads[column][0],
            "head": found.heads[column][1],
            "weight": float(weight),
            "mean": float(mean),
            "scale": float(scale),
            "intercept": float(logistic.intercept_[0]),
            "own_auroc": float(aurocs[column]),
            "folds": int(held.times_chosen[column]),
            "n": len(found.positive),
        }
        for column, weight, mean, scale in zip(chosen, logistic.coef_[0], scaler.mean_, scaler.scale_, strict=True)
    ]


def _fit_row(run: Run, found: Examples, held: HeldOut, settings: FitSettings) -> Row:
    sequences = found.keys["seq"].n_unique()
    row: Row = {name: getattr(settings, name) for name in ("name", "metric", "src_span", "dst_span", "target")}
    row |= {
        "target_span": settings.target_span,
        "positive": found.positive_value,
        "n": len(found.positive),
        "positives": int(found.positive.sum()),
        "sequences": sequences,
        "left_out": run.sequences - sequences,
        "documents": evaluation.effective_documents(found.docs, found.positive),
    }
    for prefix, scores in held.scores.items():
        auroc = evaluation.auroc(scores, found.positive)
        row[f"{prefix}auroc"], row[f"{prefix}stderr"] = evaluation.with_stderr(auroc, found.docs, settings.seed)
        if settings.target_span:
            top1 = evaluation.top1(scores, found.positive, found.seqs)
            row[f"{prefix}top1"], row[f"{prefix}top1_stderr"] = evaluation.with_stderr(top1, found.docs, settings.seed)
    if settings.target_span:
        row["top1_chance"] = evaluation.top1_by_chance(found.positive, found.seqs)
    return row


def _score_rows(found: Examples, held: HeldOut, settings: FitSettings) -> pl.DataFrame:
    scores = {f"{prefix}score": values for prefix, values in held.scores.items()}
    return found.keys.with_columns(name=pl.lit(settings.name), fold=held.folds, positive=found.positive, **scores)


def _title(row: Row, found: Examples, settings: FitSettings) -> str:
    if settings.target_span:
        counts = f"{row['n']:,} spans, of which {row['positives']:,} overlap {settings.target_span}"
    else:
        counts = f"{row['n']:,} sequences, of which {row['positives']:,} have {settings.target} = {row['positive']}"
    lines = [f"Fit {settings.name}: {counts}. These figures are held out, in {regression.FOLDS} folds of documents."]
    if row["left_out"]:
        lines.append(f"Left out, for lack of the target or the metric: {counted_as(row['left_out'], 'sequence')}.")
    all_negative = row["sequences"] - len(set(found.seqs[found.positive]))
    if settings.target_span and all_negative:
        lines.append(
            f"Warning: in {all_negative:,} of the {row['sequences']:,} sequences no span is positive, so all their "
            "spans count as negative. If those were not marked, fit a run without them."
        )
    if settings.save:
        lines.append(f"Saved the scorer, fitted on all of them, to {settings.save}.")
    return "\n".join(lines)


def _query(row: Row) -> str:
    """Return a query with one line for the scorer, and one for each baseline."""
    columns = AUROC + (TOP1 if row["target_span"] else "")
    scorers = {"": counted_as(row["heads"], "fitted head"), **BASELINES}
    lines = [
        f"SELECT {place} AS place, '{scorer}' AS scorer, {columns.format(prefix)} FROM own"
        for place, (prefix, scorer) in enumerate(scorers.items())
    ]
    return f"""
        WITH own AS (FROM fits WHERE run = $run AND name = $name)
        SELECT scorer, round(COLUMNS(* EXCLUDE (place, scorer)), 3) FROM ({" UNION ALL ".join(lines)}) ORDER BY place"""
