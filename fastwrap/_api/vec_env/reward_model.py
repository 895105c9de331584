"""Rewards from a learned model."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np

from fastwrap import _core
from fastwrap._api.vec_env.adapter import StatefulVecEnvWrapper
from fastwrap._utils.saving import Saving
from fastwrap._utils.spaces import Tree
from fastwrap._utils.traits import Trait
from fastwrap._utils.types import Array, Info, VecEnvLike, VecStep


class VecRewardModel(StatefulVecEnvWrapper):
    """Replaces the rewards with a model's, as float32.

    The env's own reward stays in ``info["original_reward"]``.

    Parameters
    ----------
    venv : VecEnv
        The batch to wrap, which may be fastwrap's or another library's.
    r_model : callable
        Takes batches of observations, actions and next observations, and gives a reward for each
        env. Where an episode ends, the next observation is its terminal one.
    """

    _traits = Trait.CHANGES_REWARDS
    _saving = Saving(
        keys={"observations": "_observations", "actions": "_actions"}, unsaved=("_tree",)
    )

    def __init__(self, venv: VecEnvLike, r_model: Callable[[Any, Any, Any], Any]) -> None:
        super().__init__(venv)
        self.r_model = r_model
        self._tree = Tree(self.observation_space)
        self._observations: Any = None

    def _after_reset(self, observations: Any) -> Any:
        self._observations = self._tree.copy(observations)
        return observations

    def step_async(self, actions: Any) -> None:
        if self._observations is None:
            raise RuntimeError("call reset() before the first step")
        super().step_async(actions)
        self._actions = deepcopy(actions)

    def _after_step(
        self, observations: Any, rewards: Array, dones: Array, infos: list[Info]
    ) -> VecStep:
        tree, previous = self._tree, self._observations
        self._observations, following = tree.copy(observations), tree.copy(observations)
        for row in _core.rows_where(dones):
            if (final := infos[row].get("terminal_observation")) is not None:
                tree.set_row(following, row, final)
        modelled = np.array(self.r_model(previous, self._actions, following), np.float32)
        if modelled.size != self.num_envs:
            raise ValueError(
                f"r_model must give {self.num_envs} rewards; got shape {modelled.shape}"
            )
        infos = [{**info, "original_reward": r} for info, r in zip(infos, rewards, strict=True)]
        return observations, modelled.reshape(-1), dones, infos
