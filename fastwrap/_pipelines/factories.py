"""SB3's and baselines' factories."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from fastwrap._checks import UNSET, either, env_count, number, whole_number
from fastwrap._pipelines.ranks import SeedFirstReset, mpi_rank
from fastwrap._pipelines.seeding import with_seed_method
from fastwrap._pipelines.simulators import Atari, Source
from fastwrap._pipelines.sources import EnvId, resolve
from fastwrap._types import Env, StrPath
from fastwrap._vec_env.base import VecEnv
from fastwrap._vec_env.envs import DummyVecEnv
from fastwrap._wrappers.atari import NoopResetEnv
from fastwrap._wrappers.base import frame_count
from fastwrap._wrappers.deepmind import AtariWrapper, deepmind_chain
from fastwrap._wrappers.monitor import Monitor
from fastwrap._wrappers.rewards import RewardScaler
from fastwrap._wrappers.skipping import MaxAndSkipEnv, time_limit

Options = dict[str, Any] | None


def make_vec_env(
    env_id: EnvId,
    n_envs: int = 1,
    seed: int | None = None,
    start_index: int = 0,
    monitor_dir: StrPath | None = None,
    wrapper_class: Callable[..., Env] | None = None,
    env_kwargs: Options = None,
    vec_env_cls: Callable[..., VecEnv] | None = None,
    vec_env_kwargs: Options = None,
    monitor_kwargs: Options = None,
    wrapper_kwargs: Options = None,
) -> VecEnv:
    """``n_envs`` envs, each in a Monitor and then ``wrapper_class``; by default a DummyVecEnv.

    Env ``i`` logs to ``<start_index + i>.monitor.csv`` in ``monitor_dir``.
    """
    n_envs = env_count("n_envs", n_envs)
    start_index = whole_number("start_index", start_index, 0)
    seed = None if seed is None else whole_number("seed", seed, 0)
    source = resolve(env_id)
    folder = None if monitor_dir is None else os.path.abspath(monitor_dir)

    def make_env(rank: int) -> Env:
        env = source.make(**(env_kwargs or {}))
        if seed is not None:
            env.action_space.seed(seed + rank)
        path = folder and os.path.join(folder, f"{rank}.{Monitor.EXT}")
        env = Monitor(env, path, **(monitor_kwargs or {}))
        return env if wrapper_class is None else wrapper_class(env, **(wrapper_kwargs or {}))

    env_fns = [partial(make_env, start_index + i) for i in range(n_envs)]
    venv = (vec_env_cls or DummyVecEnv)(env_fns, **(vec_env_kwargs or {}))
    venv.seed(seed)
    return venv


def make_atari_env(
    env_id: EnvId,
    n_envs: int = UNSET,
    seed: int | None = None,
    start_index: int = 0,
    monitor_dir: StrPath | None = None,
    wrapper_kwargs: Options = None,
    env_kwargs: Options = None,
    vec_env_cls: Callable[..., VecEnv] | None = None,
    vec_env_kwargs: Options = None,
    monitor_kwargs: Options = None,
    *,
    num_env: int = UNSET,
) -> VecEnv:
    """``make_vec_env`` with AtariWrapper. If that skips frames, the emulator is told not to."""
    frame_skip = frame_count("frame_skip", (wrapper_kwargs or {}).get("frame_skip", 4))
    if isinstance(resolve(env_id), Atari) and frame_skip > 1:
        env_kwargs = {"frameskip": 1, **(env_kwargs or {})}
    return make_vec_env(
        env_id,
        either(
            1, n_envs=n_envs, num_env=num_env if num_env is UNSET else env_count("num_env", num_env)
        ),
        seed,
        start_index,
        monitor_dir,
        AtariWrapper,
        env_kwargs,
        vec_env_cls,
        vec_env_kwargs,
        monitor_kwargs,
        wrapper_kwargs,
    )


def make_atari(env_id: str, max_episode_steps: int | None = None) -> Env:
    """An Atari game with up to 30 no-ops and a skip of 4, ready for ``wrap_deepmind``."""
    game = start_atari(resolve(env_id))
    # The seed goes to a layer that stays when wrap_deepmind replaces the skip.
    return with_seed_method(time_limit(MaxAndSkipEnv(game, 4), max_episode_steps), game)


def wrap_deepmind(
    env: Env,
    episode_life: bool = True,
    clip_rewards: bool = True,
    frame_stack: bool = False,
    scale: bool = False,
) -> Env:
    """baselines' chain for an env from ``make_atari``: life, fire, warp, scale, clip and stack.

    Parameters
    ----------
    env : gymnasium.Env
        An Atari game that skips frames already.
    episode_life : bool
        End the episode when a life is lost.
    clip_rewards : bool
        Replace each reward with its sign.
    frame_stack : bool
        Give the last four frames, as LazyFrames.
    scale : bool
        Divide frames by 255, to float32.
    """
    skip = 1
    if type(env) is MaxAndSkipEnv and env._is_fused() and not vars(env).keys() & {"step", "reset"}:
        skip, env = env._skip, env.env  # The chain does the same skip together with the warp.
    env = deepmind_chain(
        env,
        skip,
        episode_life=episode_life,
        scale=scale,
        clip_rewards=clip_rewards,
        frame_stack=frame_stack,
    )
    return with_seed_method(env)


def start_atari(source: Source, **env_kwargs: Any) -> Env:
    if not isinstance(source, Atari):
        raise ValueError(f"{getattr(source.target, 'id', source.target)} is not an Atari game")
    return NoopResetEnv(source.make(**{"frameskip": 1, **env_kwargs}), 30)


def make_mujoco_env(
    env_id: str, seed: int | None, reward_scale: float = 1.0, *, log_dir: StrPath | None = None
) -> Env:
    """One monitored env. Its first reset is seeded with ``seed + 1000 * rank``, by MPI rank."""
    rank = mpi_rank()
    path = None if log_dir is None else os.path.join(log_dir, f"{rank}.{Monitor.EXT}")
    env: Env = Monitor(resolve(env_id).make(), path)
    if number("reward_scale", reward_scale) != 1:
        env = RewardScaler(env, reward_scale)
    if seed is not None:
        env = SeedFirstReset(env, whole_number("seed", seed, 0) + 1000 * rank)
    return with_seed_method(env)
