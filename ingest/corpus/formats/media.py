"""Images and audio in a corpus. They are not supported yet, and must not pass for text or go unmentioned."""

import mimetypes
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from attnwh.ingest.corpus.formats.values import field_key

UNSUPPORTED = "attnwh does not support images or audio yet"
KINDS = ("image/", "audio/", "video/")
NAMES = re.compile(r"(?i)(image|img|picture|photo|audio|video)s?([\W_]?(path|file|url))?")
LONGEST_WORD = 64  # a longer one is taken for base64
DATA = {"bytes", "array"}  # where a Hugging Face data set keeps the picture or the sound, beside its `path`


def is_file_name(text: str) -> bool:
    """Whether a text is the name or the address of an image, a sound or a video."""
    ending = re.search(r"\.[A-Za-z0-9]{2,4}\Z", text[-5:])
    kind = mimetypes.guess_type(f"file{ending[0]}")[0] if ending else None
    return bool(kind and kind.startswith(KINDS)) or text.startswith(tuple(f"data:{each}" for each in KINDS))


def columns(sample: Sequence[Mapping[str, Any]], of_text: Collection[str]) -> list[str]:
    """The fields of some rows that hold nothing but media. In those that are meant as text, a file's name is text."""
    found = []
    for name in dict.fromkeys(name for fields in sample for name in fields):
        values = [value for fields in sample if (value := fields.get(name)) is not None]
        named = NAMES.fullmatch(str(name).strip()) is not None
        if field_key(name) in of_text and not named and all(isinstance(value, str) for value in values):
            continue
        if values and all(_is_media(value, named) for value in values):
            found.append(name)
    return found


def _is_media(value: Any, named: bool) -> bool:
    """Whether a value is a picture or a sound, or the path of one. Less is needed if its field is `named` so."""
    if isinstance(value, list | tuple):
        return named and (not value or isinstance(value[0], int | float) or _is_media(value[0], named))
    if isinstance(value, Mapping):
        return bool(value.keys() & {*DATA, "path", "url"}) if named else "path" in value and bool(value.keys() & DATA)
    if isinstance(value, str):
        is_one_word = not re.search(r"\s", value)
        if named:
            return is_file_name(value) or (is_one_word and ("/" in value or len(value) > LONGEST_WORD))
        return is_one_word and is_file_name(value)
    return named and not isinstance(value, int | float)  # bytes, an array, or an object of Pillow's


def without_data(value: Any) -> Any:
    """What `meta` keeps of a field that holds media: its paths, and not its pixels or samples."""
    if isinstance(value, list | tuple):
        return [kept for kept in map(without_data, value) if kept]
    if isinstance(value, Mapping):
        return {name: own for name, own in value.items() if name not in DATA}
    return value if isinstance(value, str) else None
