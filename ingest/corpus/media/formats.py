"""The corpus formats that are made of pictures or sounds: their own files, and COCO's file of instances.

Each gives rows, as a table with a field `image` or `audio` would.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from attnwh.ingest.corpus import ReadSettings
from attnwh.ingest.corpus.formats.input_file import InputFile
from attnwh.ingest.corpus.formats.json_values import is_json, json_values
from attnwh.ingest.corpus.formats.tables import fields
from attnwh.ingest.corpus.media.regions import IN_PIXELS
from attnwh.support import first_line
from attnwh.support.media import MediaFile, Modality

OBJECT, CROWD = "object", "crowd"
COCO_KEYS = re.compile(r'(?<!\\)"(?:images|annotations|categories|licenses)"\s*:\s*\[\s*\{')
COCO_FIELDS = re.compile(r'(?<!\\)"(?:file_name|image_id|supercategory)"\s*:')


def file_rows(modality: Modality, file: InputFile, settings: ReadSettings) -> Iterator[fields.Row]:
    """Give one row for a picture or a sound. If the corpus has several folders, the file's own names its label."""
    name = file.document or file.path.name
    given = MediaFile(modality, str(file.path.absolute()), name)
    yield file.name, {modality: given, "id": name, "label": PurePosixPath(name).parent.name or None}


def is_coco(file: InputFile) -> bool:
    start = "".join(file.first_lines)
    is_one_object = file.suffix == ".json" and is_json(file) and start.lstrip().startswith("{")
    return is_one_object and bool(COCO_KEYS.search(start) and COCO_FIELDS.search(start))


def coco_rows(file: InputFile, settings: ReadSettings) -> Iterator[fields.Row]:
    """Give a row for each image. Its objects are spans, labelled with their categories. A crowd has only its box."""
    folder, spans = settings.media_dir or _folder_of_images(file.path), defaultdict(list)
    try:
        categories = {str(each["id"]): each["name"] for _, each in json_values(file, under="categories")}
        for _, annotation in json_values(file, under="annotations"):
            spans[str(annotation["image_id"])].append(_span(annotation, categories, settings.regions))
        for number, (_, image) in enumerate(json_values(file, under="images"), 1):
            given = MediaFile("image", str((folder / image["file_name"]).absolute()), image["file_name"])
            row = {"id": image["id"]} | {
                side: int(float(image[side])) for side in ("width", "height") if image.get(side)
            }
            yield f"{file.name}, item {number}", row | {"image": given, "spans": spans[str(image["id"])]}
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        raise file.error(
            None,
            f"this is not COCO's file of instances ({problem}). It needs images, annotations and categories. "
            "For a file of captions, make a table with the fields image and text.",
        ) from None


def _span(annotation: dict[str, Any], categories: dict[str, str], shape: str) -> dict[str, Any]:
    x, y, width, height = map(float, annotation["bbox"])  # some tools write numbers as text
    label = categories[str(annotation["category_id"])]
    span = {"name": OBJECT, "label": label, "box": [x, y, x + width, y + height], IN_PIXELS: True}
    if int(annotation.get("iscrowd") or 0):
        return span | {"name": CROWD}
    if shape == "box":
        return span
    outlines = annotation.get("segmentation")
    if not (isinstance(outlines, list) and outlines):
        raise ValueError(f"annotation {annotation.get('id')} has no polygon, which --regions polygon needs")
    return span | {"polygon": [each for each in outlines if len(each) >= 6]}  # a few of COCO's pieces are just a line


def _folder_of_images(path: Path) -> Path:
    """COCO keeps the images of annotations/instances_val2017.json in val2017/. Others keep them in images/."""
    parent, split = path.absolute().parent, path.name.partition(".")[0].rpartition("_")[2]
    usual = [parent.parent / split, parent.parent / "images" / split] if parent.name == "annotations" else []
    return next((folder for folder in [*usual, parent / "images"] if folder.is_dir()), parent)
