"""Everything between a simulator and a policy, as an object that can be saved and built again."""

import json
from collections.abc import Callable
from copy import deepcopy
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import gymnasium as gym

from fastwrap._checkpoint import plain_json
from fastwrap._checkpoint.plain_json import build_space, describe_space, named_in
from fastwrap._checkpoint.statistics.record import parse
from fastwrap._logs.files import atomic_write
from fastwrap._pipelines import catalog, one_env
from fastwrap._pipelines.assembler import split
from fastwrap._pipelines.description import as_normalizers_are, conventions_of, describe
from fastwrap._pipelines.make import make, make_vector
from fastwrap._pipelines.one_env import Feed, Preprocessor
from fastwrap._pipelines.recipes import Standard
from fastwrap._pipelines.sources import resolve
from fastwrap._pipelines.stages import ClipReward, EachEnv, Monitor
from fastwrap._pipelines.vec_env_api import VEC_ENV
from fastwrap._pipelines.vector_api import VECTOR
from fastwrap._simulators import ale
from fastwrap._transforms.base import transforms_of
from fastwrap._transforms.sequence import Sequential
from fastwrap._utils.checks import one_of
from fastwrap._utils.errors import closed_on_error
from fastwrap._utils.layers import layers
from fastwrap._utils.types import Env, Space, StrPath

FORMAT = 1
_WRAPPERS = ("wrapper", "outer_wrapper")
_KEYS = {
    *("api", "env", "env_kwargs", *_WRAPPERS, "pad", "agent_indicator", "autoreset_mode"),
    *("has_agents", "recipe", "options", "conventions", "spaces", "statistics"),
}
#: The arguments of an env that do not change what it shows a policy.
_FREE = ("disable_env_checker", "max_episode_steps", "render_mode")

_Wrapper = Callable[[Env], Env] | None


