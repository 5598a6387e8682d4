"""Where an ingest's time goes. Once `watch` is called, each step adds its seconds to `spent`."""

import time
from collections import Counter

from attnwh.ingest.corpus.media import checking
from attnwh.ingest.extract.extractor import Extractor
from attnwh.ingest.extract.layer_groups import LayerGroups
from attnwh.ingest.shards.encoded import Encoder
from attnwh.models.media.images import ImageReader

OF_TEXT = {
    "encoding": [(Encoder, "encode")],
    "pooling and measuring": [(LayerGroups, "add"), (Extractor, "_extract_layers")],
    "writing weights": [(Extractor, "write")],
}
OF_MEDIA = {
    "checking files": [(checking, "with_checked_files")],
    "finding places": [(ImageReader, "_find_patches")],
    **OF_TEXT,
}
spent = Counter()


def watch(steps):
    for step, functions in steps.items():
        for owner, attribute in functions:
            setattr(owner, attribute, timed(step, getattr(owner, attribute)))


def timed(step, function):
    """Add a function's time to `spent`, without that of the steps within it."""

    def call(*arguments, **keywords):
        started, before = time.perf_counter(), spent.total()
        result = function(*arguments, **keywords)
        within = spent.total() - before
        spent[step] += time.perf_counter() - started - within
        return result

    return call


def shares(steps, whole):
    """Each step's time as a share of `whole` seconds."""
    return [f"{spent[step] / whole:.0%}" for step in steps]
