"""A model with the tap in it: running it, reading its attention, and running it with some of that changed."""

import copy
import inspect
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from itertools import count
from typing import Any, Self

import torch
from torch import Tensor

from attnwh.models.network import batching, lengths
from attnwh.models.network.anatomy import Anatomy, Inputs, examine, tapping
from attnwh.models.network.onednn import fast_products
from attnwh.models.network.swap import Swap
from attnwh.models.tap.passes import Attention, AttentionCallback, AttentionPart, Editor, Pass, StopForward
from attnwh.schema.heads import Head, head_name, parse_heads
from attnwh.support import AttnwhError, Doubles


class Network:
    stack = "encoder"  # or all of a model that has one stack. See decoder.py for the others

    def __init__(self, model: Any, *, given_types: bool = False) -> None:
        """`given_types` says whether the model's tokenizer gives token types."""
        self._given_types = given_types
        self.model = model
        self.body = self._body()
        # FSMT's encoder and decoder have no configuration of their own.
        self.config = getattr(self.body, "config", model.config).get_text_config()
        self.device = torch.device(model.device if model.device.type != "meta" else "cpu")
        _settle(model, self.config)
        self.rescaling = lengths.Rescaling.of(self.config)
        self.anatomy = self._examined()
        self.layers = self.anatomy.layers
        self.causal = all(layer.visibility.causal for layer in self.layers.values())
        self.removed: frozenset[Head] = frozenset()
        self.skipped = 0  # how many of the lowest layers will not run
        self._edits: tuple[tuple[AttentionPart, Editor], ...] = ()
        self.padding = self._padding()

    def _body(self) -> Any:
        return self.model.get_encoder() if self.model.config.is_encoder_decoder else self.model.base_model

    def _examined(self) -> Anatomy:
        return examine(self.model, self.body, self.config, self.device, self.ready)

    def _padding(self) -> batching.Padding:
        """Where padding can go without a token noticing. Not every model that has a mask ignores what it hides."""
        padding: batching.Padding = "right" if self.causal or self.anatomy.on_interface else "never"
        if getattr(self.config, "summary_type", None) == "last":  # XLNet, whose classifier reads the last position
            padding = "left"
        if getattr(self.model, "is_loaded_in_8bit", False):  # it picks its outliers over the whole batch
            padding = "alone"
        if getattr(self.config, "moe_eval_capacity_token_fraction", 1) < 1:
            # NLLB-MoE then limits how many tokens an expert takes, and counts them over the whole batch.
            padding = "alone"

        def states(inputs: Inputs) -> Tensor:
            found: Tensor = self.run_body(inputs)[0]
            return found

        if padding == "right" and not (self.causal or self.decodes) and batching.sees_padding(states, self.device):
            padding = "never"
        padding = batching.checked(states, padding, self.pad_id, self.device)
        if self._pools:
            padding = batching.checked(lambda inputs: self.forward(inputs).logits, padding, self.pad_id, self.device)
        return padding

    def may_batch(self, length: int, other: int) -> bool:
        """Whether sequences of these lengths give in one batch what each gives alone."""
        if self.padding == "alone" or (self.padding == "never" and length != other):
            return False
        return self.rescaling is None or self.rescaling.same_frequencies(length, other)

    @property
    def _pools(self) -> bool:
        """Whether it is a classifier with one stack, whose head makes one output of a sequence's states."""
        classifies = type(self.model).__name__.endswith("ForSequenceClassification")
        return classifies and not self.model.config.is_encoder_decoder

    @property
    def lacks_pad_token(self) -> bool:
        """Whether it is a classifier that has no token by which to tell padding."""
        pad = getattr(self.config, "pad_token_id", None)
        return self._pools and (pad is None or not 0 <= pad < self.config.vocab_size)

    def _calls(self, layer: int) -> list[int]:
        """The calls of the attention function that a layer makes."""
        return [layer] * self.layers[layer].calls

    def ready(self, inputs: Inputs) -> Inputs:
        """The inputs with what no edit can change, so that passes over them need not compute it again."""
        return inputs

    _for_body = _for_model = _for_generating = ready

    @property
    def decodes(self) -> bool:
        """Whether it is the decoder of an encoder-decoder."""
        return self.stack != "encoder"

    @property
    def active(self) -> list[Head]:
        every = ((number, head + 1) for number, layer in self.layers.items() for head in range(layer.heads))
        return [head for head in every if head not in self.removed]

    @property
    def heads(self) -> int:
        """How many heads the widest layer has."""
        return max(layer.heads for layer in self.layers.values())

    def named(self, text: str, flag: str = "--heads") -> list[Head]:
        """The heads that a text such as `8-10,9-1` names. A number alone is that head of each layer that has it."""
        named = parse_heads(text, self.anatomy.depth, self.heads, flag)
        absent = {(layer, head) for layer, head in named if layer not in self.layers or head > self.layers[layer].heads}
        if wrong := [name for name in map(head_name, absent) if name in text.replace(" ", "").split(",")]:
            attending = ", ".join(map(str, self.layers))
            raise AttnwhError(f"{flag} {text}: there is no head {min(wrong)}. The layers that attend are {attending}.")
        return [head for head in named if head not in absent]

    def require_own_values(self, needer: str) -> None:
        if any(layer.calls > 1 for layer in self.layers.values()):
            raise AttnwhError(
                f"A {self.config.model_type} model's heads have two sets of values, and {needer} needs one."
            )

    @property
    def pad_id(self) -> int:
        return 0 if self.lacks_pad_token else max(getattr(self.config, "pad_token_id", None) or 0, 0)

    @property
    def has_types(self) -> bool:
        """Whether its input has token types. To most models, types that are all 0 are the same as none."""
        has_table = getattr(self.config, "type_vocab_size", 0) > 1 or self.config.model_type == "xlnet"
        return has_table or self.embeds_types_as_tokens

    @cached_property
    def embeds_types_as_tokens(self) -> bool:
        """Whether it is given types, and like GPT-2 has no table for them, so that even a type of 0 counts."""
        takes_types = "token_type_ids" in inspect.signature(self.model.forward).parameters
        return self._given_types and takes_types and self.causal and not hasattr(self.config, "type_vocab_size")

    @property
    def max_tokens(self) -> int | None:
        """The longest input that the model has positions for. None if they are relative, and set no limit."""
        limit = lengths.longest_input(self.config, stretched=not self.model.is_custom_code())
        table = getattr(getattr(self.body, "embeddings", None), "position_embeddings", None)
        reserved = getattr(table, "padding_idx", None)  # RoBERTa counts positions on from its padding index
        return None if limit is None else int(limit - (0 if reserved is None else reserved + 1))

    def require_reach(self, part: AttentionPart) -> None:
        if part in ("query", "key") and not self.anatomy.on_interface:
            raise AttnwhError(
                f"A {self.config.model_type} model keeps its {part} out of reach. Choose output, value or pattern."
            )

    def editing(self, part: AttentionPart, edit: Editor) -> Self:
        """The same model, unchanged, run with a part of each layer's attention passed through `edit`."""
        self.require_reach(part)
        other = copy.copy(self)
        other._edits = ((part, edit), *self._edits)  # earlier edits have the last word: a removed head stays so
        return other

    @property
    def intact(self) -> Self:
        """The model with no edit."""
        other = copy.copy(self)
        other._edits, other.removed, other.skipped = (), frozenset(), 0
        return other

    def swapping(self, swap: Swap, sets: Sequence[Collection[Head]]) -> Self:
        """The model for a batch that is a copy of the same sequences for each set, with that set's heads swapped."""
        gates = {layer: torch.zeros(len(sets), self.layers[layer].heads) for heads in sets for layer, _ in heads}
        for number, heads in enumerate(sets):
            for layer, head in heads:
                gates[layer][number, head - 1] = 1
        return self.editing(swap.part, swap.editor({layer: own.to(self.device) for layer, own in gates.items()}))

    def without(self, heads: Collection[Head]) -> Self:
        """The model run with these heads' outputs at 0."""
        other = self.swapping(Swap(), [heads])
        other.removed = self.removed.union(heads)
        return other

    def recorded(self, part: AttentionPart, layers: Collection[int]) -> tuple[Self, dict[int, list[Tensor]]]:
        """The model for one pass, and where that pass will leave a part of some layers, as a `Swap`'s stand-ins."""
        found: dict[int, list[Tensor]] = {layer: [] for layer in layers}

        def keep(layer: int, tensor: Tensor) -> Tensor:
            found.get(layer, []).append(tensor)
            return tensor

        return self.editing(part, keep), found

    @contextmanager
    def _running(self, inputs: Inputs, read: AttentionCallback | None = None) -> Iterator[None]:
        """The context of one pass through the model."""
        if (dense := lengths.longest_dense(self.config)) and inputs["input_ids"].shape[1] > dense:
            raise AttnwhError(f"{lengths.SPARSE.format(dense)} Ingest the run again with --replace.")
        if self.rescaling and self.rescaling.dynamic:
            lengths.forget_lengths(self.model)
        calls = deque(call for layer in self.layers if layer > self.skipped for call in self._calls(layer))
        present = inputs["attention_mask"].bool().cpu().numpy() if read and "attention_mask" in inputs else True
        current = Pass(calls, self._edits, read, present)
        with fast_products(), tapping(self.anatomy.on_interface, current, inputs):
            yield
        if current.layers:
            raise AttnwhError(
                f"Layer {current.layers[0]} of this {self.config.model_type} model has no token-by-token matrix at "
                f"{inputs['input_ids'].shape[1]} tokens. Use shorter inputs, or another --model."
            )

    def forward(self, inputs: Inputs, read: AttentionCallback | None = None, **keywords: Any) -> Any:
        """The whole model's output, with each layer's attention shown to `read` as it is produced."""
        with self._with_pad_token(inputs) as padded:
            given = self._for_model(padded)
            with self._running(inputs, read):
                return self.model(**given, **keywords)

    @contextmanager
    def _with_pad_token(self, inputs: Inputs) -> Iterator[Inputs]:
        """Give a classifier without a padding token one for this pass: a token with which no sequence ends.

        A causal classifier reads the last token that is not padding, and without a padding token the very last.
        """
        if not self.lacks_pad_token:
            yield inputs
            return
        ids, saved = inputs["input_ids"], self.config.pad_token_id
        present = inputs.get("attention_mask", torch.ones_like(ids))[:, -ids.shape[1] :].bool()
        last = set(ids.gather(1, present.cumsum(1).argmax(1, keepdim=True)).flatten().tolist())
        self.config.pad_token_id = next(id for id in count() if id not in last)
        try:
            yield {**inputs, "input_ids": ids.masked_fill(~present, self.config.pad_token_id)}
        finally:
            self.config.pad_token_id = saved

    def generate(self, inputs: Inputs, settings: Any) -> Tensor:
        """What transformers' `generate` gives with these `settings` alone, and with this network's edits."""
        current, saved = ExitStack(), self.model.generation_config

        def begin(module: Any, given: Any, keywords: dict[str, Any]) -> None:
            latest = keywords.get("decoder_input_ids", keywords.get("input_ids"))
            current.enter_context(self._running({**inputs, "input_ids": latest}))

        with ExitStack() as restore, current:
            restore.enter_context(self.model.register_forward_pre_hook(begin, with_kwargs=True))
            restore.enter_context(self.model.register_forward_hook(lambda *_: current.close()))
            restore.callback(setattr, self.model, "generation_config", saved)
            self.model.generation_config = settings  # or the checkpoint's would fill in what they leave open
            found: Tensor = self.model.generate(**self._for_generating(inputs), generation_config=settings)
        return found

    def run_body(self, inputs: Inputs, read: AttentionCallback | None = None, **keywords: Any) -> Any:
        """The output of the model without its head; of an encoder-decoder, that of the stack that is read."""
        given = self._for_body(inputs)
        with self._running(inputs, read):
            return self.body(**given, **keywords)

    def read_up_to(self, last: int, inputs: Inputs, read: AttentionCallback) -> None:
        """Show `read` the attention of layers 1 to `last`, and run no more of the model than that needs."""

        def stopping(layer: int, attention: Attention) -> None:
            read(layer, attention)
            if layer == last:
                raise StopForward

        with suppress(StopForward):
            self.run_body(inputs, stopping)

    def hidden_states(self, inputs: Inputs) -> Tensor:
        """Every layer's output, as [layer, batch, token, width]. Layer 0 is the embeddings."""
        with torch.inference_mode():
            states = self.run_body(inputs, output_hidden_states=True).hidden_states
        return torch.stack([layer.to(self.device) for layer in states])

    def gradients(self, inputs: Inputs, loss: Callable[[Any], Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """A loss's gradients at each layer's input [batch, token, width] and weights [batch, head, src, dst]."""
        patterns: dict[int, Tensor] = {}
        embeddings = self.model.get_input_embeddings()
        with embeddings.register_forward_hook(lambda module, given, output: output.requires_grad_()):
            output = self.editing("pattern", patterns.setdefault).forward(inputs, output_hidden_states=True)
        states = [output.hidden_states[layer - 1] for layer in patterns]
        found = [each.to(self.device) for each in torch.autograd.grad(loss(output), [*states, *patterns.values()])]
        return found[: len(states)], found[len(states) :]

    @torch.enable_grad()
    def slopes(self, swap: Swap, sequences: int, figure: Callable[[Self], Tensor]) -> tuple[Doubles, Doubles]:
        """Each sequence's `figure`, and how fast that changes as each head begins to be swapped: [layer, head, seq]."""
        gates = torch.zeros(self.anatomy.depth, self.heads, sequences, device=self.device, requires_grad=True)
        own = {layer: gates[layer - 1, : self.layers[layer].heads].T for layer in swap.stand_ins or self.layers}
        found = figure(self.editing(swap.part, swap.editor(own)))
        (slopes,) = torch.autograd.grad(found.sum(), gates)
        return found.detach().cpu().double().numpy(), slopes.cpu().double().numpy()


def pad_with_eos(config: Any) -> None:
    """Make the end-of-text token the padding token of a model that has none."""
    if getattr(config, "pad_token_id", 0) is None:
        end = getattr(config, "eos_token_id", None)
        config.pad_token_id = end[0] if isinstance(end, list) else end


def _settle(model: Any, config: Any) -> None:
    """Turn off what a model would carry from one pass to the next, and give a decoder the tokens that it needs."""
    for each in (config, model.config):
        each.use_cache = False
    if hasattr(config, "use_mems_eval"):
        config.use_mems_eval = config.use_mems_train = False
    if model.config.is_encoder_decoder:
        pad_with_eos(config)
    if model.config.is_encoder_decoder and getattr(model.config, "decoder_start_token_id", None) is None:
        start = getattr(getattr(model, "generation_config", None), "decoder_start_token_id", None)
        model.config.decoder_start_token_id = config.pad_token_id if start is None else start
    for part in model.modules():  # the tap is given only the module
        part.attnwh_fuses = model._supports_sdpa
