"""SB3's and baselines' factories."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from fastwrap._api.env.atari import NoopResetEnv
from fastwrap._api.env.base import frame_count
from fastwrap._api.env.deepmind import AtariWrapper, deepmind_chain
from fastwrap._api.env.monitor import Monitor
from fastwrap._api.env.rewards import RewardScaler
from fastwrap._api.env.skipping import MaxAndSkipEnv, time_limit
from fastwrap._api.vec_env.base import VecEnv
from fastwrap._api.vec_env.envs import DummyVecEnv
from fastwrap._pipelines.ranks import SeedFirstReset, mpi_rank
from fastwrap._pipelines.seeding import with_seed_method
from fastwrap._pipelines.sources import EnvId, resolve
from fastwrap._simulators.ale import Atari
from fastwrap._simulators.source import Source
from fastwrap._utils.checks import UNSET, either, env_count, number, whole_number
from fastwrap._utils.layers import has_patched_methods
from fastwrap._utils.types import Env, StrPath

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
    """Make a VecEnv whose envs each have a Monitor, as SB3's function does.

    Parameters
    ----------
    env_id : str or callable
        An id, ``"module:id"``, or a function that makes one env.
    n_envs : int
        How many envs.
    seed : int, optional
        Env ``i`` gets ``seed + i`` at the first reset.
    start_index : int
        The number of the first env, for its log and its action space's seed.
    monitor_dir : str or path, optional
        A folder for the logs, in which env ``i`` writes ``<start_index + i>.monitor.csv``.
    wrapper_class : callable, optional
        A wrapper to put around each Monitor.
    env_kwargs : dict, optional
        Passed to each env when it is made.
    vec_env_cls : type, optional
        The class of the batch. The default is DummyVecEnv.
    vec_env_kwargs, monitor_kwargs, wrapper_kwargs : dict, optional
        Passed to ``vec_env_cls``, to Monitor and to ``wrapper_class``.

    Returns
    -------
    VecEnv
        It has not been reset.

    Examples
    --------
    >>> make_vec_env("CartPole-v1", 4, seed=0).reset().shape
    (4, 4)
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
    """``make_vec_env`` with an AtariWrapper around each env.

    If that wrapper skips frames, the emulator is told not to. So on v5 ids a step is 4 frames,
    where SB3's is 16.

    Parameters
    ----------
    env_id, n_envs, seed, start_index, monitor_dir
        As for ``make_vec_env``.
    wrapper_kwargs : dict, optional
        Passed to AtariWrapper.
    env_kwargs, vec_env_cls, vec_env_kwargs, monitor_kwargs
        As for ``make_vec_env``.
    num_env : int
        baselines' name for ``n_envs``.

    Returns
    -------
    VecEnv
        Its observations are uint8 of shape (n_envs, 84, 84, 1), by default.
    """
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
    """Make an Atari game with up to 30 no-ops and a skip of 4, ready for ``wrap_deepmind``.

    Parameters
    ----------
    env_id : str
        An ALE id.
    max_episode_steps : int, optional
        A time limit, in agent steps.

    Returns
    -------
    gymnasium.Env
        Its observations are RGB frames.
    """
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
    if type(env) is MaxAndSkipEnv and env._is_fused() and not has_patched_methods(env):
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
    """Make one env in a Monitor, seeded apart on each MPI rank, as baselines does.

    Parameters
    ----------
    env_id : str
        The env's id.
    seed : int or None
        The first reset gets ``seed + 1000 * rank``.
    reward_scale : float
        A factor for the rewards, outside the Monitor.
    log_dir : str or path, optional
        A folder for the log, which is named ``<rank>.monitor.csv``.
    """
    rank = mpi_rank()
    path = None if log_dir is None else os.path.join(log_dir, f"{rank}.{Monitor.EXT}")
    env: Env = Monitor(resolve(env_id).make(), path)
    if number("reward_scale", reward_scale) != 1:
        env = RewardScaler(env, reward_scale)
    if seed is not None:
        env = SeedFirstReset(env, whole_number("seed", seed, 0) + 1000 * rank)
    return with_seed_method(env)
