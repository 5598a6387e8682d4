"""The SQL console, in headless browsers."""

import json
import stat
import threading
import time
import urllib.error
import urllib.request

import pytest
from browsing import address_of, boxes, caught_up, cells, downloaded, opened, set_network, settled
from playwright.sync_api import expect

import attnwh
from attnwh.explorer.console import examples
from attnwh.explorer.console.drafts import Drafts
from attnwh.explorer.console.running import Console
from attnwh.explorer.panels.reader import PanelReader
from attnwh.queries.library import public_entries

PLAIN = {"corpus": ["so it is", "it is so"], "annotator": "none"}


@pytest.fixture(scope="module")
def explorer(varied):
    with varied.ui(no_browser=True) as running:
        yield running


@pytest.fixture
def page(browser, explorer):
    with opened(browser, f"{explorer.url}#sql?run=quiz") as found:
        yield found


def run(page, query, button="Run"):
    page.fill("#query", query)
    page.click(f"button >> text='{button}'")
    return settled(page)


def wait_until_saved(page, drafts, text):
    deadline = time.monotonic() + 60
    while [draft.text for draft in drafts.read()[:1]] != [text]:
        assert time.monotonic() < deadline, f"The draft {text!r} was not saved."
        page.wait_for_timeout(50)


def test_warnings_outlast_a_download_and_the_schema_follows_the_warehouse(browser, warehouse, tiny, downloads):
    warehouse.ingest(tiny("bert"), run="full", **PLAIN)
    warehouse.ingest(tiny("bert"), run="light", no_focus=True, **PLAIN)
    with warehouse.ui(no_browser=True) as explorer, opened(browser, f"{explorer.url}#sql") as page:
        left_out = run(page, "SELECT DISTINCT run FROM focus").inner_text("#result .note")
        assert "light" in left_out
        warehouse.ingest(tiny("bert", seed=1), run="full", replace=True, **PLAIN)
        assert "has changed" in caught_up(page).inner_text("#outdated")
        first_relation = page.locator("#schema summary").first
        assert first_relation.inner_text() != "mine"
        warehouse.sql("CREATE VIEW mine AS SELECT run AS nickname FROM runs")
        expect(first_relation).to_have_text("mine")

        assert downloaded(page, "#download-csv", downloads).split() == ["run", "full"]
        assert "has changed" in settled(page).inner_text("#outdated")
        assert left_out in page.inner_text("#downloaded")
        assert page.inner_text("#result .note") == left_out
        assert run(page, "FROM runs").inner_text("#outdated") == ""

        page.fill("#find", "nicknam")
        assert settled(page).locator("#schema summary").all_inner_texts() == ["mine nickname"]
        page.fill("#find", " top_giver ")
        assert "focus top_giver" in settled(page).locator("#schema summary").all_inner_texts()


def test_rows_are_sorted_by_their_exact_values_in_the_clicked_column(page):
    rows = "(1, 1.0000002::DOUBLE, 9007199254740993), (2, 'nan', 3), (3, 1.0000001, 9007199254740992)"
    rows += ", (4, NULL, 4), (5, '-inf', 5)"
    run(page, f"SELECT a AS n, b AS x, c AS x FROM (VALUES {rows}) AS given (a, b, c)")
    for column, order in ((1, "13524"), (1, "53124"), (2, "13542"), (2, "24531")):
        page.locator("#result th button").nth(column).click()
        assert "".join(row[0] for row in cells(page, "#result")) == order
        assert page.locator("#result th[aria-sort]").count() == 1


