"""Finding a run's sequences, by text, label or file name."""

from pydantic import NonNegativeInt

from attnwh.analysis.figures.gallery.scope import LABEL
from attnwh.explorer.panels.reader import PanelReader
from attnwh.support import Row

PAGE = 50  # sequences
FOUND = f"""
SELECT seq, {LABEL} AS label, length, left(text, 300) AS text, files, count(*) OVER () AS found
FROM sequences
LEFT JOIN (
    SELECT seq, string_agg(coalesce(name, modality), ', ' ORDER BY file) AS files
    FROM media WHERE run = $run GROUP BY seq
) USING (seq)
WHERE run = $run{{}}
ORDER BY seq
LIMIT {PAGE} OFFSET $skipped"""
MATCHES = """ AND (
    contains(lower(concat_ws(chr(10), text, label, label_name, source_id, files)), lower($text)) OR seq::VARCHAR = $text
)"""
LABELS = f"""
SELECT label AS value, any_value({LABEL}) AS name, count(*) AS sequences
FROM sequences WHERE run = $run AND label IS NOT NULL GROUP BY label ORDER BY sequences DESC, label LIMIT 200"""


def search(reader: PanelReader, run: str, text: str = "", label: str | None = None, page: NonNegativeInt = 0) -> Row:
    conditions = MATCHES if text else ""
    if label is not None:
        conditions += " AND sequences.label = $label"
    values = reader.run(run) | {"text": text, "label": label, "skipped": PAGE * page}
    return reader.panel(FOUND.format(conditions), **values) | {"page": PAGE}


def labels(reader: PanelReader, run: str) -> Row:
    return reader.panel(LABELS, run=run)
