"""Pictures, sounds and TextGrids as people save them give the same result as clean ones, or a recorded reason."""

import base64
import io
import json
import socket
import struct
import zlib
from pathlib import Path

import datasets
import media_reference as plain
import numpy as np
import polars as pl
import pytest
import soundfile
import tiny_media
from helpers import tuples, value
from PIL import Image
from praatio import textgrid

from attnwh import AttnwhError
from attnwh.support import media

WORDS = [(0.1, 0.3, "so"), (0.3, 0.6, 'é"tait'), (0.7, 1.0, "there")]


def weights(warehouse, run="r"):
    seqs = value(warehouse, "SELECT list(seq ORDER BY seq) FROM sequences WHERE run = ?", [run])
    return [warehouse.matrix(run, seq).weights for seq in seqs]


def reasons(warehouse):
    return value(warehouse, "SELECT list(reason ORDER BY seq) FROM skipped")


def photographs():
    """Write each odd file, and yield its name with the upright RGB picture that it shows."""
    colours = tiny_media.picture(60, 40)
    grey = colours.convert("L")
    for orientation, turn in [(3, "ROTATE_180"), (5, "TRANSPOSE"), (6, "ROTATE_90"), (8, "ROTATE_270")]:
        exif = Image.Exif()
        exif[0x0112] = orientation
        for suffix in ("png", "tif", "jpg"):
            colours.transpose(Image.Transpose[turn]).save(name := f"turned-{orientation}.{suffix}", exif=exif)
            undo = {"ROTATE_90": "ROTATE_270", "ROTATE_270": "ROTATE_90"}.get(turn, turn)
            yield name, Image.open(name).transpose(Image.Transpose[undo]) if suffix == "jpg" else colours
    grey.save("grey.png")
    yield "grey.png", grey.convert("RGB")
    for suffix in ("png", "tif"):
        Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save(f"deep.{suffix}")
        yield f"deep.{suffix}", grey.convert("RGB")
    colours.convert("CMYK").save("print.tif")
    yield "print.tif", colours
    colours.convert("CMYK").save("print.JPG", "jpeg")
    yield "print.JPG", Image.open("print.JPG").convert("RGB")
    clear, on_white = colours.convert("RGBA"), colours.copy()
    clear.paste((255, 0, 0, 0), (0, 0, 30, 20))
    on_white.paste("white", (0, 0, 30, 20))
    for name in ("clear.png", "clear.webp"):
        clear.save(name, lossless=True)
        yield name, on_white
    colours.quantize().save("palette.gif")
    yield "palette.gif", colours.quantize().convert("RGB")


def test_a_photograph_is_read_as_a_viewer_shows_it(reused, media_model):
    names, clean = zip(*photographs(), strict=True)
    reused.ingest(media_model("dinov2"), corpus=[{"image": name} for name in names], run="r", precision="float32")
    reused.ingest(like="r", corpus=[{"image": Image.fromarray(np.asarray(each))} for each in clean], run="clean")
    np.testing.assert_array_equal(weights(reused), weights(reused, "clean"))
    assert tuples(reused, "SELECT DISTINCT width, height FROM media") == [(60, 40)]
    assert value(reused, "SELECT count(DISTINCT (idx, x0, y0)) FROM words") == 20
    preview = value(reused, "SELECT preview FROM media WHERE name = 'turned-6.jpg'")
    shown = Image.open(io.BytesIO(base64.b64decode(preview.removeprefix("data:image/jpeg;base64,"))))
    assert np.abs(np.asarray(shown, float) - tiny_media.picture(60, 40)).mean() < 8


@pytest.mark.parametrize(
    ("name", "rate", "channels", "tolerance"),
    [("a.wav", 44_100, 2, 1e-3), ("a.wav", 8000, 1, 1e-3), ("a.flac", 48_000, 2, 1e-3), ("a.mp3", 44_100, 2, 0.02)],
)
def test_a_sound_is_read_as_mono_at_the_models_rate(reused, media_model, name, rate, channels, tolerance):
    """The tones are computed at each rate, so no resampler is in the expected samples."""
    tones, other = tiny_media.sound(1.5, rate), tiny_media.sound(1.5, rate, seed=1)
    soundfile.write(name, np.stack([tones + other, tones - other], 1) if channels == 2 else tones, rate)
    file = media.MediaFile("audio", str(Path(name).absolute()), seconds=1.5)
    samples = media.read_sound(file, tiny_media.RATE, 24_000)
    np.testing.assert_allclose(samples, tiny_media.sound(1.5), atol=tolerance)
    soundfile.write("clean.wav", samples, tiny_media.RATE, "FLOAT")
    reused.ingest(media_model("wav2vec2"), corpus=[{"audio": name}, {"audio": "clean.wav"}], run="r")
    np.testing.assert_array_equal(*weights(reused))
    assert tuples(reused, "SELECT DISTINCT seconds FROM media") == [(1.5,)]


