"""Choosing the schedule that the options ask for."""

from collections.abc import Sequence
from typing import NamedTuple

from fastwrap._engine.layout import Layout
from fastwrap._engine.messages import Convention
from fastwrap._engine.partial import PartialBatches
from fastwrap._engine.schedule import LockStep
from fastwrap._engine.spares import lock_step
from fastwrap._types import EnvFactory


class Overlap(NamedTuple):
    """The options that keep envs at work while others are waited for. See AsyncVectorEnv."""

    spares: int = 0
    batch_size: int | None = None
    ordered: bool = False

    def start(
        self, env_fns: Sequence[EnvFactory], layout: Layout, convention: Convention
    ) -> LockStep | PartialBatches:
        if self.batch_size is None:
            if self.ordered:
                raise ValueError("ordered=True needs a batch_size")
            return lock_step(env_fns, layout, convention, self.spares)
        if self.spares:
            raise ValueError("spares are for lock step; with a batch_size, add envs instead")
        if convention.autoreset == "Disabled":
            raise ValueError("a batch_size needs next-step or same-step autoreset")
        return PartialBatches(env_fns, layout, convention, self.batch_size, ordered=self.ordered)
