"""`attnwh patch`, and ablation and pruning by the margin, against plain hooks."""

from functools import partial
from pathlib import Path

import families
import hooks
import numpy as np
import pytest
import torch
import transformers
from helpers import assert_rows, data, tuples, value
from scipy import stats

import attnwh
from attnwh import AttnwhError
from attnwh.analysis.interventions import patching, task

# A corrupt text has two words change places. The answers have one token or several, and the foils as many or not.
ROWS = [
    {"text": "it is the sea and the", "corrupt": "it the is sea and the", "answer": "tide", "foil": "of"},
    {"text": "so and was it on a", "corrupt": "so was and it on a", "answer": "the", "foil": "and"},
    {"text": "it one that is in it", "corrupt": "it that one is in it", "answer": "is", "foil": "xq"},
    {"text": "so was to the end of", "corrupt": "so to was the end of", "answer": "it", "foil": "a"},
]
PLAIN = {"annotator": "none", "no_attention": True, "answer_column": "answer", "foil_column": "foil"}
OWN = "FROM patching_sequences WHERE part = ? AND method = ? AND direction = ? AND span IS NOT DISTINCT FROM ?"


def ingested(warehouse, model, rows=ROWS, **options):
    warehouse.ingest(model, corpus=rows, run="clean", text_column="text", **PLAIN | options)
    warehouse.ingest(like="clean", corpus=rows, model=model, text_column="corrupt", run="corrupt")


class Case:
    """Two runs, and the same pairs on a plain model."""

    def __init__(self, warehouse, folder, masked):
        end = " [MASK] it" if masked else ""
        rows = [row | {name: row[name] + end for name in ("text", "corrupt")} for row in ROWS]
        ingested(
            warehouse,
            folder,
            [row | {"spans": [{"name": "s", "start": 2, "end": 13}]} for row in rows],
            unequal_answers=masked,
        )
        auto = transformers.AutoModelForMaskedLM if masked else transformers.AutoModelForCausalLM
        model = auto.from_pretrained(folder, attn_implementation="eager")
        self.warehouse, self.model, self.mask = warehouse, model if masked else hooks.unshared(model), masked and 4
        query = "SELECT token_ids FROM sequences WHERE run = ? ORDER BY seq"
        self.clean, self.corrupt = ([ids for (ids,) in tuples(warehouse, query, [run])] for run in ("clean", "corrupt"))
        self.answers = tuples(
            warehouse, "SELECT answer_ids, foil_ids FROM predictions WHERE run = 'clean' ORDER BY seq"
        )

    def margin(self, seq, part, heads, direction="restore", **how):
        pair = (self.clean[seq], self.corrupt[seq])[:: 1 if direction == "restore" else -1]
        right, wrong = (
            hooks.patched(self.model, self._scorer(tokens), *pair, part, heads, **how) for tokens in self.answers[seq]
        )
        return right - wrong

    def change(self, seq, part, heads, direction="restore", **how):
        return (self.margin(seq, part, heads, direction, **how) - self.margin(seq, part, [], direction)).item()

    def _scorer(self, tokens):
        return lambda ids: hooks.logprob(self.model, ids, tokens, self.mask or None)

    def changes(self, patched, part, method="exact", direction="restore", span=None):
        query = f"SELECT margin_change {OWN} AND patched = ? ORDER BY seq"
        return np.ravel(tuples(self.warehouse, query, [part, method, direction, span, patched]))


@pytest.fixture(scope="module", params=["llama", "bert"])
def case(request, tiny, tmp_path_factory):
    masked = request.param == "bert"
    with attnwh.open(tmp_path_factory.mktemp("patching") / "warehouse.duckdb") as warehouse:
        yield Case(warehouse, tiny(request.param, transformers.AutoModelForMaskedLM if masked else None), masked)


