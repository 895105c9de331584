"""Measuring a policy."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from fastwrap._chains.reading import has_lives
from fastwrap._types import Array, VecEnvLike
from fastwrap._vec_env.base import VecEnv
from fastwrap._vec_env.lookup import envs_have
from fastwrap._vec_env.scores import Scores

#: More episodes than any game has lives.
MAX_UNSCORED = 1000


class Evaluation(NamedTuple):
    """The return and the length of each episode, in the order they ended."""

    returns: Array
    lengths: Array

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        return float(self.returns.std())


def play_episodes(
    policy: Any, venv: VecEnvLike, n_episodes: int, deterministic: bool
) -> Evaluation:
    """What ``evaluate`` does once it has a VecEnv."""
    count = venv.num_envs
    owed = np.array([(n_episodes + row) // count for row in reversed(range(count))])
    act, scores, episodes = _actor(policy, venv, deterministic), Scores(venv), []
    if has_lives(venv):
        # Under EpisodicLifeEnv, a reset would otherwise go on with a half-played game.
        cast(VecEnv, venv).env_method("set_wrapper_attr", "was_real_done", True)
    observations, dones = venv.reset(), np.ones(count, bool)
    unscored = np.zeros(count, int)
    while owed.any():
        observations, rewards, dones, infos = venv.step(act(observations, dones))
        unscored += dones
        for row, score in scores.step(rewards, dones, infos).items():
            unscored[row] = 0
            if owed[row]:
                owed[row] -= 1
                episodes.append((score["r"], score["l"]))
        if unscored.max() >= MAX_UNSCORED:
            raise RuntimeError(
                f"env {unscored.argmax()} has ended {MAX_UNSCORED} episodes, and its monitor saw "
                "none of them end. Put the wrapper that ends them inside the monitor"
            )
    returns, lengths = zip(*episodes, strict=True)
    return Evaluation(np.array(returns, np.float64), np.array(lengths, np.int64))


def _actor(policy: Any, venv: VecEnvLike, deterministic: bool) -> Callable[[Any, Array], Any]:
    if not hasattr(policy, "predict"):
        if not callable(policy):
            raise TypeError(f"policy must be a function or have predict(); got {policy!r}")
        return lambda observations, _starts: policy(observations)
    accepted = inspect.signature(policy.predict).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in accepted.values())
    is_masked = "action_masks" in accepted and envs_have(venv, "action_masks")
    state = None

    def act(observations: Any, starts: Array) -> Any:
        nonlocal state
        offered = {"state": state, "episode_start": starts, "deterministic": deterministic}
        keywords = {name: value for name, value in offered.items() if takes_any or name in accepted}
        if is_masked:
            keywords["action_masks"] = np.stack(cast(VecEnv, venv).env_method("action_masks"))
        result = policy.predict(observations, **keywords)
        actions, state = result if isinstance(result, tuple) else (result, None)
        return actions

    return act
