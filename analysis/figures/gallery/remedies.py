"""What to do about a figure without data: a command that works as it stands, on a run that can have the figure."""

import shlex
from collections.abc import Collection
from dataclasses import dataclass
from itertools import count
from string import Formatter

from attnwh.analysis.figures.gallery.scope import Scope
from attnwh.support import Row

# What a remedy's condition may ask of a run. `base` and `twin` name another run, or are NULL.
FACTS = r"""
WITH known AS (
    SELECT
        runs.*, stored = 'all' AND sources = 'all' AS whole, command IS NOT NULL AS repeatable,
        (corpus_hash, layers, heads, causal, stack, level, settings->>'heads', settings->>'layers')::VARCHAR AS shape,
        documents, parsed, has_mentions, has_entities, has_question, answered, has_foils, classifies, word,
        has_cls AND NOT causal AND stack = 'encoder' AND classifies IS NULL AS masked
    FROM runs
    LEFT JOIN (
        SELECT run, count(DISTINCT doc) AS documents FROM sequences WHERE run IN $runs GROUP BY run
    ) USING (run)
    LEFT JOIN (
        SELECT
            run, count(parent) > 0 AS parsed, bool_or(contains(misc, 'Entity=')) AS has_mentions,
            bool_or(special = 'cls') AS has_cls,
            mode(form) FILTER (special IS NULL AND regexp_matches(form, '^\pL+$')) AS word
        FROM words WHERE run IN $runs GROUP BY run
    ) USING (run)
    LEFT JOIN (
        SELECT run, bool_or(name = 'entity') AS has_entities, bool_or(name = 'question') AS has_question
        FROM spans WHERE run IN $runs GROUP BY run
    ) USING (run)
    LEFT JOIN (
        SELECT
            run, count(answer_ids) > 0 AS answered, count(foil_ids) > 0 AS has_foils,
            count(margin) > 0 AND NOT answered AS classifies
        FROM predictions WHERE run IN $runs GROUP BY run
    ) USING (run)
    WHERE run IN $runs
),
facts AS (
    SELECT
        *,
        (
            SELECT arg_min(other.run, other.created) FROM known AS other
            WHERE (other.created, other.run) < (own.created, own.run) AND other.whole AND other.kind = own.kind
                AND other.shape = own.shape AND coalesce(other.model_type = own.model_type, true)
        ) AS base,
        (
            SELECT arg_min(other.run, other.created) FROM known AS other
            WHERE (other.created, other.run) > (own.created, own.run) AND other.corpus_hash != own.corpus_hash
                AND (other.model_hash, other.corpus, other.sequences) = (own.model_hash, own.corpus, own.sequences)
        ) AS twin
    FROM known AS own
)
SELECT run, base, twin, word, model, [{}] AS met FROM facts ORDER BY created DESC, run DESC"""


@dataclass(frozen=True)
class Way:
    """Commands that fill a figure in, without the word attnwh.

    In them {run} is the latest run that meets the `condition`, with its {model}, a {word} of it, and its {base} or
    {twin}. Any other name, such as {run_untrained} or {ioi}, is that of a run to be made. Without a condition, they
    need no run.
    """

    condition: str | None
    commands: tuple[str, ...]


@dataclass(frozen=True)
class Remedy:
    ways: tuple[Way, ...] = ()  # the first that can be taken is given
    needs: str | None = None  # what the runs lack, if the first way cannot be taken


def way(condition: str | None, *commands: str) -> Way:
    return Way(condition, commands)


DEMO = "ingest --model bert --run {bert_demo}"
FRESH = Remedy((way(None, DEMO),), "The command makes a run that has it, of BERT on the demo corpus.")


def analysis(condition: str, command: str, needs: str, *, demo: bool = True) -> Remedy:
    """A command on a run that meets the condition or else, if that will do, on BERT and the demo corpus."""
    fresh = [way(None, DEMO, command.replace("{run}", "{bert_demo}"))] * demo
    return Remedy((way(condition, command), *fresh), needs)


def advice(remedy: Remedy, scope: Scope, able: Collection[str]) -> tuple[list[str], str | None]:
    """What the runs lack, if anything, and the command. Only the `able` runs could have the figure."""
    session = scope.session
    if session.standalone:
        return ["This file is an export. Fill the figure in where the warehouse is, and export it again."], None
    conditions = ", ".join(f"({each.condition or 'NULL'})::BOOLEAN" for each in remedy.ways)
    runs = (
        session.rows(FACTS.format(conditions), {"runs": scope.names}) if any(w.condition for w in remedy.ways) else []
    )
    for place, each in enumerate(remedy.ways):
        suited = [run for run in runs if run["run"] in able and run["met"][place]] if each.condition else [{}]
        if suited:
            lacks = [remedy.needs] if remedy.needs and (place or not each.condition) else []
            return lacks, _written(each, suited[0], scope)
    return [remedy.needs] if remedy.needs else [], None


def _written(chosen: Way, run: Row, scope: Scope) -> str:
    folder = scope.session.folder
    values = {name: shlex.quote(str(value)) for name, value in run.items()}
    taken = {name.lower() for name in folder.run_names()}
    for name in {name for command in chosen.commands for _, name, _, _ in Formatter().parse(command) if name}:
        stem = name.replace("_", "-").replace("run-", f"{run.get('run', '')[:80]}-")
        free = next(each for n in count(1) if (each := stem if n == 1 else f"{stem}-{n}").lower() not in taken)
        values.setdefault(name, free)
    return " && ".join(f"attnwh {command.format(**values)}{folder.db_flag}" for command in chosen.commands)
