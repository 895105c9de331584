"""Procgen, which steps its own batch and looks like a VecEnv."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from fastwrap._simulators.source import Source, check_known
from fastwrap._utils.checks import require
from fastwrap._utils.saving import Saving


class Procgen(Source):
    name, package, is_batched, screen_key = "procgen", "procgen", True, "rgb"
    saving: ClassVar[dict[str, Saving]] = {
        package: Saving(refusal="Procgen does not show the state of its envs")
    }

    @classmethod
    def find(cls, module: str, name: str) -> Source | None:
        game = re.fullmatch(r"procgen-(\w+)-v0", name)
        if game is None:
            return None
        check_known(name, game[1] in require("procgen.env", "procgen").ENV_NAMES, "Procgen")
        return cls(game[1])

    def make_batch(self, num_envs: int, seed: int | None, env_kwargs: Mapping[str, Any]) -> Any:
        kwargs = env_kwargs if seed is None else {"rand_seed": seed, **env_kwargs}
        return require("procgen", "procgen").ProcgenEnv(num_envs, self.target, **kwargs)
