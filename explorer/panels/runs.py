"""A warehouse's runs, with what each holds and its findings."""

from attnwh.explorer.panels import caveats
from attnwh.explorer.panels.heads import ranks, traits
from attnwh.explorer.panels.reader import PanelReader
from attnwh.queries.needs.declared import FOCUS_ROWS
from attnwh.support import Row

RUNS = f"""
SELECT
    run, model, corpus, created, sequences, skipped, layers, heads, causal, stack, kind, level, stored, sources,
    modality, series, annotator, measures, command, (settings->>'random_init')::BOOLEAN AS random_init,
    {FOCUS_ROWS.unmet} AS no_focus
FROM runs
WHERE {{}}
ORDER BY created DESC, run"""
HOLDINGS = """
SELECT run, 'words' AS what, count(DISTINCT (seq, word)) AS n FROM words WHERE run = $run AND word > 0 GROUP BY run
UNION ALL SELECT run, 'parsed words', count(parent) FROM words WHERE run = $run GROUP BY run
UNION ALL SELECT run, if(modality = 'image', 'pictures', 'sounds'), count(*) FROM media WHERE run = $run GROUP BY ALL
UNION ALL SELECT run, if(modality = 'image', 'patches', 'frames'), count(*) FROM words
    WHERE run = $run AND modality != 'text' AND special IS NULL GROUP BY ALL
UNION ALL SELECT run, 'heads', count(*) FROM heads WHERE run = $run GROUP BY run
UNION ALL SELECT run, 'documents', count(DISTINCT doc) FROM sequences WHERE run = $run GROUP BY run
UNION ALL SELECT run, 'labels', count(DISTINCT label) FROM sequences WHERE run = $run GROUP BY run
UNION ALL SELECT run, 'truncated', count(*) FILTER (truncated) FROM sequences WHERE run = $run GROUP BY run
UNION ALL SELECT run, 'spans', count(*) FROM spans WHERE run = $run GROUP BY run
UNION ALL SELECT run, 'predictions', count(*) FROM predictions WHERE run = $run GROUP BY run
UNION ALL SELECT DISTINCT run, split_part(analysis, '.', 1), NULL FROM analyses WHERE run = $run
ORDER BY ALL"""


def runs(reader: PanelReader) -> Row:
    """Return the undamaged runs, newest first, and a note on each damaged one."""
    found = reader.panel(RUNS.format(reader.session.sound_rows()))
    damaged = {each.run for each in reader.session.damage if not each.result}
    rows = [row | {"metric": caveats.default_metric(row)} for row in found["rows"] if row["run"] not in damaged]
    return found | {"rows": rows, "notes": list(map(str, reader.session.damage))}


def undamaged_names(reader: PanelReader) -> list[str]:
    return [row["run"] for row in runs(reader)["rows"]]


def holdings(reader: PanelReader, run: str) -> Row:
    """Return counts of what the run holds. Each stored analysis has a row too, without a count."""
    return reader.panel(HOLDINGS, run=run)


def findings(reader: PanelReader, run: str) -> Row:
    details = reader.run(run)
    return {
        "sql": f"{ranks.statement(run)}\nQUALIFY leads\nORDER BY metric",
        "rows": traits.findings(ranks.ranked(reader, run), shares=caveats.has_shares(details)),
        "notes": caveats.notes_on_traits(details),
    }
