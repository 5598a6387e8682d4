"""Lists of answers, `--metric`, MLPs, and sufficiency in `patch` and `ablate`, against plain hooks."""

import connection_hooks
import hooks
import numpy as np
import pytest
import torch
from helpers import tuples, value
from paired_runs import ROWS, PairedRuns, ratio
from scipy import stats

import attnwh
from attnwh import AttnwhError

METRICS = ["margin", "probability", "kl"]
EVERY_HEAD = [(layer, head) for layer in range(3) for head in range(4)]
DF = 25 / 7 - 1  # of documents with 2, 1, 1 and 1 pairs


@pytest.fixture(scope="module")
def case(tiny, tmp_path_factory):
    with attnwh.open(tmp_path_factory.mktemp("metrics") / "warehouse.duckdb") as warehouse:
        yield PairedRuns(warehouse, tiny("gpt2"))


def column(case, query, *parameters):
    return np.ravel(tuples(case.warehouse, f"{query} ORDER BY seq", list(parameters)))


def assert_close(found, expected):
    assert np.abs(expected).max() > 1e-5
    np.testing.assert_allclose(found, expected, atol=2e-3 * np.abs(expected).max())


def test_an_ingest_sums_over_each_list(case):
    assert_close(column(case, "SELECT margin FROM predictions WHERE run = 'clean'"), case.ends("margin")[0])


@pytest.mark.parametrize("metric", METRICS)
def test_a_patch_and_its_estimate(case, metric):
    def restoring(share):
        return lambda score, a, b: hooks.patched(case.model, score, a, b, "output", [(1, 2)], share=share)

    clean, corrupt = case.ends(metric)
    changes, share = case.each(metric, restoring(1.0)) - corrupt, torch.zeros((), requires_grad=True)
    slopes = [torch.autograd.grad(case.metric(metric, seq, restoring(share)), share)[0] for seq in case.seqs]
    for method, expected in {"exact": changes, "gradient": slopes}.items():
        case.warehouse.patch("clean", "corrupt", metric=metric, method=method)
        own = "patched = '2-3' AND metric = ? AND method = ?"
        assert_close(
            column(case, f"SELECT metric_change FROM patching_sequences WHERE {own}", metric, method), expected
        )
    query = f"SELECT effect, stderr, clean_metric, corrupt_metric, margin_change IS NULL FROM patchings WHERE {own}"
    expected = (*ratio(changes, clean - corrupt), clean.mean(), corrupt.mean(), metric != "margin")
    assert tuples(case.warehouse, query, [metric, "exact"]) == [pytest.approx(expected, rel=5e-3, abs=1e-6)]


def test_an_mlp_is_patched_beside_the_heads(case):
    mlp = connection_hooks.layers_of(case.model)[1].mlp

    def restoring(score, clean, corrupt, share=1):
        given = connection_hooks.seen(case.model, clean, mlp)[1]
        with mlp.register_forward_hook(lambda _, __, own: own + share * (given - own)):
            return score(corrupt)

    share = torch.zeros((), requires_grad=True)
    margins = (case.metric("margin", seq, lambda *given: restoring(*given, share)) for seq in case.seqs)
    slopes = [torch.autograd.grad(margin, share)[0] for margin in margins]
    changes = case.each("margin", restoring) - case.ends("margin")[1]
    for method, expected in {"exact": changes, "gradient": slopes}.items():
        case.warehouse.patch("clean", "corrupt", heads="heads,mlp", method=method)
        query = "SELECT margin_change FROM patching_sequences WHERE (patched, layer) = ('mlp 2', 2) AND head IS NULL"
        assert_close(column(case, f"{query} AND method = ?", method), expected)
    assert (
        value(case.warehouse, "SELECT count(*) FROM head_patching WHERE method = 'exact' AND metric = 'margin'") == 12
    )
    said = case.warehouse.patch("clean", "corrupt", heads="heads,mlp", together=True).text
    assert "12 heads and 3 MLPs" in said
    assert "1-1" not in said


@pytest.mark.parametrize("metric", METRICS)
def test_keeping_some_heads_and_resampling_the_rest(case, metric):
    others = [head for head in EVERY_HEAD if head not in [(0, 1), (2, 3)]]
    kept = case.each(metric, lambda score, a, b: hooks.patched(case.model, score, b, a, "output", others))
    clean, corrupt = case.ends(metric)
    said = case.warehouse.ablate("clean", keep="1-2,L2H3", method="resample", corrupt_run="corrupt", metric=metric).text
    assert "Keeping only 1-2,3-4:" in said
    own = "kept = '1-2,3-4' AND metric = ?"
    assert_close(column(case, f"SELECT metric_change FROM ablation_sequences WHERE {own}", metric), kept - clean)
    faithfulness, stderr = ratio(kept - corrupt, clean - corrupt)
    query = f"SELECT faithfulness, faithfulness_ci_low, faithfulness_ci_high FROM ablations WHERE {own}"
    expected = (faithfulness, *stats.t.interval(0.95, DF, faithfulness, stderr))
    assert tuples(case.warehouse, query, [metric]) == [pytest.approx(expected, rel=5e-3, abs=1e-3)]


