"""N-step returns. The float32 operations are in SB3's order, so the results are SB3's."""

import numpy as np

from fastwrap._utils.types import Array, Mask


def n_step_returns(rewards: Array, stops: Mask, gamma: float) -> tuple[Array, Array, Array]:
    """Sum each row of discounted ``rewards``, up to and including its first stop.

    Returns the sums and the discounts of what follows them, as columns, and the index of each
    row's last step.
    """
    n_steps = rewards.shape[1]
    last = np.where(stops.any(axis=1), stops.argmax(axis=1), n_steps - 1)
    discounted = rewards * gamma ** np.arange(n_steps, dtype=np.float32)
    counted = np.where(np.arange(n_steps) <= last[:, None], discounted, np.float32(0))
    discounts = gamma ** (last[:, None] + 1).astype(np.float32)
    return counted.sum(axis=1, keepdims=True), discounts, last
