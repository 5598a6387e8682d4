"""The list of runs that `attnwh ls` shows, with notes on those that are unusual, unfinished or damaged."""

from collections import defaultdict

from rich.filesize import decimal

from attnwh.queries.damage import result_inputs
from attnwh.queries.needs.declared import FOCUS_ROWS
from attnwh.queries.session import Session, Stream
from attnwh.schema import Folder, dependencies, staging
from attnwh.support import files, note

# $1 has the runs' names, $2 their sizes, and $5 their analyses that predate an append. $3 has the damaged runs, and $4
# those of them that have lost their row of `runs`.
RUNS = f"""
    SELECT run, model, corpus, sequences, skipped, layers, heads, stored,
        MAP($1::VARCHAR[], $2::VARCHAR[])[run] AS size, concat_ws('; ',
        CASE WHEN list_contains($3::VARCHAR[], run) THEN 'DAMAGED' END,
        'series ' || series || coalesce(', step ' || step, ''),
        CASE WHEN stack != 'encoder' THEN '--stack ' || stack END,
        CASE WHEN kind != 'raw' THEN kind || ' attention' END,
        CASE WHEN {FOCUS_ROWS.unmet} THEN '--no-focus' END,
        CASE WHEN (settings ->> 'random_init') = 'true' THEN '--random-init' END,
        CASE WHEN (settings ->> 'mask') IS NOT NULL THEN '--mask' END,
        CASE WHEN coalesce(settings ->> 'layers', settings ->> 'heads') IS NOT NULL
            THEN '--layers or --heads: only the chosen heads are stored' END,
        CASE WHEN sources != 'all' THEN '--from-span or --from-last (' || sources || ')' END,
        CASE WHEN annotator = 'none' THEN '--annotator none: no rows in the part-of-speech and dependency views' END,
        CASE WHEN level = 'token' THEN '--level token: no rows in the dependency views' END,
        MAP($1::VARCHAR[], $5::VARCHAR[])[run] || ' must be repeated to cover the appended sequences'
    ) AS notes
    FROM (FROM runs WHERE {{}} UNION ALL BY NAME SELECT unnest($4::VARCHAR[]) AS run) AS runs
    ORDER BY coalesce(series, run), step, run
"""


def runs(session: Session) -> Stream:
    folder = session.folder
    for key in sorted(path.name for path in folder.staging.glob(staging.run_key("*"))):
        locked = folder.is_locked(key)  # checked first: it waits a moment, during which the writer may finish
        plan = staging.unfinished(folder, key)
        if plan:
            state = "being written" if locked or folder.is_locked(key) else "unfinished: repeat its ingest, or drop it"
            name = plan["target"].removeprefix("run=")
            if name in folder.run_names():  # the published run is still complete
                name, state = f"An --append or --replace of {name}", state.replace("drop it", "run `attnwh repair`")
            note(f"{name} is {state}.")
    query, names = RUNS.format(session.sound_rows()), folder.run_names()
    for damage in session.damage:
        note(str(damage))
    if names:
        for line in [*result_inputs.missing_runs(folder), *result_inputs.unchecked_spans(folder)]:
            note(line)
    sizes = [decimal(files.size(folder.run_path(name))) for name in names]
    rowless = [each.run for each in session.damage if not each.is_row_undamaged]
    outdated = _before_append(folder)
    damaged = [each.run for each in session.damage]
    return session.stream(query, [names, sizes, damaged, rowless, [outdated.get(name) for name in names]])


def _before_append(folder: Folder) -> dict[str, str]:
    """Return, for each run, the analyses that do not cover the sequences which were appended after them."""
    analyses = defaultdict(set)
    for result, _, _ in dependencies.before_append(folder.path):
        analyses[result.run_name].add(result.home.name.partition(".")[0])
    return {run: ", ".join(sorted(names)) for run, names in analyses.items()}
