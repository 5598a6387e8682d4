"""What was made of a corpus, gathered as it is read, and said before any model is loaded."""

import hashlib
import re
from collections import Counter
from dataclasses import dataclass, field

from attnwh.ingest.corpus.annotators.language import Detected
from attnwh.ingest.corpus.records import FIRST, SECOND, Record
from attnwh.support import counted_as, printable

SHOWN = 8  # of the labels, spans and fields
LABEL_LIKE = re.compile(r"(?i)(.*[_ -])?(labels?|class|category|target|sentiment|rating|stars)")


@dataclass
class CorpusSummary:
    name: str
    formats: Counter[str] = field(default_factory=Counter)  # how many files of each were read
    current_format: str | None = None  # the format of the file that is being read
    columns: dict[str, str] = field(default_factory=dict)  # by what they were taken for
    source_hash: str | None = None
    lang: str | None = None  # each where the corpus names it
    target_lang: str | None = None
    detected: Detected = field(default_factory=Detected)  # where neither the corpus nor an option does
    media: set[str] = field(default_factory=set)  # the fields that hold images or audio
    sequences: int = 0
    pairs: int = 0
    skipped: int = 0
    first_skipped: str | None = None
    labels: Counter[str] = field(default_factory=Counter)
    label_names: dict[str, str] = field(default_factory=dict)
    blanks: Counter[str] = field(default_factory=Counter)  # how many rows lack each field of --template
    trimmed: dict[str, str] = field(default_factory=dict)  # by column, where a cell without quotes first lost a space
    own_spans: Counter[str] = field(default_factory=Counter)  # how many characters lie in the spans of each name
    _paired: Counter[str] = field(default_factory=Counter)  # the same for the segments of pairs
    _docs: Counter[int | None] = field(default_factory=Counter)  # how many sequences each document has
    _meta: dict[str, None] = field(default_factory=dict)
    _opening: str = ""

    def begins(self, start: bytes) -> None:
        """Note how the corpus begins, unless that is known."""
        self.source_hash = self.source_hash or hashlib.sha256(start).hexdigest()

    def add(self, record: Record) -> None:
        for span in record.spans:
            self.own_spans[span.name] += span.end - span.start
        self._paired.update({span.name: span.end - span.start for span in record.segment_spans})
        if record.skip:
            self.skipped += 1
            self.first_skipped = self.first_skipped or f"{record.skip} ({record.origin})"
            return
        self.sequences += 1
        self.pairs += record.is_pair
        self._docs[record.doc_number] += 1
        self._meta |= dict.fromkeys(record.meta)
        self.add_label(record.label, record.label_name)
        self._opening = self._opening or _opening(record)

    def add_label(self, label: str | None, name: str | None) -> None:
        self.labels.update([] if label is None else [label])
        if label is not None and name:
            self.label_names[label] = name

    @property
    def names_segments(self) -> bool:
        """Whether pairs get spans for their segments, as they do unless the corpus has spans of those names."""
        return self.own_spans.keys().isdisjoint((FIRST, SECOND))

    @property
    def span_sizes(self) -> Counter[str]:
        return self.own_spans + self._paired if self.names_segments else self.own_spans

    @property
    def documents(self) -> int:
        return len(self._docs)

    @property
    def document_sizes(self) -> list[int]:
        return list(self._docs.values())

    def __str__(self) -> str:
        files = f"{counted_as(self.formats.total(), 'file')} of " * (self.formats.total() > 1)
        skipped = f"; {self.skipped:,} skipped, the first for this: {self.first_skipped}" * bool(self.skipped)
        lines = {
            "columns": ", ".join(f"{role} from {name}" for role, name in self.columns.items()),
            "meta": _listed(list(self._meta)),
            "sequences": f"{self.sequences:,} in {counted_as(self.documents, 'document')}{skipped}",
            "labels": self._labels(),
            "spans": _listed(list(self.span_sizes)),
            "empty": _listed([f"{{{path}}} in {counted_as(n, 'row')}" for path, n in self.blanks.items() if n]),
            "first": self._opening,
        }
        heading = f"Read {self.name} as {files}{' and '.join(self.formats) or 'rows'}."
        return "\n".join(map(printable, [heading, *(f"  {name:10} {text}" for name, text in lines.items() if text)]))

    def _labels(self) -> str:
        if not self.labels:
            likely = next((name for name in self._meta if LABEL_LIKE.fullmatch(name)), None)
            return f"none. If {likely!r} holds them, name it with --label-column" if likely else "none"
        called = {label: f"{label} = {name}" for label, name in self.label_names.items() if name != label}
        counts = [f"{called.get(label, label)[:40]} ({count:,})" for label, count in self.labels.most_common()]
        without = self.sequences - self.labels.total()
        return _listed(counts) + f"; {without:,} without" * bool(without)


def _listed(items: list[str]) -> str:
    return ", ".join(item[:60] for item in items[:SHOWN]) + f" and {len(items) - SHOWN:,} more" * (len(items) > SHOWN)


def _opening(record: Record) -> str:
    """The first words of the first few segments."""
    parts = record.parts[:3]
    width, roles = 120 // len(parts), [f"{role}: " for role in record.roles] or [""] * len(parts)
    texts = (" ".join(record.text[start : min(end, start + 4 * width)].split()) for start, end in parts)
    return " | ".join(
        role + text[:width] + "..." * (len(text) > width) for role, text in zip(roles, texts, strict=False)
    )