@pytest.mark.parametrize("layout", ["long_textgrid", "short_textgrid"])
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-16", "\r\n"), ("utf-8-sig", "\r\n")])
def test_a_textgrid_in_either_layout(reused, media_model, layout, encoding, newline):
    grid = textgrid.Textgrid()
    grid.addTier(textgrid.IntervalTier("phones", [(0.1, 0.2, "s")], 0, 1.2))
    grid.addTier(textgrid.IntervalTier("Ann - words", [*WORDS, (1.0, 1.1, "sp")], 0, 1.2))
    grid.save("a.TextGrid", layout, includeBlankSpaces=True)
    Path("a.TextGrid").write_text(Path("a.TextGrid").read_text("utf-8"), encoding, newline=newline)
    reused.ingest(media_model("whisper"), corpus=tiny_media.write_sound(Path("a.flac"), 1.2), lang="en")
    assert tuples(reused, "SELECT t0, t1, form FROM words WHERE word > 0 AND idx > 0 ORDER BY word") == WORDS


def test_a_textgrid_that_is_broken_or_unclear_is_recorded(reused, media_model):
    for name in "abcde":
        tiny_media.write_sound(Path(f"{name}.wav"), 0.5 if name == "e" else 1.2, WORDS)
    whole = Path("a.TextGrid").read_text("utf-8")
    Path("b.TextGrid").write_text(whole[: whole.index("0.7")], "utf-8")
    Path("c.TextGrid").write_text("<html>Not found</html>")
    Path("d.TextGrid").write_text(
        whole.replace("words", "A") + whole[whole.index('"Int') :].replace("words", "B"), "utf-8"
    )
    reused.ingest(media_model("whisper"), corpus="*.wav", lang="en")
    expected = ["b.TextGrid cannot be read", "c.TextGrid cannot be read", "give --tier one of its tiers: 'A', 'B'"]
    for reason, part in zip(reasons(reused), [*expected, "words until 1 s, and e.wav lasts 0.5 s"], strict=True):
        assert part in reason
    assert reused.ingest(media_model("whisper"), corpus="d.wav", lang="en", tier="B", run="tier").sequences == 1


def png_header(width, height):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
        + chunk(b"IDAT", b"")
    )


def test_a_picture_that_cannot_be_read_is_skipped_with_its_name(reused, media_model, monkeypatch):
    tiny_media.picture(300, 200).save("good.jpg")
    tiny_media.picture(9, 9).save("moving.gif", append_images=[tiny_media.picture(9, 9, 1)], save_all=True)
    Path("cut.jpg").write_bytes(Path("good.jpg").read_bytes()[:2000])
    Path("empty.png").touch()
    Path("script.jpg").write_text("%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n")
    for name, size in {"large.png": (13_000, 13_000), "huge.png": (10**5, 10**5), "strip.png": (10**4, 2)}.items():
        Path(name).write_bytes(png_header(*size))
    expected = {
        "lost.jpg": "there is no file lost.jpg",
        "cut.jpg": "cut.jpg cannot be read as an image: image file is truncated",
        "empty.png": "empty.png cannot be read as an image: its format is unknown",
        "script.jpg": "script.jpg cannot be read as an image: its format is unknown",
        "moving.gif": "moving.gif has several frames",
        "large.png": "large.png has over 150,000,000 pixels",
        "huge.png": "huge.png has over 150,000,000 pixels",
        "strip.png": "strip.png is over 200 times as long as it is wide",
        "https://example.invalid/a.jpg": "https://example.invalid/a.jpg is an address, and attnwh fetches nothing",
        "": "it has 0 pictures",
    }
    model = media_model("vit")
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: pytest.fail("an address was looked up"))
    assert reused.ingest(model, corpus=[{"image": name} for name in ["good.jpg", *expected]]).sequences == 1
    for reason, start in zip(reasons(reused), expected.values(), strict=True):
        assert reason.startswith(start)


