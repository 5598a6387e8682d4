"""How a question's words move through the layers (Zhang 2019, 2.1, 2.3; van Aken et al.)."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import orthogonal_procrustes
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_score

from attnwh.analysis.probes import span_examples
from attnwh.analysis.probes.settings import QUESTIONS, LayersSettings
from attnwh.analysis.probes.span_examples import named
from attnwh.analysis.runs import Summary, replay, summary
from attnwh.ingest.corpus.records import ANSWER, FACT, OTHER_SENTENCE, PREDICTED_ANSWER, QUESTION
from attnwh.queries.session import Session
from attnwh.schema.analysis_results import LAYER_POINTS, LAYER_SEQUENCES
from attnwh.schema.result_store import storing
from attnwh.support import AttnwhError, Floats, Row, note

ROLES = (ANSWER, PREDICTED_ANSWER, QUESTION, FACT)  # a word with several has the first
DRAWN, MOST_CLUSTERS = 3, 8
BY_LAYER = """
    SELECT layer, max(fact_advantage) FILTER (answers = 'all') AS fact_advantage,
        max(answer_separation) FILTER (answers = 'all') AS answer_separation,
        max(answer_separation) FILTER (answers = 'right') AS when_right,
        max(answer_separation) FILTER (answers = 'wrong') AS when_wrong
    FROM layer_phases WHERE run = $run GROUP BY layer ORDER BY layer"""
CLUSTERS = "SELECT seq, layer, max(cluster) AS clusters FROM layer_points WHERE run = $run GROUP BY ALL ORDER BY ALL"


def layers(session: Session, settings: LayersSettings) -> Summary:
    run = session.folder.run(settings.run)
    known = {
        seq: (span_examples.positions(words), [span for span in spans if span["idx"]])
        for seq, words, spans in span_examples.sequences(session, run)
    }
    drawn = list(settings.seq) or list(islice((seq for seq, (idx, _) in known.items() if len(idx) >= 3), DRAWN)) or [0]
    if absent := [seq for seq in drawn if len(known.get(seq, [[]])[0]) < 3]:
        raise AttnwhError(f"Run {run.name!r} has no seq {absent[0]} of three words or more. Choose another --seq.")
    asking = (seq for seq, (_, spans) in known.items() if named(spans, QUESTION))
    questions, model = set(islice(asking, settings.limit)), replay.model_of(run, settings)
    if not questions:
        settings.warn_unused(QUESTIONS)
    elif model.task != "qa":
        note(f"{model.name} has no question-answering head, so no word has the role of predicted answer.")
    with storing(session.folder, run, "layers", settings) as part:
        points: list[Row] = []
        figures: list[Row] = []
        seqs = questions.union(drawn)
        for seq, states in replay.word_states(run, model, settings, seqs):
            if seq in drawn:
                points += [row | {"seq": seq} for row in _points(states, *known[seq], settings)]
            if seq in questions:
                figures += [row | {"seq": seq} for row in _figures(states, *known[seq])]
        part.write_rows(LAYER_POINTS, points)
        part.write_rows(LAYER_SEQUENCES, figures)
    if not figures:
        return summary(
            session, run.name, [LAYER_POINTS], "The run has no questions, so there are only pictures:", CLUSTERS
        )
    return summary(session, run.name, [LAYER_POINTS, "layer_phases"], "By layer, where 0 is the embeddings:", BY_LAYER)


def _points(states: Floats, idx: list[int], spans: list[Row], settings: LayersSettings) -> Iterator[Row]:
    """A sequence's rows of `layer_points`. Each layer's plane is turned or mirrored to lie nearest the one before."""
    roles = {at: role for role in reversed(ROLES) for span in named(spans, role) for at in span["idx"]}
    previous = None
    for layer, vectors in enumerate(states[:, idx]):
        plane = PCA(2, svd_solver="full").fit_transform(vectors.astype(float))
        previous = plane = plane if previous is None else plane @ orthogonal_procrustes(plane, previous)[0]
        for at, (x, y), cluster in zip(idx, plane, _clusters(plane, settings).tolist(), strict=True):
            yield {"layer": layer, "idx": at, "x": x, "y": y, "cluster": cluster + 1, "role": roles.get(at, "other")}


def _clusters(plane: NDArray[Any], settings: LayersSettings) -> NDArray[Any]:
    distinct = len(np.unique(plane.round(6), axis=0))
    sizes = [min(settings.k, distinct)] if settings.k else range(2, min(MOST_CLUSTERS, distinct - 1) + 1) or [1]
    found = [KMeans(k, n_init=4, random_state=settings.seed).fit_predict(plane) for k in sizes]
    return np.asarray(found[0] if len(found) == 1 else max(found, key=lambda labels: silhouette_score(plane, labels)))


def _figures(states: Floats, idx: list[int], spans: list[Row]) -> Iterator[Row]:
    """A question's rows of `layer_sequences`. States are centred, or their common direction would swamp a cosine."""
    centred = states - states[:, idx].mean(1, keepdims=True)

    def means(name: str) -> list[Floats]:
        return [centred[:, span["idx"]].mean(1) for span in named(spans, name)]

    def closeness(name: str) -> NDArray[Any]:
        question = means(QUESTION)[0]
        cosines = [
            (question * m).sum(1) / (np.linalg.norm(question, axis=1) * np.linalg.norm(m, axis=1)) for m in means(name)
        ]
        return np.asarray(np.mean(cosines, axis=0)) if cosines else np.full(len(states), np.nan)

    answer = {at for span in named(spans, ANSWER) for at in span["idx"]}
    separation = np.full(len(states), np.nan)
    if answer and len(rest := [at for at in idx if at not in answer]) > 1:
        distances = np.linalg.norm(states - states[:, rest].mean(1, keepdims=True), axis=2)
        separation = distances[:, sorted(answer)].mean(1) / distances[:, rest].mean(1)
    for layer, values in enumerate(np.stack([closeness(FACT), closeness(OTHER_SENTENCE), separation], axis=1).tolist()):
        yield {"layer": layer, **dict(zip(("to_facts", "to_others", "answer_separation"), values, strict=True))}
