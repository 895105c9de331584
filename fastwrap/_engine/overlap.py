"""Choosing the schedule that the options ask for."""

from collections.abc import Sequence

from fastwrap._engine.layout import Layout
from fastwrap._engine.messages import Convention
from fastwrap._engine.partial import PartialBatches
from fastwrap._engine.schedule import LockStep
from fastwrap._engine.spares import lock_step
from fastwrap._utils.types import EnvFactory


def start_schedule(
    env_fns: Sequence[EnvFactory], layout: Layout, convention: Convention
) -> LockStep | PartialBatches:
    if layout.batch_size is None:
        return lock_step(env_fns, layout, convention, layout.spares)
    if convention.autoreset == "Disabled":
        raise ValueError("a batch_size needs next-step or same-step autoreset")
    return PartialBatches(env_fns, layout, convention, layout.batch_size, ordered=layout.ordered)
