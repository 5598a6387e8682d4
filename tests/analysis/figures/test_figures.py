"""`plot` and `show`: the figures' values against the views, their files, and their refusals."""

import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import stored_matrix, tuples

from attnwh.analysis.figures.gallery.sections import FIGURES
from attnwh.support.messages import AttnwhError

NEEDS_OTHER_TEXT = {"coref", "edge-probes", "pointing", "patch-distance", "timing"}
MARKS = ("point", "circle", "bar", "rect mark")
COMMONEST = """max(accuracy) FROM dependency_probe WHERE {run} AND relation_level != 'subtype' AND rule %s
    GROUP BY relation, n ORDER BY n DESC, relation LIMIT 26"""
CORRELATED = "['entropy', 'abs_distance', 'sink', 'variability', 'accuracy_change', 'loss_change', 'importance']"
RANKING = "span_ranking('ranked', 'question', 'passages')"
SHOWN = {  # each figure's runs here, and the numbers that it must show of them
    "previous": ("bert", "attention FROM relative_position WHERE {run} AND delta = -1"),
    "self": ("bert", "attention FROM relative_position WHERE {run} AND delta = 0"),
    "next": ("bert", "attention FROM relative_position WHERE {run} AND delta = 1"),
    "offsets": ("bert", "attention FROM relative_position WHERE {run} AND delta NOT IN (-1, 0, 1)"),
    "distance": ("bert", "distance FROM head_stats WHERE {run}"),
    "abs-distance": ("bert", "abs_distance FROM head_stats WHERE {run}"),
    "entropy": ("bert", "entropy FROM head_stats WHERE {run}"),
    "cls-entropy": ("bert", "cls_entropy FROM head_stats WHERE {run}"),
    "variability": ("bert", "variability FROM head_variability WHERE {run}"),
    "special-tokens": ("bert", "attention FROM special_attention WHERE {run}"),
    "sep": ("bert", "attention FROM token_attention WHERE {run} AND form = '[SEP]'"),
    "cls": ("bert", "attention FROM token_attention WHERE {run} AND form = '[CLS]'"),
    "period": ("bert", "attention FROM token_attention WHERE {run} AND form = '.'"),
    "comma": ("bert", "attention FROM token_attention WHERE {run} AND form = ','"),
    "words": ("bert", "attention FROM token_attention WHERE {run} AND form = 'the'"),
    "sink": ("bert", "sink FROM head_types WHERE {run}"),
    "sep-to-sep": ("bert", "attention FROM token_to_token('bert', '[SEP]', '[SEP]')"),
    "period-to-period": ("bert", "attention FROM token_to_token('bert', '.', '.')"),
    "word-frequency": ("bert", "share FROM word_frequency WHERE {run} AND form = 'the'"),
    "saliency": ("bert", "importance, attention_importance FROM saliency"),
    "effective": ("bert effective", "attention FROM special_attention WHERE {run}"),
    "effective-by-length": ("effective", "correlation FROM effective_by_length"),
    "pos-heads": ("bert", "max(accuracy) FROM pos_probe WHERE {run} AND rule = 'any' GROUP BY upos"),
    "alignment": ("pairs", "aer FROM alignment_probe"),
    "parse": ("bert", "uas, uuas FROM parse_probe"),
    "head-map": ("bert", "y FROM head_map"),
    "layer-clustering": ("bert", "jsd FROM layer_clustering"),
    "change": ("tuned", "jsd FROM head_change"),
    "entropy-change": ("tuned", "entropy_change FROM head_change"),
    "variability-change": ("tuned", "variability_change FROM head_change"),
    "change-by-variability": ("tuned", "jsd FROM head_change"),
    "change-by-variability-change": ("tuned", "jsd FROM head_change"),
    "ablation": ("bert", "accuracy_change FROM head_ablation WHERE {run}"),
    "ablation-loss": ("bert", "loss_change FROM head_ablation WHERE {run}"),
    "patching": ("clean", "effect FROM patchings"),
    "circuit": ("clean", "coalesce(effect, estimate) FROM connections WHERE rank <= 50"),
    "faithfulness": ("clean", "faithfulness, random FROM circuit_curve"),
    "direct-effect": ("clean", "effect FROM direct_effects WHERE layer IS NOT NULL"),
    "ablation-margin": ("clean", "margin_change FROM head_ablation"),
    "importance": ("bert", "importance FROM head_importance"),
    "pruning": ("bert", "accuracy FROM pruning_curve"),
    "layer-points": ("bert", "y FROM layer_points WHERE {run} AND seq = 0"),
    "layer-phases": ("story", "fact_advantage, answer_separation FROM layer_phases"),
    "retrieval-heads": ("ranked", "score FROM retrieval_heads('ranked', 'question', 'passages')"),
    "lookback": ("ranked", "avg(lookback) FROM lookback('ranked', 'question', 'passages') GROUP BY layer, head"),
    "span-ranking": ("ranked", f"avg((rank = 1)::INTEGER) FROM {RANKING} GROUP BY place"),
    "span-accuracy": ("ranked", f"avg((rank = 1)::INTEGER) FROM {RANKING} WHERE place = seq % 3 GROUP BY layer, head"),
    "attention-budget": ("ranked", "share FROM attention_budget('ranked', 0.9)"),
    "fit-weights": ("marked", "weight FROM fit_heads"),
    "match": (
        "tuned",
        """count(head) FROM (SELECT DISTINCT layer FROM heads WHERE run = 'tuned')
        CROSS JOIN (SELECT DISTINCT layer AS other_layer FROM heads WHERE run = 'bert')
        LEFT JOIN (FROM head_matches WHERE rank = 1) USING (layer, other_layer) GROUP BY layer, other_layer""",
    ),
    "trajectory": ("bert tuned", "entropy FROM head_stats WHERE {run}"),
    "relation-heads": ("bert", COMMONEST % "= 'any'"),
    "relation-heads-words": ("bert", COMMONEST % "!= 'any'"),
    "correlations": (
        "bert",
        f"""r_squared FROM head_correlations('bert', 'bert')
        WHERE metric_a > metric_b AND list_has_all({CORRELATED}, [metric_a, metric_b])""",
    ),
}


