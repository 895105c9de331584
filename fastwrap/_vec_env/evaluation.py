"""Measuring a policy."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from fastwrap._checks import whole_number
from fastwrap._types import Array, VecEnvLike
from fastwrap._vec_env.lookup import normalizers
from fastwrap._vec_env.scores import Scores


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


def evaluate(
    policy: Any, venv: VecEnvLike, n_episodes: int, *, deterministic: bool = True
) -> Evaluation:
    """Play ``n_episodes`` whole episodes, with the normalisers frozen meanwhile.

    ``policy`` is a function from observations to actions, or has SB3's ``predict``. Each env plays
    a fixed share, since taking the first episodes to end would favour short ones. Where there is a
    monitor its records are used, so Atari scores are of whole games and unclipped.
    """
    whole_number("n_episodes", n_episodes)
    count = venv.num_envs
    owed = np.array([(n_episodes + row) // count for row in reversed(range(count))])
    act, scores = _actor(policy, deterministic), Scores(venv)
    if hasattr(venv, "has_attr") and hasattr(venv, "env_method") and venv.has_attr("was_real_done"):
        # Under EpisodicLifeEnv, a reset would otherwise go on with a half-played game.
        venv.env_method("set_wrapper_attr", "was_real_done", True)
    episodes = []
    with _frozen(venv):
        observations, dones = venv.reset(), np.ones(count, bool)
        while owed.any():
            observations, rewards, dones, infos = venv.step(act(observations, dones))
            for row, score in scores.step(rewards, dones, infos).items():
                if owed[row]:
                    owed[row] -= 1
                    episodes.append((score["r"], score["l"]))
    returns, lengths = zip(*episodes, strict=True)
    return Evaluation(np.array(returns, np.float64), np.array(lengths, np.int64))


def _actor(policy: Any, deterministic: bool) -> Callable[[Any, Array], Any]:
    if not hasattr(policy, "predict"):
        if not callable(policy):
            raise TypeError(f"policy must be a function or have predict(); got {policy!r}")
        return lambda observations, _starts: policy(observations)
    accepted = inspect.signature(policy.predict).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in accepted.values())
    state = None

    def act(observations: Any, starts: Array) -> Any:
        nonlocal state
        offered = {"state": state, "episode_start": starts, "deterministic": deterministic}
        keywords = {name: value for name, value in offered.items() if takes_any or name in accepted}
        result = policy.predict(observations, **keywords)
        actions, state = result if isinstance(result, tuple) else (result, None)
        return actions

    return act


@contextmanager
def _frozen(venv: VecEnvLike) -> Iterator[None]:
    layers = list(normalizers(venv))
    were_training = [layer.training for layer in layers]
    try:
        for layer in layers:
            layer.training = False
        yield
    finally:
        for layer, was_training in zip(layers, were_training, strict=True):
            layer.training = was_training
