"""A reference to a loaded model that can be sent to a worker."""

from dataclasses import replace
from typing import Any

from attnwh.models.loading import checkpoints
from attnwh.models.model import Model
from attnwh.models.settings import ModelSettings
from attnwh.schema.heads import head_names
from attnwh.support import AttnwhError


class ModelRef:
    """Pickling this keeps only the model's name. A worker loads the model once, and checks that it is the same."""

    def __init__(self, model: Model, settings: ModelSettings) -> None:
        self._model: Model | None = model
        self._identity, self._removed = model.identity, head_names(model.network.removed)
        self._modality = model.modality
        self._settings = replace(settings, model=model.name, revision=model.revision, tokenizer=None)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_model": None}

    @property
    def model(self) -> Model:
        if self._model is None:
            self._model = checkpoints.load(self._settings, self._modality).without(self._removed)
        if other := self._model.identity.difference_from(self._identity.columns):
            raise AttnwhError(f"A worker found {other} at {self._model.name}. Give all workers the same model files.")
        return self._model
