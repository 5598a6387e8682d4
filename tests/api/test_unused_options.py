"""An option that cannot apply is named in a warning, and one that applies is not."""

import re
from pathlib import Path

import pytest
from helpers import conllu, tuples, value


def warned(text):
    return re.findall(r"Warning: (--[\w-]+) is (?:not used|given)", text)


@pytest.fixture(autouse=True)
def corpora():
    Path("a.txt").write_text("The tide comes in.\nIt goes out.\n")
    Path("b.txt").write_text("The moon pulls.\n")
    Path("c.csv").write_text("text,label\nThe tide comes in.,x\n")
    Path("d.conllu").write_text(conllu("a b"))


@pytest.mark.parametrize(
    ("model", "used", "unused"),
    [
        (
            "bert",
            "--corpus a.txt --encoding utf-8 --keep a --unit line",
            "--text-column nope --pair-column no --sheet s",
        ),
        ("bert", "--corpus d.conllu", "--text-column nope --keep ( --annotator none --lang de --stanza-dir s"),
        ("bert", "--corpus d.conllu", "--unit line --no-bos --seed 1 --revision main"),
        ("bert", "--corpus c.csv --text-column text --annotator none --sample 1 --seed 1", "--sheet s --lang de"),
        ("bert", "--corpus c.csv --corpus d.conllu --text-column text --lang de", "--sheet s"),
        ("bert", "--corpus a.txt --input-format text --level token --no-attention", "--no-header --pool first"),
        ("bert", "--no-attention --random-init --seed 1 --limit 1", "--precision float32 --limit 2"),
        ("gpt2", "--limit 1 --no-bos --generate 1 --keep a --pool first --precision float32", ""),
    ],
)
def test_ingest(cli, tiny, model, used, unused):
    result = cli("ingest", "--model", tiny(model), "--dry-run", *used.split(), *unused.split())
    assert (result.code, sorted(warned(result.err))) == (0, sorted(re.findall(r"--[\w-]+", unused)))


def test_a_call_from_python(warehouse, tiny, capfd):
    ignored = {"input_format": "csv", "encoding": "utf-8", "tokenizer": 1, "no_bos": True}
    warehouse.ingest(tiny("bert"), corpus=["a b"], annotator="none", **ignored)
    assert sorted(warned(capfd.readouterr().err)) == sorted(f"--{name.replace('_', '-')}" for name in ignored)
    assert value(warehouse, "SELECT count(*) FROM heads") == 12


@pytest.mark.parametrize(
    ("used", "unused"),
    [
        ("plot", "--output p.svg --run bert --form a --seq 1"),
        ("plot entropy --run bert", "--form a --seq 1"),
        ("plot words --run bert --form the", ""),
        ("sql DESCRIBE/**/runs --format csv", "--format json"),
    ],
)
def test_other_commands(cli, shared, used, unused):
    result = cli(*used.split(), *unused.split(), "--db", shared.path)
    assert (result.code, sorted(warned(result.err))) == (0, sorted(re.findall(r"--[\w-]+", unused)))


def test_analyses(warehouse, tiny, capfd):
    warehouse.ingest(tiny("gpt2"), limit=2, doc_column="none")
    warehouse.ablate("gpt2", heads="1-1", seed=1, limit=1)
    warehouse.analyze.layers("gpt2", seq=0, k=2, seed=1, limit=1)
    warehouse.prune("gpt2", step=6, repeats=1, seed=1, remove=1)
    assert warned(capfd.readouterr().err) == ["--seed", "--limit", "--remove"]


def test_a_repeated_corpus_is_read_whole_and_as_its_glob(cli, warehouse, tiny):
    common = ("ingest", "--model", tiny("bert"), "--annotator", "none")
    result = cli(*common, "--corpus", "a.txt", "--corpus", "./b.txt", "--corpus", Path("a.txt").resolve())
    assert "names 1 file more than once" in result.err
    assert tuples(warehouse, "SELECT doc FROM sequences ORDER BY seq") == [("a.txt",), ("a.txt",), ("b.txt",)]
    assert "already there" in cli(*common, "--corpus", "*.txt").out
    assert not warehouse.ingest(tiny("bert"), annotator="none", corpus=[Path("a.txt"), Path("b.txt")]).written
    assert warehouse.ingest(tiny("bert"), annotator="none", corpus=["a.txt", "b.txt"], run="texts").sequences == 2
