"""Clamping rewards."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastwrap._transforms.base import Finals, Masks, Transform
from fastwrap._utils.traits import Trait
from fastwrap._utils.types import Array


@dataclass(eq=False)
class RewardClipper(Transform):
    """Either bound may be None."""

    low: Any
    high: Any

    traits = Trait.CHANGES_REWARDS
    state_keys = ("low", "high")

    def clip(self, rewards: Array) -> Array:
        return np.clip(rewards, self.low, self.high)

    def step(
        self, observations: Any, rewards: Array, masks: Masks, finals: Finals
    ) -> tuple[Any, Array]:
        return observations, self.clip(rewards)
