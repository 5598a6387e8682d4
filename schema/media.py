"""The tables that only a run of images or sound has, and the columns that say where in a file something lies."""

from attnwh.schema.table import FILE, HEAD, SEQ, Column, Table


def place_columns(of_picture: str, of_sound: str) -> tuple[Column, ...]:
    """Declare a box and a stretch of time, given what each belongs to."""
    edges = {"x0": "left", "y0": "top", "x1": "right", "y1": "bottom"}
    return (
        *(
            Column(name, "DOUBLE", f"The {edge} edge of {of_picture}, in pixels of the upright file.")
            for name, edge in edges.items()
        ),
        Column("t0", "DOUBLE", f"When {of_sound} starts, in seconds."),
        Column("t1", "DOUBLE", f"When {of_sound} ends, in seconds."),
    )


MEDIA = Table(
    "media",
    "The pictures and sounds that the model was given. One row per run, sequence and file.",
    (
        SEQ,
        Column("file", "INTEGER", "The file's number in its sequence, from 0."),
        Column("modality", "VARCHAR", "Whether it is an `image` or `audio`."),
        Column("name", "VARCHAR", "The file's name. NULL if the corpus has only its bytes."),
        Column("hash", "VARCHAR", "The SHA-256 of the file."),
        Column("width", "INTEGER", "The upright picture's width in pixels."),
        Column("height", "INTEGER", "The upright picture's height in pixels."),
        Column("seconds", "DOUBLE", "The length of the whole sound, also if the model heard only its start."),
        Column("preview", "VARCHAR", "A small copy of the picture, or a drawing of the sound's wave, as a data URL."),
    ),
)

# No relation reads this table, so its paths and its large values stay out of exports and pages.
MEDIA_SOURCES = Table(
    "media_sources",
    "Where each file is found when the model is run again. One row per run, sequence and file.",
    (
        SEQ,
        FILE,
        Column("path", "VARCHAR", "The file's absolute path."),
        Column("content", "BLOB", "The file's bytes, if the corpus had them in place of a path."),
    ),
)

PATCH_DISTANCE_SEQUENCES = Table(
    "patch_distance_sequences",
    "How far a head's patches look in single pictures, from the unrounded weights. `patch_distance` averages it. "
    "One row per run, head and sequence.",
    (
        HEAD,
        SEQ,
        Column(
            "distance",
            "FLOAT",
            "The mean over patches of the distance to the patches that they attend to, as a share of the picture's "
            "diagonal. It is weighted by the attention among that picture's patches.",
        ),
        Column("uniform", "FLOAT", "The same for a head that attends evenly to the patches that it may see."),
    ),
    layered=True,
    needs=("rows_of_patches", "placed_patches"),
)
