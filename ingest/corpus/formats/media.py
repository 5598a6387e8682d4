"""Recognise the fields of a table that hold images or sound, so that they are neither read as text nor ignored."""

import mimetypes
import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from attnwh.ingest.corpus.formats.values import field_key
from attnwh.support.media import EMBEDDED, MediaFile

MIME_TYPES = ("image/", "audio/", "video/")
SUFFIXES = {
    "image": (".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif", ".ppm", ".pgm", ".heic"),
    "audio": (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff", ".au", ".caf", ".sph", ".m4a"),
}
KINDS_BY_SUFFIX = {suffix: kind for kind, suffixes in SUFFIXES.items() for suffix in suffixes}
MEDIA_FIELD_NAME = re.compile(
    r"(?i)(image|img|picture|photo|audio|wav|video)s?([\W_]?(path|file|file_?(name|path)|url))?"
)
LONGEST_WORD = 64  # a longer string without spaces is assumed to be base64
DATA_KEYS = {"bytes", "array"}  # where a Hugging Face data set stores the picture or the sound, beside its `path`


def is_file_name(text: str) -> bool:
    """Whether a text is the file name or URL of an image, a sound or a video."""
    return _kind_by_name(text) is not None


def _kind_by_name(text: str) -> str | None:
    """Return image, audio or video, as a file's name or a data URL says."""
    extension = re.search(r"\.[A-Za-z0-9]{2,4}\Z", text[-5:])
    mime_type = mimetypes.guess_type(f"file{extension[0]}")[0] if extension else None
    mime_type = text[len(EMBEDDED) : 20] if text.startswith(EMBEDDED) else mime_type
    if extension and extension[0].lower() in KINDS_BY_SUFFIX:
        return KINDS_BY_SUFFIX[extension[0].lower()]
    return mime_type.partition("/")[0] if mime_type and mime_type.startswith(MIME_TYPES) else None


def is_given(value: Any) -> bool:
    """Whether a field has a value, and is not a blank cell."""
    return value is not None and not (isinstance(value, str) and not value.strip())


def modality_of(name: str, sample: Sequence[Mapping[str, Any]]) -> str | None:
    """Say whether a field of media holds an image, audio or video, if its first value or its own name shows that."""
    value = next(fields[name] for fields in sample if is_given(fields.get(name)))
    value = next(iter(value), None) if isinstance(value, list | tuple) else value
    value = value.get("path") if isinstance(value, Mapping) else value
    by_field = MEDIA_FIELD_NAME.fullmatch(str(name).strip())
    kind = by_field and {"audio": "audio", "wav": "audio", "video": "video"}.get(by_field[1].lower(), "image")
    return (_kind_by_name(value) if isinstance(value, str) else None) or kind


def find_columns(sample: Sequence[Mapping[str, Any]], text_fields: Collection[str]) -> list[str]:
    """The fields that hold only media in the sampled rows. In `text_fields`, a file name counts as text."""
    found = []
    for name in dict.fromkeys(name for fields in sample for name in fields):
        values = [fields[name] for fields in sample if is_given(fields.get(name))]
        has_media_name = MEDIA_FIELD_NAME.fullmatch(str(name).strip()) is not None
        if field_key(name) in text_fields and not has_media_name and all(isinstance(value, str) for value in values):
            continue
        if values and all(_is_media(value, has_media_name) for value in values):
            found.append(name)
    return found


def _is_media(value: Any, has_media_name: bool) -> bool:
    """Whether a value is a picture, a sound or a path to one. A field named like `image` needs less evidence."""
    if isinstance(value, MediaFile) or hasattr(value, "getexif"):
        return True
    if isinstance(value, os.PathLike):
        return has_media_name or is_file_name(os.fspath(value))
    if isinstance(value, list | tuple):
        return has_media_name and (not value or isinstance(value[0], int | float) or _is_media(value[0], True))
    if isinstance(value, Mapping):
        if has_media_name:
            return bool(value.keys() & {*DATA_KEYS, "path", "url"})
        return "path" in value and bool(value.keys() & DATA_KEYS)
    if isinstance(value, str):
        is_one_word = not re.search(r"\s", value)
        if has_media_name:
            return is_file_name(value) or (is_one_word and ("/" in value or len(value) > LONGEST_WORD))
        return is_one_word and is_file_name(value)
    return has_media_name and not isinstance(value, int | float)  # bytes, an array, or a Pillow image


def without_data(value: Any) -> Any:
    """Drop the pixels or samples from a media field's value. What remains, such as its paths, goes to `meta`."""
    if isinstance(value, list | tuple):
        return [kept for kept in map(without_data, value) if kept]
    if isinstance(value, Mapping):
        return {name: item for name, item in value.items() if name not in DATA_KEYS}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value if isinstance(value, str) and not value.startswith(EMBEDDED) else None
