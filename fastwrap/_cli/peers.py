"""Other libraries' pipelines for the same job, each with its best settings, for timing."""

import importlib
import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym

from fastwrap._engine.system import usable_cores
from fastwrap._simulators.ale import Atari
from fastwrap._simulators.mujoco import Mujoco
from fastwrap._simulators.source import Source

_ATARI_FRAME_LIMIT = 108_000


def available(
    source: Source, num_envs: int, env_kwargs: Any = None
) -> dict[str, Callable[[], Any]]:
    """By name, a function that builds each installed peer that has a pipeline for this env."""
    if type(source) not in (Atari, Mujoco, Source):
        return {}
    has, is_atari = importlib.util.find_spec, isinstance(source, Atari)
    if env_kwargs and is_atari:  # Each peer has its own names for an emulator's settings.
        return {}
    given = env_kwargs or {}
    can_wrap = not is_atari or has("cv2")
    peers: dict[str, Callable[[], Any]] = {}
    if can_wrap and has("stable_baselines3"):
        peers["SB3 DummyVecEnv"] = partial(sb3, source, num_envs, "DummyVecEnv", **given)
        peers["SB3 SubprocVecEnv"] = partial(sb3, source, num_envs, "SubprocVecEnv", **given)
    if can_wrap:
        peers["Gymnasium Sync"] = partial(
            gymnasium, source, num_envs, gym.vector.SyncVectorEnv, **given
        )
        peers["Gymnasium Async"] = partial(
            gymnasium, source, num_envs, gym.vector.AsyncVectorEnv, **given
        )
    if is_atari:
        peers["ALE AtariVectorEnv"] = partial(ale_vector, source, num_envs)
    if is_atari and has("envpool"):
        peers["EnvPool"] = partial(envpool_atari, source, num_envs)
    return peers


def sb3(source: Source, num_envs: int, class_name: str, /, **env_kwargs: Any) -> Any:
    factories = importlib.import_module("stable_baselines3.common.env_util")
    vec = importlib.import_module("stable_baselines3.common.vec_env")
    options = {"seed": 0, "vec_env_cls": getattr(vec, class_name)}
    make = partial(gym.make, source.target, **env_kwargs)
    if isinstance(source, Atari):
        venv = factories.make_atari_env(partial(make, frameskip=1), num_envs, **options)
        return vec.VecTransposeImage(vec.VecFrameStack(venv, 4))
    venv = factories.make_vec_env(make, num_envs, **options)
    return vec.VecNormalize(venv) if _is_flat(venv.observation_space) else venv


def gymnasium(source: Source, num_envs: int, vector_class: Any, /, **env_kwargs: Any) -> Any:
    make = _gymnasium_atari if isinstance(source, Atari) else gym.make
    env = vector_class([partial(make, source.target, **env_kwargs)] * num_envs)
    env = gym.wrappers.vector.RecordEpisodeStatistics(env)
    if _is_flat(env.single_observation_space):
        env = gym.wrappers.vector.NormalizeReward(gym.wrappers.vector.NormalizeObservation(env))
    return env


def ale_vector(source: Source, num_envs: int, batch_size: int = 0, *, deepmind: bool = True) -> Any:
    """``deepmind`` turns on episodic life, fire and clipped rewards, as in ``fastwrap.make``."""
    settings = source.target.kwargs
    return importlib.import_module("ale_py").AtariVectorEnv(
        settings["game"],
        num_envs,
        batch_size=batch_size,
        num_threads=min(usable_cores(), num_envs),
        max_num_frames_per_episode=_ATARI_FRAME_LIMIT,
        repeat_action_probability=settings["repeat_action_probability"],
        episodic_life=deepmind,
        reward_clipping=deepmind,
        use_fire_reset=deepmind,
    )


def envpool_atari(
    source: Source, num_envs: int, batch_size: int = 0, *, deepmind: bool = True
) -> Any:
    settings = source.target.kwargs
    return importlib.import_module("envpool").make(
        settings["game"].title().replace("_", "") + "-v5",
        "gymnasium",
        num_envs=num_envs,
        batch_size=batch_size,
        num_threads=min(usable_cores(), num_envs),
        repeat_action_probability=settings["repeat_action_probability"],
        episodic_life=deepmind,
        reward_clip=deepmind,
        use_fire_reset=deepmind,
    )


def _gymnasium_atari(spec: Any) -> Any:
    env = gym.wrappers.AtariPreprocessing(gym.make(spec, frameskip=1))
    return gym.wrappers.FrameStackObservation(env, 4)


def _is_flat(space: Any) -> bool:
    return isinstance(space, gym.spaces.Box) and len(space.shape) == 1