def test_a_sound_that_cannot_be_read_is_skipped_with_its_name(reused, media_model):
    tiny_media.write_sound(Path("a-good.wav"), 0.5)
    Path("b.wav").write_text("no sound")
    for name, samples in {"c.wav": [], "d.wav": [np.nan] * 9000, "e.wav": [0.1] * 50}.items():
        soundfile.write(name, np.array(samples), tiny_media.RATE, "FLOAT")
    assert reused.ingest(media_model("wav2vec2"), corpus="*.wav").sequences == 1
    expected = ["b.wav cannot be read as sound", "c.wav has no sound", "d.wav has samples that", "e.wav is too short"]
    assert [reason[: len(start)] for reason, start in zip(reasons(reused), expected, strict=True)] == expected


def test_a_long_clip_follows_too_long(reused, media_model):
    tiny_media.write_sound(Path("long.wav"), 2.5, [(0.1, 0.5, "so"), (1.0, 1.9, "it"), (1.9, 2.4, "was")])
    samples, rate = soundfile.read("long.wav", dtype="float32")
    with pytest.raises(AttnwhError, match=r"too long: long.wav has 2.50 s, over 2.00; see --too-long"):
        reused.ingest(media_model("whisper"), corpus="long.wav", lang="en")
    done = reused.ingest(media_model("whisper"), corpus="long.wav", lang="en", too_long="truncate", run="whisper")
    assert done.truncated == 1
    query = "SELECT form, idx IS NOT NULL FROM words WHERE word > 0 OR special IN ('eos', 'next') ORDER BY word"
    assert tuples(reused, query) == [("so", True), ("it", True), ("was", False), ("[NEXT]", True)]
    reused.ingest(media_model("wav2vec2"), corpus="long.wav", too_long="truncate", max_tokens=40, run="r")
    soundfile.write("start.wav", samples[: 400 + 40 * 320 - 1], rate, "FLOAT")  # the longest clip with 40 frames
    model, processor = tiny_media.build("wav2vec2")
    expected = plain.attentions(model, plain.sound_inputs(processor, "start.wav"))
    np.testing.assert_allclose(weights(reused)[0], expected, atol=1e-3)


def test_truncating_never_cuts_into_a_picture(reused, media_model):
    corpus, _ = plain.write_pictures()
    options = {"corpus": corpus, "too_long": "truncate", "max_tokens": 20, "annotator": "none"}
    assert reused.ingest(media_model("llava"), template="{image}{question}", **options).truncated == 3
    assert reused.ingest(media_model("llava"), template="{question}{image}", run="last", **options).skipped == 3
    assert all("would cut into a picture" in reason for reason in reasons(reused))


def test_a_changed_file_changes_the_corpus(reused, media_model, tmp_path):
    corpus, _ = plain.write_pictures()
    reused.ingest(media_model("vit"), corpus=corpus, run="r")
    (tmp_path / "moved").mkdir()
    for path in tmp_path.glob("rows*"):
        (tmp_path / "moved" / path.name).write_bytes(path.read_bytes())
    assert not reused.ingest(media_model("vit"), corpus=f"moved/{corpus}", run="r").written
    tiny_media.picture(*plain.SIZES[1], seed=99).save("rows-1.png")
    with pytest.raises(AttnwhError, match="exists with another corpus"):
        reused.ingest(media_model("vit"), corpus=corpus, run="r")
    with pytest.raises(AttnwhError, match=r"rows-1.png has changed"):
        reused.ablate("r", heads="1-1")
    reused.ingest(like="r", run="other")
    with pytest.raises(AttnwhError, match="different pictures or sounds at seq 1"):
        reused.sql("FROM compare_runs('r', 'other', 'entropy')").rows()
    with pytest.raises(AttnwhError, match="different pictures or sounds at seq 1"):
        reused.analyze.change("other", base_run="r")


