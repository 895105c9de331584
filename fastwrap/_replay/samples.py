"""Finishing a sample: n-step returns, and torch tensors. torch is imported on first use."""

import functools
from typing import Any

import numpy as np

from fastwrap._utils.checks import require
from fastwrap._utils.types import Array, Mask


def n_step_returns(rewards: Array, stops: Mask, gamma: float) -> tuple[Array, Array, Array]:
    """Sum each row of discounted ``rewards``, up to and including its first stop.

    Returns the sums and the discounts of what follows them, as columns, and the index of each
    row's last step. The float32 operations are in SB3's order, so the results are SB3's.
    """
    n_steps = rewards.shape[1]
    last = np.where(stops.any(axis=1), stops.argmax(axis=1), n_steps - 1)
    discounted = rewards * gamma ** np.arange(n_steps, dtype=np.float32)
    counted = np.where(np.arange(n_steps) <= last[:, None], discounted, np.float32(0))
    discounts = gamma ** (last[:, None] + 1).astype(np.float32)
    return counted.sum(axis=1, keepdims=True), discounts, last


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
