"""Every view against the plain reference."""

from collections import Counter

import numpy as np
import pytest
import reference
from helpers import assert_rows, tuples, value
from reference import averaged_with_interval, clustered, heads, interval, mean, predict, with_interval

from attnwh import AttnwhError
from attnwh.ingest.corpus.reading import DEMO

RULES = ("any", "word", "reverse")


def test_focus(shared, known):
    run, corpus = known
    expected = {
        (layer, head, s.seq, i): (
            reference.entropy(a[i]),
            sum(a[i, j] * (j - i) for j in range(s.n)),
            a[:, i].sum(),
            s.parents[i] and a[i, s.parents[i]],
            *(predict(s, a, i, rule) for rule in RULES),
            0,
            a[i].max(),
        )
        for layer, head, matrices in heads(corpus)
        for s, a in matrices
        for i in range(s.n)
    }
    assert_rows(shared, f"SELECT * EXCLUDE (run) FROM focus WHERE run = '{run}'", expected, 4, 1e-4)


def test_head_sequences(shared, known):
    run, corpus = known
    expected = {
        (layer, head, s.seq): (s.doc, s.label, s.n, *reference.measures(s, a).values())
        for layer, head, matrices in heads(corpus)
        for s, a in matrices
    }
    assert_rows(shared, f"SELECT * EXCLUDE (run) FROM head_sequences WHERE run = '{run}'", expected, 3)


def test_edges(shared, known):
    run, corpus = known
    s = corpus[3]
    expected = {
        (i, j): (
            *(s.a[1, 2, i, j], j - i, s.forms[i], s.upos[i], s.forms[j], s.upos[j], s.specials[j]),
            *(i in s.real, j in s.real),
            s.deprels[i] if s.parents[i] == j else None,
        )
        for i in range(s.n)
        for j in s.sees(i)
    }
    query = f"""SELECT src, dst, weight, delta, src_form, src_upos, dst_form, dst_upos, dst_special,
            src_real, dst_real, deprel
        FROM edges WHERE run = '{run}' AND layer = 2 AND head = 3 AND seq = 3"""
    assert_rows(shared, query, expected, 2)


def test_positions_and_documents(shared, known):
    run, corpus = known
    expected = {(s.seq, j): (s.forms[j], s.doc, s.n, s.even[:, j].sum()) for s in corpus for j in range(s.n)}
    query = f"SELECT seq, idx, form, doc, length, uniform_received FROM positions WHERE run = '{run}'"
    assert_rows(shared, query, expected, 2)
    expected = {(doc,): (number, 15) for number, doc in enumerate(dict.fromkeys(s.doc for s in corpus), 1)}
    assert_rows(shared, f"SELECT doc, number, sequences FROM documents WHERE run = '{run}'", expected, 1)


def test_relative_position(shared, known):
    run, corpus = known
    expected = {
        (layer, head, delta): averaged_with_interval(matrices, lambda s, a, delta=delta: reference.offset(s, a, delta))
        for layer, head, matrices in heads(corpus)
        for delta in range(-4, 5)
    }
    assert_rows(shared, f"SELECT * EXCLUDE (run, df) FROM relative_position WHERE run = '{run}'", expected, 3)


@pytest.mark.parametrize(
    ("view", "names"),
    [
        ("head_stats", ["distance", "abs_distance", "entropy", "entropy_norm", "cls_entropy"]),
        ("head_types", ["previous", "self", "next", "sink", "duplicate", "induction"]),
    ],
)
def test_views_of_several_measures(shared, known, view, names):
    run, corpus = known
    expected = {}
    even = {s.seq: reference.measures(s, s.uniform) for s in corpus}
    for layer, head, matrices in heads(corpus):
        found = [(s, reference.measures(s, a)) for s, a in matrices]
        row = expected[layer, head] = [len(corpus)]
        for name in names:
            have = [(s, values[name]) for s, values in found if values[name] is not None]
            row += clustered((s.doc, x) for s, x in have) if have else (None, None)
            row.append(mean(even[s.seq][name] for s, _ in have))
            is_share = name not in ("distance", "abs_distance", "entropy", "cls_entropy")
            row += interval(((s.doc, x) for s, x in have), is_share) if have else (None, None)
    columns = ", ".join(f"{name}, {name}_stderr, {name}_uniform, {name}_ci_low, {name}_ci_high" for name in names)
    assert_rows(shared, f"SELECT layer, head, sequences, {columns} FROM {view} WHERE run = '{run}'", expected, 2)