def test_every_way_to_give_a_picture(reused, media_model, tmp_path):
    (tmp_path / "set").mkdir()
    tiny_media.picture(60, 40).save("set/a b.png")
    content = Path("set/a b.png").read_bytes()
    Path("set/t.csv").write_text("Image Path;n\r\na b.png;1\r\n")
    Path("t.jsonl").write_text(json.dumps({"file_name": "a b.png"}))
    pl.DataFrame([{"image": {"bytes": content, "path": "a.png"}}]).write_parquet("t.parquet")
    corpora = [
        {"corpus": "set/*.png"},
        {"corpus": "set"},
        {"corpus": "set/t.csv"},
        {"corpus": "t.jsonl", "media_dir": "set", "image_column": "file_name"},
        {"corpus": "t.parquet"},
        {"corpus": [{"image": content}]},
        {"corpus": [{"image": tmp_path / "set" / "a b.png"}]},
        {"corpus": [{"image": f"data:image/png;base64,{base64.b64encode(content).decode()}"}]},
        {"corpus": datasets.Dataset.from_dict({"image": ["set/a b.png"]}).cast_column("image", datasets.Image())},
    ]
    for number, options in enumerate(corpora):
        reused.ingest(media_model("dinov2"), run=f"r{number}", **options)
        np.testing.assert_array_equal(weights(reused, f"r{number}"), weights(reused, "r0"))
    assert value(reused, "SELECT count(DISTINCT hash) FROM media") == 1
    assert not tuples(reused, "FROM media WHERE contains(name, ?)", [str(tmp_path)])
    assert not tuples(reused, "FROM sequences WHERE contains(meta::VARCHAR, ?)", [str(tmp_path)])
    assert value(reused, "SELECT max(length(meta::VARCHAR)) FROM sequences") < 200


def test_every_way_to_put_a_picture_in_a_chat(reused, media_model):
    tiny_media.picture(60, 40).save("a.png")
    url = f"data:image/png;base64,{base64.b64encode(Path('a.png').read_bytes()).decode()}"

    def chat(part):
        return [{"role": "user", "content": [part, {"type": "text", "text": "Where is it?"}]}]

    rows = [
        {"messages": chat({"type": "image", "image": "a.png"})},
        {"messages": chat({"type": "image", "image": Image.open("a.png")})},
        {"messages": chat({"type": "image_url", "image_url": {"url": url}})},
        {"messages": chat({"type": "image", "text": None}), "images": ["a.png"]},
        {"messages": [{"role": "user", "content": "Where is it?"}], "images": ["a.png"]},
        {"messages": [{"from": "human", "value": "<image>\nWhere is it?"}], "images": ["a.png"]},
        {"messages": chat({"type": "image_url", "image_url": {"url": "https://example.invalid/a.png"}})},
        {"messages": chat({"type": "image"})},
        {"messages": [{"role": "user", "content": "Is <image> a tag?"}]},
    ]
    reused.ingest(media_model("llava"), corpus=rows, annotator="none", run="r")
    *same, _ = weights(reused)
    np.testing.assert_allclose(same, [same[0]] * 6, atol=1e-3)
    assert tuples(reused, "SELECT DISTINCT text FROM sequences WHERE seq < 6") == [("Where is it?",)]
    address, lacking = reasons(reused)
    assert "attnwh fetches nothing" in address
    assert "there is no picture for it" in lacking
    assert not tuples(reused, "FROM words WHERE seq = 8 AND (modality = 'image' OR idx IS NULL)")


def test_a_sounds_words_from_a_column_and_its_samples_from_memory(reused, media_model):
    tiny_media.write_sound(Path("a.wav"), 1.2, [(0.1, 0.5, "so"), (0.5, 1.0, "there")])
    samples = {"array": tiny_media.sound(1.2), "sampling_rate": tiny_media.RATE}
    rows = [{"audio": "a.wav"}, {"audio": samples, "transcription": "so there"}, {"audio": samples}]
    reused.ingest(media_model("whisper"), corpus=rows, lang="en", annotator="none", run="r")
    np.testing.assert_allclose(*weights(reused), atol=1e-3)
    assert reasons(reused)[0].startswith("it has no words")
    assert not reused.ingest(like="r", corpus=rows, run="r").written


