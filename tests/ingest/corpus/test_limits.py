"""Input past a limit is refused before it is held."""

import gzip
import subprocess
import sys
from itertools import chain, repeat
from pathlib import Path
from types import SimpleNamespace

import pytest
from corpora import read

from attnwh import AttnwhError
from attnwh.ingest.corpus import annotation, prepare
from attnwh.ingest.corpus.annotators import patterns
from attnwh.ingest.corpus.formats import json_values
from attnwh.ingest.corpus.formats.input_file import InputFile

READ = """
import resource, sys
from attnwh import AttnwhError
from attnwh.ingest.corpus.prepare import prepare
from attnwh.ingest.corpus.settings import CorpusSettings
from attnwh.ingest.settings import IngestSettings
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 600_000_000,) * 2)
for name in sys.argv[1:]:
    try:
        prepare(IngestSettings("any", corpus=name, annotator="none").for_corpus()).__enter__()
    except AttnwhError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_gigabyte_line_and_a_gzip_bomb_are_refused_under_a_memory_cap():
    with Path("line.txt").open("wb") as file:
        file.write(b'{"text": "')
        file.writelines([b"word " * 200_000] * 1000)
    for name in ("line.conllu",):
        Path(name).hardlink_to("line.txt")
    Path("bomb.txt.gz").write_bytes(gzip.compress(b"a\n" * 500_000) * 2000)
    result = subprocess.run(
        [sys.executable, "-c", READ, "line.txt", "line.conllu", "bomb.txt.gz"],
        capture_output=True,
        text=True,
        timeout=120,
    )
    for name in ("line.txt", "line.conllu"):
        Path(name).unlink()
    assert ["characters" in line or "unpacks" in line for line in result.stdout.splitlines()] == [True] * 3, (
        result.stderr
    )


def test_a_line_that_no_model_could_read_is_skipped_before_it_is_split(monkeypatch):
    split, seen = annotation.split_only, []
    monkeypatch.setattr(annotation, "split_only", lambda texts: seen.extend(texts) or split(texts))
    _, huge = read("c.txt", "a b\n" + "word " * 1_980_000, max_words=5)
    assert huge.skip.startswith("too long: 9,899,999 characters, over 1,048,576")
    assert {text for text, _ in seen} == {"a b"}


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("(a|aa)+$", "takes too long"), ("(a{3000}){3000}", "multiply"), ("(" * 999, "not a regular")],
)
def test_a_pattern_cannot_hang_or_fill_the_memory(pattern, message):
    with pytest.raises(AttnwhError, match=message):
        annotation.kept_ranges("a" * 60 + "b", [pattern])
    assert annotation.kept_ranges("ab" * 50, [r"(ab){2}.{32}.{32}.{32}|(c){999}(d){999}(e){9}|\({2000}[)]{2000}"]) == [
        (0, 100)
    ]


def test_a_pattern_that_is_slow_on_every_text_is_refused_too():
    with pytest.raises(AttnwhError, match="takes too long"):
        annotation.split_only(
            [(text, annotation.kept_ranges(text, ["(a|aa)+$"])) for text in ["a" * 24 + "b"] * 10_000]
        )


def test_a_pattern_is_not_blamed_for_a_pause_or_for_other_threads(monkeypatch):
    """The garbage collector takes five seconds during the first text, and other threads half a second during each."""
    clock = chain([0.0], repeat(5.0))
    monkeypatch.setattr(patterns, "time", SimpleNamespace(thread_time=lambda: next(clock)))
    pattern = patterns.KeepPattern(r"\S+")
    compiled = pattern._compiled

    def among_busy_threads(text, timeout):
        if timeout < 0.5:
            raise TimeoutError
        return compiled.finditer(text)

    pattern._compiled = SimpleNamespace(finditer=among_busy_threads)
    assert [pattern.find("so it") for _ in range(3)] == [[(0, 2), (3, 5)]] * 3


def test_what_is_to_be_truncated_is_shortened_first(monkeypatch):
    monkeypatch.setattr(prepare, "MAX_USABLE_TEXT", 5)
    records = read(["a b c d e", "a b c"], truncates=True)
    assert [(record.text, record.shortened) for record in records] == [("a b c", True), ("a b c", False)]


@pytest.mark.parametrize("window", [1, 30, 1000])
@pytest.mark.parametrize("shape", ['"{}"', '[{{"a": 1}}, "{}", "b"]', '"b"\n"{}"\n'])
def test_the_limit_of_a_json_value_is_exact(monkeypatch, shape, window):
    monkeypatch.setattr(json_values, "WINDOW", window)
    monkeypatch.setattr(json_values, "MAX_VALUE", 100)
    source = InputFile(Path("c.json"), "c.json")
    source.path.write_text(shape.format("x" * 97))
    assert "x" * 97 in [value for _, value in json_values.json_values(source)]
    source.path.write_text(shape.format("x" * 99))
    with pytest.raises(AttnwhError, match="over 100 characters"):
        list(json_values.json_values(source))
