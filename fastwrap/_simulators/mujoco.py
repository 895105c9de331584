"""Gymnasium's MuJoCo envs."""

from gymnasium.envs.registration import EnvSpec

from fastwrap._checks import require
from fastwrap._simulators.source import Source


class Mujoco(Source):
    name, package = "mujoco", "gymnasium.envs.mujoco"

    @classmethod
    def of_spec(cls, spec: EnvSpec) -> Source:
        require("mujoco", "mujoco")
        return cls(spec)
