"""Attention over pictures and against time: where things are drawn, compared with where the tables say they are."""

import re

import numpy as np
import pytest
import tiny_media
from browsing import LABEL, number, opened, settled, visit
from helpers import tuples, value
from playwright.sync_api import expect

import attnwh
from attnwh.explorer.panels import sequence
from attnwh.explorer.panels.heads import card, grids
from attnwh.explorer.panels.media import page as media_page
from attnwh.explorer.panels.media import scene
from attnwh.explorer.panels.reader import PanelReader

SIZES = [(60, 40), (40, 70), (50, 50)]
BOX, TRIANGLE = [20, 5, 45, 30], [[14, 22], [28, 22], [14, 36]]
WORDS = [(0.1, 0.3, "so"), (0.35, 0.6, "walking")]
BEEP = (0.2, 0.5)
# An element's edges, as shares of those of the nearest element around it that matches a selector.
EDGES = """(nodes, outer) => nodes.map((node) => {
    const [own, frame] = [node, node.closest(outer)].map((each) => each.getBoundingClientRect());
    const [x, y] = [(x) => (x - frame.left) / frame.width, (y) => (y - frame.top) / frame.height];
    return [x(own.left), y(own.top), x(own.right), y(own.bottom)];
})"""
DARKEST = """canvas => {
    const lines = canvas.parentNode.querySelectorAll(".line").length;
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return Array.from({ length: lines }, (_, n) => {
        const start = 4 * canvas.width * Math.floor(((n + 0.5) * canvas.height) / lines);
        const opacities = data.subarray(start, start + 4 * canvas.width).filter((_, byte) => byte % 4 === 3);
        return (opacities.indexOf(Math.max(...opacities)) + 1) / canvas.width;
    });
}"""


@pytest.fixture(scope="module")
def scenes(tmp_path_factory, media_model):
    folder = tmp_path_factory.mktemp("scenes")
    spans = [{"name": "thing", "label": LABEL, "box": BOX}, {"name": "thing", "label": "wedge", "polygon": TRIANGLE}]
    pictures, sounds = [], []
    for n, size in enumerate(SIZES):
        tiny_media.picture(*size, n).save(folder / f"{n}.png")
        pictures.append({"image": str(folder / f"{n}.png"), "spans": spans})
    for n, seconds in enumerate([1.3, 0.7]):
        tiny_media.write_sound(folder / f"{n}.wav", seconds, WORDS, n)
        beep = {"name": "beep", "start_time": BEEP[0], "end_time": BEEP[1]}
        sounds.append({"audio": str(folder / f"{n}.wav"), "spans": [beep]})
    questions = [row | {"word": "cat"} for row in pictures]
    asking = {"template": "{image}Where is the {word} now", "as_chat": True, "annotator": "none"}
    with attnwh.open(folder / "warehouse.duckdb") as warehouse:
        warehouse.ingest(media_model("dinov2"), corpus=pictures, run="dino")
        warehouse.ingest(media_model("vit"), corpus=pictures, run="bare", no_attention=True)
        warehouse.ingest(media_model("idefics3"), corpus=questions, run="tiles", from_span="word", **asking)
        warehouse.ingest(media_model("whisper"), corpus=sounds, run="cross", lang="en")
        warehouse.ingest(media_model("whisper"), corpus=sounds, run="decoder", lang="en", stack="decoder")
        warehouse.ingest(media_model("whisper"), corpus=sounds, run="peaks", lang="en", no_attention=True)
        warehouse.ingest(media_model("wav2vec2"), corpus=sounds, run="encoder")
        yield warehouse


@pytest.fixture(scope="module")
def explorer(scenes):
    with scenes.ui(no_browser=True) as running:
        yield running


@pytest.fixture(params=["file", "server"])
def address(request, scenes, explorer):
    """`address(run)` is the page of the run's first sequence for head 2-3, as `show` writes it or as it is served."""
    if request.param == "server":
        return lambda run: f"{explorer.url}#sequence?run={run}&seq=0&head=2-3"
    return lambda run: scenes.show(run, 0, head="2-3", output="show.html").path


