"""Tables, folders and COCO files of pictures and sounds, as people save them. No model is run."""

import io
import json
import re
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import soundfile
import tiny_media
from corpora import jsonl, read

from attnwh import AttnwhError
from attnwh.ingest.corpus.formats import json_values
from attnwh.support.media import Reads

WORDS = [(0.1, 0.3, "so"), (0.3, 0.6, "it"), (0.7, 1.0, "is")]


def with_pictures(corpus, content=None, **options):
    for name in ("a.png", "b c.png", "é.png"):
        tiny_media.picture(60, 40).save(name)
    return read(corpus, content, model_reads=lambda: Reads("image", text=True), **options)


def with_sounds(corpus):
    return read(corpus, model_reads=lambda: Reads("audio", text=False))


def names(records):
    return [record.skip or [file.name for file in record.files] for record in records]


@pytest.mark.parametrize("column", ["image", "Image Path", "file_name"])
def test_one_odd_value_does_not_hide_a_column_of_pictures(column):
    rows = [{column: name, "text": "what is it"} for name in ("a.png ", "b c.png", "NA")]
    assert names(with_pictures(jsonl("t.jsonl", *rows))) == [["a.png"], ["b c.png"], "there is no file NA"]


def test_a_cell_may_list_pictures_and_keeps_no_folder(tmp_path):
    (record,) = with_pictures("t.csv", f"images,text\n\"['a.png', '{tmp_path}/b c.png']\",what is it\n")
    assert record.meta["images"] == names([record])[0] == ["a.png", f"{tmp_path.name}/b c.png"]


def test_a_second_field_of_paths_keeps_no_folder(tmp_path):
    (record,) = with_pictures([{"image": "a.png", "path": str(tmp_path / "a.png"), "text": "so"}])
    assert record.meta["path"] == f"{tmp_path.name}/a.png"


def test_pictures_that_begin_after_the_first_rows_are_not_passed_over():
    corpus = jsonl("t.jsonl", *[{"text": "so"}] * 200, {"text": "so", "image": "a.png"})
    with pytest.raises(AttnwhError, match="line 201: this row has a file in 'image'"):
        with_pictures(corpus)
    assert len(read(corpus)) == 201  # a model of text does not miss them


def test_a_files_name_may_have_its_accents_encoded_in_the_other_way():
    (record,) = with_pictures([{"image": unicodedata.normalize("NFD", "é.png")}])
    assert record.files[0].size == (60, 40)


@pytest.mark.parametrize("box", ["(2, 3, 30.5, 28)", "[ 2.   3.  30.5 28. ]", "c(2, 3, 30.5, 28)", "2, 3, 30.5, 28"])
def test_a_box_as_programs_print_it(box):
    (record,) = with_pictures([{"image": "a.png", "spans": [{"name": "x", "box": box}]}])
    assert record.regions[0].box == [2, 3, 30.5, 28]


def coco(image=(), annotation=(), category=()):
    """Write a file of two images and categories, and one annotation. The arguments change the last of each."""
    content = {
        "annotations": [{"image_id": 1, "category_id": 5, "bbox": [2, 3, 10, 20]} | dict(annotation)],
        "images": [{"id": 1, "file_name": "a.png"}, {"id": 2, "file_name": "b c.png"} | dict(image)],
        "categories": [{"id": 5, "name": "cat"}, {"id": 6, "name": "hat"} | dict(category)],
    }
    Path("coco.json").write_text(json.dumps(content))
    return "coco.json"


def test_cocos_ids_may_be_floats_and_its_paths_absolute(tmp_path):
    first, second = with_pictures(coco({"file_name": str(tmp_path / "b c.png")}, {"image_id": 1.0, "category_id": 5.0}))
    assert [(region.label, region.box) for region in first.regions] == [("cat", [2, 3, 12, 23])]
    assert names([second]) == [[f"{tmp_path.name}/b c.png"]]


