"""The list of sequences and the page of one, in headless browsers."""

import io
import itertools

import numpy as np
import pytest
from browsing import address_of, boxes, cells, number, opened, set_network, settled, visit
from helpers import stored_matrix, tuples, value
from PIL import Image
from playwright.sync_api import expect
from varied_runs import QUIZ, SCRIPTS, long_text


@pytest.fixture(scope="module")
def explorer(varied):
    with varied.ui(no_browser=True) as running:
        yield running


@pytest.fixture
def page(browser, explorer):
    with opened(browser, f"{explorer.url}#runs?run=quiz") as found:
        yield found


def arc_weights(page):
    return sorted(map(float, page.locator("#arcs .arc title").all_text_contents()))


def listed(page):
    return [int(row[0]) for row in cells(settled(page), "#found")]


def test_a_head_that_cannot_be_fetched_is_not_drawn_with_anothers_weights(page, varied):
    matrices = stored_matrix(varied, "large", 0)
    visit(page, "sequence?run=large&seq=0&head=1-1")
    assert arc_weights(page) == pytest.approx(sorted(matrices[0, 0, :64].max(1)), abs=1e-3)

    set_network(page, "slow")
    page.locator("#heads td").nth(5).click()
    expect(page.locator("#arcs")).to_have_text("Loading…")
    assert page.locator("#name, #map, .arc").count() == 0
    assert page.eval_on_selector_all(".word", "words => words.every(w => w.style.getPropertyValue('--intensity') == 0)")
    set_network(page, "cut")
    settled(page).locator("#heads td").nth(6).click()
    expect(page.locator("main .error")).to_contain_text("The explorer has stopped")
    assert page.locator("#name, #map, .arc").count() == 0

    set_network(page, "on")
    page.locator(".word").nth(3).click()
    expect(page.locator("#name")).to_have_text("2-3")
    assert arc_weights(settled(page)) == pytest.approx(sorted(matrices[1, 2, :64].max(1)), abs=1e-3)


def test_a_page_goes_when_its_address_does_and_comes_back_with_the_server(page):
    visit(page, "sequence?run=quiz&seq=1")
    set_network(page, "cut")
    expect(page.locator("#banner")).to_contain_text("has stopped")
    page.evaluate("location.hash = 'sequence?run=quiz&seq=2'")
    expect(page.locator("main .error").first).to_be_visible()
    assert page.locator(".word").count() == 0
    set_network(page, "on")
    expect(page.locator("#name")).to_be_visible()
    assert page.inner_text("h1") == "Sequence 2"


@pytest.mark.parametrize("from_file", [False, True])
def test_an_arc_from_outside_the_rows_in_view_has_its_stored_weight(browser, explorer, varied, from_file):
    matrix = stored_matrix(varied, "large", 0)[1, 2]
    query = "SELECT top_giver, idx FROM focus WHERE run = 'large' AND layer = 2 AND head = 3 AND idx < 64"
    arcs = tuples(varied, query)
    assert any(giver >= 64 for giver, _ in arcs)
    url = varied.show("large", 0, output="s.html").path.resolve().as_uri() if from_file else explorer.url
    with opened(browser, f"{url}#sequence?run=large&seq=0&head=2-3&rule=reverse") as page:
        assert arc_weights(page) == pytest.approx(sorted(matrix[arc] for arc in arcs), abs=1e-3)


def test_changing_the_run_keeps_the_sequence_the_head_the_metric_and_the_search(page):
    for address in ("sequence?seq=7&head=2-3&text=sea", "head?head=2-1&metric=sink", "sequences?text=sea&correct=true"):
        before = address_of(visit(page, f"{address}&run=quiz"))
        page.select_option("#run", "quiz2")
        assert address_of(settled(page)) == before | {"run": "quiz2"}
    page.click("#tab-heads")
    settled(page).click("#tab-sequences")
    assert settled(page).input_value("#search") == "sea"


