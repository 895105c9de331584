"""Choosing the schedule that the options ask for."""

import warnings
from collections.abc import Iterable, Sequence

from fastwrap._engine.agent_rows import AgentRows
from fastwrap._engine.engine import Engine
from fastwrap._engine.layout import Layout
from fastwrap._engine.messages import Convention
from fastwrap._engine.partial import PartialBatches
from fastwrap._engine.schedule import LockStep
from fastwrap._engine.spares import Spares
from fastwrap._utils.checks import whole_number
from fastwrap._utils.types import EnvFactory


def lock_step(
    env_fns: Iterable[EnvFactory], layout: Layout, convention: Convention, spares: int
) -> LockStep:
    """Start the envs, of which the last ``spares`` are kept in reserve."""
    env_fns = list(env_fns)
    if not whole_number("spares", spares, 0):
        engine = Engine(env_fns, layout, convention)
        return AgentRows(engine) if engine.num_agents else LockStep(engine)
    if spares >= len(env_fns):
        raise ValueError(f"spares={spares} leaves none of the {len(env_fns)} envs for the batch")
    engine = Engine(env_fns, layout, convention._replace(has_spares=True))
    if engine.shards.local_envs or len(engine.shards.by_process) < len(env_fns):
        warnings.warn(
            "an env that resets holds up the others in its process, so spares gain little unless "
            "each env has its own; pass n_workers=None",
            RuntimeWarning,
            stacklevel=4,
        )
    return Spares(engine, spares)


def start_schedule(
    env_fns: Sequence[EnvFactory], layout: Layout, convention: Convention
) -> LockStep | PartialBatches:
    if layout.batch_size is None:
        return lock_step(env_fns, layout, convention, layout.spares)
    if convention.autoreset == "Disabled":
        raise ValueError("a batch_size needs next-step or same-step autoreset")
    return PartialBatches(env_fns, layout, convention, layout.batch_size, ordered=layout.ordered)
