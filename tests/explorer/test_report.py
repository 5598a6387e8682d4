"""The pages that are files, in headless browsers."""

import re

import pytest
from browsing import LABEL, MARKED_UP, META, WORD, address_of, cells, number, opened, settled, visit
from helpers import stored_matrix, tuples, value
from playwright.sync_api import expect

from attnwh.explorer import show

VIEW = "document.querySelector('#figure-entropy .chart').view"
DOTS = "#figure-entropy .mark-symbol.role-mark path"


@pytest.fixture(scope="module")
def drawn(browser, shared, tmp_path_factory):
    path = shared.report(run=["bert", "gpt2", "pairs"], output=tmp_path_factory.mktemp("report") / "report.html")
    with opened(browser, path) as page:
        yield page


@pytest.fixture
def report(drawn):
    yield drawn
    drawn.keyboard.press("Escape")
    expect(drawn).not_to_have_url(re.compile("head="))  # the card leaves the address a moment after it closes


def test_each_figure_is_listed_and_drawn_or_names_its_command(report):
    assert report.locator(".drawn .chart svg").count() == report.locator(".drawn").count() > 15
    assert report.locator(".contents a").count() == report.locator("[id^=figure-]").count()
    assert "attnwh analyze similarity --run" in report.inner_text("#figure-head-map")
    assert "FROM head_stats" in report.text_content("#figure-entropy pre")
    assert report.locator("h2").all_inner_texts()[:2] == ["Findings", "Contents"]
    assert not re.search(r"thesis|survey|\bBASE\b|undefined|NaN", report.inner_text("main"))


def test_plotted_values_are_the_views(report, shared):
    """Each mark's height on the page, read back through the axis."""

    def marks(selector):
        read = f"""nodes => nodes.map(node => node.__data__).flatMap(item => item.mark.marktype == "line"
            ? item.mark.items : [item]).map(({{datum, y}}) => [datum, {VIEW}.scale("y").invert(y)])"""
        return report.eval_on_selector_all(f"#figure-entropy {selector}.role-mark path", read)

    dots = {(datum["run"], datum["layer"], datum["head"]): y for datum, y in marks(".mark-symbol")}
    stats = tuples(shared, "SELECT run, layer, head, entropy FROM head_stats WHERE run != 'tuned'")
    assert dots == pytest.approx({row[:3]: row[3] for row in stats})

    lines = {(datum["run"], datum["layer"], datum["line"]): y for datum, y in marks(".mark-line")}
    means = tuples(
        shared, "SELECT run, layer, value, uniform FROM layer_means WHERE metric = 'entropy' AND run != 'tuned'"
    )
    expected = {(*row[:2], line): row[n] for row in means for n, line in ((2, "layer mean"), (3, "uniform attention"))}
    assert lines == pytest.approx(expected)


def test_a_click_opens_the_head_that_is_named_though_another_lies_on_it(report):
    """A dot is moved to overlap its neighbour, and would take the click if the topmost did."""
    under, over = report.locator(DOTS).nth(0), report.locator(DOTS).nth(1)
    under.scroll_into_view_if_needed()
    x, y = under.evaluate("({__data__: {x, y}}) => [x, y]")
    over.evaluate(f"node => node.setAttribute('transform', 'translate({x + 2}, {y})')")
    run, name = under.evaluate("({__data__: {datum}}) => [datum.run, datum.name]")
    box = under.bounding_box()
    report.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    expect(report.locator("#tip div").first).to_have_text(f"head: {name}")
    report.mouse.down(), report.mouse.up()
    expect(report.locator("#card-title")).to_have_text(f"Head {name} of {run}")


