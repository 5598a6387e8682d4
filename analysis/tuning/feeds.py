"""Shortening a feed that is longer than the model, by dropping posts that look irrelevant (Signorelli 2021, 2.4.2)."""

from dataclasses import replace

import torch

from attnwh.analysis.tuning.settings import FilterSettings
from attnwh.ingest.corpus import Record, annotation
from attnwh.ingest.encode.encoding import encode
from attnwh.ingest.encode.settings import EncodeSettings
from attnwh.models.batches import Batch, in_batches
from attnwh.models.loading import checkpoints
from attnwh.models.settings import LoadSettings, ModelSettings
from attnwh.support import AttnwhError


class PostFilter:
    def __init__(self, settings: FilterSettings, loading: LoadSettings, batch_tokens: int | None) -> None:
        self.settings, self.feeding = settings, EncodeSettings(too_long="truncate", batch_tokens=batch_tokens)
        self.model = checkpoints.load(ModelSettings(settings.filter_model, **vars(loading)))
        if not self.model.classifies:
            raise AttnwhError(f"--filter-model {settings.filter_model} is not a classifier. Give one that is.")
        names = self.model.labels
        if settings.filter_keep not in names:
            raise AttnwhError(f"Give --filter-keep the label of the posts that matter, one of {', '.join(names)}.")
        self.relevant = names.index(settings.filter_keep)

    def _chances(self, batch: Batch) -> torch.Tensor:
        with torch.inference_mode():
            return torch.softmax(self.model.network.forward(batch.inputs).logits.float(), -1)

    def __call__(self, feed: Record) -> Record:
        """A feed without the least relevant of its lines, among those that the classifier gives another label."""
        posts = list(
            annotation.annotate((Record(line, feed.origin) for line in feed.text.split("\n")), annotation.split_only)
        )
        inputs = {n: encode(post, self.model, self.feeding).alignment for n, post in enumerate(posts) if not post.skip}
        irrelevant = []
        for batch, chances in in_batches(self.model.network, inputs, self.feeding.batch_tokens, self._chances):
            rows = zip(batch.seqs, chances, strict=True)
            irrelevant += [(float(row[self.relevant]), n) for n, row in rows if row.argmax() != self.relevant]
        dropped = {
            n for _, n in sorted(irrelevant)[: min(int(self.settings.filter_share * len(irrelevant)), len(inputs) - 1)]
        }
        shorter = replace(
            feed, text="\n".join(p.text for n, p in enumerate(posts) if n not in dropped), words=None, spans=[]
        )
        return next(annotation.annotate([shorter], annotation.split_only))
