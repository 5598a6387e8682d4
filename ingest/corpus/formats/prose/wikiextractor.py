"""Read WikiExtractor's output, as `<doc>` blocks or as JSON. An article is a document, and each line a paragraph."""

import html
import re
from collections.abc import Iterator

from attnwh.ingest.corpus import ReadSettings, Record
from attnwh.ingest.corpus.formats.input_file import InputFile
from attnwh.ingest.corpus.formats.json_values import is_json, json_values
from attnwh.ingest.corpus.formats.values import json_safe

ArticleLine = tuple[int, dict[str, str], str]  # the line's number, its article's attributes, and its text


def recognises(file: InputFile) -> bool:
    opening = r'<doc id="|\{"id": "\d+", ("revid": "\d+", )?"url": "[^"]*curid=\d+", "title": '
    return bool(file.first_lines and re.match(opening, file.first_lines[0]))


def read(file: InputFile, settings: ReadSettings) -> Iterator[Record]:
    previous_doc = None
    for number, article, line in _json_lines(file) if is_json(file) else _block_lines(file):
        text, doc = html.unescape(line).strip(), article.get("id")
        is_title = doc != previous_doc and text == html.unescape(article.get("title", ""))  # `meta` has the title
        if text and not is_title:
            meta = {key: html.unescape(value) for key, value in article.items() if key != "id"}
            continues = settings.unit == "document" and doc == previous_doc
            yield Record(text, file.location(number), doc=doc, meta=meta, continues=continues)
            previous_doc = doc


def _block_lines(file: InputFile) -> Iterator[ArticleLine]:
    article: dict[str, str] = {}
    for number, line in file.lines():
        if line.startswith("<doc "):
            article = dict(re.findall(r'(\w+)="(.*?)"(?= \w+="|>\s*$)', line))
        elif line.strip() != "</doc>":
            yield number, article, line


def _json_lines(file: InputFile) -> Iterator[ArticleLine]:
    for number, value in json_values(file):
        if not isinstance(value, dict) or not isinstance(value.get("text"), str):
            raise file.error(number, "expected an article with `text`. Try --input-format json.")
        article = {key: str(field) for key, field in json_safe(value).items()}
        for line in article.pop("text").split("\n"):
            yield number, article, line
