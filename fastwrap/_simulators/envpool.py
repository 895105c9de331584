"""EnvPool, which steps its own batch in threads and is a vector env."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastwrap._checks import require
from fastwrap._layers import is_from, layers
from fastwrap._simulators.source import Source, check_known
from fastwrap._types import Array, Info, Mask


class EnvPool(Source):
    name, package, is_batched = "envpool", "envpool", True

    @classmethod
    def find(cls, module: str, name: str) -> Source | None:
        if module != "envpool" and not name.startswith("gfootball/"):
            return None
        check_known(name, name in require("envpool", "envpool").list_all_envs(), "EnvPool")
        return cls(name)

    def usual_recipe(self, env_kwargs: Mapping[str, Any]) -> str:
        return "standard"

    def make_batch(self, num_envs: int, seed: int | None, env_kwargs: Mapping[str, Any]) -> Any:
        kwargs = env_kwargs if seed is None else {"seed": seed, **env_kwargs}
        envpool = require("envpool", "envpool")
        return envpool.make(self.target, "gymnasium", num_envs=num_envs, **kwargs)


def atari_pool(env: Any) -> dict[str, Any] | None:
    """The settings of the EnvPool of Atari games that is at the base of ``env``, if one is."""
    *_, base = layers(env)
    config = getattr(base, "config", {}) if is_from(base, "envpool") else {}
    return config if "episodic_life" in config and "reward_clip" in config else None


def pool_games(infos: list[Info]) -> tuple[Array, Mask]:
    """The raw rewards, and which games are over, from the infos of such a pool as a VecEnv."""
    rewards = np.array([info["reward"] for info in infos])
    over = [info["terminated"] or info.get("TimeLimit.truncated", False) for info in infos]
    return rewards, np.array(over, bool)
