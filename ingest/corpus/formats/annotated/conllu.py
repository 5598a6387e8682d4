"""Read CoNLL-U, CoNLL-U Plus and CoNLL-X treebanks, keeping their annotations."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from attnwh.ingest.corpus import ReadSettings
from attnwh.ingest.corpus.formats.input_file import InputFile
from attnwh.ingest.corpus.records import Record, Word, set_word_ranges
from attnwh.support import note

ID = re.compile(r"(?P<first>[0-9]{1,9})(?:(?P<mark>[-.])(?P<last>[0-9]{1,9}))?")  # 3, the range 3-4, or 3.1
COLUMNS: tuple[str, ...] = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
GLOBAL_COLUMNS = re.compile(r"#\s*global\.columns\s*=(.*)")
WITHHELD = "this treebank ships without its words: every FORM is _. Restore them as its README says"


def recognises(file: InputFile) -> bool:
    if file.first_lines and GLOBAL_COLUMNS.match(file.first_lines[0]):
        return True
    first_row = next((line for line in file.first_lines if not line.startswith("#")), "")
    return re.match(r"[01]([-.][0-9]+)?(\t[^\t]*){9}\s*$", first_row) is not None


def read(file: InputFile, settings: ReadSettings) -> Iterator[Record]:
    return parse_lines(file, _standard_lines(file), settings)


def _standard_lines(file: InputFile) -> Iterator[tuple[int, str]]:
    """Yield the file's lines. If `global.columns` declares other columns, convert them to the standard ten."""
    names, word_number = COLUMNS, 0
    for number, line in file.lines():
        if line.startswith("#") or not line.strip():
            word_number = 0
            declared = GLOBAL_COLUMNS.match(line)
            if declared:
                names = tuple(declared[1].upper().split())
        elif names != COLUMNS:
            cells = line.rstrip("\t ").split("\t")
            if len(cells) != len(names) or "FORM" not in names:
                raise file.error(
                    number,
                    f"expected the {len(names)} columns of `global.columns`, with FORM among them. Fix the file.",
                )
            word_number += 1
            line = _standard_row({"ID": str(word_number)} | dict(zip(names, cells, strict=True)))
        yield number, line


def _standard_row(cells: dict[str, str]) -> str:
    """Write named cells as a ten-column line. Cells of other columns are added to MISC."""
    misc = [] if cells.get("MISC", "_") == "_" else [cells["MISC"]]
    misc += [f"{name}={cell}" for name, cell in cells.items() if name not in COLUMNS and cell != "_"]
    cells = cells | {"MISC": "|".join(misc)}
    return "\t".join(cells.get(name) or "_" for name in COLUMNS)


def parse_lines(file: InputFile, lines: Iterator[tuple[int, str]], settings: ReadSettings) -> Iterator[Record]:
    """Yield a record for each sentence in these numbered ten-column lines."""
    doc, document_number, warned = None, 0, False
    document_meta: dict[str, str] = {}  # `meta::` comments apply to the rest of their document
    unit = settings.annotated_unit
    for sentence in _sentences(file, lines):
        meta = sentence.comments
        keywords = {key.split()[0] for key in meta if key}
        same_unit = unit == "document" or (unit == "paragraph" and "newpar" not in keywords)
        continues = same_unit and "newdoc" not in keywords
        if "newdoc id" in meta or "newdoc" in meta:
            document_number += 1
            doc_id, doc_name = meta.pop("newdoc id", ""), meta.pop("newdoc", "")
            doc = doc_id or doc_name or f"{file.document or 'document'} #{document_number}"
            document_meta = {}
        document_meta |= {key: value for key, value in meta.items() if key.startswith("meta::")}

        text_comment = meta.pop("text", None)
        text = sentence.locate_words(text_comment)
        if text_comment is not None and text != text_comment:
            meta["text"] = text_comment
            if not warned:
                note(
                    f"{file.location(sentence.line)}: `# text` disagrees with the words. Wherever it does, "
                    "the text is rebuilt from the words and the comment is kept in `meta`."
                )
                warned = True
        source_id, label = meta.pop("sent_id", None), meta.pop("label", None)
        yield Record(
            text,
            file.location(sentence.line),
            sentence.words,
            source_id=source_id,
            doc=doc,
            label=label,
            meta=document_meta | meta,
            skip=WITHHELD if sentence.is_withheld() else None,
            continues=continues,
        )


@dataclass
class _Token:
    """A token as it appears in the text: one word, or a contraction of the words `first` to `last`."""

    form: str
    first: int
    last: int
    space_after: bool


