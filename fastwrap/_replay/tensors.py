"""Samples as torch tensors. torch is imported by the first call."""

import functools
from typing import Any

from fastwrap._utils.checks import require
from fastwrap._utils.types import Array


@functools.cache
def _torch() -> Any:
    return require("torch", "torch")


@functools.cache
def resolve_device(device: Any) -> Any:
    """A ``torch.device``. As in SB3, "auto" and "cuda" mean the CPU where there is no GPU."""
    torch = _torch()
    device = torch.device("cuda" if device == "auto" else device)
    is_missing = device.type == "cuda" and not torch.cuda.is_available()
    return torch.device("cpu") if is_missing else device


def as_tensor(array: Array, device: Any, copy: bool) -> Any:
    return _torch().asarray(array, device=device, copy=True if copy else None)
