"""PAN author profiling: an XML file of posts per author, and a truth file of `id:::label`."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from defusedxml import DefusedXmlException, ElementTree

from attnwh.ingest.corpus import ReadSettings, Record
from attnwh.ingest.corpus.formats.input_file import MAX_LINE, InputFile
from attnwh.support import note

PLACEHOLDERS = "(?i)#(?:url|user|hashtag)#"


def read(source: InputFile, settings: ReadSettings) -> Iterator[Record]:
    """One record per author, with a line per post."""
    content = ""
    for _, piece in source.pieces():
        content += piece
        if len(content) > MAX_LINE:
            raise source.error(None, f"the feed has over {MAX_LINE:,} characters. Shorten it.")
    try:
        root = ElementTree.fromstring(content.lstrip("\ufeff \n"))
    except (ElementTree.ParseError, DefusedXmlException, ValueError) as error:
        raise source.error(None, f"the XML cannot be read ({error}). Mend the file.") from None
    if root.tag.rpartition("}")[2] != "author" or root.find("{*}documents") is None:
        raise source.error(None, "expected PAN's author/documents/document. Convert other XML to CSV or JSON.")
    posts = [" ".join("".join(post.itertext()).split()) for post in root.iterfind("{*}documents/{*}document")]
    author, meta = source.path.name.split(".")[0], dict(root.attrib)
    label = meta.pop("class", None)
    if truth := _truth_of(source.path.resolve().parent, meta.get("lang", "")):
        if author not in (labels := _truth(truth, truth.stat().st_mtime_ns)):
            raise source.error(None, f"{truth} has no line for this author. Add one, or move the file away.")
        label, *others = labels[author]
        meta |= {f"label{n}": other for n, other in enumerate(others, 2)}
    elif label is None:
        _no_truth(source.path.resolve().parent)
    text = "\n".join(filter(None, posts))
    yield Record(text, source.name, source_id=author, doc=author, label=label, meta=meta, keep=[PLACEHOLDERS])


def is_truth(source: InputFile) -> bool:
    return source.suffix == ".txt" and (source.path.name == "truth.txt" or b":::" in source.first(200))


def _truth_of(folder: Path, lang: str) -> Path | None:
    """The feeds' truth file. In 2018 it is named for the language, as en/en.txt is for en/text/."""
    languages = [name for name in (lang, folder.name, folder.parent.name) if name.isalpha() and len(name) == 2]
    by_language = [f"{name}{ending}" for name in languages for ending in (".txt", "-truth.txt")]
    own = [folder, folder.parent] if folder.name == "text" else [folder]
    paths = [place / "truth.txt" for place in own]
    paths += [place / name for place in (folder, folder.parent, folder.parent.parent) for name in by_language]
    found = filter(Path.is_file, paths)
    return next((path for path in found if is_truth(InputFile(path, str(path)))), None)


@lru_cache(maxsize=1)
def _no_truth(folder: Path) -> None:
    note(f"Warning: the feeds in {folder} have no labels. Put their truth file beside them, as truth.txt.")


@lru_cache(maxsize=4)
def _truth(path: Path, saved: int) -> dict[str, list[str]]:
    source = InputFile(path, str(path))
    labels: dict[str, list[str]] = {}
    for number, line in source.lines():
        if line.strip():
            author, *values = (part.strip() for part in line.split(":::"))
            if not values or labels.setdefault(author, values) != values:
                raise source.error(number, "expected one `id:::label` for each author. Mend the line.")
    return labels