@pytest.mark.parametrize(("view", "key"), [("token_attention", "form"), ("special_attention", "special")])
def test_attention_to_a_target(shared, known, view, key):
    run, corpus = known

    def share(target):
        def formula(s, a):
            found = [j for j, name in enumerate(getattr(s, f"{key}s")) if name == target]
            return a[:, found].sum() / s.n if found else None

        return formula

    targets = {name for s in corpus for name in getattr(s, f"{key}s")} - {None}
    expected = {
        (layer, head, target): averaged_with_interval(matrices, share(target), share=True)
        for layer, head, matrices in heads(corpus)
        for target in targets
    }
    query = f"""SELECT layer, head, {key}, attention, sequences, stderr, uniform, ci_low, ci_high
        FROM {view} WHERE run = '{run}'"""
    assert_rows(shared, query, expected, 3)


def test_pos_probe(shared, known):
    run, corpus = known
    expected = {}
    for layer, head, matrices in heads(corpus):
        for rule in ("any", "word"):
            picks = [(s, [predict(s, a, i, rule) for i in s.real]) for s, a in matrices]
            for upos in {tag for s in corpus for tag in s.upos} - {None}:
                have = [(s, found) for s, found in picks if upos in s.upos]
                shares = [(s.doc, mean(j is not None and s.upos[j] == upos for j in found)) for s, found in have]
                base_rate = mean(s.upos.count(upos) / len(s.real) for s, _ in have)
                expected[layer, head, rule, upos] = (*with_interval(shares), len(have), base_rate)
    query = f"""SELECT layer, head, rule, upos, accuracy, stderr, ci_low, ci_high, sequences, base_rate
        FROM pos_probe WHERE run = '{run}'"""
    assert_rows(shared, query, expected, 4)


def dependents(corpus):
    """relation -> (its level, [(sentence, idx)])"""
    found = {}
    for s in corpus:
        for i in (i for i in s.real if s.parents[i]):
            levels = {s.deprels[i]: "subtype", s.deprels[i].split(":")[0]: "universal", "all": "all"}
            for relation, level in levels.items():
                found.setdefault(relation, (level, []))[1].append((s, i))
    return found


def outcomes(corpus):
    """(rule, relation) -> (layer, head) -> [(doc, whether the parent was predicted)]"""
    return {
        (rule, relation): {
            (layer, head): [(s.doc, predict(s, s.a[layer - 1, head - 1], i, rule) == s.parents[i]) for s, i in words]
            for layer, head, _ in heads(corpus)
        }
        for relation, (_, words) in dependents(corpus).items()
        for rule in RULES
    }


def baselines(corpus):
    return {
        (relation, delta): (len(words), *with_interval((s.doc, s.parents[i] == i + delta) for s, i in words))
        for relation, (_, words) in dependents(corpus).items()
        for delta in (-1, 1, -2, 2, -3, 3, -4, 4)
    }


def test_dependents(shared, known):
    run, corpus = known
    expected = {
        (s.seq, i, relation): (level, s.parents[i])
        for relation, (level, words) in dependents(corpus).items()
        for s, i in words
    }
    query = f"SELECT seq, idx, relation, relation_level, parent FROM dependents WHERE run = '{run}'"
    assert_rows(shared, query, expected, 3)


def test_dependency_probe(shared, known):
    run, corpus = known
    expected, relations = {}, dependents(corpus)
    for (rule, relation), by_head in outcomes(corpus).items():
        level, words = relations[relation]
        reachable = mean(
            i in s.sees(s.parents[i]) if rule == "reverse" else s.parents[i] in s.sees(i) for s, i in words
        )
        for head, found in by_head.items():
            hits, sequences = sum(hit for _, hit in found), len({s.seq for s, _ in words})
            expected[*head, rule, relation] = (level, len(found), hits, *with_interval(found), sequences, reachable)
    query = f"""SELECT layer, head, rule, relation, relation_level, n, hits, accuracy, stderr, ci_low, ci_high,
        sequences, reachable FROM dependency_probe WHERE run = '{run}'"""
    assert_rows(shared, query, expected, 4)


