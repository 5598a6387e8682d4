"""What a sentence-transformers checkpoint says of its input, in files that transformers does not read."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from attnwh.models.settings import MOST_TOKENS


@dataclass(frozen=True)
class Embedder:
    lower_case: bool  # whether the text is lower-cased before the tokenizer gets it
    max_tokens: int | None  # how many tokens it reads

    @classmethod
    def find(cls, file: Callable[[str], str | None], tokenizer: Any) -> "Embedder | None":
        """None for any other checkpoint. `file` gives the path of one of its files, if it has that."""
        path = file("sentence_bert_config.json")
        if not (path or file("modules.json")):
            return None
        saved = json.loads(Path(path).read_bytes()) if path else {}
        limit = saved.get("max_seq_length") or tokenizer.model_max_length  # where newer versions save it
        return cls(bool(saved.get("do_lower_case")), int(limit) if limit <= MOST_TOKENS else None)
