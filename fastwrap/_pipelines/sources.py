"""From an id to something that can make the env in any process."""

import dataclasses
import importlib
import importlib.util
import os
import re
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import gymnasium as gym
from gymnasium.envs import registration
from gymnasium.envs.registration import EnvSpec

from fastwrap._checks import require
from fastwrap._engine.runner import as_gymnasium
from fastwrap._types import Env

EnvId: TypeAlias = str | EnvSpec | Callable[..., Any]

_RETRO_ID = re.compile(
    r".+-(Genesis|Snes|Nes|Atari2600|GameBoy|GbAdvance|GbColor|PCEngine|GameGear|Sms|32x|SCD"
    r"|Saturn|N64|NintendoDs|Dreamcast|Arcade)(-v\d+)?"
)
_ATARI_ID = re.compile(r"ALE/.*|.*NoFrameskip-v\d+")
_KINDS = {"ale_py": "atari", "vizdoom": "doom", "gymnasium.envs.mujoco": "mujoco"}


class UnknownEnvError(ValueError, gym.error.UnregisteredEnv):
    """No installed simulator has an env with this id."""


class Source(NamedTuple):
    """``kind`` is "atari", "doom", "mujoco", "retro", "procgen", "envpool" or "other"."""

    kind: str
    #: An EnvSpec, which carries an id that was registered at run time; a callable; or a name.
    target: Any

    @property
    def is_batched(self) -> bool:
        return self.kind in ("procgen", "envpool")

    def make(self, **kwargs: Any) -> Env:
        """One env. As in SB3, a registered one renders to arrays unless told otherwise."""
        if self.is_batched:
            raise ValueError(f"{self.kind} makes only whole batches; use fastwrap.make")
        if self.kind == "retro":
            retro = require("stable_retro", "retro")
            return as_gymnasium(retro.make(self.target, **{"render_mode": "rgb_array", **kwargs}))
        if not isinstance(self.target, EnvSpec):
            return as_gymnasium(self.target(**kwargs))
        if self.kind == "doom":  # Games that start together race to create this, and some abort.
            os.makedirs("_vizdoom", exist_ok=True)
        if "render_mode" not in kwargs and "render_mode" not in self.target.kwargs:
            try:
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", ".*not in the possible render_modes")
                    return gym.make(self.target, render_mode="rgb_array", **kwargs)
            except TypeError as error:
                if "render_mode" not in str(error).partition(" was raised from ")[0]:
                    raise
        return gym.make(self.target, **kwargs)


def resolve(env_id: EnvId) -> Source:
    """Find an env, importing its simulator if need be. Raises ValueError or ImportError."""
    if isinstance(env_id, EnvSpec):
        return _registered(env_id)
    if callable(env_id):
        return Source("other", env_id)
    if not isinstance(env_id, str):
        raise TypeError(f"expected an env id, or a function that makes an env; got {env_id!r}")
    module, _, name = env_id.rpartition(":")
    if module == "envpool" or name.startswith("gfootball/"):
        _check_known(name, name in require("envpool", "envpool").list_all_envs(), "EnvPool")
        return Source("envpool", name)
    if game := re.fullmatch(r"procgen-(\w+)-v0", name):
        _check_known(name, game[1] in require("procgen.env", "procgen").ENV_NAMES, "Procgen")
        return Source("procgen", game[1])
    if module:
        importlib.import_module(module)
    if _find_spec(name) is None:
        if _RETRO_ID.fullmatch(name):
            games = require("stable_retro", "retro").data.list_games()
            _check_known(name, name in games, "Retro")
            return Source("retro", name)
        if name.startswith("Vizdoom"):
            require("vizdoom.gymnasium_wrapper", "doom")
        elif _ATARI_ID.fullmatch(name) or importlib.util.find_spec("ale_py"):
            require("ale_py", "atari")
    try:
        return _registered(_find_spec(name) or gym.spec(name))
    except gym.error.Error as error:
        if isinstance(error, gym.error.DependencyNotInstalled):
            raise
        raise UnknownEnvError(f"unknown env id {env_id!r}. {error}") from None


def _find_spec(name: str) -> EnvSpec | None:
    if name in gym.registry:
        return gym.registry[name]
    versions = [spec for key, spec in gym.registry.items() if key.rpartition("-v")[0] == name]
    return max(versions, key=lambda spec: spec.version or 0, default=None)


def _check_known(name: str, is_known: bool, simulator: str) -> None:
    if not is_known:
        raise UnknownEnvError(f"unknown env id {name!r}: {simulator} has no such env")


def _registered(spec: EnvSpec) -> Source:
    entry = spec.entry_point
    module = entry if isinstance(entry, str) else getattr(entry, "__module__", "")
    kind = next((kind for prefix, kind in _KINDS.items() if module.startswith(prefix)), "other")
    if kind == "mujoco":
        require("mujoco", "mujoco")
    if isinstance(entry, str):
        # A missing dependency shows here, once.
        creator: Any = registration.load_env_creator(entry)
        if entry.startswith("__main__:"):  # Workers may not have the script, so send the class.
            spec = dataclasses.replace(spec, entry_point=creator)
    return Source(kind, spec)