@pytest.mark.parametrize(
    ("part", "direction"),
    [("output", "restore"), ("query", "break"), ("key", "restore"), ("value", "break"), ("pattern", "restore")],
)
def test_a_patch_and_its_estimate_are_those_of_hooks(case, part, direction):
    """In the Llama, heads 3 and 4 share their keys and values."""
    for method in ("exact", "gradient"):
        case.warehouse.patch("clean", "corrupt", part=part, direction=direction, method=method)
    expected, slopes = [case.change(seq, part, [(1, 2)], direction) for seq in range(4)], []
    for seq in range(4):
        share = torch.zeros((), requires_grad=True)
        slopes += torch.autograd.grad(case.margin(seq, part, [(1, 2)], direction, share=share), share)
    assert np.abs(expected).max() > 1e-2
    np.testing.assert_allclose(case.changes("2-3", part, "exact", direction), expected, atol=2e-4)
    np.testing.assert_allclose(case.changes("2-3", part, "gradient", direction), slopes, atol=2e-4)

    clean, corrupt = (
        np.array([case.margin(n, part, [], way).item() for n in range(4)]) for way in ("break", "restore")
    )
    moved = np.array(expected) * (1 if direction == "restore" else -1)
    effect = moved.sum() / (clean - corrupt).sum()
    stderr = np.sqrt(4 / 3 * np.square(moved - effect * (clean - corrupt)).sum()) / abs((clean - corrupt).sum())
    query = f"""SELECT layer, effect, ci_low, ci_high, clean_margin, corrupt_margin FROM head_patching
        WHERE layer = 2 AND head = 3 AND part = '{part}' AND method = 'exact' AND span IS NULL"""
    row = (effect, *stats.t.interval(0.95, 3, effect, stderr), clean.mean(), corrupt.mean())
    assert tuples(case.warehouse, query) == [pytest.approx((2, *row), rel=1e-2, abs=1e-3)]


@pytest.mark.parametrize("part", ["output", "key", "pattern"])
def test_heads_together_at_a_span(case, part):
    case.warehouse.patch("clean", "corrupt", part=part, heads="L1H2,1-1,3-2", together=True, at="s", limit=2)
    tokenizer = transformers.AutoTokenizer.from_pretrained(case.model.config.name_or_path)
    expected = []
    for seq, row in enumerate(ROWS[:2]):
        before, through = (tokenizer.tokenize(" ".join(row["text"].split()[:words])) for words in (1, 4))
        expected.append(case.change(seq, part, [(1, 2), (0, 0), (2, 1)], at=slice(1 + len(before), 1 + len(through))))
    assert np.abs(expected).max() > 1e-3
    np.testing.assert_allclose(case.changes("1-1,2-3,3-2", part, span="s"), expected, atol=2e-4)
    assert value(case.warehouse, "SELECT count(*) FROM head_patching WHERE span = 's'") == 0


def test_a_span_is_patched_at_its_own_tokens_only(warehouse, tiny):
    """The two inputs differ in the year alone, which comes after the century."""
    row = {"century": "17", "year": "32", "other": "45", "answer": "is", "foil": "of"}
    for run, year in {"clean": "{year}", "corrupt": "{other}"}.items():
        warehouse.ingest(tiny("gpt2"), corpus=[row], template="in {century}" + year + " to", run=run, **PLAIN)
    Path("digit.csv").write_text("seq,name,start,end\n0,digit,5,6\n")
    assert "1 span starts or ends inside a word" in str(warehouse.annotate("clean", "digit.csv"))
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny("gpt2"), attn_implementation="eager")
    clean, corrupt = (ids for (ids,) in tuples(warehouse, "SELECT token_ids FROM sequences ORDER BY run"))
    ((answer, foil),) = tuples(warehouse, "SELECT answer_ids, foil_ids FROM predictions WHERE run = 'clean'")
    year = len(clean) - 3  # the first of its two tokens

    def change(tokens, at):
        score = partial(hooks.logprob, model, answer=tokens)
        return hooks.patched(model, score, clean, corrupt, "output", [(0, 1)], at) - score(corrupt)

    def patched(at):
        return (change(answer, at) - change(foil, at)).item()

    found = {}
    for span in ("century", "year", "digit"):
        warehouse.patch("clean", "corrupt", heads="1-2", at=span)
        found[span] = value(warehouse, "SELECT margin_change FROM patching_sequences WHERE span = ?", [span])
    expected = {"century": 0, "year": patched(slice(year, year + 2)), "digit": patched(slice(year, year + 1))}
    assert found == pytest.approx(expected, abs=1e-4) and abs(expected["year"] - expected["digit"]) > 1e-2


