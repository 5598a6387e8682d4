"""How similar every two heads of a run are, and a two-dimensional map of the heads (Signorelli 2021, 6.1)."""

import copy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import torch
from numpy.typing import NDArray
from sklearn.manifold import MDS

from attnwh.analysis.heads import divergence
from attnwh.analysis.heads.settings import SimilaritySettings
from attnwh.analysis.runs import Means, Summary, documents, summary, weights
from attnwh.queries.needs import left_out
from attnwh.queries.session import Session
from attnwh.schema import Head, Run
from attnwh.schema.analysis_results import HEAD_MAP, HEAD_SIMILARITY, LAYER_CLUSTERING
from attnwh.schema.result_store import storing
from attnwh.schema.tables import SEQUENCES
from attnwh.support import AttnwhError, Floats, progress
from attnwh.support.devices import choose_device
from attnwh.support.executor import Advance, executing

BY_LAYER = "SELECT layer, jsd, clustering_index FROM layer_clustering WHERE run = $run ORDER BY layer"


def similarity(session: Session, settings: SimilaritySettings) -> Summary:
    run = session.folder.run(settings.run)
    left_out.require_for(session, run.name, HEAD_SIMILARITY)
    heads = weights.whole_heads(session, run.name)
    if len(heads) < 3:
        raise AttnwhError(
            f"Run {run.name!r} has {len(heads)} heads, but a map of heads needs three. Ingest more --heads."
        )
    with storing(session.folder, run, "similarity", settings) as part:
        means = Means(documents(session, run))
        shards = ((path, pq.ParquetFile(path).read(["seq"])[0].to_pylist()) for path in run.files(SEQUENCES))
        tasks = ((path, means.part(seqs)) for path, seqs in shards)
        query = "SELECT internal.rounding_error(settings) AS error FROM runs WHERE run = ?"
        error = session.rows(query, [run.name])[0]["error"]
        compare = partial(_compare_shard, run, heads, weights.has_sinks(session, run), error, settings.device)
        with progress("Comparing", run.sequences, "seq") as bar, executing(settings) as execute:
            for of_shard in execute(compare, tasks, bar.update):
                means.merge(of_shard)
        estimates = means.result()
        (jsd, cosine), (jsd_stderr, cosine_stderr) = estimates.mean, estimates.stderr
        layer, head = np.array(heads).T
        g, h = np.nonzero(~np.eye(len(heads), dtype=bool))  # every ordered pair of two different heads
        pairs = {"layer": layer[g], "head": head[g], "other_layer": layer[h], "other_head": head[h]}
        columns = {"jsd": jsd, "jsd_stderr": jsd_stderr, "cosine": cosine, "cosine_stderr": cosine_stderr}
        columns = {name: square[g, h] for name, square in columns.items()}
        part.write_columns(
            HEAD_SIMILARITY, **pairs, **columns, sequences=run.sequences, documents=estimates.documents.flat[0]
        )
        points, stress = _map_heads(jsd, settings.seed)
        part.write_columns(HEAD_MAP, layer=layer, head=head, x=points[:, 0], y=points[:, 1], stress=stress)
        # The mean JSD within each layer that has at least two heads.
        layers = np.unique(layer[g][layer[g] == layer[h]])
        within = np.array([jsd[g, h][(layer[g] == at) & (layer[h] == at)].mean() for at in layers])
        if len(layers):
            part.write_columns(LAYER_CLUSTERING, layer=layers, jsd=within, clustering_index=within.mean())
    title = f"The map's stress is {stress:.3f}. Mean JSD between two heads of a layer, in bits:"
    return summary(session, run.name, [HEAD_SIMILARITY, HEAD_MAP, LAYER_CLUSTERING], title, BY_LAYER)


def _compare_shard(
    run: Run, heads: list[Head], sinks: bool, error: float, device_name: str, task: tuple[Path, Means], advance: Advance
) -> Means:
    """Add one shard's sequences to an accumulator. This may run in a worker."""
    shard, means = task
    device = choose_device(device_name)
    means = copy.deepcopy(means)  # the original must stay empty, in case the task is retried
    for seq, n, cells in weights.cells(run, heads, [shard]):
        distributions = weights.with_sink_cells(cells, n, run.causal) if sinks else cells
        means.add(seq, [divergence.all_pairs(distributions, n, device), _cosines(cells, error, device)])
        advance(1)
    return means


def _cosines(cells: Floats, error: float, device: torch.device) -> NDArray[Any]:
    """The cosine between every two heads' flattened matrices.

    It is NaN for a head whose weights are no larger than their rounding `error`, as when a learned sink takes them all.
    """
    matrices = torch.from_numpy(cells).to(device)
    norms = matrices.norm(dim=1, keepdim=True)
    directions = matrices / torch.where(norms > error * cells.shape[1] ** 0.5, norms, torch.nan)
    return (directions @ directions.T).clamp(max=1).cpu().numpy()


def _map_heads(jsd: NDArray[Any], seed: int) -> tuple[NDArray[Any], float]:
    """Place the heads in a plane by metric MDS. Also returns Kruskal's stress, which is 0 for a perfect map."""
    if not jsd.any():
        return np.zeros((len(jsd), 2)), 0.0
    scaling = MDS(2, metric="precomputed", init="random", n_init=4, random_state=seed, normalized_stress=True)
    return scaling.fit_transform((jsd + jsd.T) / 2), float(scaling.stress_)
