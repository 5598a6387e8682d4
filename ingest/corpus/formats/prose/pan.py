"""PAN author profiling: an XML file of posts per author, beside a truth.txt of `id:::label`."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from defusedxml import DefusedXmlException, ElementTree

from attnwh.ingest.corpus import ReadSettings, Record
from attnwh.ingest.corpus.formats.source import MAX_LINE, Source

TRUTH = "truth.txt"
PLACEHOLDERS = "(?i)#(?:url|user|hashtag)#"


def read(source: Source, settings: ReadSettings) -> Iterator[Record]:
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
    if (truth := source.path.with_name(TRUTH)).exists():
        if author not in (labels := _truth(truth, truth.stat().st_mtime_ns)):
            raise source.error(None, f"{truth} has no line for this author. Add one, or move the file away.")
        label, *others = labels[author]
        meta |= {f"label{n}": other for n, other in enumerate(others, 2)}
    text = "\n".join(filter(None, posts))
    yield Record(text, source.name, source_id=author, doc=author, label=label, meta=meta, keep=[PLACEHOLDERS])


@lru_cache(maxsize=4)
def _truth(path: Path, saved: int) -> dict[str, list[str]]:
    source = Source(path, str(path))
    labels: dict[str, list[str]] = {}
    for number, line in source.lines():
        if line.strip():
            author, *values = (part.strip() for part in line.split(":::"))
            if not values or labels.setdefault(author, values) != values:
                raise source.error(number, "expected one `id:::label` for each author. Mend the line.")
    return labels
