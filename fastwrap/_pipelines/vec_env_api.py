"""Each stage as a VecEnv has it, with SB3's numbers."""

from functools import partial
from typing import Any

from fastwrap._api.conversions.envpool import GameVecMonitor
from fastwrap._api.env.rewards import ClipRewardEnv
from fastwrap._api.vec_env.adapter import VecEnvAdapter
from fastwrap._api.vec_env.base import VecEnv
from fastwrap._api.vec_env.frames import VecTransposeImage
from fastwrap._api.vec_env.monitor import VecMonitor
from fastwrap._api.vec_env.normalize import VecNormalize
from fastwrap._api.vec_env.stacking import VecFrameStack
from fastwrap._pipelines import api, stages
from fastwrap._transforms import frames
from fastwrap._transforms.cameras import camera_entries
from fastwrap._transforms.chains.reading import chain_of, has
from fastwrap._transforms.clip import RewardClipper
from fastwrap._utils.keys import Keys
from fastwrap._utils.spaces import Tree, is_channels_first, is_image, shape_of
from fastwrap._utils.traits import Trait
from fastwrap._utils.types import Env

# Vectors at the top of a Dict switch the normalisers on.
_DEPTH = 1


def _clip_one(env: Env, stage: stages.ClipReward, _index: int) -> Any:
    if stage.by_sign:
        return ClipRewardEnv(env)
    return api.clamp(env, stage, env.observation_space, _DEPTH)


def _clip(venv: VecEnv, stage: stages.ClipReward) -> Any:
    def wrap(venv: VecEnv, low: float, high: float) -> VecEnv:
        return VecEnvAdapter(venv, lambda _: RewardClipper(low, high))

    return api.clamp(venv, stage, venv.observation_space, _DEPTH, wrap)


def _monitor(venv: VecEnv, stage: stages.Monitor) -> VecEnv:
    cls = GameVecMonitor if has(chain_of(venv), Trait.KNOWS_GAMES) else VecMonitor
    with api.opening_log(stage, "monitor.csv") as path:
        return cls(venv, path, stage.info_keywords, keep_buf=100)


def _normalize(venv: VecEnv, stage: stages.Normalize) -> Any:
    def wrap(norm_obs: bool, norm_reward: bool, keys: Keys) -> VecEnv:
        settings = {name: getattr(stage, name) for name in ("gamma", "clip_obs", "clip_reward")}
        return VecNormalize(
            venv,
            norm_obs=norm_obs,
            norm_reward=norm_reward,
            norm_obs_keys=keys,
            **{name: value for name, value in settings.items() if value is not None},
        )

    return api.normalize(venv, stage, venv.observation_space, _DEPTH, wrap)


def _stack(venv: VecEnv, stage: stages.Stack) -> VecEnv:
    cameras = camera_entries(venv.observation_space, stage.cameras)
    others = [
        x for x, leaf in zip(cameras.paths, cameras.leaves, strict=True) if not is_image(leaf)
    ]
    venv = _stack_images(venv, stage)
    if not (stage.only_cameras and stage.channels_first and others):
        return venv
    plan = partial(frames.channels_first, view=True)  # VecTransposeImage takes only uint8.
    return VecEnvAdapter(
        venv, partial(frames.on_images, plan=plan, keys=others if any(others) else None)
    )


def _stack_images(venv: VecEnv, stage: stages.Stack) -> VecEnv:
    depth, images = stage.depth, list(filter(is_image, Tree(venv.observation_space).leaves))
    transposes = stage.channels_first and images and not any(map(is_channels_first, images))
    keys, shapes = api.stacked_keys(venv.observation_space, stage), map(shape_of, images)
    if transposes and depth > 1 and any(rows <= depth * colours for rows, _, colours in shapes):
        # A stack deeper than it is tall would pass for channels first, so transpose before.
        return VecFrameStack(VecTransposeImage(venv), depth, "first", keys=keys)
    venv = VecFrameStack(venv, depth, keys=keys) if depth > 1 else venv
    return VecTransposeImage(venv) if transposes else venv


VEC_ENV = api.Api(
    is_vector=False,
    in_env={stages.Monitor: api.monitor_one, stages.ClipReward: _clip_one},
    on_batch={
        stages.Monitor: _monitor,
        stages.ClipReward: _clip,
        stages.CollectEpisodes: lambda venv, _: venv,
        stages.Normalize: _normalize,
        stages.DropChannel: lambda venv, _: venv,
        stages.Stack: _stack,
        stages.OnBatch: lambda venv, x: VecEnvAdapter(venv, x.planner(venv.num_envs)),
    },
    prefers_envs=(stages.Monitor, stages.ClipReward),
)