def test_a_draft_survives_everything(browser, varied):
    draft, drafts = "SELECT 'half written", Drafts(varied._folder)
    with varied.ui(no_browser=True) as explorer, opened(browser, f"{explorer.url}#sql?run=quiz") as page:
        run(page, "FROM runs").fill("#query", draft)
        page.click("#tab-heads")
        settled(page).click("#tab-sql")
        assert settled(page).input_value("#query") == draft
        page.select_option("#run", "quiz2")
        assert settled(page).input_value("#query") == draft
        wait_until_saved(page, drafts, draft)
        page.reload()
        assert settled(page).input_value("#query") == draft

        page.click("#schema summary >> text='head_stats'")
        page.click("#schema button >> text='Try it'")
        expect(page.locator("#query")).to_have_value("FROM head_stats\nLIMIT 100")
        settled(page).fill("#query", "FROM head_stats LIMIT 3")
        page.click("#drafts label button")
        assert page.input_value("#query") == draft
        wait_until_saved(page, drafts, "FROM head_stats LIMIT 3")
        page.reload()
        assert settled(page).input_value("#query") == draft
        page.fill("#query", draft + "'")
        expect(page.locator("#drafts")).to_contain_text("LIMIT 3")
        wait_until_saved(page, drafts, draft + "'")
    with varied.ui(no_browser=True) as explorer, opened(browser, f"{explorer.url}#sql") as page:
        assert page.input_value("#query") == draft + "'"
    assert stat.S_IMODE(drafts.path.parent.stat().st_mode) == 0o700


@pytest.mark.parametrize("network", ["slow", "cut"])
def test_the_browser_asks_before_leaving_only_while_a_draft_is_unsaved(page, network):
    may_leave = "() => dispatchEvent(new Event('beforeunload', { cancelable: true }))"
    run(page, "SELECT 1").wait_for_function(may_leave)
    set_network(page, network)
    page.fill("#query", "SELECT 'half written")
    assert not page.evaluate(may_leave)
    set_network(page, "on")
    page.fill("#query", "SELECT 'written'")
    page.wait_for_function(may_leave)


def test_back_shows_a_query_with_its_own_rows(page):
    run(page, "SELECT 1")
    run(page, "SELECT 2").go_back()
    expect(page.locator("#query")).to_have_value("SELECT 1")
    assert cells(settled(page), "#result") == [["1"]]


def test_arrow_keys_download_nothing(page, downloads):
    before = set(downloads.iterdir())
    page.focus("#download-csv")
    for key in ("ArrowDown", "ArrowRight", "ArrowUp", "j"):
        page.keyboard.press(key)
    assert (settled(page).inner_text("#downloaded"), set(downloads.iterdir())) == ("", before)


@pytest.mark.parametrize(
    ("query", "links"),
    [
        (
            "SELECT run, layer, head, seq FROM head_sequences WHERE run = 'quiz2' "
            "AND layer = 2 AND head = 3 AND seq = 5",
            ["#runs?run=quiz2", "#head?run=quiz2&head=2-3", "#sequence?run=quiz2&seq=5&head=2-3"],
        ),
        ("SELECT name FROM heads WHERE run = 'quiz2' AND name = '1-2'", ["#head?run=quiz2&head=1-2"]),
        ("SELECT seq FROM sequences LIMIT 1", []),  # which could be of any run
    ],
)
def test_a_row_links_to_its_pages(page, query, links):
    assert run(page, query).eval_on_selector_all("#result a", "links => links.map(link => link.hash)") == links


def test_nothing_of_a_second_run_is_linked_as_if_it_were_the_first_runs(browser, analysed):
    matches = "FROM head_matches WHERE run = 'tuned' AND rank = 1"
    renamed = f"SELECT layer AS own, other_layer AS layer, other_head AS head, jsd {matches}"
    with analysed.ui(no_browser=True) as explorer, opened(browser, f"{explorer.url}#sql") as page:

        def links(query):
            return run(page, f"{query} LIMIT 1").eval_on_selector_all("#result a", "all => all.map(link => link.hash)")

        assert links(f"SELECT layer, head {matches} ORDER BY ALL") == ["#head?run=tuned&head=1-1"]
        assert links(renamed) == []
        assert links(f"SELECT run, other_layer || '-' || other_head AS name {matches}") == ["#runs?run=tuned"]
        assert links("SELECT seq FROM parse_predictions WHERE run = 'bert'") == []  # which is of its `test_run`
        run(page, f"SELECT layer, head, min(jsd) FROM ({renamed}) GROUP BY ALL", "Chart").focus(".chart")
        for key in ("ArrowRight", "Enter"):
            page.keyboard.press(key)
        assert address_of(settled(page))["page"] == "sql"