def texts(path):
    return ["".join(node.itertext()) for node in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")]


def drawn(path, column):
    """A column's value at each point, bar or cell of a saved figure, from the label that Vega gave the mark."""
    marks = (node for node in ElementTree.parse(path).iter() if node.get("aria-roledescription") in MARKS)
    numbers = (re.search(rf"(?:^|; ){column}: ([^;]+)", mark.get("aria-label"))[1] for mark in marks)
    return sorted(float(number.replace("\N{MINUS SIGN}", "-")) for number in numbers)


@pytest.mark.parametrize("name", [name for name in FIGURES if name != "fit-roc"])  # test_fit.py checks that curve
def test_every_figure_draws_the_numbers_that_it_is_named_for(analysed, name):
    if name in NEEDS_OTHER_TEXT:
        with pytest.raises(AttnwhError, match=r"There is no data.*It needs"):
            analysed.plot(name)
        return
    runs, query = SHOWN[name]
    figure = analysed.plot(name, run=runs.split(), form="the", output="figure.svg")
    assert FIGURES[name].title in texts("figure.svg")
    assert not {"undefined", "NaN", "null"} & set(texts("figure.svg"))
    expected = tuples(analysed, f"SELECT {query.format(run=f'run IN {runs.split()}')}")
    expected = pytest.approx(
        sorted(value for row in expected for value in row if value is not None), rel=1e-3, abs=1e-9
    )
    column = "value" if "value" in figure.data.column_names else "y"
    assert drawn("figure.svg", column) == expected
    assert sorted(row[column] for row in analysed.sql(figure.sql).rows()) == expected


def test_the_strongest_causes_are_named_and_are_metrics_like_any_others(analysed):
    analysed.plot("patching", run="clean", output="figure.svg")
    strongest = tuples(analysed, "SELECT patched, effect FROM patchings ORDER BY abs(effect) DESC LIMIT 10")
    labels = {text.replace("\N{MINUS SIGN}", "-") for text in texts("figure.svg") if re.match(r"\d-\d|mlp", text)}
    assert labels == {f"{head}{effect:+.2f}".replace("-0.00", "+0.00") for head, effect in strongest}
    query = """SELECT r FROM head_correlations('clean', 'clean')
        WHERE metric_a = 'patching:corrupt:output:exact:restore' AND metric_b IN ('direct_effect', 'margin_change')
        ORDER BY metric_b"""
    effects = """SELECT p.effect, d.effect, a.margin_change FROM head_patching AS p
        JOIN head_direct_effect AS d USING (run, layer, head) JOIN head_ablation AS a USING (run, layer, head)"""
    assert np.ravel(tuples(analysed, query)) == pytest.approx(
        np.corrcoef(np.transpose(tuples(analysed, effects)))[0, 1:]
    )


def test_a_query_of_heads_is_a_grid_with_its_intervals(analysed):
    query = (
        "SELECT n, name, m.* EXCLUDE (n) FROM head_means('focus', 'top_weight') AS m NATURAL JOIN heads WHERE layer < 3"
    )
    figure = analysed.plot(sql=f"{query} AND run IN ('bert', 'tuned');", output="figure.svg")
    rows = analysed.sql(figure.sql).rows()
    assert drawn("figure.svg", "value") == pytest.approx(sorted(row["mean"] for row in rows), rel=1e-3)
    reaches = sorted(float(text[1:]) for text in texts("figure.svg") if text.startswith("±"))
    assert reaches == pytest.approx(sorted(row["ci_high"] - row["mean"] for row in rows), abs=5e-4)
    assert {"bert", "tuned", "mean by head"} < set(texts("figure.svg"))


def test_a_query_of_layers_is_a_line(analysed):
    query = """SELECT layer, name, x AS "a.b'[0]", x - 1 AS ci_low, x + 2 AS ci_high
        FROM (VALUES (1, '<b>', 0.5), (2, '<b>', -1), (1, 'b', 3), (2, 'b', NULL)) AS t (layer, name, x)"""
    figure = analysed.plot(sql=query, output="figure.svg")
    assert drawn("figure.svg", "value") == [-1, 0.5, 3]
    assert {"<b>", "b", "a.b'[0]"} < set(texts("figure.svg"))
    error_bars = ElementTree.parse("figure.svg").findall(".//*[@aria-roledescription='rule mark']")
    assert [re.search(r"high: (\S+);", bar.get("aria-label"))[1] for bar in error_bars] == ["2.5", "1", "5"]
    assert "Not drawn: 1 row" in str(figure)
    assert "do not enclose" in str(analysed.plot(sql=query.replace("x - 1", "x + 1")))


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT head, entropy FROM head_stats", "no column layer or step.*--x"),
        ("SELECT layer, head, name FROM heads", "no number"),
        ("SELECT layer, entropy FROM head_stats WHERE run = 'bert'", "4 rows for layer"),
        ("SELECT layer, head, weight FROM attention", "over 20,000 rows"),
        ("SELECT layer, head, weight FROM attention WHERE run = 'bare'", "no rows.*--no-attention"),
        ("DROP VIEW heads", "SELECT"),
    ],
)
def test_a_query_that_cannot_be_drawn_says_why(analysed, query, message):
    with pytest.raises(AttnwhError, match=message):
        analysed.plot(sql=query)


