"""The envs that use neither a global generator nor, once they are made, a setting in a module.

No result can tell where they run.
"""

from fastwrap._simulators.source import Needs

#: Gymnasium's, by the start of their entry points.
_GYMNASIUMS = {
    "gymnasium.envs.classic_control.cartpole:": Needs(1e-5),
    "gymnasium.envs.classic_control.continuous_mountain_car:": Needs(1e-5),
    "gymnasium.envs.classic_control.mountain_car:": Needs(1.5e-5),
    "gymnasium.envs.classic_control.pendulum:": Needs(3e-5),
    "gymnasium.envs.mujoco.": Needs(5e-5),
}


def needs_if_self_contained(entry_point: str) -> Needs | None:
    """What one of Gymnasium's such envs needs. None for any other."""
    return next((x for start, x in _GYMNASIUMS.items() if entry_point.startswith(start)), None)


def is_self_contained(cls: type) -> bool:
    name = f"{cls.__module__}:{cls.__qualname__}"
    return name == "ale_py.env:AtariEnv" or needs_if_self_contained(name) is not None
