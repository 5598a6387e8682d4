"""How much the masked-language-model loss depends on each kind of token (Zhang 2019, 3.1.2)."""

from itertools import islice

import numpy as np
import torch
from torch import Tensor

from attnwh.analysis.interventions.settings import SaliencySettings
from attnwh.analysis.runs import Summary, documents, replay, summary
from attnwh.analysis.runs.means import pooled
from attnwh.models.batches import Batch
from attnwh.models.scoring import Targets, mask_tokens
from attnwh.models.tokenizer import Tokenizer
from attnwh.queries.session import Session
from attnwh.schema.result_store import storing
from attnwh.schema.results.analyses import SALIENCY
from attnwh.support import AttnwhError, progress

TARGETS = ["sep", "cls", "period or comma", "other"]
BY_LAYER = """
    SELECT layer, max(importance) FILTER (target = 'sep') AS sep,
        max(importance) FILTER (target = 'period or comma') AS period_or_comma,
        max(importance) FILTER (target = 'other') AS other
    FROM saliency WHERE run = $run GROUP BY layer ORDER BY layer"""


def saliency(session: Session, settings: SaliencySettings) -> Summary:
    run = session.folder.run(settings.run)
    model = replay.model_of(run, settings)
    if model.task != "masked":
        raise AttnwhError(f"{model.name} has no masked-language-model head. Use a pretrained encoder such as bert.")
    docs = dict(islice(documents(session, run).items(), settings.limit))

    def differentiate(batch: Batch) -> tuple[Targets, list[Tensor], list[Tensor]]:
        inputs, targets = mask_tokens(model, batch, settings.seed)
        return targets, *model.network.gradients(inputs, lambda output: targets.loss(output.logits).sum())

    with storing(session.folder, run, "saliency", settings) as part:
        rows = []
        with progress("Differentiating", len(docs), "seq") as bar:
            for batch, shard, (targets, states, weights) in replay.replayed(run, model, settings, docs, differentiate):
                for row, (seq, place) in enumerate(zip(batch.seqs, batch.places, strict=True)):
                    by_state = torch.stack([layer[row, place].norm(dim=-1) for layer in states])  # [layer, token]
                    by_weight = torch.stack([layer[row, :, place, place].abs().mean((0, 1)) for layer in weights])
                    kind = np.array([_kind(model.tokenizer, id) for id in shard[seq].token_ids])
                    masked = (targets.ids[row, place] >= 0).cpu().numpy()
                    members = (kind[:, None] == TARGETS) & ~masked[:, None] & masked.any()  # [token, target]
                    totals = torch.stack([by_state, by_weight]).float().cpu().numpy() @ members
                    rows.append((docs[seq], totals / np.maximum(1, members.sum(0)), members.any(0)))
                bar.update(len(batch.seqs))
        found = pooled(rows)
        mean, stderr, sequences = found.mean, found.stderr, found.n  # each [state or weight, layer, target]
        layer, target = np.nonzero(sequences[0])
        part.write_columns(
            SALIENCY,
            layer=np.array(list(model.network.layers))[layer],
            target=np.array(TARGETS)[target],
            sequences=sequences[0, layer, target],
            documents=found.documents[0, layer, target],
            importance=mean[0, layer, target],
            stderr=stderr[0, layer, target],
            attention_importance=mean[1, layer, target],
            attention_importance_stderr=stderr[1, layer, target],
        )
    return summary(session, run.name, [SALIENCY], "Mean norm of the gradient at a layer's input:", BY_LAYER)


def _kind(tokenizer: Tokenizer, id: int) -> str | None:
    """Say which of the TARGETS a token is. Another special token gets its own name, and so counts for none."""
    if id in tokenizer.special_ids and id != tokenizer.unknown_id:
        return tokenizer.special(id).special
    return "period or comma" if tokenizer.decode([id]).strip() in (".", ",") else "other"