def test_a_head_is_named_from_0_too(analysed):
    assert str(analysed.show("bert", 0, head="L1H2")) == str(analysed.show("bert", 0, head="2-3"))


def test_values_are_the_views(analysed):
    for name, query in {
        "next": "SELECT run, layer, head, attention FROM relative_position WHERE delta = 1 AND run = 'tuned'",
        "comma": "SELECT run, layer, head, attention FROM token_attention WHERE form = ',' AND run = 'tuned'",
        "sep-to-sep": "SELECT run, layer, head, attention FROM token_to_token('tuned', '[SEP]', '[SEP]')",
        "entropy-change": "SELECT run, layer, head, entropy_change FROM head_change",
    }.items():
        rows = analysed.plot(name, run="tuned").data.to_pylist()
        drawn = {(row["run"], row["layer"], row["head"]): row["value"] for row in rows}
        assert drawn == pytest.approx({row[:3]: row[3] for row in tuples(analysed, query)})


def test_r_squared_is_the_macros(analysed):
    query = "SELECT metric_a, metric_b, r_squared FROM head_correlations('tuned', 'tuned')"
    expected = {(a, b): value for a, b, value in tuples(analysed, query)}
    rows = analysed.plot("correlations", run="tuned").data.to_pylist()
    drawn = {(row["metric_a"], row["metric_b"]): row["value"] for row in rows if " in " not in str(row)}
    assert ("variability", "jsd:bert") in drawn
    assert drawn == pytest.approx({pair: expected[pair] for pair in drawn})


def test_formats(analysed, tmp_path):
    figure = analysed.plot("entropy")
    assert "-o entropy.svg" in str(figure)
    for ending, start in {"png": b"\x89PNG", "pdf": b"%PDF", "html": b"<!doctype", "SVG": b"<svg"}.items():
        assert figure.save(tmp_path / f"x.{ending}").read_bytes().startswith(start)
    assert figure._repr_mimebundle_()["image/svg+xml"].startswith("<svg")
    figure.chart.properties(title="Mine").to_dict()  # valid Vega-Lite


def test_a_damaged_run_is_in_no_figures_way(analysed):
    data = analysed._folder
    runs = data.run_names()
    shutil.copytree(data.run_path("bert"), data.run_path("broken"), ignore=shutil.ignore_patterns("runs", "id-*"))
    try:
        for name in ("previous", "effective", "words", "change-by-variability"):
            assert len(analysed.plot(name, run=runs).data)
        with pytest.raises(AttnwhError, match="Run 'broken' is damaged"):
            analysed.plot("entropy")
    finally:
        analysed.drop("broken")


