"""Choosing the device that a model computes on."""

import torch

from attnwh.support.messages import AttnwhError, first_line


def choose_device(name: str) -> torch.device:
    """Return the device that --device names, after checking that it works."""
    if name == "auto" and torch.cuda.is_available():
        name = "cuda"
    elif name == "auto":
        name = "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        torch.zeros(1, device=name).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise AttnwhError(f"--device {name} cannot be used ({first_line(error)}). Try --device cpu.") from None
    return torch.device(name)