class Pipeline:
    """The preprocessing that a policy was trained with, frozen. Keep it beside the weights.

    Get one from ``Pipeline.of`` or ``Pipeline.load``. It holds the env's id, the recipe, every
    option, the spaces and the statistics. Your own factory and wrappers are recorded by name only,
    and have to be given again.

    Parameters
    ----------
    contents : dict
        What a saved file holds, without its format.

    Examples
    --------
    >>> import fastwrap
    >>> with fastwrap.make("Pendulum-v1", 2, normalize=True, frame_stack=3) as venv:
    ...     _ = venv.reset()
    ...     pipeline = Pipeline.of(venv)
    >>> pipeline.preprocessor().reset([1.0, 0.0, 0.5]).shape
    (9,)
    """

    def __init__(self, contents: dict[str, Any]) -> None:
        contents = self._contents = plain_json.decode(contents)
        if missing := sorted(_KEYS - contents.keys()):
            raise ValueError(f"it has no {missing[0]!r}")
        is_vector = one_of("api", contents["api"], "VecEnv", "vector") == "vector"
        self._api = VECTOR if is_vector else VEC_ENV
        self._recipe = catalog.choose(contents["recipe"], "", contents["options"], vector=is_vector)
        self._record = None if contents["statistics"] is None else parse(contents["statistics"])
        if contents["conventions"] != conventions_of(self._recipe, is_vector):
            raise ValueError("its conventions are not those of its API and options")
        if isinstance(self._recipe, Standard):
            for name, value in as_normalizers_are(contents["statistics"] or {"format": 2}).items():
                if contents["options"].get(name) != value:
                    raise ValueError(f"its option {name} disagrees with its statistics")
        names = "env", "feed", "observation", "action"
        self._spaces = {name: build_space(contents["spaces"][name]) for name in names}

    @classmethod
    def of(cls, env: Any) -> "Pipeline":
        """The pipeline of a batch, with its statistics as they are now.

        Parameters
        ----------
        env : VecEnv or VectorEnv
            What ``fastwrap.make`` or ``fastwrap.vector.make`` returned. It must still be open.
            Wrappers around it that only watch, such as monitors, are left out.
        """
        return cls(plain_json.encode(describe(env)))

    @classmethod
    def load(cls, path: StrPath) -> "Pipeline":
        """Read what ``save`` wrote. No code is run, and no simulator is imported.

        Parameters
        ----------
        path : str or path
            The file.

        Raises
        ------
        ValueError
            If the file is damaged, or is from a newer fastwrap.
        """
        try:
            contents = json.loads(Path(path).read_bytes())
            version = contents.pop("pipeline_format", None) if isinstance(contents, dict) else None
            if type(version) is not int:
                raise ValueError("it is no saved pipeline")
            if version != FORMAT:
                raise ValueError(f"it has format {version}, and this fastwrap reads {FORMAT}")
            return cls(contents)
        except json.JSONDecodeError as error:
            reason = f"it is cut short, or is no JSON: {error}"
        except (
            ValueError,
            TypeError,
            LookupError,
            AttributeError,
            AssertionError,
            ArithmeticError,
            RecursionError,
        ) as error:
            reason = str(error) if type(error) is ValueError else f"it is damaged: {error!r:.200}"
        raise ValueError(f"cannot load the pipeline {path}: {reason}")

    def save(self, path: StrPath) -> None:
        """Write it as JSON. An interrupted save leaves the old file whole.

        Parameters
        ----------
        path : str or path
            The file.
        """
        contents = {"pipeline_format": FORMAT, **plain_json.encode(self._contents)}
        with atomic_write(path) as file:
            file.write(json.dumps(contents, indent=1, allow_nan=False).encode() + b"\n")

    @property
    def observation_space(self) -> Space:
        """The space of what the policy sees of one env."""
        return deepcopy(self._spaces["observation"])

    @property
    def action_space(self) -> Space:
        """The space of the policy's actions in one env."""
        return deepcopy(self._spaces["action"])

    def make(self, num_envs: int | None = None, *, env: Any = None, **arguments: Any) -> Any:
        """A frozen batch, of the API that the pipeline was saved from.

        Parameters
        ----------
        num_envs : int, optional
            As for ``fastwrap.make``. Where the saved envs differed, they are taken in turn.
        env : str or callable, optional
            Your factory, or another id with the same spaces.
        **arguments
            Those of ``fastwrap.make``, such as ``seed``, ``wrapper`` and ``outer_wrapper``. They
            take precedence over the saved ones. A dict of ``env_kwargs`` adds to those.

        Raises
        ------
        ValueError
            If something that was recorded by name is not given, or if the spaces differ.
        """
        saved, more = self._contents, arguments.pop("env_kwargs", None) or {}
        env_kwargs = saved["env_kwargs"]
        if isinstance(more, dict):
            is_list = isinstance(env_kwargs, list)
            more = [each | more for each in env_kwargs] if is_list else env_kwargs | more
        envs = {"env": saved["env"] if env is None else env, "env_kwargs": more}
        self._check_are_given(
            envs | {name: arguments.get(name) or saved[name] for name in _WRAPPERS}
        )
        for name, value in envs.items():
            if num_envs and isinstance(value, list):
                envs[name] = list(islice(cycle(value), num_envs + arguments.get("spares", 0)))
        kept = ("pad", "agent_indicator", "statistics", *["autoreset_mode"] * self._api.is_vector)
        arguments = {
            "pipeline": saved["recipe"],
            "training": False,
            **{name: saved[name] for name in kept},
            **saved["options"],
            **arguments,
        }
        build = make_vector if self._api.is_vector else make
        batch: Any = build(envs["env"], num_envs, env_kwargs=envs["env_kwargs"], **arguments)
        with closed_on_error(batch):
            for name in ("observation", "action"):
                self._check_space(
                    name, getattr(batch, "single_" * self._api.is_vector + f"{name}_space")
                )
        return batch

    def wrap(self, env: Env, *, wrapper: _Wrapper = None, outer_wrapper: _Wrapper = None) -> Env:
        """Put every stage around one env, which then shows what a row of the batch would.

        Parameters
        ----------
        env : gymnasium.Env
            An env as the id or your factory gives it. An Atari game is set to skip no frames of
            its own, if the recipe does the skipping.
        wrapper, outer_wrapper : callable, optional
            Those that ``make`` was given.

        Raises
        ------
        ValueError
            If a wrapper is not given, or if the env's spaces or saved arguments differ.
        """
        self._check_wrappers(wrapper, outer_wrapper)
        if not isinstance(env, gym.Env) or self._contents["has_agents"]:
            raise TypeError("only a Gymnasium env of one agent can be wrapped; use make()")
        self._check_space("env", env.observation_space)
        self._prepare(env)
        inner, outer = split(self._recipe, (Monitor, ClipReward), wrapper, outer_wrapper)
        env = self._finish(one_env.in_env(self._api, env, inner), outer)
        self._check_space("action", env.action_space)
        return env

    def preprocessor(
        self, *, wrapper: _Wrapper = None, outer_wrapper: _Wrapper = None
    ) -> Preprocessor:
        """A function from raw observations to the policy's. It needs no simulator.

        The feed has to do what needs one, such as skipping frames.

        Parameters
        ----------
        wrapper, outer_wrapper : callable, optional
            Those that ``make`` was given. They go around an env that only shows the feed. If the
            feed delivers what ``wrapper`` would give, pass ``lambda env: env``.

        Raises
        ------
        ValueError
            If a wrapper is not given, or if the spaces differ.
        """
        self._check_wrappers(wrapper, outer_wrapper)
        read_frame = self._recipe.read_frame(self._spaces["feed"])
        feed = Feed(self._recipe.read_frame(self._spaces["env"]).space, self.action_space)
        try:
            env = wrapper(feed) if wrapper else feed
        except Exception as error:
            raise ValueError(
                f"the wrapper needs more than a feed of observations ({error}). Pass "
                "wrapper=lambda env: env, and deliver what the wrapper would give"
            ) from error
        if env is feed:
            feed.observation_space = read_frame.space
        else:
            self._check_space("feed", env.observation_space, read_frame.space)
        inner, outer = split(self._recipe, (Monitor, ClipReward), None, outer_wrapper)
        each = [x for x in inner if isinstance(x, EachEnv)]
        on_feed = [part for x in each for part in ((x,) if x.on_feed is None else x.on_feed)]
        env = self._finish(one_env.in_env(self._api, env, on_feed), outer)
        return Preprocessor(feed, env, read_frame)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Pipeline):
            return NotImplemented
        return bool(plain_json.encode(self._contents) == plain_json.encode(other._contents))

    def __repr__(self) -> str:
        env, recipe, api = (self._contents[key] for key in ("env", "recipe", "api"))
        return f"<Pipeline {recipe!r} for {getattr(env, 'name', env)}, {api} API>"

    def _finish(self, env: Env, stages: list[Any]) -> Env:
        env = one_env.as_on_batch(self._api, env, self._recipe, stages, self._record)
        self._check_space("observation", env.observation_space)
        return env

    def _prepare(self, env: Env) -> None:
        """Refuse an env that was not made as those of training were."""
        if any(isinstance(x, Sequential) for layer in layers(env) for x in transforms_of(layer)):
            raise ValueError("this env has a pipeline around it already")
        if (spec := env.unwrapped.spec) is None:
            return
        name = self._contents["env"]
        if isinstance(name, str) and name.rpartition(":")[2] not in (
            spec.id,
            spec.id.rpartition("-v")[0],
        ):
            raise ValueError(
                f"the policy was trained on {name}, and this env is {spec.id}. To try it there, "
                f"use make(env={spec.id!r})"
            )
        saved = self._contents["env_kwargs"]
        wanted = self._recipe.env_kwargs(resolve(spec), 0) | (
            saved if isinstance(saved, dict) else {}
        )
        if wanted.get("frameskip") == 1:
            del wanted["frameskip"]
            ale.stop_skipping(env)
        for name, value in wanted.items():
            own, value = plain_json.encode(spec.kwargs.get(name)), plain_json.encode(value)
            if own != value and name not in _FREE:
                raise ValueError(
                    f"the policy was trained with {name}={value!r}, and this env has {own!r}. "
                    "Give gym.make that argument"
                )

    def _check_wrappers(self, *given: _Wrapper) -> None:
        pairs = zip(_WRAPPERS, given, strict=True)
        self._check_are_given({name: wrapper or self._contents[name] for name, wrapper in pairs})

    @staticmethod
    def _check_are_given(arguments: dict[str, Any]) -> None:
        for name, value in arguments.items():
            for each in named_in(value):
                raise ValueError(
                    f"the pipeline was made with {each.name}, which it holds by name only. Give it "
                    f"again in {name}="
                )

    def _check_space(self, name: str, space: Space, saved: Space | None = None) -> None:
        saved = self._spaces[name] if saved is None else saved
        if describe_space(space) != describe_space(saved):
            what = {"env": "env's observation", "feed": "wrapper's observation"}.get(name, name)
            raise ValueError(f"the {what} space was {saved}, and is now {space}")