@dataclass
class _Sentence:
    """The comments and rows between two blank lines."""

    line: int = 0
    comments: dict[str, str] = field(default_factory=dict)
    words: list[Word] = field(default_factory=list)
    word_lines: list[int] = field(default_factory=list)
    tokens: list[_Token] = field(default_factory=list)

    def add_comment(self, line: str) -> None:
        key, equals, value = (text.strip() for text in line[1:].partition("="))
        if not equals and " " in key:
            key, value = "comment", key
        repeated = key in self.comments and key not in ("newdoc id", "newdoc")
        self.comments[key] = f"{self.comments[key]}\n{value}" if repeated else value

    def add_row(self, file: InputFile, number: int, line: str) -> None:
        cells = [cell.strip(" ") for cell in line.rstrip("\t ").split("\t")]
        if len(cells) != 10:
            raise file.error(number, f"expected 10 tab-separated columns, found {len(cells)}. Fix the line.")
        match = ID.fullmatch(cells[0])
        if not match:
            raise file.error(number, f"{cells[0]!r} is not an ID such as 3, 3-4 or 3.1. Fix the line.")
        if match["mark"] == ".":  # an empty node is not in the text, and is never a word's parent
            return
        is_range = match["mark"] == "-"
        first, last = int(match["first"]), int(match["last"] or match["first"])
        in_contraction = bool(self.tokens) and first <= self.tokens[-1].last
        if first != len(self.words) + 1 or (is_range and (in_contraction or last <= first)):
            hint = "Put a blank line between sentences." if first == 1 and self.words else "Renumber the words."
            raise file.error(number, f"found ID {cells[0]}, but expected word {len(self.words) + 1}. {hint}")
        form, head = cells[1], cells[6]
        if not form:
            raise file.error(number, "FORM is empty. Give the word.")
        if not in_contraction:
            self.tokens.append(_Token(form, first, last, "SpaceAfter=No" not in cells[9].split("|")))
        if not is_range:
            if not re.fullmatch(r"[0-9]{1,9}|_", head):
                raise file.error(number, f"HEAD is {head!r}. Give a word's number, 0 or _.")
            lemma, upos, xpos, feats, _, deprel, _, misc = (None if cell in ("_", "") else cell for cell in cells[2:])
            parent = None if head == "_" else int(head)
            self.words.append(Word(form, 0, 0, 0, lemma, upos, xpos, feats, deprel, parent, misc))
            self.word_lines.append(number)

    def is_withheld(self) -> bool:
        """Whether the treebank replaced every word by `_`. A sentence of real underscores is tagged as symbols."""
        are_symbols = all(word.upos in ("PUNCT", "SYM", "X") for word in self.words)
        return all(word.form == "_" for word in self.words) and not are_symbols

    def validate(self, file: InputFile) -> None:
        """Check that every range and HEAD refers to an existing word, and that the tree has no cycle."""
        if self.tokens[-1].last > len(self.words):
            raise file.error(self.line, "a range runs past the sentence's last word. Add its words.")
        parents = [0, *(word.parent or 0 for word in self.words)]
        for line, parent in zip(self.word_lines, parents[1:], strict=True):
            if parent > len(self.words):
                raise file.error(line, f"HEAD is {parent}, but the sentence has {len(self.words)} words. Fix the line.")
        visited_from = [0] * len(parents)
        for start, line in enumerate(self.word_lines, 1):
            word = start
            while word and not visited_from[word]:
                visited_from[word] = start
                word = parents[word]
            if visited_from[word] == start:
                raise file.error(line, "following HEAD from here goes round in a circle. Fix the tree.")

    def locate_words(self, text_comment: str | None) -> str:
        """Set each word's character range, and return the text: the `# text` comment if it matches the tokens."""
        if text_comment is not None and self._locate_in(text_comment):
            return text_comment
        text = "".join(f"{token.form} " if token.space_after else token.form for token in self.tokens)
        text = text.removesuffix(" ")
        self._locate_in(text)
        return text

    def _locate_in(self, text: str) -> bool:
        """Set the words' ranges in `text`. Return whether it consists of exactly the tokens and white space."""
        at = 0
        for token in self.tokens:
            while not text.startswith(token.form, at):
                if not text[at : at + 1].isspace():
                    return False
                at += 1
            set_word_ranges(self.words[token.first - 1 : token.last], token.form, at)
            at += len(token.form)
        return not text[at:].strip()


def _sentences(file: InputFile, lines: Iterator[tuple[int, str]]) -> Iterator[_Sentence]:
    sentence = _Sentence()
    for number, line in lines:
        if not line.strip():
            if sentence.tokens:  # otherwise there were only comments, which belong to the next sentence
                sentence.validate(file)
                yield sentence
                sentence = _Sentence()
            continue
        sentence.line = sentence.line or number
        if not line.startswith("#"):
            sentence.add_row(file, number, line)
        elif sentence.tokens:
            raise file.error(number, "a comment comes between a sentence's words. Put a blank line before it.")
        else:
            sentence.add_comment(line)
    if sentence.tokens:
        sentence.validate(file)
        yield sentence
    elif "text" in sentence.comments:
        raise file.error(sentence.line, "the sentence has no words. Check that the file is complete.")
