"""Finding the game's score in the steps of a VecEnv."""

from typing import Any

import numpy as np

from fastwrap._api.vec_env.multi_agent import check_has_one_reward
from fastwrap._simulators.envpool import pool_games
from fastwrap._transforms.chains.reading import (
    Chain,
    chains,
    has,
    traits_of,
)
from fastwrap._transforms.chains.scores import (
    distortions_of_records,
    distortions_of_sums,
    is_record,
    refuse_if_distorted,
)
from fastwrap._transforms.episodes import EpisodeTracker
from fastwrap._utils.layers import layers, own_attribute
from fastwrap._utils.saving import Saving
from fastwrap._utils.traits import NORMALIZES, Trait
from fastwrap._utils.types import Array, Info, VecEnvLike


class Scores:
    """Follows the steps of ``venv``, and gives the score of each game that ends.

    That is the monitor's record, or else the sum of the rewards that reach a VecNormalize:
    whichever fewer layers have distorted. It refuses unless that is none. EnvPool has an Atari
    game's own rewards and ending in its infos.
    """

    _saving = Saving(
        keys={"tracker": "_tracker", "uncounted": "_uncounted"},
        unsaved=("_chains", "_depth", "_normalizer", "_reads_infos", "_reset_steps", "_summed"),
    )

    def __init__(self, venv: VecEnvLike) -> None:
        check_has_one_reward(venv, "a score")
        self._tracker = EpisodeTracker(venv.num_envs)
        self._depth, self._normalizer = _innermost_with_raw_rewards(venv)
        each = chains(venv)
        #: By row. Where a game has several rows, all games are taken to be like the first.
        self._chains = each if len(each) == venv.num_envs else each[:1] * venv.num_envs
        self._reads_infos = Trait.KNOWS_GAMES in each[0][-1].traits
        if not self._reads_infos:
            self._choose_sources()
        self._reset_steps = sum(own_attribute(each, "_reset_steps") or 0 for each in layers(venv))
        self._uncounted = np.zeros(venv.num_envs, int)

    def restart(self) -> None:
        self._tracker.forget()
        self._uncounted[:] = 0

    def step(self, rewards: Array, dones: Array, infos: list[Info]) -> dict[int, Info]:
        """By env, the return ``r`` and the length ``l`` of the games that this step ended."""
        if self._reads_infos:
            if "terminated" in infos[0]:
                return self._tracker.add(*pool_games(infos), infos)
            self._reads_infos = False  # Someone's adapter has dropped those entries.
            self._choose_sources()
        if self._normalizer is not None:
            rewards = self._normalizer.get_original_reward()
        scores: dict[int, Any] = {}
        for row, summed in self._tracker.add(rewards, dones, infos).items():
            chain, record = self._chains[row], infos[row].get("episode")
            summed["l"] -= int(self._uncounted[row])
            self._uncounted[row] = self._reset_steps
            if chain in self._summed:
                scores[row] = summed
            elif is_record(record):
                scores[row] = record
            elif not has(chain, Trait.RECORDS):
                scores[row] = summed
            elif not self.has_lives(row):
                raise RuntimeError(
                    f"env {row} ended an episode in a way that its monitor did not see, so it has "
                    "no score. Put the wrapper that ends episodes inside the monitor. If it ends "
                    "lives, give it a was_real_done attribute, as EpisodicLifeEnv has"
                )
        return scores

    def has_lives(self, row: int) -> bool:
        """Whether an episode of this env may end while its game goes on."""
        return has(self._chains[row], Trait.ENDS_LIVES)

    def _choose_sources(self) -> None:
        #: The chains whose monitor is to be passed over.
        self._summed: set[Chain] = set()
        distortions = []
        for chain in dict.fromkeys(self._chains):
            of_records, of_sums = (
                distortions_of_records(chain),
                distortions_of_sums(chain[self._depth :]),
            )
            if of_records is not None and len(of_sums) < len(of_records):
                self._summed.add(chain)
            distortions += of_sums if of_records is None or chain in self._summed else of_records
        refuse_if_distorted(distortions)


def _innermost_with_raw_rewards(venv: VecEnvLike) -> tuple[int, Any]:
    """How many layers lie outside the rewards that a VecNormalize keeps, and that wrapper."""
    found = 0, None
    for depth, layer in enumerate(layers(venv, "venv"), 1):
        if traits_of(layer) & NORMALIZES and own_attribute(layer, "get_original_reward"):
            found = depth, layer
    return found
