"""Read PAN's author profiling data: an XML feed of posts for each author, and a truth file of `id:::label` lines."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from defusedxml import DefusedXmlException, ElementTree

from attnwh.ingest.corpus import ReadSettings, Record
from attnwh.ingest.corpus.formats.input_file import MAX_LINE, InputFile
from attnwh.support import note

PLACEHOLDERS = "(?i)#(?:url|user|hashtag)#"  # each of these stays one word


def read(file: InputFile, settings: ReadSettings) -> Iterator[Record]:
    """Yield one record for the author, with a line for each post."""
    content = ""
    for _, chunk in file.chunks():
        content += chunk
        if len(content) > MAX_LINE:
            raise file.error(None, f"the feed has over {MAX_LINE:,} characters. Shorten it.")
    try:
        root = ElementTree.fromstring(content.lstrip("\ufeff \n"))
    except (ElementTree.ParseError, DefusedXmlException, ValueError) as error:
        raise file.error(None, f"the XML cannot be read ({error}). Fix the file.") from None
    if root.tag.rpartition("}")[2] != "author" or root.find("{*}documents") is None:
        raise file.error(None, "expected PAN's author/documents/document. Convert other XML to CSV or JSON.")
    posts = [" ".join("".join(post.itertext()).split()) for post in root.iterfind("{*}documents/{*}document")]

    author = file.path.name.split(".")[0]
    meta = dict(root.attrib)
    label = meta.pop("class", None)
    folder = file.path.resolve().parent
    truth_file = _find_truth_file(folder, meta.get("lang", ""))
    if truth_file:
        labels = _read_truth_file(truth_file, truth_file.stat().st_mtime_ns)
        if author not in labels:
            raise file.error(None, f"{truth_file} has no line for this author. Add one, or move this feed elsewhere.")
        label, *more_labels = labels[author]
        meta |= {f"label{n}": other for n, other in enumerate(more_labels, 2)}
    elif label is None:
        _warn_once_of_missing_labels(folder)
    text = "\n".join(filter(None, posts))
    yield Record(text, file.name, source_id=author, doc=author, label=label, meta=meta, keep=[PLACEHOLDERS])


def is_truth_file(file: InputFile) -> bool:
    return file.suffix == ".txt" and (file.path.name == "truth.txt" or b":::" in file.first_bytes(200))


def _find_truth_file(folder: Path, lang: str) -> Path | None:
    """Find the truth file for a folder of feeds. PAN 2018 names it after the language: en/en.txt for en/text/."""
    candidates = [folder / "truth.txt"]
    if folder.name == "text":
        candidates.append(folder.parent / "truth.txt")
    languages = [name for name in (lang, folder.name, folder.parent.name) if name.isalpha() and len(name) == 2]
    for place in (folder, folder.parent, folder.parent.parent):
        for language in languages:
            candidates += [place / f"{language}.txt", place / f"{language}-truth.txt"]
    return next((path for path in candidates if path.is_file() and is_truth_file(InputFile(path, str(path)))), None)


@lru_cache(maxsize=1)
def _warn_once_of_missing_labels(folder: Path) -> None:
    note(f"Warning: the feeds in {folder} have no labels. Put their truth file beside them, as truth.txt.")


@lru_cache(maxsize=4)
def _read_truth_file(path: Path, modified: int) -> dict[str, list[str]]:
    """Read each author's labels. `modified` is only part of the cache key, so that a changed file is read again."""
    file = InputFile(path, str(path))
    labels: dict[str, list[str]] = {}
    for number, line in file.lines():
        if line.strip():
            author, *values = (value.strip() for value in line.split(":::"))
            if not values or labels.setdefault(author, values) != values:
                raise file.error(number, "expected one `id:::label` for each author. Fix the line.")
    return labels
