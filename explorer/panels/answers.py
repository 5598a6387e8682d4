"""What a page says of a sequence beside its attention: the parts of its text, the model's answer, and its fields."""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence

from attnwh.explorer.panels.reader import PanelReader
from attnwh.support import Row

ANSWERS = """
SELECT seq, predicted, expected, correct, probability, score, generated_start
FROM (SELECT seq FROM sequences WHERE run = $run AND seq IN $seqs)
LEFT JOIN (FROM predictions WHERE run = $run) USING (seq)
LEFT JOIN (
    SELECT seq, min(char_start) AS generated_start FROM words
    WHERE run = $run AND seq IN $seqs AND generated GROUP BY seq
) USING (seq)"""


def of_sequences(reader: PanelReader, run: str, seqs: Sequence[int]) -> dict[int, Row]:
    return {row.pop("seq"): row for row in reader.rows(ANSWERS, run=run, seqs=list(seqs))} if seqs else {}


def parts(sequence: Row, generated_start: int | None, stack: str) -> list[tuple[str | None, str]]:
    """Cut a sequence's text into its source and target, its prompt and what was generated, or the texts of a pair."""
    text, starts = sequence["text"], sequence["segment_starts"] or []
    found: list[tuple[str | None, str]] = [(None, text)]
    if len(starts) == 2 and stack != "encoder":
        found = [("Source", text[: starts[1]]), ("Generated" if generated_start else "Target", text[starts[1] :])]
    elif generated_start is not None:
        found = [("Prompt", text[:generated_start]), ("Generated", text[generated_start:])]
    elif len(starts) == 2:
        found = [(None, text[: starts[1]]), (None, text[starts[1] :])]
    return [(name, part) for name, part in found if part.strip()]


def fields(meta: str | None, longest: int, wanted: str = "") -> list[tuple[str, str]]:
    """Return `meta` as names and values. A nested name has dots in it, and the items of a list are joined."""
    values: dict[str, list[str]] = {}
    for name, value in _leaves(json.loads(meta or "{}", parse_float=str, parse_int=str), ""):
        values.setdefault(name, []).append(value)
    return [(name, excerpt(", ".join(items), longest, wanted)) for name, items in values.items()]


def _leaves(value: object, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, f"{name}.{key}" if name else key)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, name)
    elif value is not None:
        yield name, value if isinstance(value, str) else json.dumps(value)


def as_shown(text: str) -> str:
    """Return text as a page shows it: in Unicode's composed form, with each run of white space as one space."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def find(wanted: str, text: str) -> re.Match[str] | None:
    return re.search(re.escape(wanted), text, re.IGNORECASE) if wanted else None


def excerpt(text: str, longest: int, wanted: str = "") -> str:
    """Shorten a text to the place where it has `wanted`, or else to its two ends."""
    text, half = as_shown(text), longest // 2
    if len(text) <= longest:
        return text
    match = find(wanted, text)
    if not match:
        return f"{text[:half]} … {text[-half:]}"
    start, end = max(match.start() - half, 0), match.end() + half
    return ("… " if start else "") + text[start:end] + (" …" if end < len(text) else "")
