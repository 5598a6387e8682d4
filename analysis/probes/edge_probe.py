"""Edge probing (Zhang 2019, section 2): train a small MLP to predict spans' labels from each layer's hidden states."""

import math
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.metrics import f1_score
from torch import Tensor, nn

from attnwh.analysis.probes import span_examples
from attnwh.analysis.probes.settings import EdgeProbeSettings
from attnwh.analysis.probes.span_examples import Example
from attnwh.analysis.runs import ReplaySettings, Summary, replay, splits, summary
from attnwh.models.network.onednn import fast_products
from attnwh.queries.needs import left_out
from attnwh.queries.session import Session
from attnwh.schema import Run
from attnwh.schema.result_store import digest, storing
from attnwh.schema.results.analyses import EDGE_PROBE
from attnwh.support import AttnwhError, Floats, progress

HIDDEN, BATCH, EPOCHS, LEAST_STEPS = 128, 128, 12, 100
BY_LAYER = """
    SELECT layer, macro_f1, control_f1, majority_f1, n
    FROM edge_probe WHERE run = $run AND task = $task ORDER BY layer"""
CORPORA = {  # what to ingest for each task
    "entities": "an IOB2 file",
    "coreference": "CoNLL-U with Entity= and --window 128",
    "relations": "SemEval-2010 task 8",
    "question-type": "labelled questions, such as TREC's",
    "supporting-facts": "SQuAD, HotpotQA or bAbI",
}


def edge_probe(session: Session, settings: EdgeProbeSettings) -> Summary:
    run = session.folder.run(settings.run)
    held_out = splits.test_run(session, run, settings.test_run)
    for other in (run, held_out):
        left_out.require_for(session, other.name, EDGE_PROBE)
    whole = bool(settings.test_run)
    train = splits.split(session, run, for_test=False, whole=whole)
    test = splits.unseen(session, train, splits.split(session, held_out, for_test=True, whole=whole))
    task = settings.task or "+".join(filter(None, (settings.span, settings.second_span)))

    in_run = span_examples.examples(session, run, settings)
    in_held_out = in_run if held_out.name == run.name else span_examples.examples(session, held_out, settings)
    train_examples = {seq: examples for seq, examples in in_run.items() if seq in train.docs}
    test_examples = {seq: examples for seq, examples in in_held_out.items() if seq in test.docs}
    train_labels, test_labels = _labels(train_examples), _labels(test_examples)
    if len(set(train_labels)) < 2 or not test_labels:
        remedy = f"Ingest {CORPORA[task]}." if settings.task else "Give the spans, or their sequences, a label."
        raise AttnwhError(f"Run {run.name!r} has too few labelled examples of {task} to train and test on. {remedy}")

    with storing(session.folder, run, _result_name(task), settings, held_out) as part:
        x = _input_vectors(train.run, train_examples, settings, part.scratch / "train.npy")
        test_x = _input_vectors(test.run, test_examples, settings, part.scratch / "test.npy")
        names = np.array(sorted(set(train_labels)))
        y = torch.from_numpy(np.searchsorted(names, train_labels))
        # The control is the same probe, trained and tested on shuffled labels.
        rng = np.random.default_rng(settings.seed)
        shuffled_y = y[rng.permutation(len(y))]
        shuffled_test_labels = list(rng.permutation(test_labels))
        commonest = Counter(train_labels).most_common(1)[0][0]
        in_every_row = {
            "task": task,
            "n": len(test_labels),
            "n_train": len(train_labels),
            "test_run": held_out.name,
            "majority_f1": _macro_f1(test_labels, [commonest] * len(test_labels)),
        }
        rows = []
        for layer in progress("Probing", len(x), "layer", iterable=range(len(x))):
            predicted = names[_train_and_predict(x[layer], y, test_x[layer], settings.seed)]
            control = names[_train_and_predict(x[layer], shuffled_y, test_x[layer], settings.seed)]
            scores = {
                "macro_f1": _macro_f1(test_labels, list(predicted)),
                "control_f1": _macro_f1(shuffled_test_labels, list(control)),
                "accuracy": np.mean(predicted == test_labels),
            }
            rows.append(in_every_row | scores | {"layer": layer})
        part.write_rows(EDGE_PROBE, rows)
    return summary(session, run.name, [EDGE_PROBE], f"Macro F1 on held-out {task}:", BY_LAYER, task=task)


def _labels(examples: dict[int, list[Example]]) -> list[str]:
    return [example.label for of_seq in examples.values() for example in of_seq]


def _result_name(task: str) -> str:
    """The name of the result's folder. A user's span names are written in hex, so that they are safe in a path."""
    if task in CORPORA:
        return f"edge-probe.{task}"
    in_hex = task.encode().hex()
    if len(in_hex) <= 64:
        return f"edge-probe.{in_hex}"
    return f"edge-probe.{in_hex[:64]}.{digest(task)}"  # the digest keeps long names with the same start apart


def _input_vectors(run: Run, examples: dict[int, list[Example]], settings: ReplaySettings, path: Path) -> Floats:
    """The probe's inputs as [layer, example, width], in a memory-mapped file at `path`."""
    ends = dict(zip(examples, np.cumsum([len(of_seq) for of_seq in examples.values()]).tolist(), strict=True))
    vectors = None
    for seq, states in replay.word_states(run, replay.model_of(run, settings), settings, examples):
        rows = np.stack([_example_vector(states, example) for example in examples[seq]], axis=1)
        if vectors is None:
            vectors = np.lib.format.open_memmap(path, "w+", np.float32, (len(rows), max(ends.values()), rows.shape[2]))
        vectors[:, ends[seq] - rows.shape[1] : ends[seq]] = rows
    return np.asarray(vectors)


def _example_vector(states: Floats, example: Example) -> Floats:
    """A span's vector is the mean of its words' states. For two spans, it is both means and their product."""
    means = [states[:, span].mean(1) for span in example.spans]
    if len(means) == 2:
        means.append(means[0] * means[1])
    return np.concatenate(means, axis=1)


def _train_and_predict(train: Floats, labels: Tensor, test: Floats, seed: int) -> NDArray[np.int64]:
    """Train the MLP and predict labels for `test`. Rare classes get more weight, since macro F1 treats all equally."""
    x, test_x = torch.from_numpy(train), torch.from_numpy(test)
    mean, deviation = x.mean(0), x.std(0) + 1e-6
    weights = 1 / labels.bincount().sqrt()
    with torch.random.fork_rng(devices=[]), fast_products():
        torch.manual_seed(seed)
        probe = nn.Sequential(
            nn.Linear(x.shape[1], HIDDEN), nn.ReLU(), nn.Dropout(0.3), nn.Linear(HIDDEN, len(weights))
        )
        optimiser = torch.optim.AdamW(probe.parameters(), 1e-3, fused=True)
        for _ in range(max(EPOCHS, math.ceil(LEAST_STEPS * BATCH / max(len(x), BATCH)))):
            for rows in torch.randperm(len(x)).split(BATCH):
                optimiser.zero_grad()
                nn.functional.cross_entropy(probe((x[rows] - mean) / deviation), labels[rows], weights).backward()
                optimiser.step()
        with torch.no_grad():
            return torch.cat([probe.eval()((rows - mean) / deviation).argmax(1) for rows in test_x.split(4096)]).numpy()


def _macro_f1(expected: list[str], predicted: list[str]) -> float:
    """The mean F1 over the labels that the test examples have."""
    return float(f1_score(expected, predicted, labels=sorted(set(expected)), average="macro", zero_division=0))
