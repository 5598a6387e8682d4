"""Shortens a feed that is too long for the model by dropping posts that look irrelevant (Signorelli 2021, 2.4.2).

A feed is one author's posts, one to a line.
"""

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
        self.settings, self.encoding = settings, EncodeSettings(too_long="truncate", batch_tokens=batch_tokens)
        self.model = checkpoints.load(ModelSettings(settings.filter_model, **vars(loading)))
        if not self.model.classifies:
            raise AttnwhError(
                f"--filter-model {settings.filter_model} is not a classifier. "
                "Give a model that was fine-tuned to label single posts."
            )
        names = self.model.labels
        if settings.filter_keep not in names:
            raise AttnwhError(f"Give --filter-keep the label of the posts that matter, one of {', '.join(names)}.")
        self.relevant = names.index(settings.filter_keep)

    def _probabilities(self, batch: Batch) -> torch.Tensor:
        with torch.inference_mode():
            return torch.softmax(self.model.network.forward(batch.inputs).logits.float(), -1)

    def __call__(self, feed: Record) -> Record:
        """Drop the least relevant --filter-share of the posts whose predicted label is not --filter-keep."""
        lines = (Record(line, feed.origin) for line in feed.text.split("\n"))
        posts = list(annotation.annotate(lines, annotation.split_only))
        inputs = {n: encode(post, self.model, self.encoding).alignment for n, post in enumerate(posts) if not post.skip}
        irrelevant = []
        for batch, probabilities in in_batches(
            self.model.network, inputs, self.encoding.batch_tokens, self._probabilities
        ):
            rows = zip(batch.seqs, probabilities, strict=True)
            irrelevant += [(float(row[self.relevant]), n) for n, row in rows if row.argmax() != self.relevant]
        count = min(int(self.settings.filter_share * len(irrelevant)), len(inputs) - 1)  # at least one post is kept
        dropped = {n for _, n in sorted(irrelevant)[:count]}
        text = "\n".join(post.text for n, post in enumerate(posts) if n not in dropped)
        shorter = replace(feed, text=text, words=None, spans=[])
        return next(annotation.annotate([shorter], annotation.split_only))
