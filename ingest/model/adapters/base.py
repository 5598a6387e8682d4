"""What attnwh needs to know of a model's insides. A family is a subclass that says where its parts are."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cached_property, partial
from itertools import product
from typing import Any, ClassVar, Literal, Self
from unittest.mock import patch

import torch
from torch import Tensor, nn

from attnwh.ingest.model.onednn import fast_products
from attnwh.schema import Head

Inputs = Mapping[str, Tensor]
Receiver = Callable[[int, Tensor], None]  # called with a layer, from 1, and a tensor of that layer
Editor = Callable[[int, Tensor], Tensor]


class StopForward(Exception):
    """Raised in a hook to end a forward pass whose remaining layers are not needed."""


class Adapter:
    model_types: ClassVar[tuple[str, ...]] = ()
    blocks_path: ClassVar[str]  # the list of layers, within the base model
    attention_path: ClassVar[str]  # within a layer: the module that returns the weights
    weights_at: ClassVar[int] = 1  # their place in what it returns
    value_path: ClassVar[str]  # the module that gives the values
    output_path: ClassVar[str]  # the projection that takes the heads' outputs, side by side
    padding: ClassVar[Literal["right", "left", "never"]] = "right"
    loader: ClassVar[str] = "AutoModel"  # transformers' class for the model without an output head

    def __init__(self, model: Any) -> None:
        self.model = model
        self.config = model.config.get_text_config()
        self.config.use_cache = False
        self.body = model.base_model
        self.layers: int = self.config.num_hidden_layers
        self.heads: int = self.config.num_attention_heads
        self.kv_heads: int = getattr(self.config, "num_key_value_heads", None) or self.heads
        self.removed: frozenset[Head] = frozenset()
        self._stand_ins: Tensor | None = None
        if getattr(self.config, "pad_token_id", 0) is None:  # a causal classifier reads the last token that is not this
            end = getattr(self.config, "eos_token_id", None)
            self.config.pad_token_id = end[0] if isinstance(end, list) else end

    def without(self, heads: Iterable[Head], stand_ins: Tensor | None = None) -> Self:
        """The same model, unchanged, run with these heads' outputs at 0 or at `stand_ins` [layer, head, value]."""
        other = copy.copy(self)
        other.removed = self.removed.union(heads)
        if stand_ins is not None:
            other._stand_ins = stand_ins.to(self.device) * self._gates()[..., None]  # what was gone before stays at 0
        return other

    @property
    def active(self) -> list[Head]:
        every = product(range(1, self.layers + 1), range(1, self.heads + 1))
        return [head for head in every if head not in self.removed]

    def _gates(self) -> Tensor:
        gates = torch.ones(self.layers, self.heads)
        for layer, head in self.removed:
            gates[layer - 1, head - 1] = 0
        return gates.to(self.device)

    @contextmanager
    def running(self) -> Iterator[None]:
        """The context of every pass through the model: removed heads are gated, and the fast products are on."""
        gates = self._gates()[..., None].bool()

        def remove(layer: int, outputs: Tensor) -> Tensor:
            stand_in = 0 if self._stand_ins is None else self._stand_ins[layer - 1].to(outputs.dtype)
            return torch.where(gates[layer - 1], outputs, stand_in)

        with fast_products(), self.editing_heads(remove) if self.removed else nullcontext():
            yield

    def forward(self, inputs: Inputs) -> Any:
        with self.running():
            return self.model(**inputs)

    @property
    def device(self) -> torch.device:
        return torch.device(self.model.device)

    @property
    def pad_id(self) -> int:
        return max(getattr(self.config, "pad_token_id", None) or 0, 0)

    @property
    def has_types(self) -> bool:
        return getattr(self.config, "type_vocab_size", 0) > 1

    @property
    def max_tokens(self) -> int | None:
        """The longest input that the model has positions for. None if they are relative, and set no limit."""
        limit = getattr(self.config, "max_position_embeddings", None)
        table = getattr(getattr(self.body, "embeddings", None), "position_embeddings", None)
        reserved = getattr(table, "padding_idx", None)  # RoBERTa counts positions on from its padding index
        return None if not limit or limit < 0 else int(limit - (0 if reserved is None else reserved + 1))

    @cached_property
    def causal(self) -> bool:
        """Whether the model is causal. Configurations disagree on how to say so, so this runs four tokens and looks."""
        ids, ahead = torch.arange(5, 9, device=self.device)[None], []
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        self.attend(inputs, lambda layer, weights: ahead.append(bool(weights.triu(1).any())), self.layers)
        return not any(ahead)

    @property
    def blocks(self) -> nn.ModuleList:
        blocks: nn.ModuleList = self.body.get_submodule(self.blocks_path)
        return blocks

    def attend(self, inputs: Inputs, receive: Receiver, last: int | None) -> Any:
        """Give `receive` the weights [batch, head, src, dst] of layers 1 to `last`, each as it is produced.

        With no `last`, run the whole model, output head included, and return its output.
        """

        def hook(layer: int, weights: Tensor) -> None:
            receive(layer, weights)
            if layer == last:
                raise StopForward

        with torch.inference_mode(), self.running(), self.watching(hook), suppress(StopForward):
            return (self.body if last else self.model)(**inputs)

    def hidden_states(self, inputs: Inputs) -> Tensor:
        """Every layer's output, as [layer, batch, token, width]. Layer 0 is the embeddings."""
        with torch.inference_mode(), self.running():
            return torch.stack(self.body(**inputs, output_hidden_states=True).hidden_states)

    def gradients(self, inputs: Inputs, loss: Callable[[Any], Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """A loss's gradients at each layer's input [batch, token, width] and weights [batch, head, src, dst]."""
        embeddings = self.model.get_input_embeddings()
        with embeddings.register_forward_hook(lambda module, given, output: output.requires_grad_()), self.running():
            output = self.model(**inputs, output_hidden_states=True, output_attentions=True)
            found = torch.autograd.grad(loss(output), [*output.hidden_states[:-1], *output.attentions])
        return list(found[: self.layers]), list(found[self.layers :])

    def gate_gradients(self, inputs: Inputs, loss: Callable[[Any], Tensor]) -> Tensor:
        """Each sequence's loss, differentiated by a factor on each head's output: [batch, layer, head]."""
        gates = torch.ones(len(inputs["input_ids"]), self.layers, self.heads, device=self.device, requires_grad=True)

        def gate(layer: int, outputs: Tensor) -> Tensor:
            return outputs * gates[:, None, layer - 1, :, None].to(outputs.dtype)

        with self.editing_heads(gate):
            return torch.autograd.grad(loss(self.forward(inputs)).sum(), gates)[0]

    def editing_heads(self, edit: Editor) -> AbstractContextManager[None]:
        """Pass the heads' outputs [batch, token, head, value] through `edit`, before they are mixed."""

        def hook(layer: int, arguments: tuple[Tensor]) -> Tensor:
            return edit(layer, arguments[0].unflatten(-1, (self.heads, -1))).flatten(-2)

        return self.hooked(self.output_path, hook, before=True)

    @contextmanager
    def remembering(self) -> Iterator[list[Any]]:
        """Collect what each layer gives in one pass, for `recalling`."""
        outputs: list[Any] = []
        with self.hooked("", lambda layer, output: outputs.append(output)):
            yield outputs

    @contextmanager
    def recalling(self, outputs: list[Any]) -> Iterator[None]:
        """Have the lowest layers give these outputs instead of computing."""
        with ExitStack() as patches:
            for block, output in zip(self.blocks, outputs, strict=False):
                patches.enter_context(patch.object(block, "forward", lambda *_, output=output, **__: output))
            yield

    @contextmanager
    def hooked(self, path: str, hook: Callable[[int, Any], Any], *, before: bool = False) -> Iterator[None]:
        """Call `hook(layer, output)` at a module of every layer or, `before` it, `hook(layer, arguments)`."""

        def call(layer: int, module: nn.Module, *passing: Any) -> Any:
            return hook(layer, passing[-1])

        with ExitStack() as hooks:
            for layer, block in enumerate(self.blocks, 1):
                module = block.get_submodule(path)
                register = module.register_forward_pre_hook if before else module.register_forward_hook
                hooks.enter_context(register(partial(call, layer)))
            yield

    def watching(self, receive: Receiver) -> AbstractContextManager[None]:
        def hook(layer: int, output: Any) -> None:
            if (weights := self.weights_in(output)) is not None:
                receive(layer, weights)

        return self.hooked(self.attention_path, hook)

    def watching_values(self, receive: Receiver) -> AbstractContextManager[None]:
        """Give `receive` each layer's values [batch, head, token, value], before that layer's weights."""

        def hook(layer: int, output: Tensor) -> None:
            values = self.values_in(output).unflatten(-1, (self.kv_heads, -1)).transpose(1, 2)
            receive(layer, values.repeat_interleave(self.heads // self.kv_heads, dim=1))

        return self.hooked(self.value_path, hook)

    def output_weights(self, layer: int) -> Tensor:
        """Each head's slice of the output projection, as a view: [head, value, width]."""
        weight: Tensor = self.blocks[layer - 1].get_parameter(f"{self.output_path}.weight")
        return torch.unflatten(weight.T, 0, (self.heads, -1))

    def values_in(self, output: Tensor) -> Tensor:
        return output

    def weights_in(self, output: Any) -> Tensor | None:
        weights: Tensor = output[self.weights_at]
        return weights
