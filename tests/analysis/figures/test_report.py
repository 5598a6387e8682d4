"""The pages, in headless Chromium."""

import shutil
from contextlib import contextmanager

import pytest
from helpers import stored_matrix, tuples, value

import attnwh

playwright = pytest.importorskip("playwright.sync_api")
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is absent")

MARKUP = "</script><img/src=x/onerror=alert(1)><!--"
QUIET = "--disable-background-networking --disable-component-update --disable-sync --disable-quic --no-first-run"


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET.split())


@contextmanager
def opened(browser, path):
    """The page, which must log no error or warning, open no dialog and ask for nothing."""
    page, events, url = browser.new_page(), [], path.resolve().as_uri()
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", lambda error: events.append(str(error)))
    page.on("dialog", lambda dialog: (events.append("dialog"), dialog.dismiss()))
    page.on("request", lambda request: request.url == url or events.append(request.url))
    page.goto(url)
    yield page
    page.close()
    assert events == []


@pytest.fixture(scope="module")
def report(browser, shared, tmp_path_factory):
    with opened(browser, shared.report(output=tmp_path_factory.mktemp("report") / "report.html")) as page:
        page.wait_for_selector("body[data-ready]", timeout=120_000)
        yield page


def test_each_figure_is_drawn_or_names_its_command(report):
    assert report.locator(".drawn .chart > svg").count() == report.locator(".drawn").count() > 15
    assert "attnwh analyze similarity --run" in report.inner_text("#figure-head-map")
    assert "FROM head_stats" in report.text_content("#figure-entropy pre")


def test_plotted_values_are_the_views(report, shared):
    """Each mark's height on the page, read back through the axis."""

    def marks(selector):
        read = """nodes => nodes.map(node => node.__data__).flatMap(item => item.mark.marktype == "line"
            ? item.mark.items : [item]).map(({datum, y}) => [datum, views.entropy.scale("y").invert(y)])"""
        return report.eval_on_selector_all(f"#figure-entropy {selector}.role-mark path", read)

    dots = {(datum["run"], datum["layer"], datum["head"]): y for datum, y in marks(".mark-symbol")}
    stats = tuples(shared, "SELECT run, layer, head, entropy FROM head_stats")
    assert dots == pytest.approx({row[:3]: row[3] for row in stats})

    lines = {(datum["run"], datum["layer"], datum["line"]): y for datum, y in marks(".mark-line")}
    means = tuples(shared, "SELECT run, layer, value, uniform FROM layer_means WHERE metric = 'entropy'")
    expected = {(*row[:2], line): row[n] for row in means for n, line in ((2, "layer mean"), (3, "uniform attention"))}
    assert lines == pytest.approx(expected)


def test_a_click_opens_that_heads_card(report, shared):
    dot = report.locator("#figure-entropy .mark-symbol.role-mark path").last  # drawn on top of the others
    run, layer, head = dot.evaluate("({__data__: {datum}}) => [datum.run, datum.layer, datum.head]")
    dot.hover()
    playwright.expect(report.locator("#vg-tooltip-element")).to_contain_text(f"{layer}-{head}")
    dot.click()
    assert report.inner_text("#card-title") == f"Head {layer}-{head} of {run}"

    entropies = tuples(shared, "SELECT layer, head, entropy FROM head_stats WHERE run = ? ORDER BY entropy DESC", [run])
    rank = [row[:2] for row in entropies].index((layer, head))
    cells = report.locator("#metrics tr", has=report.get_by_text("entropy", exact=True)).locator("td").all_inner_texts()
    assert float(cells[1]) == pytest.approx(entropies[rank][2], rel=1e-3)
    assert cells[2] == f"{rank + 1} of {len(entropies)}"

    assert report.locator(".example:has(.arc)").count() == 3
    report.keyboard.press("Escape")


def test_examples_have_the_stored_weights(report, shared):
    for example in report.evaluate("data.cards.find(cards => cards.run == 'bert').heads['2-1'].examples"):
        matrix = stored_matrix(shared, "bert", example["seq"])[1, 0]
        for src, dst, weight in zip(example["places"], example["targets"], example["weights"], strict=True):
            assert dst is None or (dst, weight) == (matrix[src].argmax(), pytest.approx(matrix[src].max(), abs=6e-4))


def test_show_page(browser, shared, tmp_path):
    matrix = stored_matrix(shared, "bert", 3)
    with opened(browser, shared.show("bert", 3, head="1-2", output=tmp_path / "show.html").path) as page:
        assert page.inner_text("#name") == "1-2"
        page.get_by_role("button", name="2-1", exact=True).click()
        margin, cell = page.evaluate("[MARGIN, CELL]")
        page.hover("#map", position={"x": margin + 3.5 * cell, "y": margin + 1.5 * cell})
        assert float(page.inner_text("#cell").split()[-1]) == pytest.approx(matrix[1, 0, 1, 3], abs=6e-4)
        parents = value(shared, "SELECT count(parent) FROM words WHERE run = 'bert' AND seq = 3")
        assert page.locator(".arc").count() == matrix.shape[-1] + parents


def test_markup_in_a_corpus_is_shown_as_text(browser, tiny, tmp_path):
    word, label, meta = (f"{MARKUP[:-4]}{part}" for part in ("w", "<!--label", "<script>meta"))
    rows = f"1\t{word}\t_\t{MARKUP}\t_\t_\t0\troot\t_\t_\n2\tcat\t_\tX\t_\t_\t1\t{MARKUP}\t_\t_\n"
    (tmp_path / "c.conllu").write_text(f"# label = {label}\n# note = {meta}\n{rows}")
    with attnwh.open(tmp_path / "warehouse.duckdb") as warehouse:
        warehouse.ingest(tiny("bert"), corpus="c.conllu", run="odd")
        report = warehouse.report(form=word)
        figure = warehouse.plot("word-frequency", form=word, output="figure.html").path
        shown = warehouse.show("odd", 0, output="show.html")
        (tmp_path / "cell.html").write_text(shown._repr_html_(), encoding="utf-8")

    with opened(browser, report) as page:
        page.wait_for_selector("body[data-ready]", timeout=120_000)
        page.locator("#figure-word-frequency .mark-rect.role-mark path").first.hover()
        playwright.expect(page.locator("#vg-tooltip-element")).to_contain_text(word)
        page.select_option("#picker", "1-1")
        assert all(text in page.text_content("#card") for text in (word, label, meta))
        assert page.locator("img").count() == 0
    for path in (figure, shown.path, tmp_path / "cell.html"):
        with opened(browser, path) as page:
            frame = page.frames[-1]
            frame.wait_for_selector(".chart svg")
            assert word in frame.text_content("main")
            assert frame.locator("img").count() == 0
