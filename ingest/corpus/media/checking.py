"""Reading each selected file for its hash, its size and its preview. If that fails, its record is skipped."""

import io
import re
from dataclasses import replace
from typing import IO, TYPE_CHECKING

import numpy as np

from attnwh.ingest.corpus.media import regions
from attnwh.ingest.corpus.media.files import LOUDEST
from attnwh.ingest.corpus.records import Record
from attnwh.support import Floats, Skip, media
from attnwh.support.media import MediaFile

if TYPE_CHECKING:
    from PIL.Image import Image

PREVIEW_PIXELS = 384  # on the longer side
WAVE_WIDTH, WAVE_HEIGHT = 1024, 48
ORIENTATION, FIRST_TURNED = 0x0112, 5  # the EXIF tag, and the first of its values that swap width and height
PEAKS_PER_SECOND = 200
SHORT_DATA = re.compile(r"^ *(?:data|SSND) : (?P<declared>\d+) \(should be (?P<found>\d+)\)", re.MULTILINE)
UNKNOWN_SIZE = 0x7F00_0000  # a program that writes a sound to a pipe declares at least this many bytes
MP3_LENGTH_HEADER = re.compile(rb"\x00{7}(?:Xing|Info)\x00{3}")  # in a first frame that holds no sound
MP3_CLOSING_TAGS = re.compile(rb"APETAGEX|LYRICSBEGIN|TAG.{125}\Z", re.DOTALL)
MP3_PADDING = 2 * 1441  # the bytes of two frames, which an encoder may add after the stated length


def with_checked_files(record: Record) -> Record:
    if record.skip or not record.files:
        return record
    try:
        files = [_checked(file) for file in record.files]
        checked = replace(record, files=files)
        regions.require_within_files(checked)
        if record.doc == files[0].name:  # another file, in another folder or an appended corpus, may have that name too
            checked.doc = f"{record.doc} {(files[0].hash or '')[:8]}"
        return checked
    except Skip as reason:
        return replace(record, skip=str(reason))


def _checked(file: MediaFile) -> MediaFile:
    if file.source.startswith(media.ADDRESSES):
        raise Skip(f"{file} is an address, and attnwh fetches nothing; download it and give its path")
    file = replace(file, hash=media.checksum(file))
    return _checked_image(file) if file.modality == "image" else _checked_sound(file)


def _checked_image(file: MediaFile) -> MediaFile:
    with media.open_image(file) as stored:
        if stored.format in ("JPEG", "MPO"):  # which can be decoded at a smaller size, in a fraction of the time
            width, height = stored.size[:: -1 if FIRST_TURNED <= stored.getexif().get(ORIENTATION, 1) <= 8 else 1]
            stored.draft(None, (PREVIEW_PIXELS // 2, PREVIEW_PIXELS // 2))
            picture = media.as_upright_rgb(stored)
        else:
            picture = media.as_upright_rgb(stored)
            width, height = picture.size
    picture.thumbnail((PREVIEW_PIXELS, PREVIEW_PIXELS))
    return replace(file, width=width, height=height, preview=_as_url(picture, "jpeg"))


def _checked_sound(file: MediaFile) -> MediaFile:
    import soundfile

    samples, peaks = 0, []
    with media.opened(file) as stream, soundfile.SoundFile(stream) as sound:
        rate = sound.samplerate
        if sound.frames > media.MOST_SECONDS * rate:
            raise Skip(f"{file} is longer than {media.MOST_SECONDS // 3600} hours; cut it into clips")
        if _is_cut_short(sound.extra_info):
            raise Skip(f"{file} is shorter than its header says; copy it again")
        step = max(1, rate // PEAKS_PER_SECOND)
        while len(block := sound.read(4096 * step, "float32", always_2d=True)):
            samples += len(block)
            peaks.append(np.maximum.reduceat(np.abs(block).max(1), range(0, len(block), step)))
        if sound.format == "MP3":
            _require_whole_mp3(file, stream, samples, sound.frames)
    if not samples:
        raise Skip(f"{file} has no sound in it")
    loudness = np.concatenate(peaks)
    if not np.isfinite(loudness).all():
        raise Skip(f"{file} has samples that are not finite numbers")
    if loudness.max() > LOUDEST:
        raise Skip(f"{file} has samples of up to {loudness.max():g}; scale them to lie between -1 and 1")
    return replace(file, seconds=samples / rate, preview=_as_url(_wave(loudness), "png"))


def _is_cut_short(log: str) -> bool:
    """libsndfile reads what there is of a WAV or AIFF file, and notes in its log that there should be more."""
    sizes = SHORT_DATA.search(log)
    return sizes is not None and 1.01 * int(sizes["found"]) < int(sizes["declared"]) < UNKNOWN_SIZE


def _require_whole_mp3(file: MediaFile, stream: IO[bytes], samples: int, expected: int) -> None:
    """Check an MP3 file that has just been read.

    libsndfile stops at the number of samples that it expects. It takes that from the file's header or, if the header
    does not say, estimates it from the file's size and its first bit rate.
    """
    unread = MP3_CLOSING_TAGS.split(stream.read())[0]
    stream.seek(0)
    states_length = MP3_LENGTH_HEADER.search(stream.read()) is not None
    if len(unread) > (MP3_PADDING if states_length else 0):
        raise Skip(f"{file} does not state its full length, so only a part can be read; convert it to WAV or FLAC")
    if states_length and 1.01 * samples < expected:
        raise Skip(f"{file} is shorter than its header says; copy it again")


def _wave(loudness: Floats) -> "Image":
    """Draw a sound's loudness over time, in grey on nothing."""
    from PIL import Image

    columns = np.maximum.reduceat(loudness, np.arange(WAVE_WIDTH) * len(loudness) // WAVE_WIDTH)
    heights = np.abs(np.linspace(-1, 1, WAVE_HEIGHT))[:, None]
    picture = Image.new("LA", (WAVE_WIDTH, WAVE_HEIGHT), 128)
    picture.putalpha(Image.fromarray(heights <= columns / (columns.max() or 1) + 1 / (WAVE_HEIGHT - 2)))
    return picture


def _as_url(picture: "Image", format: str) -> str:
    content = io.BytesIO()
    picture.info.clear()  # so that a photograph's comment and colour profile are not passed on
    picture.save(content, format)
    return media.as_data_url(content.getvalue(), f"image/{format}")
