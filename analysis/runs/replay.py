"""A run's model and exact input again, for the analyses that need more than its attention."""

from collections.abc import Collection, Iterator

import pyarrow.parquet as pq

from attnwh.analysis.options import ReplayOptions
from attnwh.ingest.encode.align import Alignment
from attnwh.ingest.encode.batches import Batch, batches
from attnwh.ingest.extract.pooling import Floats, Pooling
from attnwh.ingest.model import checkpoints
from attnwh.ingest.model.checkpoints import Model
from attnwh.ingest.options import ModelOptions
from attnwh.schema import tables
from attnwh.schema.folder import Run
from attnwh.support.errors import AttnwhError

Inputs = dict[int, Alignment]


def model_options(run: Run, options: ReplayOptions) -> ModelOptions:
    recorded = {name: run.settings[name] for name in ("dtype", "random_init", "seed")}
    given = {name: getattr(options, name) for name in ("tokenizer", "device", "trust_remote_code")}
    source = {"model": run.model, "revision": run.revision} if options.model is None else {"model": options.model}
    return ModelOptions(**source, **recorded, **given)


def model_of(run: Run, options: ReplayOptions) -> Model:
    model = checkpoints.load(model_options(run, options))
    if model.hash != run.model_hash:
        raise AttnwhError(
            f"The weights of {model.name} are not those that run {run.name!r} was ingested with. "
            "Give --model the original, or ingest again with --replace."
        )
    return model.without(run.settings["mask"])


def inputs(run: Run, seqs: Collection[int] | None = None) -> Iterator[Inputs]:
    """A shard at a time."""
    for shard in run.files(tables.SEQUENCES):
        sequences = pq.ParquetFile(shard)
        wanted = [seqs is None or seq in seqs for seq in sequences.read(["seq"])[0].to_pylist()]
        if any(wanted):
            ids, cells = sequences.read(["token_ids"]), pq.ParquetFile(run.file(tables.ALIGNMENTS, shard)).read()
            rows = cells.append_column("token_ids", ids[0]).filter(wanted).to_pylist()
            yield {row.pop("seq"): Alignment(**row) for row in rows}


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
