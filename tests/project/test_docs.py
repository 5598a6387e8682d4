"""Every fenced example in the README and docs/ runs, top to bottom, with small models for the real ones."""

import re
import runpy
import shlex

import doc_setups
import pytest
from helpers import ROOT

import attnwh
from attnwh.queries.library import entries

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```(sh|sql|python)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.stem)
def test_examples(page, cli, warehouse, tiny, monkeypatch):
    doc_setups.prepare(page.stem, warehouse, tiny, monkeypatch)
    names = {}
    for language, code in examples(page):
        if language == "python":
            exec(code, names)
        elif language == "sql":
            assert len(warehouse.sql(code)) > 0, code
        else:
            for line in code.replace("\\\n", " ").splitlines():
                program, *arguments = shlex.split(line, comments=True)
                result = cli(*doc_setups.scaled_down(arguments))
                assert (program, result.code) == ("attnwh", 0), f"{line}\n{result.err}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere_and_the_readme_lists_the_page(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists()
    assert page == PAGES[0] or f"(docs/{page.name})" in PAGES[0].read_text(encoding="utf-8")


def test_the_reference_is_current():
    generator = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))
    assert generator["PAGE"].read_text(encoding="utf-8") == generator["page"](), "run `make docs`"


def test_the_sample_stands_alone():
    path = ROOT / "warehouse.duckdb.sample"
    assert path.stat().st_size <= 5_000_000
    with attnwh.open(path) as sample:
        assert len(sample.ls()) == 2
        filled = {
            name for name, e in entries().items() if e.kind != "macro" and len(sample.sql(f"FROM {name} LIMIT 1"))
        }
        empty = {name for name, e in entries().items() if e.kind == "view"} - filled
        assert empty == {"ablations", "head_ablation", "head_coref", "layer_phases", "effective_by_length", "left_out"}
        assert [row["relation"] for row in sample.sql(examples(PAGES[0])[1][1]).rows()].count("det") == 1
