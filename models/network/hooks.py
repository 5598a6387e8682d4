"""Helpers for hooks on a model's modules, which take and give their states in several ways."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn
from transformers import Conv1D

Forward = Callable[..., Any]
# Takes states [batch, token, width], and returns those to go on with.
StateEditor = Callable[[Tensor], Tensor]
STATES = "hidden_states"  # the keyword for a module's input, where it is not the first argument


def is_linear(module: nn.Module) -> bool:
    return isinstance(module, nn.Linear | Conv1D) or hasattr(module, "base_layer")  # or a LoRA layer


def given_states(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return arguments[0] if arguments else keywords.get(STATES)


def first_of(output: Any) -> Any:
    """Return the states in a module's output, which may be a tuple that begins with them."""
    return output[0] if isinstance(output, tuple | list) else output


def with_first(output: Any, states: Tensor) -> Any:
    return (states, *output[1:]) if isinstance(output, tuple | list) else states


def on_input(module: nn.Module, edit: StateEditor, tokens: int) -> AbstractContextManager[Any]:
    """Pass the states that a module is given through `edit`, in a pass over so many `tokens` of each sequence."""

    def hook(_: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        states = _edited(given_states(arguments, keywords), edit, tokens)
        return ((states, *arguments[1:]), keywords) if arguments else ((), keywords | {STATES: states})

    return module.register_forward_pre_hook(hook, with_kwargs=True)


def on_output(module: nn.Module, edit: StateEditor, tokens: int) -> AbstractContextManager[Any]:
    """Like `on_input`, for the states that a module gives."""

    def hook(_: nn.Module, arguments: Any, output: Any) -> Any:
        return with_first(output, _edited(first_of(output), edit, tokens))

    return module.register_forward_hook(hook)


def _edited(states: Tensor, edit: StateEditor, tokens: int) -> Tensor:
    """Some modules, such as OPT's MLP, have one axis for all the tokens of a batch."""
    if states.ndim == 3:
        return edit(states)
    return edit(states.reshape(-1, tokens, states.shape[-1])).reshape(states.shape)


@contextmanager
def wrapping_forward(wrapper: Forward, modules: Iterable[nn.Module]) -> Iterator[None]:
    """Make each module call `wrapper` with the module, its original `forward` and the arguments."""
    with ExitStack() as restore:
        for module in modules:
            if "forward" in vars(module):  # accelerate sets one on the instance
                restore.callback(setattr, module, "forward", module.forward)
            else:
                restore.callback(delattr, module, "forward")
            module.forward = partial(wrapper, module, module.forward)
        yield
