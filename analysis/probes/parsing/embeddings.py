"""Word vectors for the probes: from a GloVe or word2vec text file, or from the model's own input layer."""

from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA

from attnwh.ingest.corpus.formats.input_file import InputFile
from attnwh.models.model import Model
from attnwh.support import AttnwhError, Floats

WIDTH = 100  # wider vectors are reduced to this by PCA, which keeps the probes small


def from_file(path: Path, forms: set[str]) -> dict[str, Floats]:
    """Read the vectors of these word forms from a text file. A form without one gets that of its lower-case form."""
    if not path.is_file():
        raise AttnwhError(
            f"There is no file named {str(path)!r}. Give --embeddings a text file of vectors, or `model`."
        )
    file = InputFile(path, str(path))
    wanted = forms | {form.lower() for form in forms}
    found: dict[str, Floats] = {}
    width = 0
    for number, line in file.lines():
        if not width and len(line.split()) > 2:  # a word2vec file starts with a line of two numbers, which is skipped
            width = len(line.split()) - 1
        if width and line.strip() and (line.split(maxsplit=1)[0] in wanted):
            word, *values = line.strip().rsplit(maxsplit=width)
            try:
                vector = np.array(values, np.float32)
            except ValueError:
                vector = np.empty(0, np.float32)
            if len(vector) != width or not np.isfinite(vector).all():
                raise file.error(number, f"expected a word and {width} numbers. Give a GloVe or word2vec text file.")
            found.setdefault(word, vector)
    vectors = {form: found.get(form, found.get(form.lower())) for form in forms}
    known = {form: vector for form, vector in vectors.items() if vector is not None}
    if len(known) < 2:
        raise file.error(None, "it has no vectors for this corpus's words. Give a GloVe or word2vec text file.")
    return known


def from_model(model: Model, forms: set[str]) -> dict[str, Floats]:
    """Each form's vector is the mean of the input embeddings of its tokens."""
    table = model.network.model.get_input_embeddings().weight.detach().float().cpu().numpy()
    ids = {form: [token.id for token in model.tokenizer.split(f" {form}", (0, len(form) + 1))] for form in forms}
    return {form: table[tokens].mean(0) for form, tokens in ids.items() if tokens}


class Embeddings:
    """Word vectors, centred and scaled to unit length. Rows 0 and 1 stand for ROOT and for an unknown word."""

    def __init__(self, vectors: dict[str, Floats]) -> None:
        forms = sorted(vectors)
        table = np.stack([vectors[form] for form in forms])
        table = PCA(min(WIDTH, *table.shape), svd_solver="covariance_eigh").fit_transform(table)
        table /= np.maximum(np.linalg.norm(table, axis=1, keepdims=True), 1e-9)
        self.width: int = table.shape[1] + 2
        self.table = np.concatenate([np.eye(2, self.width), np.pad(table, ((0, 0), (2, 0)))]).astype(np.float32)
        self.rows = {form: row for row, form in enumerate(forms, 2)}

    def with_root(self, forms: list[str]) -> Floats:
        return self.table[[0, *(self.rows.get(form, 1) for form in forms)]]
