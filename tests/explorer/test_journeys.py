"""The explorer in headless browsers, as a user walks through it."""

import re
import time
from pathlib import Path

import numpy as np
import pytest
from browsing import LABEL, MARKED_UP, WORD, caught_up, cells, downloaded, number, opened, settled, visit
from helpers import stored_matrix, tuples, value
from playwright.sync_api import expect

from attnwh.explorer.console.running import Console


@pytest.fixture(scope="module")
def explorer(shared):
    with shared.ui(no_browser=True) as running:
        yield running


def test_from_a_number_to_its_sentences_and_back(browser, explorer, shared):
    with opened(browser, f"{explorer.url}#runs?run=bert") as page:
        assert page.inner_text(".command code") == value(shared, "SELECT command FROM runs WHERE run = 'bert'")
        page.click("header >> text=Heads")
        settled(page).select_option("#metric", "next")
        heads = tuples(shared, "SELECT layer, head, next FROM head_types WHERE run = 'bert' ORDER BY next DESC")
        listed = cells(settled(page), "#grid .scroll")
        assert [row[0] for row in listed] == [f"{layer}-{head}" for layer, head, _ in heads]
        assert [number(row[1]) for row in listed] == pytest.approx([row[2] for row in heads], rel=5e-3)
        in_grid = [number(text) / 100 for text in page.locator("#grid .grid td").all_inner_texts()]
        assert in_grid == pytest.approx([row[2] for row in sorted(heads)], abs=6e-4)
        page.click("#grid th >> text=Value")

        page.locator("#grid .grid td").nth(6).click()
        query = """SELECT seq FROM head_sequences
            WHERE run = 'bert' AND layer = 2 AND head = 3 AND length >= 8 ORDER BY next DESC LIMIT 1"""
        seq = value(shared, query)
        assert settled(page).inner_text("h1").startswith("Head 2-3")
        page.locator(".examples.highest a").first.click()
        settled(page).locator(".word").nth(2).click()

        with opened(browser, page.url) as copy:
            assert (copy.inner_text("h1"), copy.inner_text("#name")) == (f"Sequence {seq}", "2-3")
            copy.locator(".word").nth(3).hover()
            weight = stored_matrix(shared, "bert", seq)[1, 2, 2, 3]
            assert number(copy.inner_text("#tip div:nth-child(2)")) == pytest.approx(weight, rel=5e-3)
        page.go_back(), page.go_back()
        assert cells(settled(page), "#grid .scroll") == listed[::-1]


def test_a_sequence_has_the_head_and_the_rule_of_its_example(browser, explorer, shared):
    with opened(browser, explorer.url) as page:
        for rule, top in (("word", "top_word"), ("reverse", "top_giver")):
            visit(page, f"head?run=bert&head=L1H2&metric=dependency:{rule}:all").locator(".example a").first.click()
            seq = settled(page).inner_text("h1").split()[1]
            query = f"""SELECT count(*) FROM focus JOIN words USING (run, seq, idx)
                WHERE run = 'bert' AND seq = {seq} AND layer = 2 AND head = 3 AND {top} = parent"""
            assert page.inner_text("#name") == "2-3"
            assert page.locator(".arc.hit").count() == value(shared, query) > 0
        assert "no head 9-9" in visit(page, "sequence?run=bert&seq=0&head=9-9").inner_text(".note")


def test_the_keyboard_keeps_its_place(browser, explorer):
    with opened(browser, f"{explorer.url}#heads?run=bert") as page:
        page.focus("#compare")
        for _ in range(2):
            page.keyboard.press("ArrowDown")
            expect(settled(page).locator("#compare")).to_be_focused()
        assert page.locator("#compare").evaluate("menu => menu.selectedIndex") == 2
        visit(page, "head?run=bert&head=1-1").focus("#chosen")
        for key in ("ArrowRight", "Enter", "ArrowDown", "Enter"):
            page.keyboard.press(key)
            settled(page)
        assert page.inner_text("h1").startswith("Head 2-2")
        assert page.locator(".halves .scroll a:not([tabindex='-1'])").count() == 2


def test_differences(browser, explorer, shared):
    with opened(browser, f"{explorer.url}#heads?run=bert") as page:
        for choice, title, query in (
            ("run tuned", "tuned minus bert", "compare_runs('bert', 'tuned', 'entropy')"),
            (
                "groups by label",
                "label expository minus label conversational",
                "compare_groups('bert', 'label', 'conversational', 'expository', 'entropy')",
            ),
        ):
            page.select_option("#compare", choice)
            assert title in settled(page).inner_text("#grid h3")
            expected = dict(tuples(shared, f"SELECT layer || '-' || head, diff FROM {query}"))
            assert {row[0]: number(row[1]) for row in cells(page, "#grid .scroll")} == pytest.approx(expected, rel=0.05)


