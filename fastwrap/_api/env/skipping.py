"""Wrappers that repeat an action over several frames."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np
from gymnasium import wrappers as theirs
from gymnasium.vector.utils import batch_space

from fastwrap import _core
from fastwrap._api.env.base import Wrapper, frame_count, is_wrapped
from fastwrap._api.env.emulator import FusedStep, find_emulator, resume_fused
from fastwrap._simulators.repeats import Repeat, find_repeat, repeat
from fastwrap._utils.checks import fraction, whole_number
from fastwrap._utils.errors import ActionsError
from fastwrap._utils.keys import Entries, Keys, subscripts
from fastwrap._utils.saving import Saving
from fastwrap._utils.spaces import Tree
from fastwrap._utils.traits import Trait
from fastwrap._utils.types import Array, Env, Reset, Space, Step


class LastTwo:
    """Copies of the last two frames seen. Before the first there are zeros."""

    def __init__(self, shape: tuple[int, ...], dtype: Any) -> None:
        self.older, self.newest = np.zeros(shape, dtype), np.zeros(shape, dtype)

    @classmethod
    def of(cls, space: Space) -> "LastTwo":
        if space.shape is None:
            raise ValueError(f"only arrays can be pooled, so name some in keys; got {space}")
        return cls(space.shape, space.dtype)

    def add(self, frame: Any) -> None:
        if np.shape(frame) != self.newest.shape:
            raise ValueError(f"the env gave shape {np.shape(frame)}, not {self.newest.shape}")
        self.older, self.newest = self.newest, self.older
        self.newest[...] = frame

    def maximum(self) -> Array:
        pool = _core.maximum if self.newest.dtype == np.uint8 else np.maximum
        return pool(self.older, self.newest)


class _LastTwoOfEach:
    """LastTwo for some entries of a nested observation."""

    _saving = Saving(keys={"each": "_each"}, unsaved=("_entries",))

    def __init__(self, entries: Entries) -> None:
        self._entries, self._each = entries, entries.plan(LastTwo.of)

    def add(self, observation: Any) -> None:
        self.newest = observation
        for seen, frame in zip(self._each, self._entries.take(observation), strict=True):
            seen.add(frame)

    def maximum(self) -> Any:
        return self._entries.put(self.newest, [seen.maximum() for seen in self._each])


class View(NamedTuple):
    """How a MaxAndSkipEnv shows its frames: resized to ``shape``, and gray unless (H, W, 3)."""

    shape: tuple[int, ...]
    #: Does the same to a full frame. None if frames are shown as they are.
    apply: Callable[[Any], Any] | None = None

    def of(self, frame: Any) -> Any:
        return frame if self.apply is None else self.apply(frame)


class MaxAndSkipEnv(Wrapper):
    """Repeats the action ``skip`` times, sums the rewards, and takes the maximum of two frames.

    Those are the last two that the env really showed, also when the episode ends early. Over an
    Atari game it plays them in one compiled step, and prints as ``MaxAndSkipEnv[fused]``, unless
    a wrapper inside it needs to see each frame.

    Parameters
    ----------
    env : gymnasium.Env
        An env whose observations are arrays.
    skip : int
        The number of frames in a step.
    keys : list, optional
        For Dict observations, the names or paths of the entries to pool. The others are the last
        frame's.
    """

    _saving = Saving(
        keys={"skip": "_skip", "seen": "_seen", "fused": "_fused"},
        after=resume_fused,
        unsaved=("_view",),
    )

    def __init__(self, env: Env, skip: int = 4, *, keys: Keys = None) -> None:
        Wrapper.__init__(self, env, skip=skip, keys=keys)
        self._skip, space = frame_count("skip", skip), env.observation_space
        self._seen = LastTwo.of(space) if keys is None else _LastTwoOfEach(Entries(space, keys))
        self._fused = FusedStep()
        self._view = View(space.shape or ())

    def reset(self, **kwargs: Any) -> Reset:
        observation, info = self.env.reset(**kwargs)
        if not (self._skip > 1 and self._fused.begin(self.env)):
            self._seen.add(observation)
        return self._view.of(observation), info

    def step(self, action: Any) -> Step:
        fused = self._fused
        if fused.emulator is None:
            return self._step_each_frame(action)
        _, reward, terminated, truncated, info = fused.emulator.play(
            action, self._skip, fused.screens
        )
        if terminated or truncated:  # Stepping on is misuse, which the wrappers inside know best.
            fused.emulator = None
            self._seen.add(self.env.get_wrapper_attr("ale").getScreenRGB())
        return fused.screens.observe(self._view.shape), reward, terminated, truncated, info

    def __str__(self) -> str:
        return f"<{type(self).__name__}{'[fused]' * self._is_fused()}{self.env}>"

    @property
    def _traits(self) -> Trait:
        return Trait.FUSED.when(self._is_fused())

    def _is_fused(self) -> bool:
        return self._skip > 1 and find_emulator(self.env) is not None

    def _step_each_frame(self, action: Any) -> Step:
        total = 0.0
        for _ in range(self._skip):
            observation, reward, terminated, truncated, info = self.env.step(action)
            self._seen.add(observation)
            total += float(reward)
            if terminated or truncated:
                break
        pooled = self._seen.maximum() if self._skip > 1 else copy.deepcopy(self._seen.newest)
        return self._view.of(pooled), total, terminated, truncated, info


class MaxAndSkipObservation(MaxAndSkipEnv, theirs.MaxAndSkipObservation[Any, Any, Any]):
    """Gymnasium's name for MaxAndSkipEnv.

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    skip : int
        How many frames each action is repeated for. It must be 2 or more.
    keys : list, optional
        For Dict observations, the names or paths of the entries to pool. The others are the last
        frame's.
    """

    def __init__(self, env: Env, skip: int = 4, *, keys: Keys = None) -> None:
        super().__init__(env, frame_count("skip", skip, 2), keys=keys)


class _Repeating(Wrapper):
    """Takes several actions in a step. It prints as ``[fused]`` if it knows a quicker way."""

    _repeat: Repeat = staticmethod(repeat)
    _saving = Saving(unsaved=("_repeat",), after=lambda self: self._choose_repeat())

    def reset(self, **kwargs: Any) -> Reset:
        self._choose_repeat()
        return self.env.reset(**kwargs)

    def __str__(self) -> str:
        is_fused = find_repeat(self.env) is not repeat
        return f"<{type(self).__name__}{'[fused]' * is_fused}{self.env}>"

    @property
    def compute_reward(self) -> Any:
        """If the env has this method, which HER relabels with, it is hidden by one that refuses."""
        self.env.get_wrapper_attr("compute_reward")
        return self._refuse_to_relabel

    def _refuse_to_relabel(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError(
            f"{type(self).__name__} sums the rewards of several steps, and compute_reward gives "
            "that of one, so HER would mix two scales. Use frame_skip=1, and the env's own setting "
            "for longer steps, such as n_substeps"
        )

    def _choose_repeat(self) -> None:
        self._repeat = find_repeat(self.env)


class SkipWrapper(_Repeating):
    """Repeats each action and sums the rewards. The observation is the last frame.

    ``info["skip.stepcount"]`` counts the inner steps of the episode. Directly over Doom, Retro or
    a robot's camera, it draws only the last frame, and prints as ``SkipWrapper[fused]``.

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    repeat_count : int
        How many more times the action is taken after the first.

    Raises
    ------
    ValueError
        If the env has a SkipWrapper already.
    """

    def __init__(self, env: Env, repeat_count: int = 4) -> None:
        if is_wrapped(env, SkipWrapper):
            raise ValueError("the env has a SkipWrapper already; raise its repeat_count instead")
        super().__init__(env, repeat_count=repeat_count)
        self.repeat_count = frame_count("repeat_count", repeat_count, 0)
        self.stepcount = 0

    def reset(self, **kwargs: Any) -> Reset:
        self.stepcount = 0
        return super().reset(**kwargs)

    def step(self, action: Any) -> Step:
        count, observation, total, terminated, truncated, info = self._repeat(
            self.env, [action] * (self.repeat_count + 1)
        )
        self.stepcount += count
        return observation, total, terminated, truncated, {**info, "skip.stepcount": self.stepcount}


class ActionChunk(_Repeating):
    """Takes ``n`` actions as one step, as a policy that predicts chunks of actions gives them.

    The rewards are summed, and the observation and the info are the last step's. If the episode
    ends, the rest of the chunk is dropped.

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    n : int
        How many actions a chunk has. Each array of the action space gets a leading axis this long.

    Examples
    --------
    >>> import gymnasium
    >>> env = ActionChunk(gymnasium.make("Pendulum-v1"), 8)
    >>> env.action_space.shape
    (8, 1)
    """

    _saving = Saving(unsaved=("_tree", "_chunks"))

    def __init__(self, env: Env, n: int) -> None:
        super().__init__(env, n=n)
        self.n, self._tree = frame_count("n", n), Tree(env.action_space)
        self._chunks = [batch_space(leaf, self.n) for leaf in self._tree.leaves]
        self.action_space = self._tree.build_space(self._chunks)

    def step(self, action: Any) -> Step:
        parts = self._tree.flatten(action)
        for path, part, space in zip(self._tree.paths, parts, self._chunks, strict=True):
            if space.shape is not None and tuple(np.shape(part)) != space.shape:
                name = f"actions{subscripts(path)}"
                raise ActionsError(f"expected {name} of shape {space.shape}; got {np.shape(part)}")
        actions = [self._tree.build(list(each)) for each in zip(*parts, strict=True)]
        return self._repeat(self.env, actions)[1:]


class StochasticFrameSkip(_Repeating):
    """Repeats each action, but sometimes holds the previous one for the first frame.

    ``reset(seed=...)`` seeds that choice. Like ``SkipWrapper``, it draws only the last frame
    where it can.

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    n : int
        How many frames a step takes.
    stickprob : float
        The chance that the previous action is held.
    """

    _saving = Saving(keys={"previous": "_previous"})

    def __init__(self, env: Env, n: int, stickprob: float) -> None:
        super().__init__(env, n=n, stickprob=stickprob)
        self.n, self.stickprob = frame_count("n", n), fraction("stickprob", stickprob)
        self.rng = np.random.default_rng()
        self._previous: Any = None

    def reset(self, **kwargs: Any) -> Reset:
        if kwargs.get("seed") is not None:  # A stream apart from the one that the env draws from.
            self.rng = np.random.default_rng([kwargs["seed"], 1])
        self._previous = None
        return super().reset(**kwargs)

    def step(self, action: Any) -> Step:
        actions = [action] * self.n
        if self._previous is not None and self.rng.random() < self.stickprob:
            actions[0] = self._previous
        self._previous = copy.copy(actions[-1])
        return self._repeat(self.env, actions)[1:]


def time_limit(env: Env, max_episode_steps: int | None) -> Env:
    """``env`` under Gymnasium's TimeLimit, if there is one."""
    if max_episode_steps is None:
        return env
    return theirs.TimeLimit(env, whole_number("max_episode_steps", max_episode_steps))