def attended(warehouse, run, rows, head=(2, 3), seq=0):
    """The mean weight that some rows give to each position, with its kind and place. `rows` is SQL over `words`."""
    query = f"""
        SELECT dst, avg(weight) AS weight, special IS NULL AND form IS NULL AS is_media, x0, y0, x1, y1, t0, t1
        FROM attention JOIN words USING (run, seq)
        WHERE run = '{run}' AND seq = {seq} AND (layer, head) = {head} AND idx = dst
            AND src IN (SELECT idx FROM words WHERE run = '{run}' AND seq = {seq} AND {rows})
        GROUP BY ALL ORDER BY dst"""
    return warehouse.sql(query).rows()


def strongest(cells):
    return max((cell for cell in cells if cell["is_media"]), key=lambda cell: cell["weight"])


def box_of(cell):
    return [cell[edge] for edge in ("x0", "y0", "x1", "y1")]


def pixels(locator, size=SIZES[0]):
    return np.array(locator.evaluate_all(EDGES, "svg")) * np.tile(size, 2)


def check_picture(scope, cells, size=SIZES[0]):
    """Every patch lies on its pixels and is shaded by its weight, and the strongest is marked."""
    patches, top = [cell for cell in cells if cell["is_media"]], strongest(cells)
    opacities = np.array(scope.locator(".patch").evaluate_all("all => all.map(p => +getComputedStyle(p).fillOpacity)"))
    assert opacities / opacities.max() == pytest.approx([cell["weight"] / top["weight"] for cell in patches], abs=2e-3)
    assert pixels(scope.locator(".patch"), size) == pytest.approx(np.array(list(map(box_of, patches))), abs=0.5)
    assert pixels(scope.locator(".strongest"), size)[0] == pytest.approx(box_of(top), abs=0.5)


def test_a_picture_opens_on_its_class_token_and_follows_clicks(browser, scenes, address):
    with opened(browser, address("dino")) as page:
        cells = attended(scenes, "dino", "special = 'cls'")
        check_picture(page, cells)
        shares = list(map(number, re.findall(r"[\d.]+%", page.inner_text("#shares"))))
        inside = sum(cell["weight"] for cell in cells if cell["is_media"])
        assert shares == pytest.approx([inside, 1 - inside], abs=2e-3)
        assert pixels(page.locator("svg image"))[0] == pytest.approx([0, 0, *SIZES[0]], abs=0.5)
        assert pixels(page.locator("rect.region"))[0] == pytest.approx(BOX, abs=0.5)
        assert pixels(page.locator("polygon.region"))[0] == pytest.approx([14, 22, 28, 36], abs=0.5)
        assert page.locator(".region-label").all_text_contents() == [LABEL, "wedge"]
        assert page.inner_text(".picture figcaption") == "0.png"
        assert page.locator(".word").count() == 5  # the class token, three registers, and all the patches as one

        frame = page.locator(".picture svg")
        scale = frame.bounding_box()["width"] / SIZES[0][0]
        frame.click(position={"x": 42 * scale, "y": 15 * scale})
        expect(page.locator("#scene h3")).to_contain_text("from patch (43, 16)")
        page.reload()
        check_picture(settled(page), attended(scenes, "dino", "42 BETWEEN x0 AND x1 AND 15 BETWEEN y0 AND y1"))

        page.select_option("#source", label=f"span thing: {LABEL}")
        in_box = "(x0 + x1) / 2 BETWEEN 20 AND 45 AND (y0 + y1) / 2 BETWEEN 5 AND 30"
        check_picture(settled(page), attended(scenes, "dino", in_box))
        page.locator("#heads td").first.click()
        check_picture(settled(page), attended(scenes, "dino", in_box, (1, 1)))


def test_tiles_and_the_whole_picture_are_drawn_apart_for_a_kept_word(browser, scenes, address):
    with opened(browser, address("tiles")) as page:
        check_picture(page, attended(scenes, "tiles", "form = 'cat'"))
        assert [view.locator(".patch").count() for view in page.locator(".picture").all()] == [16, 4]
        page.get_by_role("option", name="the", exact=True).click()
        check_picture(settled(page), attended(scenes, "tiles", "form = 'the'"))
        page.locator(".patch").first.click()
        expect(page.locator("#scene .note")).to_contain_text("did not keep the row of “patch")