def test_a_charts_head_opens_its_page(page):
    run(page, "SELECT layer, head, entropy FROM head_stats WHERE run = 'quiz2'", "Chart").focus(".chart")
    for key in ("ArrowRight", "ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    assert address_of(settled(page)) == {"page": "head", "run": "quiz2", "head": "2-2"}


@pytest.mark.parametrize("button", ["Run", "Chart"])
def test_an_error_quotes_the_users_query_with_the_caret_under_the_fault(page, button):
    run(page, "-- `mine`\n\nSELECT layer,\n  '中文 `iiii`' AS x,   nope FROM head_stats", button)
    assert page.inner_text(".error pre").startswith("LINE 4:   '中文 `iiii`' AS x,   nope")
    read = """pre => {
        const range = new Range();
        range.setStart(pre.lastChild, 0);
        range.setEnd(pre.lastChild, 4);
        return [String(range), range.getBoundingClientRect().left];
    }"""
    (caret,) = boxes(page, ".caret")
    assert page.eval_on_selector(".error pre", read) == ["nope", pytest.approx(caret["left"], abs=1)]


@pytest.mark.parametrize("button", ["Run", "Chart"])
@pytest.mark.parametrize(
    "query", ["SELECT nope FROM runs", "FROM nope", "SELECT 1 FROM FROM", "SELECT 'x'::INTEGER AS layer"]
)
def test_an_error_in_the_first_line_quotes_nothing_else(page, query, button):
    assert run(page, query, button).inner_text(".error pre") == f"LINE 1: {query}"


def test_editing_after_a_reload_makes_no_further_draft(page):
    for text in ("SELECT 'reloaded 1", "SELECT 'reloaded 12"):
        with page.expect_response(lambda response: "/drafts" in response.url):
            page.fill("#query", text)
        page.reload()
        settled(page)
    drafts = page.evaluate("async () => (await import('console/drafts.js')).loadDrafts()")
    assert drafts[0]["text"] == "SELECT 'reloaded 12"
    assert "SELECT 'reloaded 1" not in [draft["text"] for draft in drafts]
    set_network(page, "cut")
    page.fill("#query", "SELECT 'unsaved")
    expect(page.locator("main")).to_contain_text("not saved")
    set_network(page, "on")
    expect(page.locator("main")).not_to_contain_text("not saved")


def test_try_it_uses_this_warehouses_runs(page):
    page.click("#schema summary >> text='compare_runs' >> nth=0")
    page.click("#schema button >> text='Try it'")
    expect(page.locator("#status")).to_contain_text("12 rows")
    assert page.input_value("#query").startswith("FROM compare_runs('quiz', 'quiz2', 'entropy')")


@pytest.mark.parametrize(
    "name", [name for name, entry in public_entries().items() if entry.kind == "macro" and entry.example]
)
def test_every_macro_can_be_tried(exemplary, name):
    exemplary._session.begin()
    query = examples.example_query(PanelReader(exemplary._session), name, "gpt2")["query"]
    assert exemplary.sql(query).rows()


def test_a_macro_that_suits_no_run_says_why(reused, tiny):
    reused.ingest(tiny("bert"), **PLAIN)
    with pytest.raises(attnwh.AttnwhError, match=r"suits compare_runs.* another run to compare"):
        examples.example_query(PanelReader(reused._session), "compare_runs", "bert")


def test_stopping_the_server_is_not_called_a_timeout(varied, monkeypatch):
    started, run_query = threading.Event(), Console.run
    monkeypatch.setattr(Console, "run", lambda *arguments: (started.set(), run_query(*arguments))[1])
    explorer = varied.ui(no_browser=True)
    stopper = threading.Thread(target=lambda: (started.wait(), time.sleep(0.2), explorer.close()))
    stopper.start()
    body = json.dumps({"query": "SELECT sum(hash(range)) FROM range(10000000000000)"}).encode()
    with pytest.raises(urllib.error.HTTPError) as stopped:
        urllib.request.urlopen(explorer.url.replace("/?", "/sql?"), body)
    assert json.load(stopped.value) == {"error": "The explorer was stopped before the query had finished."}
    stopper.join()
