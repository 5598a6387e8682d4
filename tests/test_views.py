"""Every view against the plain reference."""

import pytest
import reference
from helpers import assert_rows, tuples
from reference import averaged, clustered, heads, mean, predict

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
            s.deprels[i] if s.parents[i] == j else None,
        )
        for i in range(s.n)
        for j in s.sees(i)
    }
    query = f"""SELECT src, dst, weight, delta, src_form, src_upos, dst_form, dst_upos, dst_special, deprel
        FROM edges WHERE run = '{run}' AND layer = 2 AND head = 3 AND seq = 3"""
    assert_rows(shared, query, expected, 2)


def test_positions_and_documents(shared, known):
    run, corpus = known
    expected = {(s.seq, j): (s.forms[j], s.doc, s.n, s.uniform[:, j].sum()) for s in corpus for j in range(s.n)}
    query = f"SELECT seq, idx, form, doc, length, uniform_received FROM positions WHERE run = '{run}'"
    assert_rows(shared, query, expected, 2)
    expected = {(doc,): (number, 15) for number, doc in enumerate(dict.fromkeys(s.doc for s in corpus), 1)}
    assert_rows(shared, f"SELECT doc, number, sequences FROM documents WHERE run = '{run}'", expected, 1)


def test_relative_position(shared, known):
    run, corpus = known
    expected = {
        (layer, head, delta): averaged(matrices, lambda s, a, delta=delta: reference.offset(s, a, delta))
        for layer, head, matrices in heads(corpus)
        for delta in range(-4, 5)
    }
    assert_rows(shared, f"SELECT * EXCLUDE (run) FROM relative_position WHERE run = '{run}'", expected, 3)


@pytest.mark.parametrize(
    ("view", "names"), [("head_stats", ["distance", "abs_distance", "entropy", "entropy_norm", "cls_entropy"])]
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
    columns = ", ".join(f"{name}, {name}_stderr, {name}_uniform" for name in names)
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
        (layer, head, target): averaged(matrices, share(target))
        for layer, head, matrices in heads(corpus)
        for target in targets
    }
    query = f"SELECT layer, head, {key}, attention, sequences, stderr, uniform FROM {view} WHERE run = '{run}'"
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
                expected[layer, head, rule, upos] = (*clustered(shares), len(have), base_rate)
    query = f"""SELECT layer, head, rule, upos, accuracy, stderr, sequences, base_rate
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
        (relation, delta): (len(words), *clustered((s.doc, s.parents[i] == i + delta) for s, i in words))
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
            expected[*head, rule, relation] = (level, len(found), hits, *clustered(found), sequences, reachable)
    query = f"""SELECT layer, head, rule, relation, relation_level, n, hits, accuracy, stderr, sequences, reachable
        FROM dependency_probe WHERE run = '{run}'"""
    assert_rows(shared, query, expected, 4)


def test_dependency_baseline(shared, known):
    run, corpus = known
    query = f"SELECT relation, delta, n, accuracy, stderr FROM dependency_baseline WHERE run = '{run}'"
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
            *clustered(found),
            heldout if both else None,
            *baseline,
        )
    query = f"""SELECT rule, relation, layer, head, n, accuracy, stderr, heldout_accuracy, baseline_delta,
        baseline_accuracy FROM best_dependency_heads WHERE run = '{run}'"""
    assert_rows(shared, query, expected, 2)


def test_clustered_stderr_worked_on_paper(shared):
    # R = 6/4. The residuals are -2, 1.5 and 0.5, whose squares sum to 6.5; sqrt(3/2 * 6.5) / 4 = 0.780625.
    query = "SELECT clustered_stderr(x, m) FROM (VALUES (1, 2), (3, 1), (2, 1)) AS t (x, m) WHERE x <= ?"
    assert tuples(shared, query, [3]) == [(pytest.approx(0.780625, abs=1e-6),)]
    assert tuples(shared, query, [1]) == [(None,)]
