"""The figures about images and sound: where heads point, how far they look, and how well they keep time."""

from attnwh.analysis.figures.drawing import marks
from attnwh.analysis.figures.gallery.definition import Definition
from attnwh.analysis.figures.gallery.prompts import PANEL
from attnwh.queries.needs.declared import RunNeed

PATCHES_OR_FRAMES = RunNeed(
    "a run of images or sound",
    "runs.modality = 'text' OR (runs.modality = 'audio' AND runs.stack = 'decoder')",
    "'Run ' || runs.run || ' has no patches or frames to point at.'",
)

MEDIA = [
    Definition(
        "pointing",
        "Pointing at a region",
        "Zhang et al. 2016",
        "How often the patch or frame that a span attends to most lies in the region.",
        f"""
        SELECT run, layer, head, {PANEL}, accuracy AS value, stderr, baseline AS uniform, sequences
        FROM pointing($run, $src_span, $dst_span)
        WHERE baseline < 1""",
        marks.dots("Share of the sequences", ".0%", "a guess"),
        "It needs pictures or sounds with marked regions, such as COCO's objects, and a span that attends to them.",
        needs=(PATCHES_OR_FRAMES,),
        metric="pointing:{src_span}:{dst_span}",
    ),
    Definition(
        "patch-distance",
        "Distance attended over in the picture",
        "Dosovitskiy et al. 2021, section 4.5",
        "How far a patch is from the patches that it attends to. A local head has a small distance.",
        """
        SELECT run, layer, head, distance AS value, stderr, uniform, sequences
        FROM patch_distance
        WHERE run IN $runs""",
        marks.dots("Share of the picture's diagonal", ".0%"),
        "It needs a run of images that keeps the rows of its patches.",
        metric="patch_distance",
    ),
    Definition(
        "timing",
        "Following the words in time",
        "for finding a speech model's alignment heads",
        "How often the frame that a word attends to most lies within 0.1 s of that word.",
        """
        SELECT run, layer, head, accuracy AS value, stderr, baseline AS uniform, n AS words
        FROM timing_probe
        WHERE run IN $runs""",
        marks.dots("Share of the words", ".0%", "a guess"),
        "It needs a speech model's cross-attention, and a TextGrid with the words' times beside each sound file.",
        metric="timing",
    ),
]
