"""Measuring a policy."""

import inspect
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, cast

import numpy as np
from gymnasium import spaces

from fastwrap._api.evaluation.opening import Opening, is_known_to_follow_seeds
from fastwrap._api.vec_env.base import VecEnv
from fastwrap._api.vec_env.lookup import envs_have
from fastwrap._api.vec_env.scores import Scores
from fastwrap._logs.writer import last_values
from fastwrap._simulators import simulator_of
from fastwrap._transforms.chains.reading import has_lives
from fastwrap._utils.layers import layers, own_attribute
from fastwrap._utils.types import Array, Info, VecEnvLike

#: More episodes than any game has lives.
MAX_UNSCORED = 1000
_NO_MASKS = (
    "this policy takes action masks, but the envs have no action_masks() that gives one for each "
    "row. Make a game's batch with fastwrap.make. To play without masks, pass a function as the "
    "policy, such as lambda observations: model.predict(observations)[0]"
)


class _Figures(NamedTuple):
    returns: Array
    lengths: Array


class Evaluation(_Figures):
    """The return and the length of each episode. It unpacks into those two."""

    #: By keyword, an array of each episode's last value.
    infos: Mapping[str, Array] = MappingProxyType({})

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        return float(self.returns.std())


class Player:
    """Plays a policy in a VecEnv. An episode is its return, its length and its info keywords."""

    def __init__(
        self, policy: Any, venv: VecEnvLike, deterministic: bool, info_keywords: Sequence[str]
    ) -> None:
        self._venv, self._info_keywords = venv, info_keywords
        self._act, self._scores = _actor(policy, venv, deterministic), Scores(venv)
        self._has_lives = has_lives(venv)
        *_, base = layers(venv, "venv")
        self._rows_per_env: int = own_attribute(base, "_rows_per_env") or 1

    def play(self, n_episodes: int) -> Evaluation:
        """In the order that they ended."""
        if n_episodes % self._rows_per_env:
            raise ValueError(
                f"each game gives an episode for each of its {self._rows_per_env} agents, so "
                f"n_episodes must be a multiple of that, or some would count more; got {n_episodes}"
            )
        count, episodes = self._venv.num_envs, []
        owed = np.array([(n_episodes + row) // count for row in reversed(range(count))])
        unscored, endings = np.zeros(count, int), self._endings()
        while owed.any():
            row, score, info = next(endings)
            unscored[row] = unscored[row] + 1 if score is None else 0
            if score is not None and owed[row]:
                owed[row] -= 1
                episodes.append(self._episode(score, info))
            if unscored[row] >= MAX_UNSCORED:
                raise RuntimeError(
                    f"env {row} has lost {MAX_UNSCORED} lives, and no game has ended"
                )
        return self._result(episodes)

    def play_seeds(self, seeds: list[int]) -> Evaluation:
        """In rounds, since only a reset of the whole batch can seed its envs.

        A game's seed gives an episode for each of its rows.
        """
        seeds = [seed for seed in seeds for _ in range(self._rows_per_env)]
        count, episodes = self._venv.num_envs, dict[int, list[Any]]()
        while waiting := [place for place in range(len(seeds)) if place not in episodes]:
            playing = dict(enumerate(waiting[:count]))
            given, opening = (
                [seeds[playing.get(row, waiting[0])] for row in range(count)],
                Opening(self._venv),
            )
            seed_each(self._venv, given)
            endings = self._endings(opening)
            while playing:
                row, score, info = next(endings)
                if row not in playing:
                    continue
                if score is not None:
                    episodes[playing.pop(row)] = self._episode(score, info)
                elif info.get("worker_restarted"):  # Its seed is played again.
                    del playing[row]
        if not is_known_to_follow_seeds(self._venv):
            seed_each(self._venv, given)
            opening.check_repeats(self._reset())
        return self._result([episodes[place] for place in range(len(seeds))])

    def _reset(self) -> Any:
        venv = cast(VecEnv, self._venv)
        if self._has_lives:
            # Under EpisodicLifeEnv, a reset would otherwise go on with a half-played game.
            venv.env_method("set_wrapper_attr", "was_real_done", True)
        self._scores.restart()
        return venv.reset()

    def _endings(self, opening: Opening | None = None) -> Iterator[tuple[int, Info | None, Info]]:
        """Reset, and play on for ever. Gives the env, the score if any, and the info of each."""
        observations, dones = self._reset(), np.ones(self._venv.num_envs, bool)
        step = self._venv.step if opening is None else opening.begin(observations)
        while True:
            observations, rewards, dones, infos = step(self._act(observations, dones))
            scores = self._scores.step(rewards, dones, infos)
            for row in sorted({*np.flatnonzero(dones).tolist(), *scores}):
                yield row, scores.get(row), infos[row]

    def _episode(self, score: Info, info: Info) -> list[Any]:
        return [score["r"], score["l"], *last_values(info, self._info_keywords).values()]

    def _result(self, episodes: list[list[Any]]) -> Evaluation:
        returns, lengths, *columns = zip(*episodes, strict=True)
        result = Evaluation(np.array(returns, np.float64), np.array(lengths, np.int64))
        result.infos = dict(zip(self._info_keywords, map(_as_column, columns), strict=True))
        return result


def seed_each(venv: Any, seeds: list[int]) -> None:
    """Seed the next reset. ``venv.seed`` could only give the envs consecutive seeds."""
    *_, base = layers(venv, "venv")
    *_, simulator = layers(venv)
    is_seedable = len(getattr(base, "_seeds", ())) == len(seeds)
    if not is_seedable or simulator_of(simulator).is_batched:
        raise ValueError(f"seeds cannot be given to each env of {type(simulator).__name__}")
    base._seeds = seeds


def _as_column(values: Sequence[Any]) -> Array:
    is_regular = all(
        isinstance(value, numbers.Number | np.generic | np.ndarray) for value in values
    )
    if is_regular and len(set(map(np.shape, values))) == 1:
        return np.array(values)
    return np.fromiter(values, object)


def _actor(policy: Any, venv: VecEnvLike, deterministic: bool) -> Callable[[Any, Array], Any]:
    if not hasattr(policy, "predict"):
        if not callable(policy):
            raise TypeError(f"policy must be a function or have predict(); got {policy!r}")
        return lambda observations, _starts: policy(observations)
    accepted = inspect.signature(policy.predict).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in accepted.values())
    is_masked = "action_masks" in accepted
    if is_masked and not envs_have(venv, "action_masks"):
        raise ValueError(_NO_MASKS)
    state = None

    def act(observations: Any, starts: Array) -> Any:
        nonlocal state
        offered = {"state": state, "episode_start": starts, "deterministic": deterministic}
        keywords = {name: value for name, value in offered.items() if takes_any or name in accepted}
        if is_masked:
            keywords["action_masks"] = _masks(cast(VecEnv, venv))
        result = policy.predict(observations, **keywords)
        actions, state = result if isinstance(result, tuple) else (result, None)
        return actions

    return act


def _masks(venv: VecEnv) -> Array:
    masks = venv.env_method("action_masks")
    space = venv.action_space
    choices = np.sum(getattr(space, "nvec", getattr(space, "n", 0)))
    size = choices * (2 if isinstance(space, spaces.MultiBinary) else 1)
    if any(isinstance(mask, Mapping) or np.size(mask) != size for mask in masks):
        raise ValueError(_NO_MASKS)
    return np.stack(masks)
