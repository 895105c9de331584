"""stable-retro, which allows one emulator in a process."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import gymnasium as gym

from fastwrap._simulators.old_gym import as_gymnasium
from fastwrap._simulators.source import Needs, Source, check_known
from fastwrap._utils.checks import require
from fastwrap._utils.saving import Saving
from fastwrap._utils.types import Env, Info, Reset

_ID = re.compile(
    r".+-(Genesis|Snes|Nes|Atari2600|GameBoy|GbAdvance|GbColor|PCEngine|GameGear|Sms|32x|SCD"
    r"|Saturn|N64|NintendoDs|Dreamcast|Arcade)(-v\d+)?"
)


def _load(env: Any, state: bytes) -> None:
    env.em.set_state(state)
    env.data.reset()  # Rewards are differences, and the first must be from these values.
    env.data.update_ram()


class SeparateMovies(gym.Wrapper[Any, Any, Any, Any]):
    """Every env numbers the movies of ``record=`` from 0. Here each takes a number that is free."""

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        game: Any = self.unwrapped
        while game.movie_path is not None:
            name = f"{game.gamename}-{Path(game.statename).stem}-{game.movie_id:06d}.bk2"
            try:
                Path(game.movie_path, name).touch(exist_ok=False)
                break
            except FileExistsError:
                game.movie_id += 1
        return self.env.reset(seed=seed, options=options)

    def close(self) -> None:
        game: Any = self.unwrapped
        game.stop_record()  # Retro's own close leaves the last movie unwritten.
        self.env.close()


@dataclass(frozen=True)
class Retro(Source):
    #: The folders of the main process's own integrations, of which a worker has not been told.
    custom_paths: tuple[str, ...] = ()

    name, package = "retro", "stable_retro"
    needs = Needs(3e-4, own_process=True)
    saving: ClassVar[dict[str, Saving]] = {
        "stable_retro.retro_env:RetroEnv": Saving(
            unsaved=("em", "data", "viewer", "movie", "movie_path"),
            save=lambda env: env.em.get_state(),
            load=_load,
        )
    }

    @classmethod
    def find(cls, module: str, name: str) -> Source | None:
        if not _ID.fullmatch(name):
            return None
        data = require("stable_retro", "retro").data
        check_known(name, name in data.list_games(data.Integrations.ALL), "Retro")
        return cls(name, tuple(data.Integrations.CUSTOM_ONLY.paths))

    def make(self, **kwargs: Any) -> Env:
        retro = require("stable_retro", "retro")
        integrations = retro.data.Integrations
        for path in self.custom_paths:
            if path not in integrations.CUSTOM_ONLY.paths:
                integrations.add_custom_path(path)
        if isinstance(kwargs.get("record"), str | os.PathLike):
            os.makedirs(kwargs["record"], exist_ok=True)
        env = as_gymnasium(retro.make(self.target, **{"render_mode": "rgb_array", **kwargs}))
        return SeparateMovies(env) if kwargs.get("record") else env
