"""WikiExtractor's output, as `<doc>` blocks or as JSON: an article is a document, and each line a paragraph."""

import html
import re
from collections.abc import Iterator

from attnwh.ingest.corpus import ReadSettings, Record
from attnwh.ingest.corpus.formats.input_file import InputFile
from attnwh.ingest.corpus.formats.json_values import is_json, json_values
from attnwh.ingest.corpus.formats.values import json_safe

Line = tuple[int, dict[str, str], str]  # its number, its article's attributes, its text


def recognises(source: InputFile) -> bool:
    opening = r'<doc id="|\{"id": "\d+", ("revid": "\d+", )?"url": "[^"]*curid=\d+", "title": '
    return bool(source.start and re.match(opening, source.start[0]))


def read(source: InputFile, settings: ReadSettings) -> Iterator[Record]:
    previous = None
    for number, article, line in _from_json(source) if is_json(source) else _from_blocks(source):
        text, doc = html.unescape(line).strip(), article.get("id")
        if text and (doc == previous or text != html.unescape(article.get("title", ""))):  # the title is in `meta`
            meta = {key: html.unescape(value) for key, value in article.items() if key != "id"}
            continues = settings.unit == "document" and doc == previous
            yield Record(text, source.at(number), doc=doc, meta=meta, continues=continues)
            previous = doc


def _from_blocks(source: InputFile) -> Iterator[Line]:
    article: dict[str, str] = {}
    for number, line in source.lines():
        if line.startswith("<doc "):
            article = dict(re.findall(r'(\w+)="(.*?)"(?= \w+="|>\s*$)', line))
        elif line.strip() != "</doc>":
            yield number, article, line


def _from_json(source: InputFile) -> Iterator[Line]:
    for number, value in json_values(source):
        if not isinstance(value, dict) or not isinstance(value.get("text"), str):
            raise source.error(number, "expected an article with `text`. Try --input-format json.")
        article = {key: str(field) for key, field in json_safe(value).items()}
        for line in article.pop("text").split("\n"):
            yield number, article, line
