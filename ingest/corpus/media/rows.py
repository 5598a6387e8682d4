"""Taking the pictures or the sound out of a table's rows, and giving them to the rows' records."""

import hashlib
import io
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

import numpy as np

from attnwh.ingest.corpus import ReadSettings, Record
from attnwh.ingest.corpus.formats import chats, media
from attnwh.ingest.corpus.formats.values import field_key, get_field, parse_json_cell
from attnwh.ingest.corpus.media import textgrids
from attnwh.ingest.corpus.settings import FILE_PATHS, TEXTGRIDS
from attnwh.ingest.corpus.summary import CorpusSummary
from attnwh.support import AttnwhError, Skip
from attnwh.support.media import ADDRESSES, EMBEDDED, NOUNS, MediaFile, Modality, as_data_url, as_upright_rgb

SOURCE_KEYS = ("bytes", "array", "image", "image_url", "url", "path", "base64")  # of an object, in this order
LOUDEST = 16  # samples may overshoot 1 a little, but larger ones are on the scale of whole numbers
IMAGE_TAG = "<image>"  # where LLaVA's prompts have a picture


@dataclass(frozen=True)
class MediaColumn:
    """Where the rows of one corpus file have their pictures or their sound."""

    modality: Modality
    name: str | None  # None if they are only in the parts of chats
    folder: Path  # that relative paths start from
    reads_text: bool  # whether the model reads a text together with them
    settings: ReadSettings
    summary: CorpusSummary

    @classmethod
    def choose(
        cls,
        sample: list[Mapping[str, Any]],
        found: list[str],
        folder: Path,
        settings: ReadSettings,
        summary: CorpusSummary,
    ) -> "MediaColumn | None":
        """Choose among the fields that were `found` to hold files. Return None if the model is to get text alone."""
        asked = settings.image_column or settings.audio_column
        in_chats = any(chats.has_image_parts(value) for fields in sample for value in fields.values())
        found = found or _named_like_files(sample)
        if not (asked or found or in_chats):
            return None
        modality, reads_text = summary.model_reads()
        given = next((value.modality for value in sample[0].values() if isinstance(value, MediaFile)), None)
        wanted = "image" if settings.image_column else "audio" if settings.audio_column else given
        if wanted and wanted != modality:
            raise AttnwhError(
                f"The corpus has {NOUNS[wanted]}, which this model does not read. Choose another --model."
            )
        if asked and not any(field_key(name) == field_key(asked) for fields in sample for name in fields):
            known = ", ".join(map(repr, sample[0]))
            raise AttnwhError(f"The fields are {known}, and none is {asked!r}. Check --{modality}-column.")
        fitting = [name for name in found if media.modality_of(name, sample) in (modality, None)]
        fitting = [name for name in fitting if field_key(name) == modality] or fitting
        if modality == "text" or not (asked or fitting or (in_chats and reads_text)):
            return None
        if len(fitting) > 1 and not asked:
            raise AttnwhError(
                f"{' and '.join(map(repr, fitting))} all hold {NOUNS[modality]}. Choose one with --{modality}-column."
            )
        name = asked or next(iter(fitting), None)
        summary.columns[modality] = name or "the chats"
        return cls(modality, name, settings.media_dir or folder, reads_text, settings, summary)

    def take(self, origin: str, fields: Mapping[str, Any]) -> tuple[dict[str, Any], list[MediaFile]]:
        """Return a row without the bytes of its files, and the files of its column."""
        value: Any = parse_json_cell(get_field(fields, self.name)) if self.name else None
        is_list = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == object)
        files = [self._file(origin, each) for each in (value if is_list else [value]) if media.is_given(each)]
        rest = {}
        for name, each in fields.items():
            if self.name and field_key(name) == field_key(self.name):
                if not isinstance(each, MediaFile):
                    rest[name] = _without_folders(media.without_data(each))
            else:
                rest[name] = chats.map_image_parts(each, lambda part: {"type": "image"} | self._source(origin, part))
        return rest, files

    def _source(self, origin: str, part: Mapping[str, Any]) -> dict[str, Any]:
        """Return what a chat's image part keeps of its picture. Without one, it stands for the column's next."""
        if not any(media.is_given(part.get(key)) for key in SOURCE_KEYS):
            return {}
        file = self._file(origin, part)
        return {"source": file.source, "name": file.name}

    def _file(self, origin: str, value: Any) -> MediaFile:
        if isinstance(value, MediaFile):
            return value
        if isinstance(value, Mapping):
            key = next((key for key in SOURCE_KEYS if media.is_given(value.get(key))), None)
            if key == "array":
                return self._embedded(_as_sound_file(origin, value["array"], value.get("sampling_rate")))
            if key == "base64":
                return MediaFile(self.modality, f"{EMBEDDED};base64,{value[key]}")
            if key:
                file, path = self._file(origin, value[key]), value.get("path")
                return replace(file, name=file.name or (Path(path).name if isinstance(path, str) else None))
        if isinstance(value, bytes):
            return self._embedded(value)
        if isinstance(value, str | os.PathLike):
            return self._named(os.fspath(value).strip())
        if hasattr(value, "getexif"):  # a picture from Pillow
            return self._embedded(_as_png(value))
        raise AttnwhError(
            f"{origin}: a {type(value).__name__} is not a file. Give the {self.modality}'s path or bytes."
        )

    def _embedded(self, content: bytes) -> MediaFile:
        return MediaFile(self.modality, as_data_url(content))

    def _named(self, text: str) -> MediaFile:
        if text.startswith(EMBEDDED):
            return MediaFile(self.modality, text)
        if text.lower().startswith(ADDRESSES):
            return MediaFile(self.modality, text[:8].lower() + text[8:], text.partition("?")[0])
        self.summary.met.add(FILE_PATHS)
        path = Path(unquote(urlparse(text).path) if text.startswith("file://") else text.replace("\\", "/"))
        path = Path(os.path.expanduser(path))  # noqa: PTH111, since Path.expanduser fails on a name such as ~1.jpg
        return MediaFile(self.modality, str((self.folder / path).absolute()), _shown_name(path))

    def give(self, record: Record, files: list[MediaFile]) -> Record:
        """Return a row's record with its files."""
        try:
            if record.roles:
                record = chats.with_pictures(record, files)
            elif self.modality == "audio":
                record = self._with_sound(record, files)
            else:
                record = self._with_pictures(record, files)
        except Skip as reason:
            return replace(record, files=files, skip=str(reason))
        if record.files:  # inputs that share a file are not independent
            record.doc = record.doc or _document_of(record.files[0])
        return record

    def _with_pictures(self, record: Record, files: list[MediaFile]) -> Record:
        """Pictures go where --template or a tag has marked their place, or else before the text."""
        if len(files) != 1 and not self.reads_text:
            raise Skip(f"it has {len(files)} pictures, and the model reads one at a time")
        if files and self.reads_text and not record.files and record.words is None:
            tags = [MediaFile("image", "", None, *tag.span()) for tag in re.finditer(IMAGE_TAG, record.text)]
            # Spaces take a tag's place, so that the offsets of spans stay right.
            record = replace(record, text=record.text.replace(IMAGE_TAG, " " * len(IMAGE_TAG)), files=tags)
        places = record.files or [MediaFile("image", "")]
        if not files and record.files:
            raise Skip("it has no picture for its place in --template")
        if len(places) == 1:
            places = [*places, *[replace(places[0], start=places[0].end)] * (len(files) - 1)]
        elif len(places) != len(files):
            raise Skip(f"it has {len(files)} pictures, and its text has places for {len(places)}")
        placed = [replace(file, start=at.start, end=at.end) for file, at in zip(files, places, strict=False)]
        return replace(record, files=placed)

    def _with_sound(self, record: Record, files: list[MediaFile]) -> Record:
        """A TextGrid beside the sound gives its words, unless the row has other words of its own."""
        if len(files) != 1:
            raise Skip(f"it has {len(files)} sounds, and the model reads one at a time")
        is_on_disk = not files[0].source.startswith((EMBEDDED, *ADDRESSES))
        textgrid = textgrids.beside(Path(files[0].source)) if is_on_disk else None
        if textgrid:
            text, words = textgrids.read(textgrid, self.settings.tier, self.settings.encoding)
            if record.text.strip() in ("", text):
                self.summary.met.add(TEXTGRIDS)
                record = replace(record, text=text, words=words or None)
        return replace(record, files=files)


