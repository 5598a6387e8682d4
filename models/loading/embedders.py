"""The input settings of a sentence-transformers checkpoint, which are in files that transformers does not read."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from attnwh.models.settings import MOST_TOKENS


@dataclass(frozen=True)
class Embedder:
    lower_case: bool  # whether the text is lower-cased before it is tokenized
    max_tokens: int | None  # the most tokens that sentence-transformers gives the model

    @classmethod
    def find(cls, find_file: Callable[[str], str | None], tokenizer: Any) -> "Embedder | None":
        """Read a checkpoint's settings, or return None if it is not a sentence-transformers checkpoint.

        `find_file` takes the name of one of the checkpoint's files, and returns its path or None.
        """
        path = find_file("sentence_bert_config.json")
        if not (path or find_file("modules.json")):
            return None
        saved = json.loads(Path(path).read_bytes()) if path else {}
        # Newer versions of sentence-transformers save the limit with the tokenizer.
        limit = saved.get("max_seq_length") or tokenizer.model_max_length
        return cls(bool(saved.get("do_lower_case")), int(limit) if limit <= MOST_TOKENS else None)
