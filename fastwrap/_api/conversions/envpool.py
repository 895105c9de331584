"""What EnvPool's envs need to behave like the others in a pipeline."""

from typing import Any

import numpy as np
from gymnasium.vector.utils import batch_space

from fastwrap._api.vec_env.adapter import StatefulVecEnvWrapper
from fastwrap._api.vec_env.monitor import VecMonitor
from fastwrap._api.vector.base import AnyVectorEnv, VectorAdapter
from fastwrap._api.vector.monitor import Monitor
from fastwrap._simulators.envpool import pool_games, render_all
from fastwrap._transforms.base import Masks, Transform
from fastwrap._utils.traits import Trait
from fastwrap._utils.types import Array, Info, VecStep, VectorStep


class BatchedSpaces(VectorAdapter):
    """EnvPool gives one env's spaces and frame where Gymnasium's API has the batch's."""

    def __init__(self, env: AnyVectorEnv) -> None:
        super().__init__(env, lambda _: Transform())
        self._observe_space(env.single_observation_space)
        self.action_space = batch_space(env.single_action_space, self.batch_size or self.num_envs)

    def render(self) -> Any:
        return render_all(self.env)


class GameMonitor(Monitor):
    """Records the raw scores of whole Atari games, which EnvPool keeps in its infos."""

    _traits = Trait.RECORDS | Trait.KNOWS_GAMES

    def _after_step(self, step: VectorStep, masks: Masks) -> VectorStep:
        observations, rewards, terminated, truncated, infos = step
        over = np.logical_or(infos["terminated"], truncated)
        game = observations, infos["reward"], over, truncated, infos
        *_, infos = super()._after_step(game, masks._replace(dones=over))
        return observations, rewards, terminated, truncated, infos


class GameVecMonitor(VecMonitor):
    """GameMonitor, for a VecEnv."""

    _traits = Trait.RECORDS | Trait.KNOWS_GAMES
    step_wait = StatefulVecEnvWrapper.step_wait

    def _after_step(
        self, observations: Array, rewards: Array, dones: Array, infos: list[Info]
    ) -> VecStep:
        if ended := self._transform.totals.add(*pool_games(infos)):
            infos = self._with_records(infos, ended)
        return observations, rewards, dones, infos
