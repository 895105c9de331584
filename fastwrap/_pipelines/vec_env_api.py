"""Each stage as a VecEnv has it, with SB3's numbers."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from fastwrap import _core
from fastwrap._adapters.envpool import GameVecMonitor
from fastwrap._chains.reading import chain_of, has, has_lives
from fastwrap._chains.scores import UNSEEN_ENDING, is_record
from fastwrap._pipelines import api, stages
from fastwrap._spaces import Tree, is_channels_first, is_image, shape_of
from fastwrap._traits import Trait
from fastwrap._types import Env, Space, VecStep
from fastwrap._vec_env.base import VecEnv, VecEnvWrapper
from fastwrap._vec_env.frames import VecTransposeImage
from fastwrap._vec_env.monitor import VecMonitor
from fastwrap._vec_env.normalize import VecNormalize
from fastwrap._vec_env.stacking import VecFrameStack
from fastwrap._wrappers.rewards import ClipRewardEnv


class _VecClipReward(VecEnvWrapper):
    _traits = Trait.CHANGES_REWARDS

    def __init__(self, venv: VecEnv, low: float, high: float) -> None:
        super().__init__(venv)
        self._bounds = low, high

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> VecStep:
        observations, rewards, dones, infos = self.venv.step_wait()
        return observations, np.clip(rewards, *self._bounds), dones, infos


class _VecCheckEndings(VecEnvWrapper):
    """It goes on the batch, as one around each env would hide the user's from ``set_attr``."""

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> VecStep:
        step = _, _, dones, infos = self.venv.step_wait()
        for row in _core.rows_where(dones):
            if not (is_record(infos[row].get("episode")) or infos[row].get("worker_restarted")):
                warnings.warn(UNSEEN_ENDING, stacklevel=1)
        return step


def _clip_one(env: Env, stage: stages.ClipReward, _index: int) -> Env:
    clipped: Env = ClipRewardEnv(env) if stage.by_sign else api.clamp(env, stage, _has_vectors(env))
    return clipped


def _monitor(venv: VecEnv, stage: stages.Monitor) -> VecEnv:
    cls = GameVecMonitor if has(chain_of(venv), Trait.KNOWS_GAMES) else VecMonitor
    with api.opening_log(stage, "monitor.csv") as path:
        return cls(venv, path, stage.info_keywords, keep_buf=100)


def _normalize(venv: VecEnv, stage: stages.Normalize) -> Any:
    def wrap(norm_obs: bool, norm_reward: bool) -> VecEnv:
        settings = {name: getattr(stage, name) for name in ("gamma", "clip_obs", "clip_reward")}
        return VecNormalize(
            venv,
            norm_obs=norm_obs,
            norm_reward=norm_reward,
            norm_obs_keys=_vector_keys(venv.observation_space) if norm_obs else None,
            **{name: value for name, value in settings.items() if value is not None},
        )

    return api.normalize(venv, stage, _has_vectors(venv), wrap)


def _stack(venv: VecEnv, stage: stages.Stack) -> VecEnv:
    depth, images = stage.depth, list(filter(is_image, Tree(venv.observation_space).leaves))
    transposes = stage.channels_first and images and not any(map(is_channels_first, images))
    shapes = map(shape_of, images)
    if transposes and depth > 1 and any(rows <= depth * colours for rows, _, colours in shapes):
        # A stack deeper than it is tall would pass for channels first, so transpose before.
        return VecFrameStack(VecTransposeImage(venv), depth, "first")
    venv = VecFrameStack(venv, depth) if depth > 1 else venv
    return VecTransposeImage(venv) if transposes else venv


def _vector_keys(space: Space) -> Sequence[str] | None:
    parts = space.spaces.items() if isinstance(space, spaces.Dict) else ()
    return [key for key, part in parts if api.is_vector(part)] or None


def _has_vectors(env: Any) -> bool:
    return api.is_vector(env.observation_space) or bool(_vector_keys(env.observation_space))


VEC_ENV = api.Api(
    is_vector=False,
    in_env={stages.Monitor: api.monitor_one, stages.ClipReward: _clip_one},
    on_batch={
        stages.Monitor: _monitor,
        stages.ClipReward: lambda venv, x: api.clamp(venv, x, _has_vectors(venv), _VecClipReward),
        # A lost life rightly leaves no record.
        stages.CollectEpisodes: lambda venv, _: venv if has_lives(venv) else _VecCheckEndings(venv),
        stages.Normalize: _normalize,
        stages.DropChannel: lambda venv, _: venv,
        stages.Stack: _stack,
    },
    prefers_envs=(stages.Monitor, stages.ClipReward),
)
