"""The one rule for what an episode's true score is."""

import warnings
from typing import Any, cast

from fastwrap._layers import layers, own_attribute
from fastwrap._sb3 import has_key
from fastwrap._statistics.chain import normalizers_by_kind
from fastwrap._transforms.episodes import EpisodeTracker
from fastwrap._types import Array, Info, VecEnvLike
from fastwrap._vec_env.base import VecEnv
from fastwrap._vec_env.lookup import envs_have, normalizers
from fastwrap._wrappers.games import atari_pool, pool_games, warn_if_not_games
from fastwrap._wrappers.monitor import Monitor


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
        self._is_monitored = has_monitor(inside)
        self._records_are_scaled = _count_vec_monitors(venv) > _count_vec_monitors(inside)
        if self._is_monitored and self._records_are_scaled:
            self._is_monitored = False
            warnings.warn(
                "a VecMonitor outside VecNormalize overwrites the true scores of the monitor "
                "inside, so rewards are summed instead, and may be clipped or per life. Remove it",
                stacklevel=3,
            )
        self._pool = venv if atari_pool(venv) else None
        if not self._is_monitored and self._pool is None:
            warn_if_not_games(venv)

    def restart(self) -> None:
        self._tracker.restart()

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
            elif not self._is_monitored:
                scores[row] = summed
        return scores


def has_monitor(venv: VecEnvLike) -> bool:
    """Whether a monitor or a RecordEpisodeStatistics, anyone's, records ``venv``'s episodes."""
    if _count_vec_monitors(venv):
        return True
    if hasattr(venv, "env_is_wrapped") and any(venv.env_is_wrapped(Monitor)):
        return True
    return envs_have(venv, "_stats_key") and "episode" in cast(VecEnv, venv).get_attr("_stats_key")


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
        if any(recorded[:depth]) or not (any(recorded[depth:]) or has_monitor(venv)):
            warnings.warn(
                "these scores are sums of normalised rewards; for the game's own, put "
                "RecordEpisodeStatistics inside NormalizeReward, and not outside",
                stacklevel=3,
            )


def _count_vec_monitors(venv: VecEnvLike) -> int:
    return sum(has_key(layer, "VecMonitor") for layer in layers(venv, "venv"))
