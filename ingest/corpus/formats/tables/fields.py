"""Rows with named fields, whatever file they came from, as records."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

from more_itertools import spy

from attnwh.ingest.corpus import ReadSettings, Record
from attnwh.ingest.corpus.formats import chats, media, paths, spans
from attnwh.ingest.corpus.formats.tables import columns, translations
from attnwh.ingest.corpus.formats.values import as_text, field_key, json_safe, pop_field
from attnwh.ingest.corpus.records import AS_SPACED
from attnwh.ingest.corpus.summary import CorpusSummary
from attnwh.ingest.corpus.template import Template
from attnwh.support import AttnwhError, note

NamedFields = tuple[str, Mapping[str, Any]]  # where it stands, and its fields
SAMPLE = 200


def row(origin: str, value: Any) -> NamedFields:
    if not isinstance(value, Mapping | str):
        raise AttnwhError(f'{origin}: expected an object or a string. Give each input as {{"text": ...}}.')
    return origin, value if isinstance(value, Mapping) else {"text": value}


def records(rows: Iterable[NamedFields], settings: ReadSettings, summary: CorpusSummary) -> Iterator[Record]:
    cleaned = ((origin, _plain_row(origin, fields)) for origin, fields in _without_media(rows, settings, summary))
    if not (sample := list(islice(cleaned, SAMPLE))):
        return
    settings = translations.with_sides(sample[0][0], [fields for _, fields in sample], settings, summary)
    every: Iterator[tuple[str, dict[str, Any]]] = chain(sample, cleaned)
    if translations.is_nested(settings.text_column, settings.pair_column, settings.target_column):
        sample, every = spy(((origin, translations.flattened(fields)) for origin, fields in every), SAMPLE)
    if nested := _nested(settings):
        sample, every = spy(((origin, paths.lifted(fields, nested)) for origin, fields in every), SAMPLE)
    first = [fields for _, fields in sample]
    in_cells = summary.current_format in ("csv", "tsv", "xlsx")
    template = Template(settings.template, summary.blanks, in_cells=in_cells) if settings.template else None
    chosen = columns.choose(sample[0][0], first, settings, template, summary.media)
    named = {"label": settings.label_column, "id": settings.id_column, "doc": settings.doc_column}
    present = {field_key(name) for fields in first for name in fields}
    summary.begins(repr(first).encode())
    summary.columns |= {chosen.kind: " + ".join(chosen.names)}
    summary.columns |= {role: name for role in named if field_key(name := named[role] or role) in present}
    previous = None
    for origin, fields in every:
        record = chosen.read(origin, fields, chosen.names)
        record.keep += [AS_SPACED] * (summary.current_format == "parallel")
        record.spans += spans.parse_all(origin, pop_field(fields, "spans"), record)
        # Fields that an option names are taken later, as for every other format.
        own = {role: None if column else pop_field(fields, role) for role, column in named.items()}
        record.label, record.label_name = as_text(own["label"]), getattr(own["label"], "name", None)
        record.source_id, record.doc = as_text(own["id"]), as_text(own["doc"]) or record.doc
        record.meta = fields | record.meta
        if record.doc is None and settings.unit != "document" and (settings.unit or settings.window):
            record.doc = record.source_id or origin  # the row's pieces are one document
        if settings.unit == "document":
            doc = as_text(pop_field(dict(fields), settings.doc_column)) if settings.doc_column else record.doc
            record.continues, previous = doc is not None and doc == previous, doc
        yield record


def _nested(settings: ReadSettings) -> dict[str, str]:
    """The dotted paths that options name, and those of the fields that go with a nested chat, each with its name."""
    texts = [settings.text_column, settings.pair_column, settings.target_column]
    named = [*texts, settings.label_column, settings.id_column, settings.doc_column]
    found = {path: path for path in named if path and "." in path}
    if parent := (settings.text_column or "").rpartition(".")[0]:
        found |= {f"{parent}.{name}": name for name in chats.COMPANIONS if f"{parent}.{name}" not in found}
    return found


def _without_media(
    rows: Iterable[NamedFields], settings: ReadSettings, summary: CorpusSummary
) -> Iterator[NamedFields]:
    """The rows with only the paths of their images and sounds. Each field that has those is named once."""
    sample, rows = spy(rows, SAMPLE)
    names = media.columns(
        [fields for _, fields in sample], {*map(field_key, settings.text_fields), *columns.TEXT_NAMES}
    )
    for name in (name for name in names if field_key(name) not in summary.media):
        note(f"Warning: {media.UNSUPPORTED}, so the model does not get {name!r}. Any path in it goes to `meta`.")
    summary.media |= set(map(field_key, names))
    for origin, fields in rows:
        yield origin, {**fields, **{name: media.without_data(fields[name]) for name in names if name in fields}}


def _plain_row(origin: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return dict(json_safe({name: own.decode() if isinstance(own, bytes) else own for name, own in fields.items()}))
    except UnicodeDecodeError:
        raise AttnwhError(f"{origin}: a field holds bytes that are not UTF-8. Decode it, or leave it out.") from None
    except RecursionError:
        raise AttnwhError(f"{origin}: the fields are nested too deeply. Flatten them.") from None