def test_ablation_and_pruning_follow_the_margin(case):
    def margins(edit):
        found = []
        for ids, answers in zip(case.clean, case.answers, strict=True):
            for tokens in answers:
                with hooks.editing(case.model, "output", edit):
                    found.append(case._scorer(tokens)(ids))
        return torch.stack(found[::2]) - torch.stack(found[1::2])

    seen, chosen = [], (torch.arange(4) == 2)[:, None, None]
    for ids in case.clean:
        with hooks.editing(case.model, "output", lambda number, own: seen.append(own) or own):
            case.model(torch.tensor([ids]))
    intact = margins(lambda number, own: own).detach()
    for method, stand_in in (("zero", 0), ("mean", torch.cat(seen[1::3], 1).mean(1, keepdim=True))):
        case.warehouse.ablate("clean", method=method)
        cut = margins(lambda number, own, new=stand_in: own.where(~chosen, new) if number == 1 else own).detach()
        query = (
            "SELECT head, intact_margin, margin_change, accuracy_change FROM head_ablation WHERE (layer, head) = (2, 3)"
        )
        row = (intact.mean(), (cut - intact).mean(), (cut > 0).float().mean() - (intact > 0).float().mean())
        assert_rows(case.warehouse, query, {(3,): map(float, row)}, 1, 2e-4)

    case.warehouse.prune("clean", step=12, repeats=1)
    gates = torch.ones(3, 4, 1, 1, requires_grad=True)
    ranked = margins(lambda number, own: own * gates[number])[::2]
    total = sum(torch.autograd.grad(margin, gates, retain_graph=True)[0].abs() for margin in ranked).squeeze()
    found = tuples(case.warehouse, "SELECT importance FROM head_importance ORDER BY layer, head")
    np.testing.assert_allclose(np.ravel(found), (total / total.norm(dim=1, keepdim=True)).ravel(), atol=1e-3)
    found = tuples(case.warehouse, "SELECT margin FROM pruning_curve WHERE ordering = 'random' ORDER BY removed")
    np.testing.assert_allclose(
        np.ravel(found), [intact[1::2].mean(), margins(lambda _, own: 0 * own)[1::2].mean().item()], atol=1e-3
    )


def test_pairs_that_do_not_line_up_and_margins_that_do_not_differ(warehouse, tiny, cli):
    rows = [row | {"corrupt": row["text"]} for row in ROWS]
    rows[1]["corrupt"] += " the"
    rows[2]["corrupt"] = ""
    ingested(warehouse, tiny("gpt2"), rows)
    # On a GPU the same input can give margins that differ in their last bit.
    said = cli("patch", "--run", "clean", "--corrupt-run", "corrupt", "--device", "cpu").out
    assert "2 pairs left out" in said
    assert "the effects mean nothing" in said
    sizes = np.ravel(tuples(warehouse, "SELECT len(token_ids) FROM sequences WHERE seq = 1 ORDER BY run"))
    assert tuples(warehouse, "SELECT seq, reason FROM unpatched ORDER BY seq") == [
        (1, "it has {} tokens, and its corrupt input {}".format(*sizes)),
        (2, "the corrupt run does not have it"),
    ]
    query = "SELECT DISTINCT sequences, left_out, meaningful, effect FROM head_patching"
    assert tuples(warehouse, query) == [(2, 2, False, None)]


def test_other_rows_are_noticed_by_their_ids_or_fields(warehouse, tiny, capfd):
    ingested(warehouse, tiny("gpt2"), [row | {"id": n} for n, row in enumerate(ROWS)])
    swapped = [row | {"answer": row["foil"], "foil": row["answer"]} for row in ROWS]
    unlike = [*ROWS[:2], ROWS[2] | {"answer": "it"}, ROWS[3]]
    other = {"like": "clean", "text_column": "corrupt", "run": "corrupt", "replace": True}
    for rows, warned in ((swapped, False), (unlike, True)):
        warehouse.ingest(corpus=rows, **other)
        warehouse.patch("clean", "corrupt", heads="1-1")
        assert ("in 1 of 4 pairs the runs' fields differ, as answer in seq 2" in capfd.readouterr().err) == warned
    warehouse.ingest(corpus=[row | {"id": 3 - n} for n, row in enumerate(ROWS)], **other)
    for limit in (None, 1):
        with pytest.raises(AttnwhError, match="the same rows in the same order"):
            warehouse.patch("clean", "corrupt", limit=limit)


