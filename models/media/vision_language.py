"""Giving pictures to a language model. Its processor replaces a placeholder in the text with a token for each patch."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from attnwh.models.media import pixels
from attnwh.models.media.images import SAMPLE_SIZE, ImageReader
from attnwh.models.media.reader import Files
from attnwh.models.network.anatomy import nearly_equal
from attnwh.models.network.inputs import IDS, MASK, Inputs

REPLACEMENTS = "text_replacement_offsets"
OTHER_SIZE = (40, 130)  # unlike SAMPLE_SIZE, it is upright


class VisionLanguageReader(ImageReader):
    def __init__(self, model: Any, processor: Any, options: Mapping[str, Any]) -> None:
        super().__init__(model, model.base_model, processor, options)
        self.placeholder: str = processor.image_token  # where a text has a picture
        self.patch_id: int = model.config.image_token_id
        self._marks: list[str] = []  # the processor's tensors that have a 1 for each patch, and a 0 for other tokens

    def process(self, pictures: Sequence[Sequence[Image.Image]]) -> Mapping[str, Any]:
        return self._process([" ".join([self.placeholder] * len(each)) for each in pictures], pictures)

    def _process(self, texts: list[str], pictures: Sequence[Sequence[Image.Image]]) -> dict[str, Any]:
        processed = self.processor(
            text=texts,
            images=[list(each) for each in pictures],
            add_special_tokens=False,
            padding=len(texts) > 1,
            return_text_replacement_offsets=True,
            return_tensors="pt",
            **copy.deepcopy(dict(self.options)),  # a processor may change them
        )
        return dict(processed)

    def _text_of(self, processed: Mapping[str, Any]) -> str:
        return str(processed[REPLACEMENTS][0][0]["replacement"])

    def _states_of_picture(self, tensors: Mapping[str, Tensor]) -> Tensor:
        states: Tensor = self.body(**tensors, use_cache=False)[0][0]
        return states[(tensors[IDS][0] == self.patch_id).to(states.device)]

    def sample(self) -> Inputs:
        """Make the inputs for a picture between two words, and check that attnwh builds them as the processor does."""
        text = f"a{self.placeholder}b"
        tensors = self.for_model(self._process([text], [[pixels.ramp(SAMPLE_SIZE, 0)]]))
        ids = tensors[IDS]
        expanded = text.replace(self.placeholder, self.sample_patches.text)
        if self.processor.tokenizer(expanded, add_special_tokens=False)[IDS] != ids[0].tolist():
            raise ValueError("its processor adds tokens of its own to the text")
        self._marks = [name for name, each in tensors.items() if each.shape == ids.shape and name not in (IDS, MASK)]
        if not all(torch.equal(tensors[name].bool(), ids == self.patch_id) for name in self._marks):
            raise ValueError("its processor gives the tokens types that attnwh does not know")
        return self._with_tensors(Inputs.of_tokens(ids), tensors)

    def attach(self, inputs: Inputs, files: Sequence[Files]) -> Inputs:
        return self._with_tensors(inputs, self._read(files)) if any(files) else inputs

    def _with_tensors(self, inputs: Inputs, tensors: Mapping[str, Tensor]) -> Inputs:
        media = {name: tensor for name, tensor in tensors.items() if name not in (IDS, MASK, *self._marks)}
        is_patch = ((inputs.tokens == self.patch_id) & inputs.present).long()
        return inputs.with_media(media, marks=dict.fromkeys(self._marks, is_patch))

    def last_seen(self, ids: Sequence[int]) -> list[int]:
        """Return the last token that each token sees, in a model whose patches see the rest of their picture."""
        last = list(range(len(ids)))
        for at in reversed(range(len(ids) - 1)):
            if ids[at] == ids[at + 1] == self.patch_id:
                last[at] = last[at + 1]
        return last

    def may_batch(self, files: Files, other: Files) -> bool:
        if not (files and other):
            return not (files or other)
        return self._have_same_shapes(files, other) or self._mixes_sizes

    @cached_property
    def _mixes_sizes(self) -> bool:
        """Whether pictures of different sizes, and different numbers of them, give the same tokens in one batch."""
        first, second = pixels.ramp(SAMPLE_SIZE, 0), pixels.ramp(OTHER_SIZE, 1)
        rows = [[first], [second, first]]

        def states(pictures: list[list[Image.Image]]) -> Tensor:
            tensors = self.for_model(self.process(pictures))
            found: Tensor = self.body(**tensors, use_cache=False)[0]
            return found[(tensors[IDS] == self.patch_id).to(found.device)]

        with suppress(Exception), torch.no_grad(), self.skipper.skipping():  # a processor may refuse such a batch
            return nearly_equal(torch.cat([states([row]) for row in rows]), states(rows))
        return False

    @contextmanager
    def reusing_features(self, inputs: Inputs) -> Iterator[None]:
        """Run the vision encoder only in the first pass over these inputs. No edit can change what it gives."""
        compute = getattr(self.body, "get_image_features", None)
        if compute is None:
            yield
            return

        def cached(*arguments: Any, **keywords: Any) -> Any:
            if not inputs.image_features:
                with torch.inference_mode(False), torch.no_grad():  # a later pass may need gradients
                    inputs.image_features.append(compute(*arguments, **keywords))
            return inputs.image_features[0]

        self.body.get_image_features = cached
        try:
            yield
        finally:
            del self.body.get_image_features
