"""A language model as one stream that its blocks add to, and each head's term in a difference of two logits.

The last state is then a sum, and with the final norm's scale held fixed, so is a logit. A head's term is found as a
slope: blocks read the stream through norms, so with those cut out of the gradient only the direct path is left. That
needs no family's module paths, and the gradient itself shows if a model is built otherwise.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, cast

import torch
from torch import Tensor, nn

from attnwh.models.network.inputs import Inputs
from attnwh.models.network.network import Network
from attnwh.models.network.swap import Swap
from attnwh.models.scoring import Targets
from attnwh.support import AttnwhError, Doubles

Call = tuple[nn.Module, Tensor, Tensor]  # a module, with what it was given and what it gave


class Stream:
    def __init__(self, network: Network) -> None:
        self._network, self._head = network, network.model.get_output_embeddings()
        self._norms = [module for module in network.body.modules() if type(module).__name__.endswith("Norm")]
        if (scale := self._examined()) is None:
            raise AttnwhError(
                f"The heads of a {network.config.model_type} model do not add straight into its logits: a norm or "
                "another layer lies between. So they have no direct effect. `attnwh patch` measures their whole effect."
            )
        self._scale = scale

    def terms(self, inputs: Inputs, targets: Targets) -> tuple[Doubles, Doubles]:
        """For an answer and a foil of one token each: their logits' difference, and its terms [layer, head, seq]."""
        wanted, differences = targets.wanted, []
        tokens = torch.stack([targets.ids[wanted], cast(Tensor, targets.foils)[wanted]], 1)

        def difference(logits: Tensor) -> Tensor:
            right, wrong = logits.gather(1, tokens.to(logits.device)).float().T
            return torch.mul(right - wrong, self._scale)

        def along_stream(gated: Network) -> Tensor:
            with self._cut() as calls:
                gated.run_body(inputs)
            norm, states, normed = calls[-1]
            states, normed = states[wanted.to(states.device)], normed[wanted.to(normed.device)].requires_grad_()
            differences.append(difference(self._head(normed)))
            (direction,) = torch.autograd.grad(differences[0].sum(), normed)
            return (_held(norm, states, normed.detach()) * direction).sum(1)

        _, slopes = self._network.gate_gradients(Swap(), len(wanted), along_stream)
        return differences[0].detach().cpu().double().numpy(), -slopes

    @contextmanager
    def _cut(self) -> Iterator[list[Call]]:
        """No gradient passes through a norm. Gives a list in which the latest call of one is kept."""
        calls: list[Call] = []

        def cut(norm: nn.Module, given: tuple[Tensor, ...], output: Tensor) -> Tensor:
            calls[:] = [(norm, given[0], output.detach())]
            return output.detach()

        with ExitStack() as hooks:
            for norm in self._norms:
                hooks.enter_context(norm.register_forward_hook(cut))
            yield calls

    def _examined(self) -> float | None:
        """What the model multiplies small logits by. None unless its heads reach them by addition and one norm."""
        network, heads, read = self._network.intact, dict[int, Tensor](), list[Tensor]()
        if self._head is None or not self._norms:
            return None

        def zeroed(head: nn.Module, given: tuple[Tensor], output: Tensor) -> Tensor:
            read.extend([given[0], torch.zeros_like(output, requires_grad=True)])
            return read[1]

        def watched(layer: int, outputs: Tensor) -> Tensor:
            return outputs + heads.setdefault(layer, torch.zeros_like(outputs, requires_grad=True))

        layers: list[Tensor] = []

        def left(layer: nn.Module, given: Any, output: Any) -> None:
            layers.append(output if isinstance(output, Tensor) else output[0])

        with self._cut() as calls, ExitStack() as hooks:
            hooks.enter_context(self._head.register_forward_hook(zeroed))
            for layer in network.anatomy.stack:
                hooks.enter_context(layer.register_forward_hook(left))
            logits = network.editing("output", watched).forward(Inputs.sample(network.device)).logits
        _, states, normed = calls[-1]
        layers = [state for state in layers if state.requires_grad]
        if not (read and layers and torch.equal(read[0].to(normed), normed) and states.requires_grad):
            return None
        push = torch.linspace(-1, 1, states.numel()).view_as(states).to(states)
        slopes = torch.autograd.grad(states, [*layers, *heads.values()], push, allow_unused=True)
        if any(slope is None for slope in slopes) or not all(
            torch.equal(s.to(push), push) for s in slopes[: len(layers)]
        ):
            return None
        return float(torch.autograd.grad(logits[0, 0, 0], read[1])[0][0, 0, 0])


def _held(norm: nn.Module, states: Tensor, normed: Tensor) -> Tensor:
    """What a norm gave for some `states` [sequence, width], less its bias, as a linear function of them.

    Its weight, and whether it centres, are read off what it does to alternating signs.
    """
    signs = 1 - 2 * (torch.arange(states.shape[1], device=states.device) % 2)
    up, down, shifted = norm(64 * torch.stack([signs, -signs, signs + 1]).to(states)).float()
    weight, bias, states = signs * (up - down) / 2, (up + down) / 2, states.float()
    unscaled = weight * (states - states.mean(1, keepdim=True) if (up - shifted).norm() < weight.norm() / 4 else states)
    scale = ((normed - bias) * unscaled).sum(1) / unscaled.square().sum(1)
    return torch.mul(unscaled, scale.detach()[:, None])
