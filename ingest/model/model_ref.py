"""A model as a task carries it to a worker."""

from typing import Any

from attnwh.ingest.model import checkpoints
from attnwh.ingest.model.checkpoints import Model
from attnwh.ingest.options import ModelOptions
from attnwh.schema.heads import head_names
from attnwh.support.errors import AttnwhError


class ModelRef:
    """Here it is the loaded model. Only its name travels: a worker loads it once, and checks that it is the same."""

    def __init__(self, model: Model, options: ModelOptions) -> None:
        self._model: Model | None = model
        self._hash, self._removed = model.hash, head_names(model.adapter.removed)
        names = ("dtype", "random_init", "seed", "device", "trust_remote_code")
        self._options = ModelOptions(model.name, revision=model.revision, **{n: getattr(options, n) for n in names})

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_model": None}

    @property
    def model(self) -> Model:
        if self._model is None:
            self._model = checkpoints.load(self._options).without(self._removed)
        if self._model.hash != self._hash:
            raise AttnwhError(f"A worker found other weights at {self._model.name}. Give them all the same files.")
        return self._model