def test_previous_next_and_back_follow_the_search(page):
    waves = [n for n, row in enumerate(QUIZ) if row["topic"] == "waves"]
    visit(page, "sequences?run=quiz&field=meta.topic&value=waves").locator("#found a.text").nth(1).click()
    settled(page).locator("#heads td").nth(5).click()
    page.click("#next")
    assert (settled(page).inner_text("h1"), page.inner_text("#name")) == (f"Sequence {waves[2]}", "2-2")
    for _ in range(2):
        page.click("#previous")
        settled(page)
    assert (page.inner_text("h1"), page.get_attribute("#previous", "href")) == ("Sequence 0", None)
    page.click("#back")
    assert listed(page) == waves
    visit(page, "sequence?run=quiz&seq=55").click("#back")
    assert listed(page) == list(range(50, 60))


def test_typing_in_a_closed_menu_picks_the_whole_word(page):
    visit(page, "heads?run=quiz").focus("#metric")
    expect(page.locator("#metric option[value=sink]")).to_be_attached()
    page.keyboard.type("Attention to si", delay=60)  # The A alone would choose the first of many such entries.
    assert address_of(settled(page))["metric"] == "sink"
    expect(page.locator("#metric option[value=distance]")).to_be_attached()
    page.keyboard.type("Mean s", delay=60)
    page.keyboard.press("Enter")
    assert address_of(settled(page))["metric"] == "distance"


def test_the_list_and_the_page_have_the_models_answers(page, varied):
    answers = tuples(varied, "SELECT predicted, expected, correct FROM predictions WHERE run = 'quiz' ORDER BY seq")
    rows = cells(visit(page, "sequences?run=quiz"), "#found")
    verdicts = {True: "✓ right", False: "✗ wrong"}
    assert [row[2:5] for row in rows] == [[a.strip(), b.strip(), verdicts[right]] for a, b, right in answers[:50]]
    for right in {right for _, _, right in answers}:
        page.select_option("#correct", f'"{str(right).lower()}"')
        assert listed(page) == [seq for seq, answer in enumerate(answers) if answer[2] == right][:50]

    predicted, expected, right = answers[4]
    shown = visit(page, "sequence?run=quiz&seq=4").locator("#answer dd").all_text_contents()
    assert (shown[0].startswith(predicted), shown[1:]) == (True, [expected, verdicts[right]])
    written = value(varied, "SELECT predicted FROM predictions WHERE run = 'written' AND seq = 0")
    assert written in visit(page, "sequence?run=written&seq=0").text_content("#answer")
    visit(page, "sequences?run=written")
    assert page.locator("#found tbody tr").first.locator(".part > span").all_inner_texts() == ["Prompt", "Generated"]


def test_meta_is_shown_and_filtered_as_fields(page):
    fields = visit(page, "sequence?run=quiz&seq=3").locator(".field").all_inner_texts()
    assert {"topic waves", f"source.page {10**17 + 3}", "source.tags old, t1"} <= set(fields)
    assert "{" not in visit(page, "head?run=quiz&head=1-1").inner_text("#examples")
    assert page.locator("#examples .field").count() > 9
    visit(page, "sequences?run=quiz").select_option("#field", "meta.source.tags")
    settled(page).select_option("#value", label="t1 (30)")
    assert listed(page) == list(range(1, 60, 2))


def test_a_search_matches_what_it_shows_and_marks_it(page):
    def search(text):
        settled(page).fill("#search", text)
        page.keyboard.press("Enter")
        return listed(page)

    visit(page, "sequences?run=quiz")
    assert search("  THE sea of ") == [7, 27, 47]
    assert page.locator("#found mark").all_inner_texts() == ["the sea of"] * 3
    assert search("30") == [30, 7, 27, 47]
    assert len(search("waves")) == page.locator("#found .field mark").count() == 20
    assert search("old, t1") == list(range(1, 60, 2))
    page.fill("#search", "the sea")  # which a menu applies too
    page.select_option("#field", "meta.topic")
    assert listed(page) == [7, 27, 47]
    visit(page, "sequences?run=few_rows&text=needle")
    assert page.locator("#found .part mark").all_inner_texts() == ["needle"]