def test_every_panels_query_opens_in_the_console(browser, explorer):
    with opened(browser, explorer.url) as page:
        queries = set()
        for address in ("runs?", "heads?", "head?head=1-2&", "sequences?", "sequence?seq=3&word=2&", "figures?"):
            panels = visit(page, f"{address}run=bert").locator("section:not(.list)")
            assert panels.count() == page.locator(".sql a").count() > 0
            queries |= set(page.eval_on_selector_all(".sql a", "links => links.map(link => link.hash)"))
        for query in queries:
            assert re.match(r"[\d,]+ rows? in", visit(page, query).inner_text("#status"))


def test_the_console_charts_downloads_and_cancels(browser, explorer, downloads, monkeypatch):
    closed, close = [], Console.close
    monkeypatch.setattr(Console, "close", lambda self: (close(self), closed.append(self)))
    with opened(browser, f"{explorer.url}#sql") as page:
        page.fill("#query", "SELECT sum(hash(range)) FROM range(10000000000000)")
        page.click("button >> text='Run'")
        page.wait_for_timeout(500)
        page.click("text=Cancel")
        expect(page.locator("main")).to_contain_text("Cancelled.")
        deadline = time.monotonic() + 30  # half the console's own limit
        while not closed and time.monotonic() < deadline:
            time.sleep(0.05)
        assert closed

        page.fill("#query", "SELECT layer, head, entropy FROM head_stats WHERE run = 'bert'")
        page.click("button >> text=Chart")
        page.reload()
        assert settled(page).locator("#result .mark-rect.role-mark path").count() == 12
        assert len(downloaded(page, "#download-csv", downloads).splitlines()) == 13

        page.click("#schema summary >> text='head_stats'")
        expect(page.locator("#schema")).to_contain_text("entropy_stderr")
        assert "nope" in visit(page, "sql?query=FROM nope").inner_text(".error")


def test_a_first_run_appears_and_its_text_stays_text(browser, warehouse, tiny):
    Path("c.conllu").write_text(MARKED_UP)
    with warehouse.ui(no_browser=True) as explorer, opened(browser, explorer.url) as page:
        assert page.inner_text("#empty code") == "attnwh ingest --model bert"
        warehouse.ingest(tiny("bert"), corpus="c.conllu", run="odd")
        assert "odd" in caught_up(page).inner_text("#runs")
        page.click("header >> text=Sequences")
        settled(page).fill("#search", "onerror")
        page.keyboard.press("Enter")
        assert LABEL in cells(settled(page), "#found")[0]
        warehouse.sql("CREATE VIEW mine AS FROM runs")
        visit(page, "sql").reload()
        expect(page.locator("#schema summary").first).to_have_text("mine")
        for address in ("sequence?seq=0", "head?head=1-1", "sql?query=FROM words", f"heads?run={WORD}"):
            assert WORD in visit(page, address).text_content("main")
            assert page.locator("img").count() == 0


def test_another_page_cannot_use_it_even_with_the_token(browser, explorer, tmp_path):
    (tmp_path / "other.html").write_text("<p>Another page")
    page = browser.new_page()
    page.goto((tmp_path / "other.html").as_uri())
    attempt = "url => fetch(url, {method: 'POST', body: '{\"query\": \"FROM runs\"}'}).then(r => r.text(), () => null)"
    assert page.evaluate(attempt, explorer.url.replace("/?", "/sql?")) is None
    assert page.goto(explorer.url.partition("?")[0]).status == 403
    assert "Open the address that `attnwh ui` printed" in page.inner_text("body")
    page.close()


def test_a_long_sequence_and_a_translation(browser, warehouse, tiny, translator):
    text = " ".join(np.random.default_rng(0).choice(["the", "sea", "is", "a", "of"], 700))
    model, plain = tiny("llama", max_position_embeddings=4096), {"annotator": "none"}
    rows = [{"context": text, "question": "is it"}]
    warehouse.ingest(model, corpus=rows, template="{context} {question}", heads="2-3", run="long", **plain)
    Path("pairs.txt").write_text("the tide comes in ||| la marée monte\n")
    warehouse.ingest(translator("t5"), corpus="pairs.txt", stack="cross", run="cross", **plain)

    with warehouse.ui(no_browser=True) as explorer, opened(browser, explorer.url) as page:
        for run, address, head in (("long", "&word=600", (1, 2)), ("cross", "&head=2-3", (1, 2))):
            matrix = stored_matrix(warehouse, run, 0)[head]
            drawn = visit(page, f"sequence?run={run}&seq=0{address}").locator("#map td")
            assert page.locator(".word").count() == len(matrix)
            assert drawn.count() <= 64 * 64
            drawn.nth(drawn.count() - 2).hover()
            src, dst, weight = re.findall(r"\((\d+)\).*\((\d+)\)\s+(\S+)", page.inner_text("#tip"))[0]
            assert float(weight) == pytest.approx(matrix[int(src), int(dst)], abs=1e-4)
            assert (int(src), page.locator("#overview").count()) == (
                (639, 1) if run == "long" else (len(matrix) - 1, 0)
            )
        assert page.locator("#words h4").all_inner_texts() == ["Source", "Target"]
        assert visit(page, "sequence?run=long&seq=0").locator("#words .chip").all_inner_texts() == [
            "context",
            "question",
        ]
