"""Edge probing (Zhang 2019, 2): a small MLP on frozen span vectors, layer by layer."""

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
from attnwh.queries.session import Session
from attnwh.schema import Run
from attnwh.schema.analysis_results import EDGE_PROBE
from attnwh.schema.result_store import digest, storing
from attnwh.support import AttnwhError, Floats, progress

HIDDEN, BATCH, EPOCHS, LEAST_STEPS = 128, 128, 12, 100
BY_LAYER = """
    SELECT layer, macro_f1, control_f1, majority_f1, n
    FROM edge_probe WHERE run = $run AND task = $task ORDER BY layer"""
NEEDS = {
    "entities": "an IOB2 file",
    "coreference": "CoNLL-U with Entity= and --window 128",
    "relations": "SemEval-2010 task 8",
    "question-type": "labelled questions, such as TREC's",
    "supporting-facts": "SQuAD, HotpotQA or bAbI",
}


def edge_probe(session: Session, settings: EdgeProbeSettings) -> Summary:
    run = session.folder.run(settings.run)
    held_out = splits.test_run(session, run, settings.test_run)
    train = splits.split(session, run, False, bool(settings.test_run))
    test = splits.unseen(session, train, splits.split(session, held_out, True, bool(settings.test_run)))
    task = settings.task or "+".join(filter(None, (settings.span, settings.second_span)))
    runs = {run.name: run, held_out.name: held_out}
    found = {name: span_examples.examples(session, each, settings) for name, each in runs.items()}
    sides = [{seq: own for seq, own in found[side.run.name].items() if seq in side.docs} for side in (train, test)]
    known, wanted = ([example.label for own in side.values() for example in own] for side in sides)
    if len(set(known)) < 2 or not wanted:
        remedy = f"Ingest {NEEDS[task]}." if settings.task else "Give the spans, or their sequences, a label."
        raise AttnwhError(f"Run {run.name!r} has too few labelled examples of {task} to train and test on. {remedy}")
    spelt = task.encode().hex()  # a name that is safe in a path. Where it is cut, a digest keeps it apart
    name = f"edge-probe.{task if task in NEEDS else spelt[:64]}" + f".{digest(task)}" * (len(spelt) > 64)
    with storing(session.folder, run, name, settings, held_out) as part:
        x = _vectors(train.run, sides[0], settings, part.scratch / "train.npy")
        test_x = _vectors(test.run, sides[1], settings, part.scratch / "test.npy")
        names = np.array(sorted(set(known)))
        y = torch.from_numpy(np.searchsorted(names, known))
        chance = np.random.default_rng(settings.seed)
        shuffled, test_shuffled = y[chance.permutation(len(y))], list(chance.permutation(wanted))
        majority = _macro_f1(wanted, [Counter(known).most_common(1)[0][0]] * len(wanted))
        same = {"task": task, "n": len(wanted), "n_train": len(known), "test_run": held_out.name}
        rows = []
        for layer in progress("Probing", len(x), "layer", iterable=range(len(x))):
            real, control = (names[_predict(x[layer], given, test_x[layer], settings.seed)] for given in (y, shuffled))
            scores = {"macro_f1": _macro_f1(wanted, list(real)), "control_f1": _macro_f1(test_shuffled, list(control))}
            rows.append(same | scores | {"layer": layer, "majority_f1": majority, "accuracy": np.mean(real == wanted)})
        part.write_rows(EDGE_PROBE, rows)
    return summary(session, run.name, [EDGE_PROBE], f"Macro F1 on held-out {task}:", BY_LAYER, task=task)


def _vectors(run: Run, examples: dict[int, list[Example]], settings: ReplaySettings, path: Path) -> Floats:
    """The inputs, on disk: [layer, example, width]. A span is its words' mean; a pair is both, and their product."""
    ends = dict(zip(examples, np.cumsum([len(own) for own in examples.values()]).tolist(), strict=True))
    vectors = None
    for seq, found in replay.word_states(run, replay.model_of(run, settings), settings, examples):
        pooled = [[found[:, span].mean(1) for span in example.spans] for example in examples[seq]]
        rows = np.stack([np.concatenate([*p, p[0] * p[1]] if len(p) == 2 else p, axis=1) for p in pooled], axis=1)
        if vectors is None:
            vectors = np.lib.format.open_memmap(path, "w+", np.float32, (len(rows), max(ends.values()), rows.shape[2]))
        vectors[:, ends[seq] - rows.shape[1] : ends[seq]] = rows
    return np.asarray(vectors)


def _predict(train: Floats, labels: Tensor, test: Floats, seed: int) -> NDArray[np.int64]:
    """Train the MLP and label `test`. Rare classes weigh more, since macro F1 counts all classes alike."""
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


def _macro_f1(wanted: list[str], predicted: list[str]) -> float:
    """The mean F1 over the labels that the test examples have."""
    return float(f1_score(wanted, predicted, labels=sorted(set(wanted)), average="macro", zero_division=0))