def test_source_and_target_are_set_apart(page):
    parts = boxes(visit(page, "sequences?run=cross"), "#found .part")
    assert [part["text"] for part in parts] == ["Sourcethe tide comes in", "Targetla marée monte"]
    assert parts[0]["bottom"] <= parts[1]["top"]
    height = {word["text"]: word["top"] for word in boxes(visit(page, "head?run=cross&head=1-1"), "#examples text")}
    assert height["tide"] == height["comes"] < height["marée"] - 30


def ink(locator):
    """A picture of an element and what is around it, cut to its dark pixels, with 1 for black."""
    box = locator.bounding_box()
    clip = {"x": box["x"] - 15, "y": box["y"] - 15, "width": box["width"] + 30, "height": box["height"] + 30}
    darkness = 1 - np.array(Image.open(io.BytesIO(locator.page.screenshot(clip=clip))).convert("L")) / 255
    rows, columns = np.nonzero(darkness > 0.25)
    return darkness[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]


def difference(a, b):
    a, b = (np.array(Image.fromarray(each.astype("f")).resize((16, 16))) for each in (a, b))
    return abs(a - b).mean()


@pytest.mark.parametrize("word", ["我", "🍎", "Ågjy"])
def test_a_heat_maps_labels_are_whole_and_not_upside_down(page, word):
    visit(page, "sequence?run=scripts&seq=0").evaluate("document.querySelector('#weights').scrollIntoView()")
    # The labels are enlarged, and all else is hidden, so that their pictures are clear.
    page.add_style_tag(content="body * { visibility: hidden } #map th { font-size: 30px } #map { overflow: visible }")
    pictures = {}
    for scope in ("row", "col"):
        label = page.locator(f"#map th[scope={scope}] span", has_text=word)
        label.evaluate("node => { node.style.visibility = 'visible'; node.scrollIntoView({block: 'center'}) }")
        pictures[scope] = ink(label)
        label.evaluate("node => node.style.overflow = 'visible'")
        assert ink(label).shape == pictures[scope].shape
        label.evaluate("node => node.style.visibility = 'hidden'")
    turns = [difference(np.rot90(pictures["row"], quarters), pictures["col"]) for quarters in range(4)]
    assert np.argmin(turns) == 1


@pytest.mark.parametrize(
    ("seq", "left_to_right"), [(1, [8, 7, 6, 5, 3, 4, 2, 1, 0]), (2, [4, 3, 2, 1, 0])], ids=["within", "first"]
)
def test_arabic_with_a_latin_name_reads_from_the_right(page, seq, left_to_right):
    words = SCRIPTS[seq].split()
    visit(page, f"sequence?run=scripts&seq={seq}")
    for selector in (".word", "#arcs .form"):
        placed = sorted((box for box in boxes(page, selector) if box["text"] in words), key=lambda box: box["left"])
        assert [box["text"] for box in placed] == [words[n] for n in left_to_right]


def test_a_tooltips_arrow_points_from_the_row_to_the_column(page):
    visit(page, "sequence?run=scripts&seq=1").hover("#weight-7-2")
    read = """tip => [...tip.firstChild.childNodes].map(node => {
        const range = new Range();
        range.selectNode(node);
        return range.getBoundingClientRect().left;
    })"""
    lefts = page.eval_on_selector("#tip", read)
    assert len(lefts) == 4
    assert lefts == sorted(lefts)


def test_arcs_to_sinks_are_faded_unless_asked_for(page, varied):
    query = """SELECT layer || '-' || head, count_if(top_any = 0) AS to_sink FROM focus
        WHERE run = 'quiz' AND seq = 4 GROUP BY ALL ORDER BY to_sink DESC, 1 LIMIT 1"""
    ((head, to_sink),) = tuples(varied, query)
    faint = "arcs => arcs.filter(arc => getComputedStyle(arc).opacity < 0.2).length"
    assert visit(page, f"sequence?run=quiz&seq=4&head={head}").eval_on_selector_all(".arc", faint) == to_sink > 0
    page.uncheck("#sinks")
    assert settled(page).eval_on_selector_all(".arc", faint) == 0