def test_a_grid_is_one_tab_stop_and_opens_the_head_that_it_announces(report, shared):
    grid = report.locator(".summary .grid").nth(1)
    assert grid.locator("td[tabindex='0']").count() == 1
    assert grid.locator("th[scope=col]").all_inner_texts() == ["1", "2", "3", "4"]
    grid.locator("td[tabindex='0']").focus()
    for key in ("ArrowDown", "ArrowRight", "ArrowRight"):
        report.keyboard.press(key)
    heads = tuples(shared, "SELECT layer, head, entropy FROM head_stats WHERE run = 'gpt2' ORDER BY entropy DESC")
    rank = [row[:2] for row in heads].index((2, 3))
    expect(report.locator("#spoken")).to_contain_text(f"Head 2-3. Entropy: {heads[rank][2]:#.3g} bits")
    report.keyboard.press("Enter")
    expect(report.locator("#card-title")).to_have_text("Head 2-3 of gpt2")
    label, entropy, _, _, place = cells(report, "#measures")[0]
    assert (label, place) == ("Entropy (bits)", f"{rank + 1} of {len(heads)}")
    assert number(entropy) == pytest.approx(heads[rank][2], rel=5e-3)


def test_a_cell_that_was_just_focused_does_not_take_the_tooltip_from_the_pointer(report):
    focus_then_point = """([focused, pointed]) => {
        focused.focus({ preventScroll: true });
        pointed.dispatchEvent(new PointerEvent("pointerover", { bubbles: true }));
        return new Promise(requestAnimationFrame).then(() => document.querySelector("#tip div").textContent);
    }"""
    assert report.eval_on_selector_all(".summary td", focus_then_point) == "Head 1-2"


def test_a_card_that_opens_as_another_closes_stays_open(report):
    close_then_open = """card => {
        card.close();
        history.replaceState(null, "", "#findings?run=bert&head=1-2");
        dispatchEvent(new Event("hashchange"));
        return new Promise((resume) => card.addEventListener("close", resume, { once: true })).then(() => null);
    }"""
    visit(report, "findings?run=bert&head=1-1").eval_on_selector("#card", close_then_open)
    assert (report.inner_text("#card-title"), address_of(report).get("head")) == ("Head 1-2 of bert", "1-2")


def test_a_card_has_every_relation_by_every_rule_or_says_why_not(report, shared):
    report.evaluate("location.hash = 'findings?run=bert&head=2-1'")
    expect(report.locator("#examples")).to_contain_text("Chosen by")
    rules = {"any": 3, "word": 4, "reverse": 5}
    rows = cells(report, "#relations")
    shown = {(row[0], rule): number(row[n].split("#")[0]) for row in rows for rule, n in rules.items()}
    query = "SELECT relation, rule, accuracy FROM dependency_probe WHERE run = 'bert' AND layer = 2 AND head = 1"
    assert shown == pytest.approx({row[:2]: row[2] for row in tuples(shared, query)}, rel=5e-3)
    report.evaluate("location.hash = 'findings?run=pairs&head=1-1'")
    expect(report.locator("#relations")).to_contain_text("It needs parsed words")
    assert "None" not in report.inner_text("#card")


@pytest.mark.parametrize(
    ("family", "mean", "first"),
    [
        ("Causes", 0.3, "Strongest the highest"),
        ("Causes", -0.3, "Strongest the lowest"),
        ("Alignment", 0.3, "Strongest the lowest"),
        ("Breadth", 3, "Highest of"),
    ],
)
def test_the_strongest_examples_lie_on_the_side_of_the_effect(report, family, mean, first):
    rows = [{"kind": kind, "mean": mean, "among": 2, "words": [], "arcs": []} for kind in ("highest", "lowest")]
    draw = """async ([rows, metric]) =>
        (await import("components/card.js")).examples({ rows }, metric)[1][0].querySelector("h4").textContent"""
    assert report.evaluate(
        draw, [rows, {"family": family, "label": "x", "unit": "", "lowest_first": family == "Alignment"}]
    ).startswith(first)


def test_reload_keeps_the_place_and_the_open_head(report):
    report.locator("#figure-sink").evaluate("node => node.scrollIntoView()")
    expect(report).to_have_url(re.compile("#figure-sink$"))
    report.locator("#figure-sink .chart").focus()
    report.keyboard.press("ArrowRight"), report.keyboard.press("Enter")
    expect(report.locator("#card")).to_be_visible()
    expect(report.locator("#card-title")).to_have_text("Head 1-1 of bert")
    report.reload()
    assert settled(report).inner_text("#card-title") == "Head 1-1 of bert"
    assert report.locator("#card").is_visible()
    assert 0 <= report.locator("#figure-sink").bounding_box()["y"] < 30