def test_dependency_baseline(shared, known):
    run, corpus = known
    query = f"SELECT relation, delta, n, accuracy, stderr, ci_low, ci_high FROM dependency_baseline WHERE run = '{run}'"
    assert_rows(shared, query, baselines(corpus), 2)


def test_best_dependency_heads(shared, known):
    run, corpus = known
    docs = list(dict.fromkeys(s.doc for s in corpus))
    odd, even, offsets, expected = docs[::2], docs[1::2], baselines(corpus), {}

    def hits(found, among):
        return sum(hit for doc, hit in found if doc in among)

    def best(by_head, among):
        return max(by_head, key=lambda head: hits(by_head[head], among))

    for (rule, relation), by_head in outcomes(corpus).items():
        found = by_head[best(by_head, docs)]
        both = {doc in odd for doc, _ in found} == {True, False}
        heldout = (hits(by_head[best(by_head, odd)], even) + hits(by_head[best(by_head, even)], odd)) / len(found)
        baseline = max(((d, row[1]) for (r, d), row in offsets.items() if r == relation), key=lambda pair: pair[1])
        expected[rule, relation] = (
            *best(by_head, docs),
            len(found),
            *with_interval(found),
            heldout if both else None,
            *baseline,
        )
    query = f"""SELECT rule, relation, layer, head, n, accuracy, stderr, ci_low, ci_high, heldout_accuracy,
        baseline_delta, baseline_accuracy FROM best_dependency_heads WHERE run = '{run}'"""
    assert_rows(shared, query, expected, 2)


def test_clustered_stderr_worked_on_paper(shared):
    # R = 6/4. The residuals are -2, 1.5 and 0.5, and the shares 1/2, 1/4 and 1/4.
    # sqrt(4 / (1/2) + 2.25 / (3/4) + 0.25 / (3/4)) / 4 = 0.841625.
    query = "SELECT clustered_stderr(x, m) FROM (VALUES (1, 2), (3, 1), (2, 1)) AS t (x, m) WHERE x <= ?"
    assert tuples(shared, query, [3]) == [(pytest.approx(0.841625, abs=1e-6),)]
    assert tuples(shared, query, [1]) == [(None,)]


@pytest.mark.parametrize("delta", [-7, 0, 2, 15])
def test_relative_position_at(shared, known, delta):
    run, corpus = known
    expected = {
        (layer, head, delta): averaged_with_interval(matrices, lambda s, a: reference.offset(s, a, delta))
        for layer, head, matrices in heads(corpus)
    }
    assert_rows(shared, f"SELECT * EXCLUDE (run, df) FROM relative_position_at('{run}', {delta})", expected, 3)


@pytest.mark.parametrize(("source", "target"), [("the", "the"), ("the", "."), (".", "the"), ("The", "the")])
def test_token_to_token(shared, known, source, target):
    run, corpus = known

    def formula(s, a):
        rows, columns = ([i for i in range(s.n) if s.forms[i] == form] for form in (source, target))
        return sum(a[i, j] for i in rows for j in columns) / len(rows) if rows and columns else None

    expected = {
        (layer, head): averaged_with_interval(matrices, formula, share=True) for layer, head, matrices in heads(corpus)
    }
    assert_rows(shared, f"SELECT * EXCLUDE (run, df) FROM token_to_token('{run}', '{source}', '{target}')", expected, 2)


def test_word_frequency(shared, known):
    run, corpus = known
    words = [(s.forms[i], s.label, s.seq) for s in corpus for i in s.real]
    counts, sizes = Counter(word[:2] for word in words), Counter(word[1] for word in words)
    having = Counter(word[:2] for word in set(words))
    expected = {key: (count, having[key], count / sizes[key[1]]) for key, count in counts.items()}
    assert_rows(shared, f"SELECT * EXCLUDE (run, label_name) FROM word_frequency WHERE run = '{run}'", expected, 2)


