"""Several transforms as one."""

from dataclasses import dataclass, field
from typing import Any

from fastwrap._transforms.base import Finals, Masks, Transform
from fastwrap._utils.traits import Trait
from fastwrap._utils.types import Array, Mask, Space


@dataclass(eq=False)
class Sequential(Transform):
    """Each of ``parts`` in turn, from the inside out. The last gives observations in ``space``."""

    parts: list[Transform]
    space: Space = field()

    state_keys = ("parts",)

    @property
    def traits(self) -> Trait:
        return Trait.CHANGES_REWARDS.when(
            any(Trait.CHANGES_REWARDS in x.traits for x in self.parts)
        )

    def forget(self, envs: Any) -> None:
        for part in self.parts:
            part.forget(envs)

    def reset(self, observations: Any, mask: Mask) -> Any:
        for part in self.parts:
            observations = part.reset(observations, mask)
        return observations

    def step(
        self, observations: Any, rewards: Array, masks: Masks, finals: Finals
    ) -> tuple[Any, Array]:
        for part in self.parts:
            observations, rewards = part.step(observations, rewards, masks, finals)
        return observations, rewards

    def observe(self, observations: Any) -> Any:
        for part in self.parts:
            observations = part.observe(observations)
        return observations