@pytest.mark.parametrize(
    ("clean_fields", "corrupt_fields", "templated"),
    [("text corrupt", "corrupt", False), ("text", "text corrupt", False), ("text corrupt", "corrupt", True)],
)
def test_rows_in_another_order_are_refused_by_their_texts(warehouse, tiny, clean_fields, corrupt_fields, templated):
    def ingest(run, field, fields, rows):
        corpus = [{name: row[name] for name in fields.split()} | {"answer": "is", "foil": "of"} for row in rows]
        text = {"template": f"so {{{field}}} it"} if templated else {"text_column": field}
        warehouse.ingest(tiny("gpt2"), corpus=corpus, run=run, replace=True, **text, **PLAIN)

    ingest("clean", "text", clean_fields, ROWS)
    ingest("corrupt", "corrupt", corrupt_fields, [*ROWS[:2], ROWS[3], ROWS[2]])
    with pytest.raises(AttnwhError, match="Seq 2 of run 'corrupt' belongs with seq 3 of run 'clean'"):
        warehouse.patch("clean", "corrupt", heads="1-1", limit=3)
    ingest("corrupt", "corrupt", corrupt_fields, ROWS)
    assert "of 4 pairs" in str(warehouse.patch("clean", "corrupt", heads="1-1"))


@pytest.mark.parametrize("field", ["bad", "text"])
def test_and_so_are_they_where_a_template_takes_the_text_under_another_name(warehouse, tiny, field):
    rows = [
        row | {"text": f"it is as it is {row['text']}", "corrupt": f"it is as it is {row['corrupt']}"} for row in ROWS
    ]
    warehouse.ingest(tiny("gpt2"), corpus=rows, run="clean", template="so {text}", **PLAIN)
    corrupt = [{field: row["corrupt"], "answer": "is", "foil": "of"} for row in rows[::-1]]
    warehouse.ingest(tiny("gpt2"), corpus=corrupt, run="corrupt", template=f"so {{{field}}}", **PLAIN)
    with pytest.raises(AttnwhError, match="Seq 0 of run 'corrupt' belongs with seq 3 of run 'clean'"):
        warehouse.patch("clean", "corrupt", heads="1-1")


def test_a_corrupt_input_may_be_another_rows_clean_one(warehouse, tiny):
    texts = ["so it is", "it is so", "is so it"]
    rows = [ROWS[1] | {"text": text, "corrupt": texts[n - 1], "next": texts[n - 2]} for n, text in enumerate(texts)]
    ingested(warehouse, tiny("gpt2"), rows)
    assert "of 3 pairs" in str(warehouse.patch("clean", "corrupt", heads="1-1"))


def test_a_grid_rests_on_one_set_of_pairs(warehouse, tiny):
    ingested(warehouse, tiny("gpt2"))
    query = "SELECT layer, head, sequences, effect, stderr, clean_margin FROM {} WHERE layer = 2 AND head < 3"

    def figures(view):
        return {row[:2]: row[2:] for row in tuples(warehouse, query.format(view))}

    first = str(warehouse.patch("clean", "corrupt", method="gradient", limit=2))
    few = figures("head_patching")
    assert "so it has 12 heads on 2 pairs" in str(warehouse.patch("clean", "corrupt", method="gradient", heads="2-1"))
    assert_rows(warehouse, query.format("head_patching"), few, 2, 1e-4)
    assert {head: row[0] for head, row in figures("patchings").items()} == {(2, 1): 4, (2, 2): 2}

    warehouse.patch(
        "clean", "corrupt", method="gradient", heads="1-1,1-2,1-3,1-4,2-3,2-4"
    )  # 7 x 4 rows, against 12 x 2
    assert tuples(warehouse, "SELECT sequences, count(*) FROM head_patching GROUP BY ALL") == [(4, 7)]
    assert len(warehouse.sql("FROM patchings")) == 12
    again = str(warehouse.patch("clean", "corrupt", method="gradient", limit=2))  # which prints what it computed
    assert set(first.splitlines()) < set(again.splitlines())


def test_a_patch_of_fewer_pairs_or_heads_takes_nothing_from_a_grid(warehouse, tiny):
    ingested(warehouse, tiny("gpt2"), [{"text": "so it is", "corrupt": "so is it", "answer": "a", "foil": "of"}] * 4)
    warehouse.patch("clean", "corrupt", method="gradient")
    grid = tuples(warehouse, query := "SELECT layer, head, sequences, effect FROM head_patching ORDER BY ALL")
    for heads in (None, "1-1,2-2"):
        warehouse.patch("clean", "corrupt", method="gradient", limit=2, heads=heads)
    assert_rows(warehouse, query, {row[:2]: row[2:] for row in grid}, 2, 1e-9)
    warehouse.patch("clean", "corrupt", heads="1-1,2-2,3-3")
    drawn = warehouse.sql(warehouse.plot("correlations", run="clean").sql).rows()
    metrics = {row[name] for row in drawn for name in ("metric_a", "metric_b") if row[name].startswith("patching")}
    assert metrics == {"patching:corrupt:output:gradient:restore"}


