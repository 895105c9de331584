"""The base of the simulators, which stands for every plain Gymnasium env."""

import inspect
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from fastwrap._simulators.old_gym import as_gymnasium
from fastwrap._utils.saving import Saving
from fastwrap._utils.traits import Trait
from fastwrap._utils.types import Env


class UnknownEnvError(ValueError, gym.error.UnregisteredEnv):
    """No installed simulator has an env with this id."""


class Needs(NamedTuple):
    """What an env asks of a layout."""

    #: About how long an agent step takes.
    step_seconds: float
    own_process: bool = False
    #: Ctrl-C would end a program that it starts in the main process, but not in a worker.
    starts_programs: bool = False


@dataclass(frozen=True)
class Source:
    """What any process needs to make an env."""

    #: An EnvSpec, which carries an id that was registered at run time; a callable; or a name.
    target: Any

    #: The simulator's name, as in baselines' ``env_type``.
    name: ClassVar[str | None] = None
    #: The package that defines its envs.
    package: ClassVar[str] = ""
    #: What its envs need under its own recipe. None if that is not known.
    needs: ClassVar[Needs | None] = None
    #: Whether it makes and steps whole batches, through ``make_batch``.
    is_batched: ClassVar[bool] = False
    #: Whether its ids cannot be told from others, so that it is the last to be asked for one.
    may_have_any_id: ClassVar[bool] = False
    #: The entry that holds the screen, if observations are a Dict.
    screen_key: ClassVar[str | None] = None
    #: How snapshots save its classes, by module and class, or by package.
    saving: ClassVar[dict[str, Saving]] = {}

    @classmethod
    def find(cls, module: str, name: str) -> "Source | None":
        """The env ``module:name``, if the simulator has it outside Gymnasium's registry.

        A simulator that would register that name imports itself here, and returns None.
        """
        return None

    @classmethod
    def of_spec(cls, spec: EnvSpec) -> "Source":
        return cls(spec)

    @classmethod
    def traits_of(cls, env: Any) -> Trait:
        """What one of its own envs, or batches, does to lives and rewards."""
        return Trait.NONE

    @staticmethod
    def record(env: Any) -> None:
        """Start whatever recording snapshots of one of its own envs need."""

    @staticmethod
    def export_derived(env: Any) -> Any:
        """What can be read from one of its own envs, but which a snapshot leaves out."""

    @staticmethod
    def import_derived(env: Any, derived: Any) -> None:
        """Take that back, after a restore."""

    @property
    def is_gymnasiums(self) -> bool:
        """Whether the env is one of Gymnasium's own."""
        return str(getattr(self.target, "entry_point", "")).startswith("gymnasium.envs.")

    @property
    def renders_for_free(self) -> bool:
        """Whether a ``render_mode`` is known to cost nothing until the env is asked to render."""
        return self.is_gymnasiums or self.name is not None

    def render_kwargs(self) -> dict[str, Any]:
        """The ``env_kwargs`` that ask for pictures, if the env needs any and can take them."""
        spec = self.target
        if self.renders_for_free or not isinstance(spec, EnvSpec) or "render_mode" in spec.kwargs:
            return {}
        entry = spec.entry_point
        creator = load_env_creator(entry) if isinstance(entry, str) else entry
        modes = (getattr(creator, "metadata", None) or {}).get("render_modes", ["rgb_array"])
        parameters = inspect.signature(creator).parameters.values()  # type: ignore[arg-type]
        takes_it = any(x.name == "render_mode" or x.kind is x.VAR_KEYWORD for x in parameters)
        return {"render_mode": "rgb_array"} if takes_it and "rgb_array" in modes else {}

    def usual_recipe(self, env_kwargs: Mapping[str, Any]) -> str:
        """What ``pipeline="auto"`` picks."""
        return self.name or "standard"

    def settings(self) -> dict[str, Any]:
        """The arguments that every recipe makes the env with."""
        # The checker has nothing to say of Gymnasium's own envs.
        return {"disable_env_checker": True} if self.is_gymnasiums else {}

    def make(self, **kwargs: Any) -> Env:
        """One env. As in SB3, a registered one renders to arrays unless told otherwise."""
        if self.is_batched:
            raise ValueError(f"{self.name} makes only whole batches; use fastwrap.make")
        if not isinstance(self.target, EnvSpec):
            return as_gymnasium(self.target(**kwargs))
        if "render_mode" not in kwargs and "render_mode" not in self.target.kwargs:
            # An env can refuse that argument in many words. Any other TypeError recurs below.
            with suppress(TypeError), warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*not in the possible render_modes")
                return gym.make(self.target, render_mode="rgb_array", **kwargs)
        return gym.make(self.target, **kwargs)

    def make_batch(self, num_envs: int, seed: int | None, env_kwargs: Mapping[str, Any]) -> Any:
        """A vector env, or something like a VecEnv, from a simulator that ``is_batched``."""
        raise NotImplementedError


def check_known(name: str, is_known: bool, simulator: str) -> None:
    if not is_known:
        raise UnknownEnvError(f"unknown env id {name!r}: {simulator} has no such env")