def test_inputs_that_share_a_file_are_one_document(reused, media_model):
    plain.write_pictures()
    rows = [{"image": f"rows-{n % 2}.png", "text": f"Is it {n}?"} for n in range(4)]
    reused.ingest(media_model("llava"), corpus=rows, annotator="none")
    query = "SELECT split_part(doc, ' ', 1), sequences FROM documents ORDER BY doc"
    assert tuples(reused, query) == [("rows-0.png", 2), ("rows-1.png", 2)]


def test_different_files_of_one_name_are_different_documents(reused, media_model):
    paths = [Path(split, "frames", "0.png").absolute() for split in ("a", "b", "c")]
    for seed, path in enumerate(paths):
        path.parent.mkdir(parents=True)
        tiny_media.picture(40, 40, seed).save(path)
    reused.ingest(media_model("vit"), corpus=[{"image": path} for path in paths], run="table")
    reused.ingest(media_model("vit"), corpus="a", run="folders")
    reused.ingest(corpus="b", run="folders", append=True)
    assert dict(tuples(reused, "SELECT run, count(*) FROM documents GROUP BY run")) == {"table": 3, "folders": 2}


def test_whole_numbers_as_samples_are_scaled_by_their_type_or_refused(reused, media_model):
    whole = (tiny_media.sound(0.5) * 32767).astype(np.int16)

    def ingest(samples, run):
        corpus = [{"audio": {"array": samples, "sampling_rate": tiny_media.RATE}, "text": "so"}]
        reused.ingest(media_model("whisper"), corpus=corpus, lang="en", annotator="none", run=run)

    ingest(whole, "whole")
    ingest(whole / 32768, "scaled")
    np.testing.assert_array_equal(weights(reused, "whole"), weights(reused, "scaled"))
    with pytest.raises(AttnwhError, match="Scale them to lie between -1 and 1"):
        ingest(whole.tolist(), "list")


def test_pictures_of_an_unknown_range_or_too_small_for_the_model_are_skipped(reused, media_model):
    Image.fromarray(np.full((40, 40), 200, np.int32)).save("a.tiff")
    tiny_media.picture(5, 5).save("b.png")
    tiny_media.picture(40, 40).save("c.png")
    corpus = [{"image": name} for name in ("a.tiff", "b.png", "c.png", "7")]
    reused.ingest(media_model("dinov2"), corpus=corpus, processor=["do_resize=false", "do_center_crop=false"])
    expected = ["a.tiff has 32-bit pixels", "the model cannot take b.png", "there is no file 7"]
    assert [reason[: len(start)] for reason, start in zip(reasons(reused), expected, strict=True)] == expected


def test_a_vision_language_model_does_not_pass_over_a_field_named_image(reused, media_model):
    with pytest.raises(AttnwhError, match="there is no file 0"):
        reused.ingest(media_model("llava"), corpus=[{"image": "0", "text": "what"}], annotator="none")


@pytest.mark.parametrize("as_chat", [False, True])
def test_an_image_tag_in_a_text_is_the_pictures_place(reused, media_model, as_chat):
    picture, options = tiny_media.picture(40, 40), {"annotator": "none", "as_chat": as_chat}
    reused.ingest(media_model("llava"), corpus=[{"image": picture, "text": "See<image>it"}], run="tag", **options)
    reused.ingest(media_model("llava"), corpus=[{"image": picture}], template="See{image}it", run="field", **options)
    tag, field = value(reused, "SELECT list(token_ids) FROM sequences")
    assert tag == field


def test_appending_copying_and_exporting(reused, media_model, tmp_path):
    _, rows = plain.write_pictures()
    rows = [{"image": Path(row["image"]).read_bytes(), "label": "cat"} for row in rows]
    reused.ingest(media_model("vit"), corpus=rows[:2], run="r")
    assert reused.ingest(corpus=rows[2:], run="r", append=True).added == 2
    with pytest.raises(AttnwhError, match="has 1 of these 1 input already"):
        reused.ingest(corpus=rows[1:2], run="r", append=True)
    reused.rename("r", "renamed")
    reused.ablate("renamed", heads="1-1")
    assert value(reused, "SELECT sequences FROM ablations") == 4
    assert reused.verify().runs == 1
    reused.export(tmp_path / "out", format="parquet")
    assert len(pl.read_parquet(tmp_path / "out" / "media.parquet")) == 4
