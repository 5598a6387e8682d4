"""The language that a multilingual speech model is told to write in."""

import re
from collections.abc import Sequence

import torch

from attnwh.models.media.sounds import SoundReader
from attnwh.models.model import Model
from attnwh.models.network.inputs import Inputs
from attnwh.support import AttnwhError, did_you_mean, note
from attnwh.support.languages import matching
from attnwh.support.media import MediaFile

LANGUAGE_TOKEN = re.compile(r"<\|([a-z]{2,3})\|>")
ENGLISH_ONLY_TOKENS = 51_864  # Whisper's English models have a vocabulary of this size, and the others a larger one


def spoken_language(model: Model, given: str | None, clips: Sequence[MediaFile]) -> str | None:
    """Return the code of the given language, or of the checkpoint's own, or of the one that it hears in some clips.

    The result is None for a model that is not told any language.
    """
    original, network = model.tokenizer.original, model.network
    saved = network.model.generation_config
    matches = map(LANGUAGE_TOKEN.fullmatch, original.get_added_vocab())
    ids = {match[1]: original.convert_tokens_to_ids(match[0]) for match in matches if match}
    if not (ids and getattr(saved, "is_multilingual", network.config.vocab_size != ENGLISH_ONLY_TOKENS)):
        return None
    if given:
        found = matching(given, sorted(ids))
        if len(found) != 1:
            raise AttnwhError(
                f"--lang {given} is not one of this model's languages.{did_you_mean(given, ids)} "
                "Give a code such as en."
            )
        return found[0]
    own = getattr(saved, "language", None) or getattr(original, "language", None)
    if isinstance(own, str):
        note(f"The model is told that the speech is {own}, as its checkpoint says. For another language, give --lang.")
        return own.strip("<|>")
    heard = [max(ids, key=lambda code: logits[ids[code]]) for logits in (_first_logits(model, clip) for clip in clips)]
    if len(set(heard)) > 1:
        raise AttnwhError(
            f"The model hears {' and '.join(sorted(set(heard)))} among the clips, and a run has one language. "
            "Give --lang, and ingest each language separately."
        )
    note(f"The model hears {heard[0]}, and is told so for every clip. For another language, give --lang.")
    return heard[0]


def _first_logits(model: Model, clip: MediaFile) -> list[float]:
    """Return the logits of the first token that the model writes for a clip, which names the language."""
    network = model.network.intact
    assert isinstance(network.media, SoundReader)
    frames, _ = network.media.tokens(clip, 1 << 12)
    start = Inputs.of_tokens(torch.tensor([[network.model.config.decoder_start_token_id]]))
    inputs = network.with_files(
        start.with_source(Inputs.of_tokens(torch.zeros(1, len(frames), dtype=torch.long))), [[clip]]
    )
    with torch.inference_mode():
        logits: list[float] = network.forward(inputs.to(network.device)).logits[0, 0].tolist()
    return logits