def test_grids_of_other_metrics_stand_beside_the_plain_one(case):
    case.warehouse.ablate("clean")
    case.warehouse.ablate("clean", metric="kl")
    case.warehouse.ablate("clean", method="resample", corrupt_run="corrupt")

    def without(score, clean, _):
        def silence(number, own):
            return own * torch.tensor([1, 1, float(number != 1), 1])[:, None, None]

        with hooks.editing(case.model, "output", silence):
            return score(clean)

    query = "SELECT metric_change FROM ablation_sequences WHERE (layer, head) = (2, 3) AND method = ? AND metric = ?"
    assert_close(column(case, query, "zero", "kl"), case.each("kl", without))
    resampled = case.each("margin", lambda score, a, b: hooks.patched(case.model, score, b, a, "output", [(1, 2)]))
    assert_close(column(case, query, "resample", "margin"), resampled - case.ends("margin")[0])
    query = "SELECT metric, count(*) FROM head_metrics WHERE regexp_matches(metric, '^(ablation|margin)') GROUP BY ALL"
    names = ["ablation:kl:zero", "ablation:margin:resample:corrupt", "margin_change"]
    assert dict(tuples(case.warehouse, query)) == dict.fromkeys(names, 12)
    assert len(case.warehouse.plot("ablation-margin", run="clean").data) == 24


@pytest.mark.parametrize("source", ["clean", "corrupt"])
def test_the_mean_by_position(reused, tiny, source):
    texts = ["so it is a", "so is of it", "so of it is"]
    rows = [ROWS[n] | {"text": text, "corrupt": texts[n - 1].replace("so", "of")} for n, text in enumerate(texts)]
    case, seen = PairedRuns(reused, tiny("gpt2"), rows), []
    for ids in getattr(case, source):
        with hooks.editing(case.model, "output", lambda number, own: seen.append(own) or own), torch.no_grad():
            case.model(torch.tensor([ids]))
    by_place = torch.stack(seen[1::3]).mean(0)[2]

    def replaced(score, clean, _):
        def put(number, own):
            means = torch.cat([by_place, by_place.mean(0).expand(len(clean) - len(by_place), -1)])  # then the answer's
            return own.index_copy(0, torch.tensor([2]), means[None]) if number == 1 else own

        with hooks.editing(case.model, "output", put):
            return score(clean)

    reused.ablate("clean", heads="2-3", method="position-mean", corrupt_run="corrupt" if source == "corrupt" else None)
    expected = case.each("margin", replaced) - case.ends("margin")[0]
    assert_close(column(case, "SELECT margin_change FROM ablation_sequences"), expected)


def test_kl_needs_no_answers(reused, tiny):
    reused.ingest(tiny("gpt2"), corpus=ROWS, run="clean", annotator="none")
    reused.ingest(like="clean", corpus=ROWS, text_column="corrupt", run="corrupt")
    with pytest.raises(AttnwhError, match="--metric kl needs none"):
        reused.patch("clean", "corrupt")
    reused.patch("clean", "corrupt", metric="kl", heads="heads,mlp", together=True)
    ((effect, clean, corrupt),) = tuples(reused, "SELECT effect, clean_metric, corrupt_metric FROM patchings")
    assert (effect, clean) == pytest.approx((1, 0), abs=1e-4)  # The last token is the same in both.
    assert corrupt < -0.01


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        ("patch", {"metric": "kl", "method": "gradient", "direction": "break"}, "its slope there is 0"),
        ("circuit", {"metric": "kl", "steps": 0}, "its slope there is 0"),
        ("patch", {"heads": "mlp 2", "part": "key"}, "An MLP has no key"),
        ("patch", {"heads": "mlp 4"}, "layers 1 to 3"),
        ("patch", {"heads": "embed"}, "cannot take `embed`"),
        ("ablate", {"heads": "mlp 1"}, "takes only heads"),
        ("ablate", {"heads": "1-1", "keep": "1-2"}, "not both"),
        ("ablate", {"keep": "1,2,3,4"}, "leaves none to remove"),
        ("ablate", {"method": "resample", "corrupt_run": None}, "Give --corrupt-run"),
        ("ablate", {"method": "position-mean"}, "needs inputs that line up"),
    ],
)
def test_refusals(case, command, options, message):
    with pytest.raises(AttnwhError, match=message):
        getattr(case.warehouse, command)("clean", **{"corrupt_run": "corrupt"} | options)
