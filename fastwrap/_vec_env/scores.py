"""The one rule for what an episode's true score is."""

import warnings
from typing import Any, cast

import numpy as np

from fastwrap._layers import layers, own_attribute
from fastwrap._sb3 import has_key
from fastwrap._simulators.envpool import atari_pool, pool_games
from fastwrap._statistics.chain import normalizers_by_kind
from fastwrap._transforms.episodes import EpisodeTracker
from fastwrap._types import Array, Info, Mask, VecEnvLike
from fastwrap._vec_env.base import VecEnv
from fastwrap._vec_env.lookup import envs_have, has_lives, normalizers
from fastwrap._wrappers.games import warn_if_not_games
from fastwrap._wrappers.monitor import Monitor

UNSEEN_ENDING = (
    "an episode ended in a way that its monitor did not see, so it has no score. Unless that was a "
    "lost life, put the wrapper that ends episodes inside the monitor"
)


class Scores:
    """Follows the steps of ``venv``, and gives the score of each game that ends.

    That is the record of a monitor that lies inside every normaliser, which knows of lives and of
    clipped rewards. Failing that, it is the sum of the rewards before any normaliser. EnvPool has
    an Atari game's own rewards and ending in its infos.
    """

    def __init__(self, venv: VecEnvLike) -> None:
        self._tracker = EpisodeTracker(venv.num_envs)
        self._normalizer = [None, *normalizers(venv)][-1]
        inside = venv if self._normalizer is None else self._normalizer.venv
        self._monitored = monitored_envs(inside)
        self._records_are_scaled = _count_vec_monitors(venv) > _count_vec_monitors(inside)
        if self._monitored.any() and self._records_are_scaled:
            self._monitored[:] = False
            warnings.warn(
                "a VecMonitor outside VecNormalize overwrites the true scores of the monitor "
                "inside, so rewards are summed instead, and may be clipped or per life. Remove it",
                stacklevel=3,
            )
        self._pool = venv if atari_pool(venv) else None
        if not self._monitored.all() and self._pool is None:
            warn_if_not_games(venv)
        self._has_lives = has_lives(venv)
        self._reset_steps = sum(own_attribute(each, "_reset_steps") or 0 for each in layers(venv))
        self._uncounted = np.zeros(venv.num_envs, int)

    def restart(self) -> None:
        self._tracker.restart()
        self._uncounted[:] = 0

    def step(self, rewards: Array, dones: Array, infos: list[Info]) -> dict[int, Info]:
        """By env, the return ``r`` and the length ``l`` of the games that this step ended."""
        if self._pool is not None:
            if "terminated" in infos[0]:
                return self._tracker.step(*pool_games(infos))
            warn_if_not_games(self._pool)  # Someone's adapter has dropped those entries.
            self._pool = None
        if self._normalizer is not None:
            rewards = self._normalizer.get_original_reward()
        scores = {}
        for row, summed in self._tracker.step(rewards, dones).items():
            if "episode" in infos[row] and not self._records_are_scaled:
                scores[row] = infos[row]["episode"]
            elif not self._monitored[row]:
                scores[row] = {**summed, "l": summed["l"] - int(self._uncounted[row])}
            elif not self._has_lives:
                warnings.warn(UNSEEN_ENDING, stacklevel=3)
            self._uncounted[row] = self._reset_steps
        return scores


def monitored_envs(venv: VecEnvLike) -> Mask:
    """The envs whose episodes a monitor or a RecordEpisodeStatistics, anyone's, records."""
    monitored = np.full(venv.num_envs, _count_vec_monitors(venv) > 0)
    if not monitored.all() and hasattr(venv, "env_is_wrapped"):
        monitored |= np.array(venv.env_is_wrapped(Monitor), bool)
    if not monitored.all() and envs_have(venv, "_stats_key"):
        monitored |= [key == "episode" for key in cast(VecEnv, venv).get_attr("_stats_key")]
    return monitored


def warn_if_normalized(env: Any, venv: VecEnvLike) -> None:
    """Warn of a NormalizeReward whose scaling no recorder inside it can undo.

    ``venv`` is ``env`` as a VecEnv.
    """
    for layer in normalizers_by_kind(env)["NormalizeReward"][-1:]:
        recorded = [
            has_key(each, "Monitor")
            or has_key(each, "VecMonitor")
            or own_attribute(each, "_stats_key") == "episode"
            for each in layers(env)
        ]
        depth = list(layers(env)).index(layer)
        if any(recorded[:depth]) or not (any(recorded[depth:]) or monitored_envs(venv).any()):
            warnings.warn(
                "these scores are sums of normalised rewards; for the game's own, put "
                "RecordEpisodeStatistics inside NormalizeReward, and not outside",
                stacklevel=3,
            )


def _count_vec_monitors(venv: VecEnvLike) -> int:
    return sum(has_key(layer, "VecMonitor") for layer in layers(venv, "venv"))