def _named_like_files(sample: list[Mapping[str, Any]]) -> list[str]:
    """Return a field named `image` or `audio` whose values could be the names of files without an ending."""
    names = [name for name in sample[0] if field_key(name) in ("image", "audio")]
    values = [fields[name] for name in names for fields in sample if media.is_given(fields.get(name))]
    return names if values and all(len(str(value).split()) == 1 for value in values) else []


def _shown_name(path: Path) -> str:
    """Return what the views call a file. Exports and pages pass that on, so it is no path of this machine."""
    return "/".join(path.parts[1:][-2:]) if path.is_absolute() or ".." in path.parts else path.as_posix()


def _without_folders(value: Any) -> Any:
    """Shorten the absolute paths in what a field of files leaves for `meta`."""
    if isinstance(value, list):
        return list(map(_without_folders, value))
    if isinstance(value, dict):
        return {name: _without_folders(each) for name, each in value.items()}
    path = Path(value.removeprefix("file://")) if isinstance(value, str) else None
    return _shown_name(path) if path and path.is_absolute() else value


def _document_of(file: MediaFile) -> str:
    if file.name and not file.is_embedded:
        return file.name
    return f"{file.modality} {hashlib.sha256(file.source.encode()).hexdigest()[:12]}"


def _as_png(picture: Any) -> bytes:
    """Save a picture from Pillow, upright and in RGB."""
    content = io.BytesIO()
    as_upright_rgb(picture).save(content, "png", compress_level=1, exif=b"")
    return content.getvalue()


def _as_sound_file(origin: str, samples: Iterable[float], rate: Any) -> bytes:
    import soundfile

    given = np.asarray(samples)
    array = given.astype(np.float32)
    if given.dtype in (np.int16, np.int32):  # as scipy reads a WAV file
        array /= np.iinfo(given.dtype).max + 1
    if np.abs(array).max(initial=0) > LOUDEST:
        raise AttnwhError(f"{origin}: the sound's samples reach {array.max():g}. Scale them to lie between -1 and 1.")
    if not isinstance(rate, int | np.integer) or rate <= 0 or array.ndim != 1:
        raise AttnwhError(f"{origin}: give a sound's samples as an `array` of one channel, with its `sampling_rate`.")
    content = io.BytesIO()
    soundfile.write(content, array, int(rate), "FLOAT", format="AU")  # a WAV file's header would have the time in it
    return content.getvalue()
