"""One class for each simulator: how to recognise its envs and make them, and their recipe."""

import importlib.util
import os
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from fastwrap._checks import require
from fastwrap._engine.runner import as_gymnasium
from fastwrap._pipelines import recipes
from fastwrap._types import Env
from fastwrap._vec_env.frames import VecExtractDictObs


class UnknownEnvError(ValueError, gym.error.UnregisteredEnv):
    """No installed simulator has an env with this id."""


@dataclass(frozen=True)
class Source:
    """What any process needs to make an env. This base stands for all plain Gymnasium envs."""

    #: An EnvSpec, which carries an id that was registered at run time; a callable; or a name.
    target: Any

    #: The simulator's name, as in baselines' ``env_type``.
    name: ClassVar[str | None] = None
    #: The package that holds the entry points of its registered envs.
    package: ClassVar[str | None] = None
    #: What ``pipeline="auto"`` picks. It also says whether each env needs a process of its own.
    recipe: ClassVar[type[recipes.Raw]] = recipes.Standard
    #: Whether it makes and steps whole batches, through ``make_batch``.
    is_batched: ClassVar[bool] = False
    #: The entry that holds the screen, if observations are a Dict.
    screen_key: ClassVar[str | None] = None

    @classmethod
    def find(cls, module: str, name: str) -> "Source | None":
        """The env ``module:name``, if the simulator has it outside Gymnasium's registry.

        A simulator that would register that name imports itself here, and returns None.
        """
        return None

    @classmethod
    def of_spec(cls, spec: EnvSpec) -> "Source":
        return cls(spec)

    def usual_recipe(self, env_kwargs: Mapping[str, Any]) -> type[recipes.Raw]:
        return self.recipe

    def settings(self, recipe: recipes.Raw, index: int) -> dict[str, Any]:
        """The arguments that ``recipe`` needs env ``index`` to be made with."""
        settings = recipe.env_kwargs(index)
        if str(getattr(self.target, "entry_point", "")).startswith("gymnasium.envs."):
            settings["disable_env_checker"] = True  # It has nothing to say of Gymnasium's own.
        return settings

    def make(self, **kwargs: Any) -> Env:
        """One env. As in SB3, a registered one renders to arrays unless told otherwise."""
        if not isinstance(self.target, EnvSpec):
            return as_gymnasium(self.target(**kwargs))
        if "render_mode" not in kwargs and "render_mode" not in self.target.kwargs:
            # An env can refuse that argument in many words. Any other TypeError recurs below.
            with suppress(TypeError), warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*not in the possible render_modes")
                return gym.make(self.target, render_mode="rgb_array", **kwargs)
        return gym.make(self.target, **kwargs)

    def make_batch(self, num_envs: int, seed: int | None, env_kwargs: Mapping[str, Any]) -> Any:
        """A VecEnv or a vector env, from a simulator that ``is_batched``."""
        raise NotImplementedError


class Atari(Source):
    name, package, recipe = "atari", "ale_py", recipes.Atari

    @classmethod
    def find(cls, module: str, name: str) -> None:
        # Its oldest ids, such as Pong-v4, look like anyone's.
        if re.fullmatch(r"ALE/.*|.*NoFrameskip-v\d+", name) or importlib.util.find_spec("ale_py"):
            require("ale_py", "atari")

    def usual_recipe(self, env_kwargs: Mapping[str, Any]) -> type[recipes.Raw]:
        return recipes.Standard if env_kwargs.get("obs_type") == "ram" else self.recipe

    def settings(self, recipe: recipes.Raw, index: int) -> dict[str, Any]:
        return {**super().settings(recipe, index), **recipe.ale_kwargs()}


class Doom(Source):
    name, package, recipe, screen_key = "doom", "vizdoom", recipes.Doom, "screen"

    @classmethod
    def find(cls, module: str, name: str) -> None:
        if name.startswith("Vizdoom"):
            require("vizdoom.gymnasium_wrapper", "doom")

    def make(self, **kwargs: Any) -> Env:
        # Games that start together race to create this, and some abort.
        os.makedirs("_vizdoom", exist_ok=True)
        return super().make(**kwargs)


class Mujoco(Source):
    name, package, recipe = "mujoco", "gymnasium.envs.mujoco", recipes.Mujoco

    @classmethod
    def of_spec(cls, spec: EnvSpec) -> Source:
        require("mujoco", "mujoco")
        return cls(spec)


class Retro(Source):
    name, recipe = "retro", recipes.Retro
    _ID = re.compile(
        r".+-(Genesis|Snes|Nes|Atari2600|GameBoy|GbAdvance|GbColor|PCEngine|GameGear|Sms|32x|SCD"
        r"|Saturn|N64|NintendoDs|Dreamcast|Arcade)(-v\d+)?"
    )

    @classmethod
    def find(cls, module: str, name: str) -> Source | None:
        if not cls._ID.fullmatch(name):
            return None
        _check_known(name, name in require("stable_retro", "retro").data.list_games(), "Retro")
        return cls(name)

    def make(self, **kwargs: Any) -> Env:
        retro = require("stable_retro", "retro")
        return as_gymnasium(retro.make(self.target, **{"render_mode": "rgb_array", **kwargs}))


class _Batched(Source):
    is_batched = True

    def make(self, **kwargs: Any) -> Env:
        raise ValueError(f"{self.name} makes only whole batches; use fastwrap.make")


class Procgen(_Batched):
    name, recipe = "procgen", recipes.Procgen

    @classmethod
    def find(cls, module: str, name: str) -> Source | None:
        game = re.fullmatch(r"procgen-(\w+)-v0", name)
        if game is None:
            return None
        _check_known(name, game[1] in require("procgen.env", "procgen").ENV_NAMES, "Procgen")
        return cls(game[1])

    def make_batch(self, num_envs: int, seed: int | None, env_kwargs: Mapping[str, Any]) -> Any:
        kwargs = env_kwargs if seed is None else {"rand_seed": seed, **env_kwargs}
        games = require("procgen", "procgen").ProcgenEnv(num_envs, self.target, **kwargs)
        return VecExtractDictObs(games, "rgb")


class EnvPool(_Batched):
    name = "envpool"

    @classmethod
    def find(cls, module: str, name: str) -> Source | None:
        if module != "envpool" and not name.startswith("gfootball/"):
            return None
        _check_known(name, name in require("envpool", "envpool").list_all_envs(), "EnvPool")
        return cls(name)

    def make_batch(self, num_envs: int, seed: int | None, env_kwargs: Mapping[str, Any]) -> Any:
        kwargs = env_kwargs if seed is None else {"seed": seed, **env_kwargs}
        envpool = require("envpool", "envpool")
        return envpool.make(self.target, "gymnasium", num_envs=num_envs, **kwargs)


#: In the order in which they are asked for an id.
SIMULATORS: tuple[type[Source], ...] = (EnvPool, Procgen, Retro, Doom, Atari, Mujoco)


def _check_known(name: str, is_known: bool, simulator: str) -> None:
    if not is_known:
        raise UnknownEnvError(f"unknown env id {name!r}: {simulator} has no such env")
