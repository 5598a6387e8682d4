"""CoNLL-U, CoNLL-U Plus and CoNLL-X treebanks, with their own annotations."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from attnwh.ingest.corpus import ReadSettings
from attnwh.ingest.corpus.formats.input_file import InputFile
from attnwh.ingest.corpus.records import Record, Word, place
from attnwh.support import note

ID = re.compile(r"([0-9]{1,9})(?:([-.])([0-9]{1,9}))?")
COLUMNS: tuple[str, ...] = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
DECLARED = re.compile(r"#\s*global\.columns\s*=(.*)")
WITHHELD = "this treebank ships without its words: every FORM is _. Restore them as its README says"


def recognises(source: InputFile) -> bool:
    first = next((line for line in source.start if not line.startswith("#")), "")
    declares = any(map(DECLARED.match, source.start[:1]))
    return declares or re.match(r"[01]([-.][0-9]+)?(\t[^\t]*){9}\s*$", first) is not None


def read(source: InputFile, settings: ReadSettings) -> Iterator[Record]:
    return records(source, _in_ten_columns(source), settings)


def _in_ten_columns(source: InputFile) -> Iterator[tuple[int, str]]:
    """The lines, with the columns that `global.columns` declares put in the usual ten. The others join MISC."""
    names, count = COLUMNS, 0
    for number, line in source.lines():
        if line.startswith("#") or not line.strip():
            names, count = tuple(match[1].upper().split()) if (match := DECLARED.match(line)) else names, 0
        elif names != COLUMNS:
            if len(cells := line.rstrip("\t ").split("\t")) != len(names) or "FORM" not in names:
                raise source.error(number, f"expected {len(names)} columns, with FORM, as `global.columns` says.")
            given = {"ID": str(count := count + 1)} | dict(zip(names, cells, strict=True))
            others = [f"{name}={cell}" for name, cell in given.items() if name not in COLUMNS and cell != "_"]
            given["MISC"] = "|".join([*filter("_".__ne__, [given.get("MISC", "_")]), *others])
            line = "\t".join(given.get(name) or "_" for name in COLUMNS)
        yield number, line


def records(source: InputFile, lines: Iterator[tuple[int, str]], settings: ReadSettings) -> Iterator[Record]:
    doc, documents, warned = None, 0, False
    inherited: dict[str, str] = {}
    unit = settings.annotated_unit
    for block in _blocks(source, lines):
        meta = block.comments
        opens = {key.split()[0] for key in meta if key}
        continues = "newdoc" not in opens and (unit == "document" or (unit == "paragraph" and "newpar" not in opens))
        if "newdoc id" in meta or "newdoc" in meta:
            documents += 1
            named = [meta.pop("newdoc id", ""), meta.pop("newdoc", "")]
            doc = named[0] or named[1] or f"{source.document or 'document'} #{documents}"
            inherited = {}
        inherited |= {key: value for key, value in meta.items() if key.startswith("meta::")}
        written = meta.pop("text", None)
        text = block.place_words(written)
        if written is not None and text != written:
            meta["text"] = written
            if not warned:
                note(
                    f"{source.at(block.line)}: `# text` disagrees with the words. Wherever it does, "
                    "the text is rebuilt from the words and the comment is kept in `meta`."
                )
                warned = True
        source_id, label = meta.pop("sent_id", None), meta.pop("label", None)
        origin, meta = source.at(block.line), inherited | meta
        skip = WITHHELD if block.is_withheld() else None
        yield Record(text, origin, block.words, [], source_id, doc, label, meta, skip, continues=continues)


@dataclass
class _Token:
    """What stands in the text: one word, or a contraction of several."""

    form: str
    first: int
    last: int
    space_after: bool


@dataclass
class _Block:
    line: int = 0
    comments: dict[str, str] = field(default_factory=dict)
    words: list[Word] = field(default_factory=list)
    word_lines: list[int] = field(default_factory=list)
    tokens: list[_Token] = field(default_factory=list)

    def add_comment(self, line: str) -> None:
        key, equals, value = (part.strip() for part in line[1:].partition("="))
        if not equals and " " in key:
            key, value = "comment", key
        repeated = key in self.comments and key not in ("newdoc id", "newdoc")
        self.comments[key] = f"{self.comments[key]}\n{value}" if repeated else value

    def add_row(self, source: InputFile, number: int, line: str) -> None:
        cells = [cell.strip(" ") for cell in line.rstrip("\t ").split("\t")]
        if len(cells) != 10:
            raise source.error(number, f"expected 10 tab-separated columns, found {len(cells)}. Mend the line.")
        if not (match := ID.fullmatch(cells[0])):
            raise source.error(number, f"{cells[0]!r} is not an ID such as 3, 3-4 or 3.1. Mend the line.")
        first, mark, last = int(match[1]), match[2], int(match[3] or match[1])
        if mark == ".":  # an empty node is not in the text, and no word's parent
            return
        covered = bool(self.tokens) and first <= self.tokens[-1].last
        if first != len(self.words) + 1 or (mark and (covered or last <= first)):
            hint = "Put a blank line between sentences." if first == 1 and self.words else "Renumber the words."
            raise source.error(number, f"ID {cells[0]} stands where word {len(self.words) + 1} should. {hint}")
        form, head = cells[1], cells[6]
        if not form:
            raise source.error(number, "FORM is empty. Give the word.")
        if not covered:
            self.tokens.append(_Token(form, first, last, "SpaceAfter=No" not in cells[9].split("|")))
        if not mark:
            if not re.fullmatch(r"[0-9]{1,9}|_", head):
                raise source.error(number, f"HEAD is {head!r}. Give a word's number, 0 or _.")
            lemma, upos, xpos, feats, _, deprel, _, misc = (None if c in ("_", "") else c for c in cells[2:])
            parent = None if head == "_" else int(head)
            self.words.append(Word(form, 0, 0, 0, lemma, upos, xpos, feats, deprel, parent, misc))
            self.word_lines.append(number)

    def is_withheld(self) -> bool:
        """Whether every word is `_`, and they are not just a rule of underscores."""
        symbols = all(word.upos in ("PUNCT", "SYM", "X") for word in self.words)
        return all(word.form == "_" for word in self.words) and not symbols

    def check(self, source: InputFile) -> None:
        if self.tokens[-1].last > len(self.words):
            raise source.error(self.line, "a range runs past the sentence's last word. Add its words.")
        parents = [0, *(word.parent or 0 for word in self.words)]
        for line, parent in zip(self.word_lines, parents[1:], strict=True):
            if parent > len(self.words):
                raise source.error(line, f"HEAD is {parent}, but the sentence has {len(self.words)} words.")
        visited_from = [0] * len(parents)
        for start, line in enumerate(self.word_lines, 1):
            word = start
            while word and not visited_from[word]:
                visited_from[word], word = start, parents[word]
            if visited_from[word] == start:
                raise source.error(line, "following HEAD from here goes round in a circle. Mend the tree.")

    def place_words(self, written: str | None) -> str:
        """Give each word its range, and return the text: the written one if the tokens spell it."""
        if written is not None and self._place_in(written):
            return written
        text = "".join(token.form + " " * token.space_after for token in self.tokens).removesuffix(" ")
        self._place_in(text)
        return text

    def _place_in(self, text: str) -> bool:
        at = 0
        for token in self.tokens:
            while not text.startswith(token.form, at):
                if not text[at : at + 1].isspace():
                    return False
                at += 1
            place(self.words[token.first - 1 : token.last], token.form, at)
            at += len(token.form)
        return not text[at:].strip()


def _blocks(source: InputFile, lines: Iterator[tuple[int, str]]) -> Iterator[_Block]:
    block = _Block()
    for number, line in lines:
        if not line.strip():
            if block.tokens:  # comments that stand apart belong to the next sentence
                block.check(source)
                yield block
                block = _Block()
            continue
        block.line = block.line or number
        if not line.startswith("#"):
            block.add_row(source, number, line)
        elif block.tokens:
            raise source.error(number, "a comment stands among the words. Put a blank line before it.")
        else:
            block.add_comment(line)
    if block.tokens:
        block.check(source)
        yield block
    elif "text" in block.comments:
        raise source.error(block.line, "the sentence has no words. Was the file cut short?")
