"""Recognise text files that are not prose, such as tables, markup or subtitles.

Reading one of those line by line would give sequences that the user never meant, so it is refused with a hint.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import islice
from typing import NamedTuple

import regex

from attnwh.ingest.corpus.formats.input_file import InputFile
from attnwh.support import note

SAMPLE_LINES, SAMPLE_CHARACTERS = 200, 2000  # how many lines are examined, and how much of each
REFUSE_ABOVE, WARN_ABOVE = 0.5, 0.2  # the share of those lines that are not prose
LineCounter = Callable[[list[str]], int]  # counts the lines that look a certain way


def _count_matches(*patterns: str) -> LineCounter:
    any_pattern = regex.compile("|".join(patterns))
    return lambda lines: sum(any_pattern.fullmatch(line) is not None for line in lines)


_count_json = _count_matches(
    r"""\[?\s*\{\s*(["'][^"']*["']\s*:.*)?""",  # {"text": ...
    r'"[^"]*"\s*:\s*["\[{\dtfn-].*',  # "text": "...",
    r"[\[\]{},\s]+",
    r"""\[\s*["'\[\d].*\],?""",  # ["a", "b"]
)
_count_markup = _count_matches(
    r"<[?!].*",
    r"</(?!s>|think>)[\w:-]+>",  # a model's special tokens, such as </s>, are left to --markers
    r"<[\w:-]+(\s+[\w:-]+=.*|/>)",  # <s id="1">...
    r"<(?!(s|bos|eos|unk|think|\w+_of_\w+)>)[\w:-]+>(.*</[\w:-]+>)?",  # <p>...</p>
    r"\\[a-z]+[{\[].*",  # \section{...}
)
_count_trees = _count_matches(
    r"\(\s*[^\s()]*\s*\(\s*\S+ .*",  # (S (NP ...
    r"\([A-Z][^\s()]*( [^\s()]+\)+)?",  # (NN soup))
    r"\(\w+ / \S+.*|:\w[\w-]* .*|# ::\w.*",  # AMR
    r"\(<[TL] .*|ID=\S+ .*",  # CCGbank
)
_count_labelled = _count_matches(
    r"(-?\d,|(pos|neg|positive|negative|neutral)\b[,:]?) .*",
    r".*(\.@[a-z]+|[.!?] +\d)",  # ... .@neutral
)
_count_spaced_columns = _count_matches(
    r"(?=.*\p{Ll})(\d+ +)?\S+( +([A-Z][A-Z$]{1,7}|O|[BI]-\S+|_))+( +\d+)*",  # soup NN B-NP
    r"\S+( {2,}\S+){3,}",  # padded columns, as in OntoNotes
    r"\S+( +[-+]?\d+[.:ep-][\d.e+-]+){3,}",  # vectors, or alignments such as 0-0 1-2
)
_count_subtitle_times = _count_matches(r"(\d+:)?\d+:\d\d[.,]\d+\s*(-->|,)\s*\d+:.*")  # 00:00:01,000 --> 00:00:02,500
_count_timestamps = _count_matches(r"[\[(]\d+:\d\d(:\d\d)?([.,]\d+)?[\])].*", r"\d+:\d\d:\d\d\b.*")  # [00:12] ...
_count_tagged_words = _count_matches(
    r"\S*[^\s/_][/_|]([A-Z][A-Z$+*-]{0,9}|[^\w\s]{1,2})",  # soup/NN
    r"\S+/[a-z$+*-]{1,6}",  # soup/nn
)
# Ordinary prose that contains separators: quoted text, f(x,y), URLs, HTML entities, 2,5 and WikiText's @,@.
IN_PROSE = regex.compile(r'"[^"]*"|\([^()]*\)|https?://[^\s,]*|&#?\w+;|(?<=\s)\D?\d+(,\d+)+|^\d+(,\d{3})+\b|@,@')
SEPARATORS = (
    r"(?<!\p{Han}),(?!\s|$)|,(?=[\d-])",
    r";(?!\s|$)",
    r"(?<![<\s])\|(?!>)| \|\|\| | \| (?=.* \| )",
    r":::|\+\$\+",
)


def _count_timed(lines: list[str]) -> int:
    """Count lines with time codes. In subtitles, each time code also accounts for about three lines around it."""
    return min(len(lines), 4 * _count_subtitle_times(lines) + _count_timestamps(lines))


def _count_tagged(lines: list[str]) -> int:
    """Count the lines in which nearly every word has a tag attached."""
    count = 0
    for words in map(str.split, lines):
        tagged = _count_tagged_words(words)
        count += tagged > 1 and tagged >= 0.8 * len(words)
    return count


def _count_separated(lines: list[str]) -> int:
    """Count the lines with tabs, or those with the same number of some other separator, if nearly all have that."""
    masked = [IN_PROSE.sub("x", line) for line in lines]
    best = sum("\t" in line for line in lines)
    for separator in SEPARATORS:
        lines_by_separators = Counter(len(regex.findall(separator, line)) for line in masked)
        for separators, count in lines_by_separators.items():
            if separators and count >= max(3, 0.8 * len(lines)):
                best = max(best, count)
    return best


def _count_word_per_line(lines: list[str]) -> int:
    """Count lines that hold one word each. Tags reveal that layout, and so does punctuation on lines of its own."""
    rows = [line.split() for line in lines]
    lines_by_width = Counter(map(len, rows))
    punctuation_by_width = Counter(len(cells) for cells in rows if cells[0] in ".,。，" and len(cells) <= 5)
    best = _count_spaced_columns(lines)
    for width, count in punctuation_by_width.items():
        if count > max(1, len(lines) / 50):
            best = max(best, lines_by_width[width])
    return best


class Lookalike(NamedTuple):
    """A kind of file that could be mistaken for prose."""

    name: str
    count_lines: LineCounter
    remedy: str


CONVERT = "Convert it to plain text, CSV or JSON Lines"
LOOKALIKES = (
    Lookalike("JSON", _count_json, "Give --input-format json"),
    Lookalike("time codes", _count_timed, f"{CONVERT}, without the time codes"),
    Lookalike("markup", _count_markup, CONVERT),
    Lookalike("trees", _count_trees, "For trees with tags, as in the Penn Treebank, give --input-format trees"),
    Lookalike("words with their tags", _count_tagged, "Convert it to CoNLL-U, or remove the tags"),
    Lookalike(
        "columns",
        _count_separated,
        "For a table, give --input-format csv and --text-column, with --no-header if its first line is data (the "
        "columns are then 1, 2, ...). For a word and a tag such as B-PER on each line, give --input-format iob2",
    ),
    Lookalike(
        "columns",
        _count_word_per_line,
        "For a word and a tag such as B-PER on each line, give --input-format iob2. "
        "Convert other layouts to CoNLL-U or CSV",
    ),
    Lookalike(
        "texts with labels",
        _count_labelled,
        "If the label comes first, give --input-format labelled. Otherwise convert it to CSV",
    ),
)


def check(file: InputFile, lines: Iterable[str]) -> None:
    """Refuse a file if most of its first `lines` are not prose, and warn if some are not."""
    sample = [line.strip()[:SAMPLE_CHARACTERS] for line in islice(lines, SAMPLE_LINES)]
    counts = {kind: kind.count_lines(sample) for kind in LOOKALIKES}
    kind = max(counts, key=lambda kind: counts[kind])
    finding = f"{counts[kind]} of the first {len(sample)} lines look like {kind.name}, not prose"
    remedy = f"{kind.remedy}. To read each line as it is, give --input-format text."
    if counts[kind] > REFUSE_ABOVE * len(sample):
        raise file.error(None, f"{finding}. {remedy}")
    if counts[kind] > WARN_ABOVE * len(sample):
        note(f"Warning: {file.name} is read as text, but {finding}. {remedy}")