def test_pos_attention(shared, known):
    run, corpus = known
    expected = {}
    for layer, head, matrices in heads(corpus):
        for upos in {tag for s in corpus for tag in s.upos} - {None}:
            found = averaged_with_interval(
                matrices, lambda s, a, upos=upos: a[:, [tag == upos for tag in s.upos]].sum() / s.n, True
            )
            expected[layer, head, upos] = (found[0], found[0] / found[3], *found[1:])
    assert_rows(shared, f"SELECT * EXCLUDE (run, df) FROM pos_attention WHERE run = '{run}'", expected, 3)


def test_layer_means(shared, known):
    run, corpus = known
    expected = {}
    for layer in range(3):
        # Every measure but the entropies is linear, and those are averaged over heads, not taken of the average.
        by_head = {s.seq: [reference.measures(s, a) for a in s.a[layer]] for s in corpus}
        for metric in by_head[0][0]:
            if have := [s for s in corpus if by_head[s.seq][0][metric] is not None]:
                values = [(s.doc, mean(m[metric] for m in by_head[s.seq])) for s in have]
                is_share = metric not in ("distance", "abs_distance", "entropy", "cls_entropy")
                expected[layer + 1, metric] = (len(have), *clustered(values), *interval(values, is_share))
    query = f"SELECT layer, metric, sequences, value, stderr, ci_low, ci_high FROM layer_means WHERE run = '{run}'"
    assert_rows(shared, query, expected, 2)
    even = mean(reference.measures(s, s.uniform)["entropy"] for s in corpus)
    query = f"SELECT layer, uniform FROM layer_means WHERE run = '{run}' AND metric = 'entropy'"
    assert_rows(shared, query, {(layer,): (even,) for layer in (1, 2, 3)}, 1)


def test_dependency_predictions(shared, known):
    run, corpus = known
    expected = {}
    for s, i in dependents(corpus)["all"][1]:
        for rule in RULES:
            j, parent = predict(s, s.a[2, 1], i, rule), s.parents[i]
            guess = (j, None if j is None else s.forms[j], j == parent)
            expected[rule, s.seq, i] = (s.forms[i], s.deprels[i], parent, s.forms[parent], *guess, abs(parent - i))
    query = f"""SELECT rule, seq, idx, form, deprel, parent, parent_form, predicted, predicted_form, correct, arc_length
        FROM dependency_predictions WHERE run = '{run}' AND layer = 3 AND head = 2"""
    assert_rows(shared, query, expected, 3)


def test_ranks_best_heads_and_overlap_marks(shared):
    scores = {}
    for probe, view, target in (("pos", "pos_probe", "upos"), ("dependency", "dependency_probe", "relation")):
        for run, rule, name, layer, head, accuracy in tuples(
            shared, f"SELECT run, rule, {target}, layer, head, accuracy FROM {view}"
        ):
            scores.setdefault((run, probe, rule, name), []).append((-round(accuracy, 12), layer, head))
    order = {key: [row[1:] for row in sorted(rows)] for key, rows in scores.items()}
    expected = {(*key, *head): (rank,) for key, found in order.items() for rank, head in enumerate(found, 1)}
    assert_rows(shared, "SELECT * EXCLUDE (accuracy) FROM probe_ranks", expected, 6)
    expected = {(run, rule, upos): found[0] for (run, probe, rule, upos), found in order.items() if probe == "pos"}
    assert_rows(shared, "SELECT run, rule, upos, layer, head FROM best_pos_heads", expected, 3)
    expected = {
        tuple(key): ("{}-{}".format(*a[0]), "{}-{}".format(*b[0]), "*" * (a[0] in b[:5]) + "†" * (b[0] in a[:5]))
        for (run, *key), a in order.items()
        if run == "bert" and (b := order.get(("tuned", *key)))
    }
    assert {row[2] for row in expected.values()} == {"", "*", "†", "*†"}
    query = "SELECT probe, rule, target, a_head, b_head, marks FROM compare_best_heads('bert', 'tuned')"
    assert_rows(shared, query, expected, 3)