def test_listing(analysed):
    assert re.findall(r"^  (\S+)", analysed.plot(), re.MULTILINE) == list(FIGURES)


def test_what_is_left_out_is_said(analysed):
    assert "--no-attention" in str(analysed.plot("period-to-period"))
    assert "No data for the word 'zzz'" in str(analysed.plot("words", form=["the", "zzz"]))


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("plot", {"name": "entrop"}, "Did you mean 'entropy'"),
        ("plot", {"name": "entropy", "run": "bret"}, "no run 'bret'"),
        ("plot", {"name": "entropy", "output": "x.jpg"}, r"\.svg, \.png"),
        ("plot", {"name": "variability", "run": "bare"}, "head_variability: Run bare was ingested with --no-attention"),
        ("plot", {"name": "period-to-period", "run": "bare"}, "--no-attention"),
        ("plot", {"name": "attention-budget", "run": "effective"}, r"Use another --kind\. It needs"),
        ("plot", {"name": "layer-points", "seq": 30}, "with the same --seq"),
        ("report", {"output": "nowhere/x.html"}, "folder that exists"),
        ("show", {"run": "bert", "seq": 999}, "between 0 and 79"),
        ("show", {"run": "bert", "seq": 0, "head": "9-9"}, "no head '9-9'"),
        ("show", {"run": "bare", "seq": 0, "output": "x.html"}, "--no-attention"),
    ],
)
def test_refusals(analysed, method, arguments, message):
    with pytest.raises(AttnwhError, match=message):
        getattr(analysed, method)(**arguments)


def test_show_names_each_words_strongest_weight(analysed, monkeypatch):
    monkeypatch.setenv("COLUMNS", "500")
    matrix = stored_matrix(analysed, "bert", 3)
    forms = [
        form for (form,) in tuples(analysed, "SELECT form FROM positions WHERE run = 'bert' AND seq = 3 ORDER BY idx")
    ]
    for head, rows in (("2-1", matrix[1, 0]), (None, matrix.mean(axis=(1, 2)))):
        lines = str(analysed.show("bert", 3, head=head)).splitlines()[1:]
        assert [line.split()[-1] for line in lines] == [forms[place] for place in rows.argmax(axis=1)]
        assert np.allclose([float(line.split()[-2]) for line in lines], rows.max(axis=1), atol=0.006)


def test_show_without_weights_gives_what_words_receive(analysed):
    shown = analysed.show("bare", 0, head="1-1")
    assert "--no-attention" in str(shown)
    assert shown._repr_html_().startswith("<pre>")


def test_words_stay_text(warehouse, tiny, tmp_path):
    word = "x');--$runs\x1b[2J<b>[red]"
    (tmp_path / "c.conllu").write_text(f"1\t{word}\t_\tX\t_\t_\t0\troot\t_\t_\n2\tcat\t_\tX\t_\t_\t1\tobj\t_\t_\n")
    warehouse.ingest(tiny("bert"), corpus="c.conllu", run="odd")
    figure = warehouse.plot("words", form=word, output="x.svg")
    spelt = word.replace("\x1b", "\\x1b")
    assert spelt in texts("x.svg")
    assert len(warehouse.sql(figure.sql)) == len(figure.data)
    assert spelt in str(warehouse.show("odd", 0))


def test_a_word_with_a_null_character_is_found(warehouse, tiny):
    warehouse.ingest(tiny("bert"), corpus=["it's\0it is it's\0it"], annotator="none", keep=r"\S+")
    figure = warehouse.plot("word-frequency", form="it's\0it")
    assert figure.data["value"].to_pylist() == [pytest.approx(2 / 3)]
    assert warehouse.sql(figure.sql).arrow()["item"].to_pylist() == ["it's\0it"]


def test_words_that_javascript_or_xml_would_not_take(warehouse, tiny):
    forms = ["constructor", "__proto__", "a\ufffe"]
    warehouse.ingest(tiny("bert"), corpus=[" ".join(forms)], annotator="none", keep=r"\S+", run="constructor")
    for name in ("entropy", "words", "word-frequency"):
        warehouse.plot(name, form=forms * (name != "entropy"), output="x.svg")
        wanted = {"constructor"} if name == "entropy" else {"constructor", "__proto__", "a\\ufffe"}
        assert {text.strip() for text in texts("x.svg") if text} >= wanted


def test_no_model_library_is_imported():
    modules = "attnwh.plot, attnwh.explorer.report, attnwh.explorer.show, attnwh.explorer.server"
    code = f"import sys, {modules}; assert not {{'torch', 'transformers', 'stanza'}} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