def test_no_label_of_an_arc_covers_another(page):
    draw = """async () => {
        const words = [...Array(12).keys()].map(idx => ({idx, form: "a"}));
        const arcs = words.map(({idx}) => ({src: idx, dst: 11 - idx, weight: 0.5, kind: "hit", label: "0.50"}));
        document.querySelector("main").append((await import("sequence/arcs.js")).arcDiagram(words, arcs, 12));
    }"""
    page.evaluate(draw)
    read = "labels => labels.map(label => [label.x.baseVal[0].value, label.y.baseVal[0].value, label.getBBox().width])"
    labels, font_size = page.eval_on_selector_all("text.label", read), 11
    assert len(labels) == 12
    assert min(y for _, y, _ in labels) >= font_size
    for (x, y, width), (other_x, other_y, _) in itertools.combinations(labels, 2):
        assert abs(x - other_x) >= width or abs(y - other_y) >= font_size


def test_a_chosen_word_is_marked_in_every_panel(page):
    visit(page, "sequence?run=large&seq=0").locator(".word").nth(200).click()
    form = settled(page).inner_text(".word[aria-selected=true]")
    (frame,) = boxes(page, "#arcs rect.chosen")
    assert [word["text"] for word in boxes(page, "#arcs .form") if frame["left"] < word["x"] < frame["right"]] == [form]
    assert page.locator(".arc.chosen").count() == 1
    assert page.locator("#map tr:has(> th.chosen[scope=row]) td").first.get_attribute("id").startswith("weight-200-")
    (whole,), (mark,) = boxes(page, "#overview"), boxes(page, "#overview .chosen")
    assert (mark["top"] - whole["top"]) / whole["height"] == pytest.approx(200 / 302, abs=0.01)
    page.focus("#map tr:nth-child(3) td >> nth=2")
    page.keyboard.press("Enter")
    assert settled(page).evaluate("document.activeElement.id").startswith("weight-193-")


@pytest.mark.parametrize("from_file", [False, True])
def test_a_run_that_keeps_six_rows_opens_on_them(browser, explorer, varied, from_file):
    query = "SELECT src, dst, weight FROM attention WHERE run = 'few_rows' AND layer = 1 AND head = 1"
    stored = {(src, dst): weight for src, dst, weight in tuples(varied, query)}
    url = explorer.url
    if from_file:
        path = varied.show("few_rows", 0, output="s.html").path
        assert path.stat().st_size < 3_000_000  # for twelve heads. The square matrices of one would take 21 MB
        url = path.resolve().as_uri()
    with opened(browser, f"{url}#sequence?run=few_rows&seq=0&head=1-1") as page:
        places = [
            tuple(map(int, id.split("-")[1:])) for id in page.eval_on_selector_all("#map td", "c => c.map(n => n.id)")
        ]
        assert {src for src, _ in places} == {src for src, _ in stored}
        assert len(arc_weights(page)) == page.locator(".word.kept").count() == 6
        src, dst = max(stored, key=stored.get)
        page.hover(f"#weight-{src}-{dst}")
        assert number(page.inner_text("#tip div:last-child")) == pytest.approx(stored[src, dst], abs=1e-4)

        def in_view(word):
            (text,), (box,) = boxes(page, "#words"), boxes(page, f".word >> nth={word}")
            return text["top"] <= box["top"] and box["bottom"] <= text["bottom"]

        assert (in_view(-1), in_view(5)) == (True, False)
        page.select_option("#jump", index=2)
        assert (in_view(-1), in_view(5)) == (False, True)
        settled(page).locator(".word").nth(5).click()
        expect(page.locator("main")).to_contain_text(f"did not keep the row of “{long_text(1000).split()[4]}”")


@pytest.mark.parametrize("run", ["cross", "few_rows"])
def test_what_a_word_receives_is_a_share_of_the_rows_that_attend(varied, run):
    query = """SELECT sum(weight) / 4 / (SELECT count(DISTINCT src) FROM attention WHERE run = $run)
        FROM attention WHERE run = $run AND layer = 2 GROUP BY dst ORDER BY dst"""
    shown = dict(varied.show(run, 0)._lines)["layer 2"]
    assert shown == pytest.approx(np.ravel(tuples(varied, query, {"run": run})), abs=1e-3)
    assert sum(shown) == pytest.approx(1, abs=1e-3)
