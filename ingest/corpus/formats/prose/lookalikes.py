"""Files that are text and yet not prose. Read a line at a time, they would give sequences that nobody meant."""

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import islice
from typing import NamedTuple

import regex

from attnwh.ingest.corpus.formats.input_file import InputFile
from attnwh.support import note

LINES, CHARACTERS = 200, 2000  # that are looked at, and of each
MOST, SOME = 0.5, 0.2  # the shares of lines above which a file is refused, and warned of
Count = Callable[[list[str]], int]  # how many of some lines look a certain way


def _matching(*patterns: str) -> Count:
    either = regex.compile("|".join(patterns))
    return lambda lines: sum(either.fullmatch(line) is not None for line in lines)


_json = _matching(
    r"""\[?\s*\{\s*(["'][^"']*["']\s*:.*)?""",  # {"text": ...
    r'"[^"]*"\s*:\s*["\[{\dtfn-].*',  # "text": "...",
    r"[\[\]{},\s]+",
    r"""\[\s*["'\[\d].*\],?""",  # ["a", "b"]
)
_markup = _matching(
    r"<[?!].*",
    r"</(?!s>|think>)[\w:-]+>",  # a model's own markers, such as </s>, are for --markers
    r"<[\w:-]+(\s+[\w:-]+=.*|/>)",  # <s id="1">...
    r"<(?!(s|bos|eos|unk|think|\w+_of_\w+)>)[\w:-]+>(.*</[\w:-]+>)?",  # <p>...</p>
    r"\\[a-z]+[{\[].*",  # \section{...}
)
_trees = _matching(
    r"\(\s*[^\s()]*\s*\(\s*\S+ .*",  # (S (NP ...
    r"\([A-Z][^\s()]*( [^\s()]+\)+)?",  # (NN soup))
    r"\(\w+ / \S+.*|:\w[\w-]* .*|# ::\w.*",  # AMR
    r"\(<[TL] .*|ID=\S+ .*",  # CCGbank
)
_labelled = _matching(
    r"(-?\d,|(pos|neg|positive|negative|neutral)\b[,:]?) .*",
    r".*(\.@[a-z]+|[.!?] +\d)",  # ... .@neutral
)
_spaced = _matching(
    r"(?=.*\p{Ll})(\d+ +)?\S+( +([A-Z][A-Z$]{1,7}|O|[BI]-\S+|_))+( +\d+)*",  # soup NN B-NP
    r"\S+( {2,}\S+){3,}",  # padded, as in OntoNotes
    r"\S+( +[-+]?\d+[.:ep-][\d.e+-]+){3,}",  # vectors, or alignments such as 0-0 1-2
)
_cues = _matching(r"(\d+:)?\d+:\d\d[.,]\d+\s*(-->|,)\s*\d+:.*")  # 00:00:01,000 --> 00:00:02,500
_stamped = _matching(r"[\[(]\d+:\d\d(:\d\d)?([.,]\d+)?[\])].*", r"\d+:\d\d:\d\d\b.*")  # [00:12] ...
_tagged_words = _matching(r"\S*[^\s/_][/_|]([A-Z][A-Z$+*-]{0,9}|[^\w\s]{1,2})", r"\S+/[a-z$+*-]{1,6}")  # soup/NN
# What has separators and is no table: quoted text, f(x,y), addresses, entities, 2,5 and WikiText's @,@.
IN_PROSE = regex.compile(r'"[^"]*"|\([^()]*\)|https?://[^\s,]*|&#?\w+;|(?<=\s)\D?\d+(,\d+)+|^\d+(,\d{3})+\b|@,@')
SEPARATORS = (
    r"(?<!\p{Han}),(?!\s|$)|,(?=[\d-])",
    r";(?!\s|$)",
    r"(?<![<\s])\|(?!>)| \|\|\| | \| (?=.* \| )",
    r":::|\+\$\+",
)


def _timed(lines: list[str]) -> int:
    """In subtitles, a time code stands for the other lines of its cue too."""
    return min(len(lines), 4 * _cues(lines) + _stamped(lines))


def _tagged(lines: list[str]) -> int:
    return sum(1 < _tagged_words(words) >= 0.8 * len(words) for words in map(str.split, lines))


def _separated(lines: list[str]) -> int:
    """Lines with tabs or, if nearly all agree, with equally many separators that no space follows."""
    bare = [IN_PROSE.sub("x", line) for line in lines]
    widths = Counter((mark, len(regex.findall(mark, line))) for mark in SEPARATORS for line in bare)
    equal = [count for (_, width), count in widths.items() if width and count >= max(3, 0.8 * len(lines))]
    return max([sum("\t" in line for line in lines), *equal])


def _vertical(lines: list[str]) -> int:
    """A word to a line shows by its tags, or by the stops and commas that have lines of their own."""
    widths = Counter(len(line.split()) for line in lines)
    stops = Counter(len(cells) for cells in map(str.split, lines) if cells[0] in ".,。，" and len(cells) <= 5)
    return max([_spaced(lines), *(widths[width] for width, count in stops.items() if count > max(1, len(lines) / 50))])


class Lookalike(NamedTuple):
    name: str
    count: Count
    remedy: str


CONVERT = "Convert it to plain text, CSV or JSON Lines"
LOOKALIKES = (
    Lookalike("JSON", _json, "Give --input-format json"),
    Lookalike("time codes", _timed, f"{CONVERT}, without them"),
    Lookalike("markup", _markup, CONVERT),
    Lookalike("trees", _trees, "For trees with tags, as in the Penn Treebank, give --input-format trees"),
    Lookalike("words with their tags", _tagged, "Convert it to CoNLL-U, or remove the tags"),
    Lookalike(
        "columns",
        _separated,
        "For a table, give --input-format csv and --text-column, with --no-header if its first line is data (the "
        "columns are then 1, 2, ...). For a word and a tag such as B-PER on each line, give --input-format iob2",
    ),
    Lookalike(
        "columns",
        _vertical,
        "For a word and a tag such as B-PER on each line, give --input-format iob2. Convert others to CoNLL-U or CSV",
    ),
    Lookalike("texts with labels", _labelled, "If the label comes first, give --input-format labelled. Else use CSV"),
)


def check(source: InputFile, lines: Iterable[str]) -> None:
    """Refuse a file most of whose first `lines` are not prose, and warn of one where some are not."""
    sample = [line.strip()[:CHARACTERS] for line in islice(lines, LINES)]
    counts = {kind: kind.count(sample) for kind in LOOKALIKES}
    kind = max(counts, key=counts.__getitem__)
    found = f"{counts[kind]} of the first {len(sample)} lines look like {kind.name}, not prose"
    remedy = f"{kind.remedy}. --input-format text takes each line as it stands."
    if counts[kind] > MOST * len(sample):
        raise source.error(None, f"{found}. {remedy}")
    if counts[kind] > SOME * len(sample):
        note(f"Warning: {source.name} is read as text, but {found}. {remedy}")
