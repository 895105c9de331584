"""EnvPool, which steps its own batch in threads and is a vector env."""

import secrets
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from fastwrap._simulators.source import Source, check_known
from fastwrap._utils.checks import require
from fastwrap._utils.layers import is_from
from fastwrap._utils.saving import Saving
from fastwrap._utils.traits import Trait
from fastwrap._utils.types import Array, Info, Mask


class EnvPool(Source):
    name, package, is_batched = "envpool", "envpool", True
    saving: ClassVar[dict[str, Saving]] = {
        package: Saving(refusal="EnvPool does not show the state of its envs")
    }

    @classmethod
    def find(cls, module: str, name: str) -> Source | None:
        if module != "envpool" and not name.startswith("gfootball/"):
            return None
        check_known(name, name in require("envpool", "envpool").list_all_envs(), "EnvPool")
        return cls(name)

    @classmethod
    def traits_of(cls, env: Any) -> Trait:
        config = getattr(env, "config", {})
        if "episodic_life" not in config or "reward_clip" not in config:  # It is not Atari.
            return Trait.NONE
        lives, clips = Trait.ENDS_LIVES, Trait.CHANGES_REWARDS
        return (
            Trait.KNOWS_GAMES
            | lives.when(config["episodic_life"])
            | clips.when(config["reward_clip"])
        )

    def usual_recipe(self, env_kwargs: Mapping[str, Any]) -> str:
        return "standard"

    def make_batch(self, num_envs: int, seed: int | None, env_kwargs: Mapping[str, Any]) -> Any:
        # Its own default is one fixed seed.
        kwargs = {"seed": secrets.randbits(30) if seed is None else seed, **env_kwargs}
        envpool = require("envpool", "envpool")
        pool = envpool.make(self.target, "gymnasium", num_envs=num_envs, **kwargs)
        check_has_one_player(pool)
        return pool


def check_has_one_player(env: Any) -> None:
    if is_from(env, "envpool") and (players := env.config.get("max_num_players", 1)) > 1:
        raise ValueError(
            f"this EnvPool gives rows for up to {players} players in each env, where a batch has "
            "one row for each env; only single-player envs can be used"
        )


def render_all(env: Any) -> Any:
    """Each env's frame. A pool draws only its first env, unless it is asked for more."""
    base = env.unwrapped
    if is_from(base, "envpool") and base.render_mode == "rgb_array":
        return base.render(env_ids=base.all_env_ids)
    return env.render()


def pool_games(infos: list[Info]) -> tuple[Array, Mask]:
    """The raw rewards, and which games are over, from the infos of an Atari pool as a VecEnv."""
    rewards = np.array([info["reward"] for info in infos])
    over = [info["terminated"] or info.get("TimeLimit.truncated", False) for info in infos]
    return rewards, np.array(over, bool)