@pytest.mark.parametrize("run", ["cross", "encoder"])
def test_words_lie_against_time(browser, scenes, address, run):
    end = value(scenes, f"SELECT max(t1) FROM words WHERE run = '{run}' AND seq = 0")
    with opened(browser, address(run)) as page:
        darkest = page.locator(".lines canvas").evaluate(DARKEST)
        for start, stop, form in WORDS:
            frames = f"(t0 + t1) / 2 >= {start} AND (t0 + t1) / 2 < {stop}"
            top = strongest(attended(scenes, run, f"form = '{form}'" if run == "cross" else frames))
            place = page.locator(".line-label").all_text_contents().index(form)
            line = page.locator(".line").nth(place)
            assert top["t0"] <= darkest[place] * end <= top["t1"]
            assert top["t0"] <= np.mean(line.locator(".peak").evaluate_all(EDGES, ".lines")[0][::2]) * end <= top["t1"]
            spoken = np.array(line.locator(".spoken").evaluate_all(EDGES, ".lines")[0][::2])
            assert spoken * end == pytest.approx([start, stop], abs=0.005)
        for selector, times in ((".stretch", BEEP), (".wave img", (0, 1.3))):
            drawn = np.array(page.locator(selector).evaluate_all(EDGES, ".wave")[0][::2])
            assert drawn * end == pytest.approx(times, abs=0.005)
        assert "0.20 s" in page.locator("#map th").all_text_contents()


def test_a_report_draws_its_leading_heads_and_its_cards(browser, scenes):
    with opened(browser, scenes.report(run=["dino", "cross"])) as page:
        assert not re.search(r"undefined|NaN|null", page.inner_text("main"))
        best = "SELECT layer, head FROM pointing('dino', 'cls', 'thing') ORDER BY accuracy DESC, layer, head"
        local = "SELECT layer, head FROM patch_distance WHERE run = 'dino' ORDER BY distance"
        heads = [tuples(scenes, query)[0] for query in (best, local)]
        dino, cross = page.locator(".leading").all()
        assert dino.locator("p a").all_inner_texts() == [f"Head {layer}-{head}" for layer, head in heads]
        check_picture(dino.locator(".scene").nth(1), attended(scenes, "dino", "special = 'cls'", heads[0], 1), SIZES[1])

        cross.locator("p a").first.click()
        expect(page.locator("#card")).to_be_visible()
        layer, head = re.findall(r"\d+", page.inner_text("#card-title"))
        example = page.locator("#card .example").first
        seq = re.search(r"seq (\d+)", example.inner_text())[1]
        end = value(scenes, f"SELECT max(t1) FROM words WHERE run = 'cross' AND seq = {seq}")
        where = f"run = 'cross' AND layer = {layer} AND head = {head} AND seq = {seq}"
        times = tuples(scenes, f"SELECT time FROM timing_predictions WHERE {where} ORDER BY idx")
        dots = np.array(example.locator(".spoken + .peak").evaluate_all(EDGES, ".lines"))
        assert dots[:, ::2].mean(axis=1) * end == pytest.approx(np.ravel(times), abs=0.005)


def test_tooltips_outlast_the_card_that_showed_one(browser, scenes):
    with opened(browser, scenes.report(run=["dino"])) as page:
        for head in ("1-1", "1-2"):
            visit(page, f"findings?run=dino&head={head}").locator("#card .patch").first.hover()
            assert page.locator("#card #tip").is_visible()
        page.click("#card >> text=Close")
        page.locator(".summary td").first.hover()
        assert page.inner_text("#tip div >> nth=0") == "Head 1-1"