def test_show_page(browser, shared, tmp_path):
    matrix = stored_matrix(shared, "bert", 3)
    with opened(browser, shared.show("bert", 3, head="1-2", output=tmp_path / "show.html").path) as page:
        assert page.inner_text("#name") == "1-2"
        page.locator("#heads td").nth(4).click()
        page.reload()
        assert settled(page).inner_text("#name") == "2-1"
        page.locator("#map td").nth(len(matrix[1, 0]) + 3).hover()
        assert number(page.inner_text("#tip div:last-child")) == pytest.approx(matrix[1, 0, 1, 3], abs=1e-4)
        parents = value(shared, "SELECT count(parent) FROM words WHERE run = 'bert' AND seq = 3")
        assert page.locator(".arc").count() == matrix.shape[-1] + parents


@pytest.mark.parametrize(("head", "embedded"), [(None, "1-1 1-2 1-3 1-4 2-1"), ("3-2", "1-1 3-1 3-2 3-3 3-4")])
def test_a_page_has_as_many_heads_as_fit_and_says_so(browser, shared, monkeypatch, capfd, head, embedded):
    matrix = stored_matrix(shared, "bert", 3)
    length = matrix.shape[-1]
    monkeypatch.setattr(show, "PAGE_CELLS", 5 * length * (length + 4))
    path = shared.show("bert", 3, head=head, output="show.html").path
    assert "5 of the run's 12 heads" in capfd.readouterr().err
    with opened(browser, path) as page:
        assert "5 of the run's 12 heads" in page.inner_text("main")
        assert page.inner_text("#name") == (head or "1-1")
        pickable = page.locator("#heads td:not(.void)").all()
        for cell, name in zip(pickable, embedded.split(), strict=True):
            cell.click()
            assert settled(page).inner_text("#name") == name
            page.hover("#weight-1-3")
            stored = matrix[int(name[0]) - 1, int(name[2]) - 1, 1, 3]
            assert number(page.inner_text("#tip div:last-child")) == pytest.approx(stored, abs=1e-4)


def test_markup_in_a_corpus_is_shown_as_text(browser, warehouse, tiny, tmp_path):
    (tmp_path / "c.conllu").write_text(MARKED_UP)
    warehouse.ingest(tiny("bert"), corpus="c.conllu", run="odd")
    figure = warehouse.plot("word-frequency", form=WORD, output="figure.html").path
    shown = warehouse.show("odd", 0, output="show.html")
    (tmp_path / "cell.html").write_text(shown._repr_html_(), encoding="utf-8")

    with opened(browser, warehouse.report(form=WORD)) as page:
        page.locator("#figure-word-frequency .mark-rect.role-mark path").first.hover()
        expect(page.locator("#tip")).to_contain_text(WORD)
        page.locator(".summary td").first.click()
        for text in (WORD, LABEL, META):
            expect(page.locator("#card")).to_contain_text(text)
        assert page.locator("img").count() == 0
    for path in (figure, shown.path, tmp_path / "cell.html"):
        with opened(browser, path) as page:
            frame = page.frames[-1]
            assert WORD in frame.text_content("main svg")
            assert frame.locator("img").count() == 0
            if path != figure:  # a notebook's frame has an address too
                frame.locator("#heads td").last.click()
                expect(frame.locator("#name")).to_have_text("3-4")


def test_a_report_says_which_runs_it_covers_and_leaves_the_views_as_they_were(shared, capfd):
    every = "SELECT count(DISTINCT run) FROM head_metrics"
    shared.report(run=["bert", "gpt2"])
    assert "The report covers 2 runs: bert, gpt2." in capfd.readouterr().err
    assert shared._session.table(every)[0].to_pylist() == [4]
