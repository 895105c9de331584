"""What ``make`` built a batch from. The batch keeps it, and any feature may ask it."""

import sys
from dataclasses import dataclass, field
from typing import Any

from fastwrap._pipelines.recipes import Raw
from fastwrap._pipelines.stages import Stage
from fastwrap._transforms.base import Transform


@dataclass(eq=False)
class Assembly:
    """``layers.assembly_of(env)`` finds it. It refers to no layer, so it keeps none alive."""

    #: The recipe, whose fields are its options.
    recipe: Raw
    #: The stages in each env, and those on the batch, from the inside out.
    in_envs: list[Stage]
    on_batch: list[Stage]
    #: The other arguments of ``make`` that decide what a policy sees.
    arguments: dict[str, Any] = field(default_factory=dict)
    #: Whether logs go on from an earlier run's, as those of later reporters then should.
    resumes: bool = False
    #: Whether the rows are the agents of games.
    has_agents: bool = False

    #: Where rewards are clamped, if they are and no normaliser scales them.
    raw_reward_limit: float | None = None
    #: How many layers the batch has, once it is whole.
    depth: int = sys.maxsize
    #: The transforms of the stages on the batch, from the inside out.
    transforms: list[Transform] = field(default_factory=list)

    @property
    def has_wrappers(self) -> bool:
        return any(self.arguments.get(name) for name in ("wrapper", "outer_wrapper"))

    def outside(self, transform: Transform) -> list[Transform]:
        return self.transforms[self.transforms.index(transform) + 1 :]