def test_what_cannot_be_patched(warehouse, tiny):
    ingested(warehouse, families.save(families.make("bloom"), "bloom"), [ROWS[0] | {"corrupt": "so"}])
    warehouse.ingest(tiny("gpt2"), limit=1, run="other")
    for run, options, message in [
        ("clean", {"part": "key"}, "cannot edit the key"),
        ("clean", {"at": "end"}, "no span named 'end'"),
        ("clean", {}, "No pair lines up"),
        ("other", {}, "has no answers"),
    ]:
        with pytest.raises(AttnwhError, match=message):
            warehouse.patch(run, "corrupt", **options)
    with pytest.raises(AttnwhError, match="has another model"):
        warehouse.patch("clean", "other")


def test_it_resumes_and_workers_give_the_same(warehouse, tiny, monkeypatch):
    ingested(warehouse, tiny("gpt2"))
    monkeypatch.setattr(task, "PART", 1)
    write, written = patching._write_part, []

    def interrupted_once(plan, work, advance):
        written.extend(work[1].docs)
        if len(written) == 3:
            raise KeyboardInterrupt
        write(plan, work, advance)

    with monkeypatch.context() as broken:
        broken.setattr(patching, "_write_part", interrupted_once)
        with pytest.raises(KeyboardInterrupt):
            warehouse.patch("clean", "corrupt")
        assert len(warehouse.sql("FROM patchings")) == 0
        warehouse.patch("clean", "corrupt")
    assert written == [0, 1, 2, 2, 3]
    query = "SELECT layer, head, sequences, effect FROM head_patching"
    expected = {row[:2]: row[2:] for row in tuples(warehouse, query)}
    warehouse.patch("clean", "corrupt", heads="2-3,3-1", workers=2)  # these two rows replace those of the grid
    assert_rows(warehouse, query, expected, 2, 1e-3)
    assert value(warehouse, "SELECT count(DISTINCT started) FROM patching_sequences") == 2
    warehouse.drop("corrupt")
    assert len(warehouse.sql("FROM patchings")) == 0


@pytest.mark.real
def test_the_known_answers_of_gpt2(warehouse):
    corpus = data("../cases/indirect-objects.csv")
    ingested(warehouse, "gpt2", corpus)
    known = {
        "output": {"9-7": 0.268, "9-11": 0.267, "6-6": 0.212, "8-10": 0.182, "10-10": 0.167}
        | {"12-11": -0.168, "11-8": -0.468},
        "query": {"6-6": 0.211, "10-10": 0.176, "11-8": -0.514},
        "value": {"9-7": 0.261, "9-11": 0.266},
    }
    for part, effects in known.items():
        warehouse.patch("clean", "corrupt", part=part, heads=",".join(effects))
    expected = {(part, head): (effect, 2.987, -2.987) for part in known for head, effect in known[part].items()}
    assert_rows(
        warehouse, "SELECT part, patched, effect, clean_margin, corrupt_margin FROM patchings", expected, 2, 0.005
    )
    warehouse.analyze.direct("clean")
    expected = {(10, 10): [2.260], (10, 7): [0.871], (11, 1): [0.608], (12, 11): [-0.499], (11, 8): [-1.591]}
    assert_rows(
        warehouse, "SELECT layer, head, effect FROM head_direct_effect WHERE abs(effect) > 0.48", expected, 2, 0.005
    )
    columns = {"answer_column": "one_prefix_word_good", "foil_column": "one_prefix_word_bad"}
    corpus = data("blimp/distractor_agreement_relational_noun.jsonl")
    warehouse.ingest("gpt2", corpus=corpus, text_column="one_prefix_prefix", limit=200, layers="1", **PLAIN | columns)
    query = "SELECT count(*), avg(correct::INT), avg(margin) FROM predictions WHERE run = 'gpt2'"
    assert_rows(warehouse, query, {(200,): (0.825, 1.898)}, 1, 0.001)
