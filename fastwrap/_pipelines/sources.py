"""From an id to something that can make the env in any process."""

import importlib
from collections.abc import Callable
from typing import Any, TypeAlias

import gymnasium as gym
from gymnasium.envs import registration
from gymnasium.envs.registration import EnvSpec

from fastwrap._engine.workers.program import portable_spec
from fastwrap._simulators import SIMULATORS
from fastwrap._simulators.source import Source, UnknownEnvError

EnvId: TypeAlias = str | EnvSpec | Callable[..., Any]

_MODULE_HINT = (
    " If a package registers it, name that package, in the form module:id, "
    "such as minigrid:MiniGrid-Empty-5x5-v0."
)


def resolve(env_id: EnvId) -> Source:
    """Find an env, importing its simulator if need be. Raises ValueError or ImportError."""
    if isinstance(env_id, EnvSpec):
        return _registered(env_id)
    if callable(env_id):
        return Source(env_id)
    if not isinstance(env_id, str):
        raise TypeError(f"expected an env id, or a function that makes an env; got {env_id!r}")
    module, _, name = env_id.rpartition(":")
    # Batched simulators come first, since their names may be in the registry too.
    if source := _ask_simulators(module, name, batched=True):
        return source
    if module:
        importlib.import_module(module)
    if source := _ask_simulators(module, name, batched=False):
        return source
    try:
        return _registered(_find_spec(name) or gym.spec(name))
    except gym.error.Error as error:
        if isinstance(error, gym.error.DependencyNotInstalled):
            raise
        hint = "" if module else _MODULE_HINT
        raise UnknownEnvError(f"unknown env id {env_id!r}. {error}{hint}") from None


def module_of(spec: EnvSpec) -> str:
    """The module that holds the env's entry point."""
    entry = spec.entry_point
    return entry.partition(":")[0] if isinstance(entry, str) else getattr(entry, "__module__", "")


def _ask_simulators(module: str, name: str, *, batched: bool) -> Source | None:
    for simulator in SIMULATORS:
        is_its_turn = simulator.is_batched == batched and (batched or _find_spec(name) is None)
        if is_its_turn and (source := simulator.find(module, name)):
            return source
    return None


def _find_spec(name: str) -> EnvSpec | None:
    if name in gym.registry:
        return gym.registry[name]
    versions = [spec for key, spec in gym.registry.items() if key.rpartition("-v")[0] == name]
    return max(versions, key=lambda spec: spec.version or 0, default=None)


def _registered(spec: EnvSpec) -> Source:
    module = module_of(spec)
    owners = (each for each in SIMULATORS if module.startswith(each.package))
    source = next(owners, Source).of_spec(portable_spec(spec))
    if isinstance(spec.entry_point, str):
        registration.load_env_creator(spec.entry_point)  # A missing dependency shows here, once.
    return source
