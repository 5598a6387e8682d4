"""Edge probing, on a planted signal and on the public sets."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import data, tuples

from attnwh import AttnwhError
from attnwh.analysis.runs import replay


def test_the_edge_probe_finds_a_planted_signal_and_nothing_else(reused, tiny, monkeypatch):
    labels = np.random.default_rng(0).integers(0, 3, 600)
    marks = [{"name": "mine", "start": 2, "end": 3, "label": f"L{label}"} for label in labels]
    rows = [{"text": f"a b {n}", "doc": n // 4, "spans": [mark]} for n, mark in enumerate(marks)]
    Path("c.jsonl").write_text("\n".join(map(json.dumps, rows)))
    reused.ingest(tiny("bert"), corpus="c.jsonl", annotator="none", heads="1-1")
    asked = []

    def planted(run, model, options, seqs):
        """Layer 2 has the label at the span. Layer 1 has it at another word."""
        asked.append({seq // 4 for seq in seqs})
        for seq in seqs:
            states = np.random.default_rng(seq).normal(size=(4, 5, 16)).astype(np.float32)
            states[[2, 1], [2, 1], labels[seq]] += 6
            yield seq, states

    monkeypatch.setattr(replay, "word_states", planted)
    reused.analyze.edge_probe("bert", span="mine")
    f1, control, n = np.array(tuples(reused, "SELECT macro_f1, control_f1, n FROM edge_probe ORDER BY layer")).T
    assert f1[2] > 0.95 > 0.5 > max(*f1[[0, 1, 3]], *control)
    assert (n[0], asked[0] & asked[1], len(asked[0] | asked[1])) == (120, set(), 150)
    with pytest.raises(AttnwhError, match="SemEval"):
        reused.analyze.edge_probe("bert", task="relations")


def test_examples_without_a_label_are_counted(reused, tiny, capfd):
    marks = [{"name": "mine", "start": 2, "end": 3, "label": f"L{n % 2}" if n < 20 else None} for n in range(23)]
    rows = [{"text": f"a b {n}", "spans": [mark]} for n, mark in enumerate(marks)]
    reused.ingest(tiny("bert"), corpus=rows, annotator="none", heads="1-1")
    reused.analyze.edge_probe("bert", span="mine")
    assert "leaves out 3 unlabelled or truncated examples" in capfd.readouterr().err
    assert tuples(reused, "SELECT DISTINCT n + n_train FROM edge_probe") == [(20,)]


@pytest.mark.parametrize(
    ("task", "corpus", "options"),
    [
        ("entities", "uner-english-ewt/en_ewt-ud-dev.iob2", {"sample": 150}),
        ("coreference", "ud-english-gum/en_gum-ud-dev.conllu", {"window": 24, "sample": 80}),
        ("relations", "semeval2010-task8/TEST_FILE_FULL.TXT", {"limit": 80}),
        ("question-type", "trec/TREC.test", {"limit": 80}),
        ("supporting-facts", "babi/qa15_basic-deduction_test.txt", {"limit": 40}),
    ],
)
def test_the_five_tasks_run_from_their_public_formats(reused, tiny, task, corpus, options):
    reused.ingest(tiny("bert"), corpus=data(corpus), annotator="none", heads="1-1", too_long="truncate", **options)
    reused.analyze.edge_probe("bert", task=task)
    assert tuples(reused, "SELECT task, count(*), min(n) > 5 FROM edge_probe GROUP BY task") == [(task, 4, True)]