def test_variability(warehouse, tiny, known):
    run, corpus = known
    warehouse.ingest(tiny(run), limit=60, precision="float32")
    assert "variability" in str(warehouse.analyze.variability(run))

    def deviations(matrices):
        def cell(i, j):
            return mean(a[i, j] for s, a in matrices if max(i, j) < s.n)

        means = np.array([[cell(i, j) for j in range(longest)] for i in range(longest)])
        totals = [(s, np.abs(a - means[: s.n, : s.n]).sum()) for s, a in matrices]
        return *clustered((s.doc, x) for s, x in totals), *clustered((s.doc, x / 2 / s.n) for s, x in totals)

    longest = max(s.n for s in corpus)
    even = deviations([(s, s.uniform) for s in corpus])
    expected = {(layer, head): (*deviations(matrices), even[0], even[2], 60) for layer, head, matrices in heads(corpus)}
    query = """SELECT layer, head, variability, stderr, variability_norm, variability_norm_stderr, uniform,
        variability_norm_uniform, sequences FROM head_variability"""
    assert_rows(warehouse, query, expected, 2)


def test_what_needs_the_weights_refuses_a_run_without_them(warehouse, tiny, tmp_path):
    (tmp_path / "spans.csv").write_text("seq,name,start,end\n0,x,0,9\n")
    for run in ("lean", "whole"):
        warehouse.ingest(tiny("bert"), limit=5, run=run, no_attention=run == "lean")
    warehouse.annotate("whole", "spans.csv")
    assert len(warehouse.sql("FROM span_attention")) == 12
    warehouse.annotate("lean", "spans.csv")
    assert tuples(warehouse, "SELECT run, count(*) FROM span_attention GROUP BY run") == [("whole", 12)]
    left_out = "SELECT run, relation FROM left_out WHERE reason LIKE '%--no-attention%'"
    runs, relations = map(set, zip(*tuples(warehouse, left_out), strict=True))
    assert runs == {"lean"}
    assert {"attention", "edges", "span_attention", "head_variability"} < relations
    assert not any(value(warehouse, f"SELECT count(*) FROM {name} WHERE run = 'lean'") for name in relations)
    for relation in ("relative_position_at('lean', 1)", "token_to_token('lean', '.', '.')"):
        for query in ("FROM {}", "SELECT count(*) FROM {} WHERE layer = 2 AND attention > 0.5"):
            with pytest.raises(AttnwhError, match="--no-attention"):
                warehouse.sql(query.format(relation))
    with pytest.raises(AttnwhError, match="--no-attention"):
        warehouse.analyze.variability("lean")
    with pytest.raises(AttnwhError, match="--no-attention"):
        warehouse.sql("FROM token_to_token('lean', 'no such word', '.')")
    for call in ("token_to_token({}, '.', '.')", "relative_position_at({}, 1)", "attention_budget({}, 0.9)"):
        with pytest.raises(AttnwhError, match="no run absent"):
            warehouse.sql("FROM " + call.format("'absent'"))


def test_chosen_words_in_two_runs(shared, tiny):
    runs = [reference.sentences(tiny("bert", **changes), DEMO, limit=n) for changes, n in (({}, 60), ({"seed": 1}, 50))]

    def received(corpus, layer):
        having = [(s, [j for j in s.real if s.forms[j] == "the"]) for s in corpus if "the" in s.forms]
        return mean(s.a[layer][:, :, places].sum() / 4 / s.n for s, places in having)

    counts = sorted(Counter(s.label for s in runs[1] for form in s.forms if form == "the").items())
    assert len(counts) == 2
    expected = {
        (layer + 1,): (a := received(runs[0], layer), b := received(runs[1], layer), b - a) for layer in range(3)
    }
    words = "FROM compare_words('bert', 'tuned', ['the'])"
    assert_rows(shared, f"SELECT layer, attention_a, attention_b, diff {words}", expected, 1)
    assert tuples(shared, f"SELECT DISTINCT counts {words}") == [(counts,)]
