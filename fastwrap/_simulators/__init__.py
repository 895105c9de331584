"""What fastwrap knows of each simulator, one to a file."""

from typing import Any

from fastwrap._simulators.ale import Atari
from fastwrap._simulators.box2d import Box2D
from fastwrap._simulators.doom import Doom
from fastwrap._simulators.envpool import EnvPool
from fastwrap._simulators.mujoco import Mujoco
from fastwrap._simulators.procgen import Procgen
from fastwrap._simulators.retro import Retro
from fastwrap._simulators.source import Source
from fastwrap._utils.layers import is_from

#: In the order in which they are asked for an id.
SIMULATORS: tuple[type[Source], ...] = (EnvPool, Procgen, Retro, Doom, Atari, Mujoco, Box2D)


def simulator_of(env: Any) -> type[Source]:
    """The simulator whose own env, or batch of envs, ``env`` is. For any other it is the base."""
    return next((each for each in SIMULATORS if is_from(env, each.package)), Source)


def record_for_snapshots(env: Any) -> None:
    """Start whatever recording the simulator under ``env`` needs. No layer is added."""
    simulator_of(env.unwrapped).record(env.unwrapped)
