"""Recording the outputs of a model's MLPs, so that a `Swap` can put them into another pass."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from torch import Tensor, nn

from attnwh.models.network.hooks import on_output
from attnwh.models.network.inputs import Inputs
from attnwh.models.network.network import Network


def recording_mlps(
    network: Network, exits: Mapping[int, Sequence[nn.Module]]
) -> tuple[Network, dict[int, dict[nn.Module, Tensor]]]:
    """Return a network for one pass, and a dictionary that the pass fills, to serve as the `mlps` of a `Swap`."""
    found: dict[int, dict[nn.Module, Tensor]] = {layer: {} for layer in exits}

    def keep(layer: int, module: nn.Module, states: Tensor) -> Tensor:
        found[layer][module] = states.clone()  # The model may go on to change its own in place.
        return states

    @contextmanager
    def hooks(inputs: Inputs) -> Iterator[None]:
        with ExitStack() as in_place:
            for layer, modules in exits.items():
                for module in modules:
                    in_place.enter_context(on_output(module, partial(keep, layer, module), inputs.length))
            yield

    return network.hooked(hooks), found
