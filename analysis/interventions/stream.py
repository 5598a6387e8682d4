"""Splitting a difference of two logits into one term for each head, by way of the residual stream.

Every block of a language model adds to one residual stream, so the last state is a sum. If the final norm's scale is
held fixed, a logit is a sum too. A head's term is found as a gradient. Blocks read the stream through norms, so
stopping the gradient at every norm leaves only the direct path. This needs no knowledge of a family's modules, and the
gradient itself shows when a model is built in another way.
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
        self._network, self._output_layer = network, network.model.get_output_embeddings()
        self._norms = [module for module in network.body.modules() if type(module).__name__.endswith("Norm")]
        scale = self._logit_scale()
        if scale is None:
            raise AttnwhError(
                f"The heads of a {network.config.model_type} model do not add straight into its logits: a norm or "
                "another layer lies between. So they have no direct effect. `attnwh patch` measures their whole effect."
            )
        self._scale = scale

    def terms(self, inputs: Inputs, targets: Targets) -> tuple[Doubles, Doubles]:
        """For a one-token answer and foil, return their logit difference and its terms [layer, head, seq]."""
        wanted, differences = targets.wanted, []
        tokens = torch.stack([targets.ids[wanted], cast(Tensor, targets.foils)[wanted]], 1)

        def difference(logits: Tensor) -> Tensor:
            right, wrong = logits.gather(1, tokens.to(logits.device)).float().T
            return torch.mul(right - wrong, self._scale)

        def along_stream(gated: Network) -> Tensor:
            with self._gradient_stopped_at_norms() as calls:
                gated.run_body(inputs)
            norm, states, normed = calls[-1]
            states, normed = states[wanted.to(states.device)], normed[wanted.to(normed.device)].requires_grad_()
            differences.append(difference(self._output_layer(normed)))
            (direction,) = torch.autograd.grad(differences[0].sum(), normed)
            return (_linearised(norm, states, normed.detach()) * direction).sum(1)

        _, slopes = self._network.gate_gradients(Swap(), len(wanted), along_stream)
        return differences[0].detach().cpu().double().numpy(), -slopes

    @contextmanager
    def _gradient_stopped_at_norms(self) -> Iterator[list[Call]]:
        """Stop the gradient at every norm. The list that this gives holds the latest call of a norm."""
        calls: list[Call] = []

        def stop_gradient(norm: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> Tensor:
            calls[:] = [(norm, arguments[0], output.detach())]
            return output.detach()

        with ExitStack() as hooks:
            for norm in self._norms:
                hooks.enter_context(norm.register_forward_hook(stop_gradient))
            yield calls

    def _logit_scale(self) -> float | None:
        """Return the factor by which the model scales small logits.

        The result is None unless the heads reach the logits through additions and one final norm.
        """
        network, heads, read = self._network.intact, dict[int, Tensor](), list[Tensor]()
        if self._output_layer is None or not self._norms:
            return None

        def replace_with_zeros(head: nn.Module, arguments: tuple[Tensor], output: Tensor) -> Tensor:
            read.extend([arguments[0], torch.zeros_like(output, requires_grad=True)])
            return read[1]

        def add_probe(layer: int, outputs: Tensor) -> Tensor:
            return outputs + heads.setdefault(layer, torch.zeros_like(outputs, requires_grad=True))

        layers: list[Tensor] = []

        def keep_output(layer: nn.Module, arguments: Any, output: Any) -> None:
            layers.append(output if isinstance(output, Tensor) else output[0])

        with self._gradient_stopped_at_norms() as calls, ExitStack() as hooks:
            hooks.enter_context(self._output_layer.register_forward_hook(replace_with_zeros))
            for layer in network.anatomy.stack:
                hooks.enter_context(layer.register_forward_hook(keep_output))
            logits = network.editing("output", add_probe).forward(Inputs.sample(network.device)).logits
        _, states, normed = calls[-1]
        layers = [state for state in layers if state.requires_grad]
        if not (read and layers and torch.equal(read[0].to(normed), normed) and states.requires_grad):
            return None
        push = torch.linspace(-1, 1, states.numel()).view_as(states).to(states)
        slopes = torch.autograd.grad(states, [*layers, *heads.values()], push, allow_unused=True)
        if any(slope is None for slope in slopes):
            return None
        if not all(torch.equal(slope.to(push), push) for slope in slopes[: len(layers)]):
            return None  # Something other than addition lies between a layer's output and the last state.
        return float(torch.autograd.grad(logits[0, 0, 0], read[1])[0][0, 0, 0])


def _linearised(norm: nn.Module, states: Tensor, normed: Tensor) -> Tensor:
    """Rewrite a norm's output for some `states` [sequence, width] as a linear function of them, without its bias.

    The norm's weight, and whether it subtracts the mean, are measured by running it on alternating signs.
    """
    signs = 1 - 2 * (torch.arange(states.shape[1], device=states.device) % 2)
    up, down, shifted = norm(64 * torch.stack([signs, -signs, signs + 1]).to(states)).float()
    weight, bias, states = signs * (up - down) / 2, (up + down) / 2, states.float()
    unscaled = weight * (states - states.mean(1, keepdim=True) if (up - shifted).norm() < weight.norm() / 4 else states)
    scale = ((normed - bias) * unscaled).sum(1) / unscaled.square().sum(1)
    return torch.mul(unscaled, scale.detach()[:, None])
