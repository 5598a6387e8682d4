"""The figures about images and sound, against their views."""

import pytest
import tiny_media
from helpers import tuples

import attnwh


@pytest.fixture(scope="module")
def mixed(tmp_path_factory, media_model, tiny):
    folder = tmp_path_factory.mktemp("mixed")
    pictures = []
    for n in range(3):
        tiny_media.picture(60, 40, n).save(folder / f"{n}.png")
        tiny_media.write_sound(folder / f"{n}.wav", 1 + n / 4, [(0.1, 0.3, "so"), (0.3, 0.6, "walking")], n)
        pictures.append(
            {"image": str(folder / f"{n}.png"), "spans": [{"name": "thing", "box": [0, 0, 30, 20 + 9 * n]}]}
        )
    with attnwh.open(folder / "warehouse.duckdb") as warehouse:
        warehouse.ingest(media_model("vit"), corpus=pictures, run="vit")
        warehouse.ingest(media_model("whisper"), corpus=str(folder / "*.wav"), run="whisper", lang="en")
        rows = [{"a": "so it is", "b": "is it"}]
        warehouse.ingest(tiny("bert"), corpus=rows, template="{a} {b}", annotator="none", run="bert")
        yield warehouse


@pytest.mark.parametrize(
    ("name", "query"),
    [
        ("pointing", "accuracy, baseline FROM pointing('vit', 'cls', 'thing')"),
        ("patch-distance", "distance, uniform FROM patch_distance"),
        ("timing", "accuracy, baseline FROM timing_probe"),
    ],
)
def test_a_figure_has_each_heads_value_and_baseline(mixed, name, query):
    rows = mixed.plot(name, output="figure.svg").data.to_pylist()
    drawn = sorted(tuple(row[column] for column in ("run", "layer", "head", "value", "uniform")) for row in rows)
    expected = tuples(mixed, f"SELECT run, layer, head, {query} ORDER BY ALL")
    assert len(drawn) == len(expected) > 0
    assert drawn == [pytest.approx(row) for row in expected]


def test_pointing_at_the_whole_picture_is_no_score(mixed):
    with pytest.raises(attnwh.AttnwhError, match="There is no data"):
        mixed.plot("pointing", run="vit", dst_span="image")


def test_a_distance_in_positions_leaves_pictures_out_and_says_so(mixed):
    figure = mixed.plot("abs-distance", run=["vit", "bert"])
    assert set(figure.data["run"].to_pylist()) == {"bert"}
    assert "Run vit has patches" in " ".join(figure.notes)
    correlated = mixed.plot("correlations", run="vit").data
    assert {*correlated["metric_a"].to_pylist(), *correlated["metric_b"].to_pylist()} == {
        "entropy",
        "sink",
        "patch_distance",
    }
