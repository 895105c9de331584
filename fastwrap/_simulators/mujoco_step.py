"""Deciding when a compiled step may stand in for that of a MuJoCo env."""

import functools
import inspect
import sys
import zlib
from typing import Any

from fastwrap import _core
from fastwrap._utils.types import Env

#: The first and the last release series that the compiled steps were compared with.
CHECKED_VERSIONS = {
    "gymnasium": ((1, 1), (1, 4)),
    "mujoco": ((2, 2), (4, 2)),
    "numpy": ((1, 24), (2, 6)),
}

# Every method, property and function that the step of one of these envs goes through.
_MEMBERS = (
    *("step", "do_simulation", "_step_mujoco_simulation", "dt", "state_vector", "get_body_com"),
    *("_get_obs", "_get_rew", "control_cost", "contact_cost", "contact_forces"),
    *("healthy_reward", "is_healthy", "mass_center"),
)

# By module: the compiled step, and each CRC-32 that the source of those members has had in the
# checked releases. So a class that was patched is told apart, and so is a file that was edited.
_STEPS: dict[str, tuple[type[_core.MujocoStep], set[int]]] = {
    "ant_v5": (_core.AntStep, {0x14D7BB6E}),
    "half_cheetah_v5": (_core.HalfCheetahStep, {0x30DA5D3F}),
    "hopper_v5": (_core.HopperStep, {0xF0805042}),
    "humanoid_v5": (_core.HumanoidStep, {0x2CE8AA20, 0x83A980EC, 0xB8A7C3EC}),
    "humanoidstandup_v5": (_core.HumanoidStandupStep, {0x0DA1383A, 0xFBC57B3E}),
    "inverted_double_pendulum_v5": (_core.InvertedDoublePendulumStep, {0xE65D9490}),
    "inverted_pendulum_v5": (_core.InvertedPendulumStep, {0x7821980B}),
    "pusher_v5": (_core.PusherStep, {0xE65D1265}),
    "reacher_v5": (_core.ReacherStep, {0xD3D539FB}),
    "swimmer_v5": (_core.SwimmerStep, {0x86B03A30}),
    "walker2d_v5": (_core.Walker2dStep, {0x5997D0C7}),
}


def fused_step(env: Env) -> _core.MujocoStep | None:
    """A compiled step for the env inside ``env``'s wrappers, or None if there is none for it."""
    robot, cls = env.unwrapped, type(env.unwrapped)
    package, _, module = cls.__module__.rpartition(".")
    if package != "gymnasium.envs.mujoco" or module not in _STEPS or not _has_checked_versions():
        return None
    step, checksums = _STEPS[module]
    members = [
        (owner, name, getattr(owner, name))
        for owner in (cls, sys.modules[cls.__module__])
        for name in _MEMBERS
        if hasattr(owner, name)
    ]
    if _checksum(*(member for _, _, member in members)) not in checksums:
        return None
    fused = step(robot, tuple(members), fused_step)
    return fused if fused.fits() else None


def printed(env: Env) -> str:
    """``str(env)``, with a mark on the innermost env if a batch would fuse its step."""
    name = f"<{type(env.unwrapped).__name__}"
    return str(env) if fused_step(env) is None else str(env).replace(name, f"{name}[fused]")


def _has_checked_versions() -> bool:
    return all(
        first <= tuple(map(int, sys.modules[name].__version__.split(".")[:2])) <= last
        for name, (first, last) in CHECKED_VERSIONS.items()
    )


@functools.lru_cache(64)
def _checksum(*members: Any) -> int | None:
    functions = [getattr(member, "fget", member) for member in members]
    try:  # By way of its code, a decorator cannot pass for the function that it wraps.
        sources = [inspect.getsource(function.__code__) for function in functions]
    except (AttributeError, OSError):
        return None
    return zlib.crc32("".join(sources).encode())
