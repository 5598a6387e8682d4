"""Files that are text and yet not prose. Read a line at a time, they would give sequences that nobody meant."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from attnwh.ingest.corpus.formats.source import Source
from attnwh.support import note

LINES, CHARACTERS = 200, 2000  # that are looked at, and of each
MOST, SOME = 0.5, 0.2  # the shares of lines above which a file is refused, and warned of
AS_TABLE = (
    "For a table, give --input-format csv and --text-column, with --no-header if its first line is data "
    "(the columns are then 1, 2, ...)"
)
CONVERT = "Convert it to plain text, CSV or JSON Lines"


class Lookalike(NamedTuple):
    name: str
    remedy: str
    count: Callable[[list[str]], int]  # how many of some lines look so


def _matching(pattern: str) -> Callable[[list[str]], int]:
    return lambda lines: sum(re.fullmatch(pattern, line) is not None for line in lines)


def _separated(lines: list[str]) -> int:
    """Lines with tabs, or with equally many separators that no space follows, as one does in prose."""
    bare = [re.sub(r'"[^"]*"', "x", line) for line in lines]
    separators = (r"(?<!\d),(?!\s|$)|,(?!\s|$|\d{3}\b)", r";(?!\s|$)", r"(?<!<)\|(?!>)", ":::")
    widths = Counter(
        (mark, len(re.findall(mark, re.sub(r"https?://[^\s,]*|&#?\w+;", "x", line))))
        for mark in separators
        for line in bare
    )
    equal = [count for (_, width), count in widths.items() if width and count > 2]
    return max([sum("\t" in line for line in lines), *equal])


def _cued(lines: list[str]) -> int:
    """In subtitles, a time code stands for the lines of its cue too."""
    cues = _matching(r"(\d+:)?\d+:\d\d[.,]\d+\s*(-->|,)\s*\d+:.*")(lines)
    return min(len(lines), 4 * cues + _matching(r"[\[(]\d+:\d\d(:\d\d)?([.,]\d+)?[\])].*|\d+:\d\d:\d\d\b.*")(lines))


def _tagged(lines: list[str]) -> int:
    tagged = re.compile(r"\S*[^\s/_][/_|]([A-Z][A-Z$+*-]{0,9}|[^\w\s]{1,2})|\S+/[a-z$+*-]{2,6}")
    return sum(1 < sum(bool(tagged.fullmatch(w)) for w in words) >= 0.8 * len(words) for words in map(str.split, lines))


LOOKALIKES = (
    Lookalike(
        "JSON",
        "Give --input-format json",
        _matching(
            r"""\[?\s*\{\s*(["'][^"']*["']\s*:.*)?|"[^"]*"\s*:\s*["\[{\dtfn-].*|[\[\]{},\s]+|\[\s*["'\[\d].*\],?"""
        ),
    ),
    Lookalike("time codes", f"{CONVERT}, without them", _cued),
    Lookalike(
        "markup",
        CONVERT,
        _matching(r"<[?!].*|</[\w:-]+>|<[\w:-]+(\s+[\w:-]+=.*|/>|>(.*</[\w:-]+>)?)|\\[a-z]+[{\[].*"),
    ),
    Lookalike(
        "trees",
        "For the Penn Treebank's brackets, give --input-format trees",
        _matching(r"\(\s*[^\s()]*\s*\(\S+ .*|\([A-Z][^\s()]*( [^\s()]+\)+)?|\(\w+ / \S+.*|:\w[\w-]* .*|# ::\w.*"),
    ),
    Lookalike("words with their tags", "Convert it to CoNLL-U, or remove the tags", _tagged),
    Lookalike("columns", f"{AS_TABLE}; for a word and an entity's tag on each line, --input-format iob2", _separated),
    Lookalike(
        "columns",
        "For a word and an entity's tag on each line, give --input-format iob2. Convert others to CoNLL-U or CSV",
        _matching(
            r"(\d+ +)?\S+( +([A-Z][A-Z$]{1,5}|O|[BI]-\S+|_|[.,:]|-?\d+))+(?<![a-z] [.,:])|\S+( +[-+]?\d[\d.:ep+-]*){3,}"
        ),
    ),
)


def check(source: Source, lines: Iterable[str]) -> None:
    """Refuse a file most of whose first `lines` are not prose, and warn of one where some are not."""
    sample = [line.strip()[:CHARACTERS] for line, _ in zip(lines, range(LINES), strict=False)]
    counts = {kind: kind.count(sample) for kind in LOOKALIKES}
    kind = max(counts, key=counts.__getitem__)
    found = f"{counts[kind]} of the first {len(sample)} lines look like {kind.name}, not prose"
    remedy = f"{kind.remedy}. --input-format text takes each line as it stands."
    if counts[kind] > MOST * len(sample):
        raise source.error(None, f"{found}. {remedy}")
    if counts[kind] > SOME * len(sample):
        note(f"Warning: {source.name} is read as text, but {found}. {remedy}")
