"""A run's model and exact input again, for the analyses that need more than its attention."""

from collections.abc import Callable, Collection, Iterator

import pyarrow.parquet as pq

from attnwh.analysis.runs.settings import ReplaySettings
from attnwh.ingest.encode.align import Alignment
from attnwh.ingest.extract.pooling import pooled_states
from attnwh.models.batches import Batch, Result, in_batches
from attnwh.models.loading import checkpoints
from attnwh.models.model import Model
from attnwh.models.settings import LoadSettings, ModelSettings
from attnwh.schema import Run, tables
from attnwh.support import AttnwhError, Floats, progress

Inputs = dict[int, Alignment]
RECORDED = ("dtype", "random_init", "seed", "stack")


def model_settings(run: Run, settings: ReplaySettings) -> ModelSettings:
    """What the run recorded of its model, with where and how to load it now."""
    fixed = {name: value for name in RECORDED if (value := run.settings.get(name)) is not None}
    source = {"model": run.model, "revision": run.revision} if settings.model is None else {"model": settings.model}
    return ModelSettings(**vars(settings.only(LoadSettings)) | source | fixed)


def model_of(run: Run, settings: ReplaySettings) -> Model:
    model = checkpoints.load(model_settings(run, settings))
    if other := model.identity.difference_from(run.model_identity):
        raise AttnwhError(
            f"Run {run.name!r} was ingested with {other} than {model.name} has now. "
            "Load the model as the run did, with --model or --trust-remote-code, or ingest again with --replace."
        )
    if run.layers != model.network.anatomy.depth:
        raise AttnwhError(
            f"Run {run.name!r} numbers its layers otherwise than the model. Ingest it again with --replace."
        )
    return model.without(run.settings["mask"])


def inputs(run: Run, seqs: Collection[int]) -> Iterator[Inputs]:
    """The tokens that the model was given for these sequences, a shard at a time."""
    for shard in run.files(tables.SEQUENCES):
        sequences = pq.ParquetFile(shard)
        wanted = [seq in seqs for seq in sequences.read(["seq"])[0].to_pylist()]
        if any(wanted):
            ids, cells = sequences.read(["token_ids"]), pq.ParquetFile(run.file(tables.ALIGNMENTS, shard)).read()
            rows = cells.append_column("token_ids", ids[0]).filter(wanted).to_pylist()
            yield {row.pop("seq"): Alignment(**row) for row in rows}


def replayed(
    run: Run, model: Model, settings: ReplaySettings, seqs: Collection[int], work: Callable[[Batch], Result]
) -> Iterator[tuple[Batch, Inputs, Result]]:
    """Do `work` on these sequences, a batch at a time. It must be harmless to repeat."""
    for shard in inputs(run, seqs):
        for batch, result in in_batches(model.network, shard, settings.batch_tokens, work):
            yield batch, shard, result


def word_states(
    run: Run, model: Model, settings: ReplaySettings, seqs: Collection[int]
) -> Iterator[tuple[int, Floats]]:
    """Each sequence's hidden states as [layer, idx, width], a word's being its tokens' mean. Layer 0: embeddings."""
    if run.stack == "cross":
        raise AttnwhError(f"The words of run {run.name!r} lie in two stacks. Use --stack encoder or decoder for this.")
    with progress("Hidden states", len(seqs), "seq") as bar:
        for batch, shard, states in replayed(
            run, model, settings, seqs, lambda b: model.network.hidden_states(b.inputs)
        ):
            for row, (seq, place) in enumerate(zip(batch.seqs, batch.places, strict=True)):
                yield seq, pooled_states(shard[seq], states[:, row, place].float()).contiguous().cpu().numpy()
                bar.update()