def test_the_explorer_finds_a_picture_by_name_and_draws_runs_without_weights(browser, scenes, explorer):
    with opened(browser, f"{explorer.url}#sequences?run=bare&text=1.png") as page:
        page.get_by_role("link", name="1.png").click()
        expect(page.locator(".strongest")).to_be_attached(timeout=60_000)
        query = """SELECT x0, y0, x1, y1 FROM focus JOIN words USING (run, seq, idx)
            WHERE run = 'bare' AND seq = 1 AND layer = 1 AND head = 1 AND special IS NULL ORDER BY received DESC"""
        assert pixels(page.locator(".strongest"), SIZES[1])[0] == pytest.approx(tuples(scenes, query)[0], abs=0.5)

        page.goto(f"{explorer.url}#sequence?run=peaks&seq=0&head=2-3")
        expect(page.locator(".spoken + .peak")).to_have_count(2, timeout=60_000)
        dots = np.array(page.locator(".spoken + .peak").evaluate_all(EDGES, ".lines"))[:, ::2].mean(axis=1)
        tops = [strongest(attended(scenes, "cross", f"form = '{form}'")) for *_, form in WORDS]
        assert 1.3 * dots == pytest.approx([top["t0"] + 0.01 for top in tops], abs=0.005)


def test_a_foreign_preview_is_not_passed_on_and_a_patch_may_have_no_place(browser, scenes, monkeypatch):
    rows = PanelReader.rows

    def altered(reader, sql, **values):
        changes = {scene.FILES: {"preview": "elsewhere.png"}, scene.POSITIONS: {"box": None}}.get(sql, {})
        return [row | changes for row in rows(reader, sql, **values)]

    monkeypatch.setattr(PanelReader, "rows", altered)
    assert "16 of the 16 image tokens have no place" in str(scenes.show("dino", 0))
    path = scenes.show("dino", 0, output="show.html").path
    assert "elsewhere.png" not in path.read_text("utf-8")
    with opened(browser, path) as page:
        assert page.locator("svg image, .patch").count() == 0
        assert "16 of the 16 image tokens have no place" in page.inner_text("#scene")


def test_a_page_that_cannot_hold_every_head_keeps_the_leading_one(scenes, monkeypatch):
    monkeypatch.setattr(media_page, "PAGE_BYTES", 1)
    scenes.sql("FROM runs").rows()
    reader = PanelReader(scenes._session)
    data = media_page.page_data(reader, sequence.text(reader, "cross", 0), None)
    best = value(scenes, "SELECT layer || '-' || head FROM best_timing_heads WHERE run = 'cross'")
    assert data["embedded"] == list(data["weights"]) == [data["head"]] == [best]


def test_patches_have_no_distance_in_positions(scenes):
    scenes.sql("FROM runs").rows()
    reader = PanelReader(scenes._session)
    assert "means nothing" in grids.grid(reader, "dino", "abs_distance")["notes"][0]
    assert {"distance", "abs_distance"}.isdisjoint(card.card(reader, "dino", "1-1")["metrics"])
    assert "abs_distance" in card.card(reader, "encoder", "1-1")["metrics"]


def test_the_terminal_puts_the_darkest_square_on_the_strongest_patch(scenes):
    printed = str(scenes.show("bare", 0, head="2-3")).splitlines()
    squares = [line[::2] for line in printed if re.fullmatch("[·░▒▓█]{8}", line)]
    query = """SELECT received FROM focus JOIN words USING (run, seq, idx)
        WHERE run = 'bare' AND seq = 0 AND layer = 2 AND head = 3 AND special IS NULL ORDER BY y0, x0"""
    received = np.ravel(tuples(scenes, query))
    assert list("".join(squares)) == ["·░▒▓██"[int(5 * level)] for level in np.sqrt(received / received.max())]


def test_the_terminal_says_when_each_word_listens(scenes):
    (line,) = (line for line in str(scenes.show("cross", 0, head="2-3")).splitlines() if "walking" in line)
    top = strongest(attended(scenes, "cross", "form = 'walking'"))
    assert f"0.35-0.60 s  {top['weight']:.3f} at {top['t0']:.2f} s" in line
    for run in ("dino", "tiles", "decoder", "encoder"):
        assert "layer 2" in str(scenes.show(run, 1))
