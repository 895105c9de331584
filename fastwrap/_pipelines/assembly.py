"""What ``make`` built a batch from. The batch keeps it, and any feature may ask it."""

import sys
from dataclasses import dataclass, field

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
    #: Whether logs go on from an earlier run's, as those of later reporters then should.
    resumes: bool
    #: Whether the rows are the agents of games.
    has_agents: bool = False
    #: Whether the user gave a ``wrapper`` or an ``outer_wrapper``.
    has_wrappers: bool = False
    #: Where rewards are clamped, if they are and no normaliser scales them.
    raw_reward_limit: float | None = None
    #: How many layers the batch has, once it is whole.
    depth: int = sys.maxsize
    #: The transforms of the stages on the batch, from the inside out.
    transforms: list[Transform] = field(default_factory=list)

    def outside(self, transform: Transform) -> list[Transform]:
        return self.transforms[self.transforms.index(transform) + 1 :]
