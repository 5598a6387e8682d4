"""A file that names removed heads: `{"removed": ["8-10", "9-1"]}`."""

import json
from pathlib import Path

from attnwh.schema.heads import Head, head_name, head_names
from attnwh.support import AttnwhError


def read(path: Path) -> str:
    """A mask's heads as --heads would name them, in order."""
    try:
        removed = json.loads(path.read_bytes())["removed"]
        heads = {(int(layer), int(head)) for layer, head in (name.split("-") for name in removed)}
        return head_names(sorted(heads))
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise AttnwhError(
            f'--mask {path} cannot be read. It must hold JSON like {{"removed": ["8-10", "9-1"]}}.'
        ) from None


def write(path: Path, heads: list[Head], model: str) -> None:
    content = {"model": model, "removed": list(map(head_name, heads))}
    path.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")