def test_cocos_file_may_be_larger_than_one_json_value(monkeypatch):
    monkeypatch.setattr(json_values, "MAX_VALUE", 100)
    assert len(with_pictures(coco())) == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"image": {"id": 1}}, "item 2 of images .* has the id 1 too"),
        ({"category": {"id": 5}}, "item 2 of categories .* has the id 5 too"),
        ({"annotation": {"image_id": "0001"}}, "no annotation belongs to any image"),
        ({"annotation": {"category_id": 9}}, "has the category_id '9'"),
        ({"annotation": {"bbox": [0.1, 0.2, 0.5, 0.5]}}, "Give them in pixels"),
    ],
)
def test_a_coco_file_that_does_not_fit_together_is_refused(changes, message):
    with pytest.raises(AttnwhError, match=message):
        with_pictures(coco(**changes))


def test_a_folder_has_jpeg_files_under_all_their_endings():
    Path("set").mkdir()
    for name, format in {"a.jfif": "jpeg", "b.jp2": "jpeg2000", "c.jpg": "jpeg"}.items():
        tiny_media.picture(60, 40).save(f"set/{name}", format)
    assert names(with_pictures("set")) == [["a.jfif"], ["b.jp2"], ["c.jpg"]]


def test_a_glob_does_not_read_a_textgrid_as_text_nor_a_pause_as_a_word():
    tiny_media.write_sound(Path("a.wav"), 1.2, [(0, 0.1, "SIL"), *WORDS, (1.0, 1.2, "#")])
    assert [record.text for record in with_sounds("a.*")] == ["so it is"]


def test_a_textgrid_that_has_lost_an_interval_is_skipped():
    tiny_media.write_sound(Path("a.wav"), 1.0, WORDS)
    damaged, removed = re.subn(r'0\.3\n0\.6\n"it"\n', "", Path("a.TextGrid").read_text())
    assert removed == 1
    Path("a.TextGrid").write_text(damaged)
    with pytest.raises(AttnwhError, match="does not have as many intervals as it says"):
        with_sounds("a.wav")


def mp3(samples, bitrate_mode, *, states_length=True):
    content = io.BytesIO()
    soundfile.write(content, samples, 48_000, format="MP3", bitrate_mode=bitrate_mode, compression_level=0.5)
    return content.getvalue() if states_length else re.sub(b"Xing|Info", bytes(4), content.getvalue(), count=1)


def test_an_mp3_is_read_whole_or_skipped():
    noise = np.random.default_rng(0).normal(0, 0.1, 3 * 48_000)
    whole = mp3(noise, "VARIABLE")
    leading_tag = b"ID3\x03\x00\x00\x00\x00\x40\x00" + bytes(8192)  # which makes an estimated length too long
    files = {
        "whole": whole + b"APETAGEX" + bytes(20_000) + b"TAG" + bytes(125),
        "constant": leading_tag + mp3(noise, "CONSTANT", states_length=False) + b"TAG" + bytes(125),
        "cut": whole[: len(whole) // 2],
        "joined": whole + whole,
        "variable": mp3(noise, "VARIABLE", states_length=False),
        "short": mp3(noise[:9000], "VARIABLE", states_length=False),
    }
    for name, content in files.items():
        Path(f"{name}.mp3").write_bytes(content)
    records = {Path(record.files[0].source).stem: record for record in with_sounds("*.mp3")}
    for name in ("whole", "constant"):
        assert (records[name].skip, records[name].files[0].seconds) == (None, pytest.approx(3, abs=0.1))
    assert "shorter than its header says" in records["cut"].skip
    for name in ("joined", "variable", "short"):
        assert "only a part can be read" in records[name].skip


def test_a_sound_that_is_cut_short_or_on_another_scale_is_skipped():
    samples = tiny_media.sound(1.0)
    for name in ("a.wav", "b.aiff"):
        soundfile.write(name, samples, tiny_media.RATE)
    whole = Path("a.wav").read_bytes()
    for path in map(Path, ("a.wav", "b.aiff")):
        path.write_bytes(path.read_bytes()[:20_000])
    soundfile.write("c.wav", samples * 32767, tiny_media.RATE, "FLOAT")
    unknown = b"\xff" * 4  # the sizes in the header of a file that was written to a pipe
    Path("d.wav").write_bytes(whole[:4] + unknown + whole[8:40] + unknown + whole[44:])
    wav, aiff, loud, piped = with_sounds("[a-d].*")
    assert "shorter than its header says" in wav.skip
    assert "shorter than its header says" in aiff.skip
    assert "scale them to lie between -1 and 1" in loud.skip
    assert (piped.skip, piped.files[0].seconds) == (None, 1.0)
