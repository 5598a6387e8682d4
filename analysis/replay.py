"""A run's model and exact input again, for the analyses that need more than its attention."""

from collections.abc import Collection, Iterator

import pyarrow.parquet as pq

from attnwh.analysis.options import ReplayOptions
from attnwh.ingest import models
from attnwh.ingest.align import Alignment
from attnwh.ingest.batches import Batch, batches
from attnwh.ingest.models import Model
from attnwh.ingest.options import ModelOptions
from attnwh.ingest.pooling import Floats, Pooling
from attnwh.schema import tables
from attnwh.schema.errors import AttnwhError
from attnwh.schema.folder import Run

Inputs = dict[int, Alignment]


def model_of(run: Run, options: ReplayOptions) -> Model:
    recorded = {name: run.settings[name] for name in ("dtype", "random_init", "seed")}
    source = {"model": run.model, "revision": run.revision} if options.model is None else {"model": options.model}
    model = models.load(
        ModelOptions(**source, **recorded, device=options.device, trust_remote_code=options.trust_remote_code)
    )
    if model.hash != run.model_hash:
        raise AttnwhError(
            f"The weights of {model.name} are not those that run {run.name!r} was ingested with. "
            "Give --model the original, or ingest again with --replace."
        )
    return model.without(run.settings["mask"])


def inputs(run: Run, seqs: Collection[int] | None = None) -> Iterator[Inputs]:
    """A shard at a time."""
    for sequences, alignments in zip(run.files(tables.SEQUENCES), run.files(tables.ALIGNMENTS), strict=True):
        ids = pq.ParquetFile(sequences).read(["token_ids"]).to_pylist()
        rows = (own | cells for own, cells in zip(ids, pq.ParquetFile(alignments).read().to_pylist(), strict=True))
        found = {row.pop("seq"): Alignment(**row) for row in rows if seqs is None or row["seq"] in seqs}
        if found:
            yield found


def replayed(
    run: Run, model: Model, options: ReplayOptions, seqs: Collection[int] | None = None
) -> Iterator[tuple[Batch, Inputs]]:
    for shard in inputs(run, seqs):
        for batch in batches(model.adapter, shard, options.batch_tokens):
            yield batch, shard


def word_states(
    run: Run, model: Model, options: ReplayOptions, seqs: Collection[int] | None = None
) -> Iterator[tuple[int, Floats]]:
    """Each sequence's hidden states as [layer, idx, width], a word's being its tokens' mean. Layer 0: embeddings."""
    for batch, shard in replayed(run, model, options, seqs):
        states = model.adapter.hidden_states(batch.inputs)
        for row, (seq, place) in enumerate(zip(batch.seqs, batch.places, strict=True)):
            yield seq, Pooling(shard[seq]).states(states[:, row, place].float().cpu().numpy())
