"""baselines' factories whose names or signatures clash with SB3's."""

import os
import random
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import FlattenObservation

from fastwrap._api.env.actions import ClipActionsWrapper
from fastwrap._api.env.deepmind import deepmind_chain
from fastwrap._api.env.monitor import Monitor
from fastwrap._api.env.rewards import RewardScaler
from fastwrap._api.vec_env.base import VecEnv
from fastwrap._api.vec_env.envs import DummyVecEnv, SubprocVecEnv
from fastwrap._pipelines import ranks
from fastwrap._pipelines.factories import start_atari
from fastwrap._pipelines.retro import make_retro, wrap_deepmind_retro
from fastwrap._pipelines.seeding import with_seed_method
from fastwrap._pipelines.sources import module_of, resolve
from fastwrap._utils.checks import number, require, whole_number
from fastwrap._utils.types import Env, StrPath

__all__ = ["get_env_type", "make_atari_env", "make_env", "make_vec_env", "set_global_seeds"]

_SEEDS_PER_RANK = 10000


def make_env(
    env_id: str | EnvSpec,
    env_type: str,
    mpi_rank: int = 0,
    subrank: int = 0,
    seed: int | None = None,
    reward_scale: float = 1.0,
    gamestate: str | None = None,
    flatten_dict_observations: bool = True,
    wrapper_kwargs: dict[str, Any] | None = None,
    env_kwargs: dict[str, Any] | None = None,
    logger_dir: StrPath | None = None,
    initializer: Callable[..., object] | None = None,
    *,
    allow_early_resets: bool = True,
) -> Env:
    """Make one env in a Monitor, as baselines does.

    Parameters
    ----------
    env_id : str
        The env's id.
    env_type : str
        "atari" and "retro" get the DeepMind wrappers.
    mpi_rank, subrank : int
        The process's rank, and the env's index in it, which must be below 10,000.
    seed : int, optional
        The first reset gets ``seed + 10000 * mpi_rank + subrank``.
    reward_scale : float
        A factor for the rewards, outside the Monitor.
    gamestate : str, optional
        For Retro, the saved state to start from.
    flatten_dict_observations : bool
        Whether Dict observations become one vector.
    wrapper_kwargs : dict, optional
        Passed to the DeepMind wrappers.
    env_kwargs : dict, optional
        Passed to the env when it is made.
    logger_dir : str or path, optional
        A folder for the log, which is named ``<mpi_rank>.<subrank>.monitor.csv``.
    initializer : callable, optional
        Called first, with the keywords ``mpi_rank`` and ``rank``.
    allow_early_resets : bool
        Whether the env may be reset before its episode is over.
    """
    whole_number("subrank", subrank, 0, _SEEDS_PER_RANK - 1)  # Or ranks would share seeds.
    whole_number("mpi_rank", mpi_rank, 0)
    number("reward_scale", reward_scale)
    if initializer is not None:
        initializer(mpi_rank=mpi_rank, rank=subrank)
    env_kwargs, wrapper_kwargs = env_kwargs or {}, wrapper_kwargs or {}

    def monitor(env: Env) -> Env:
        if flatten_dict_observations and isinstance(env.observation_space, spaces.Dict):
            env = FlattenObservation(env)
        name = f"{mpi_rank}.{subrank}.{Monitor.EXT}"
        path = None if logger_dir is None else os.path.join(logger_dir, name)
        return Monitor(env, path, allow_early_resets)

    if env_type == "atari":
        env = start_atari(resolve(env_id), **env_kwargs)
        env = deepmind_chain(env, 4, 84, monitor, **wrapper_kwargs)
    elif env_type == "retro":
        retro = require("stable_retro", "retro")
        defaults = {"max_episode_steps": 10000, "use_restricted_actions": retro.Actions.DISCRETE}
        env = make_retro(game=str(env_id), state=gamestate, **{**defaults, **env_kwargs})
        env = wrap_deepmind_retro(monitor(env), **{"frame_stack": 1, **wrapper_kwargs})
    else:
        env = monitor(resolve(env_id).make(**env_kwargs))
    if isinstance(env.action_space, spaces.Box):
        env = ClipActionsWrapper(env)
    if reward_scale != 1:
        env = RewardScaler(env, reward_scale)
    if seed is not None:
        first = whole_number("seed", seed, 0) + _SEEDS_PER_RANK * mpi_rank
        env = ranks.SeedFirstReset(env, first + subrank)
    return with_seed_method(env)


def make_vec_env(
    env_id: str,
    env_type: str,
    num_env: int,
    seed: int | None,
    wrapper_kwargs: dict[str, Any] | None = None,
    env_kwargs: dict[str, Any] | None = None,
    start_index: int = 0,
    reward_scale: float = 1.0,
    flatten_dict_observations: bool = True,
    gamestate: str | None = None,
    initializer: Callable[..., object] | None = None,
    force_dummy: bool = False,
    *,
    logger_dir: StrPath | None = None,
    allow_early_resets: bool = True,
) -> VecEnv:
    """Make a VecEnv of envs from ``make_env``, and set the global seeds.

    Parameters
    ----------
    env_id, env_type, seed, wrapper_kwargs, env_kwargs, reward_scale
        As for ``make_env``.
    flatten_dict_observations, gamestate, allow_early_resets
        As for ``make_env``.
    num_env : int
        How many envs. If there are several, each has its own process.
    start_index : int
        The ``subrank`` of the first.
    initializer : callable, optional
        As for ``make_env``, but it is called only in worker processes.
    force_dummy : bool
        Whether to keep the envs in this process.
    logger_dir : str or path, optional
        A folder for the logs. The default is the variable ``OPENAI_LOGDIR``.
    """
    start_index = whole_number("start_index", start_index, 0, _SEEDS_PER_RANK - 1)
    num_env = whole_number("num_env", num_env, 1, _SEEDS_PER_RANK - start_index)
    seed = None if seed is None else whole_number("seed", seed, 0)
    rank = ranks.mpi_rank()
    factory = partial(
        make_env,
        env_id if env_type == "retro" else _spec_or_id(env_id),
        env_type,
        rank,
        seed=seed,
        reward_scale=reward_scale,
        gamestate=gamestate,
        flatten_dict_observations=flatten_dict_observations,
        wrapper_kwargs=wrapper_kwargs,
        env_kwargs=env_kwargs,
        logger_dir=logger_dir or os.environ.get("OPENAI_LOGDIR"),
        allow_early_resets=allow_early_resets,
    )
    set_global_seeds(None if seed is None else seed + _SEEDS_PER_RANK * rank)
    subranks = range(start_index, start_index + num_env)
    if force_dummy or num_env == 1:  # The initializer is for setting up worker processes.
        return DummyVecEnv([partial(factory, subrank) for subrank in subranks])
    env_fns = [partial(factory, subrank, initializer=initializer) for subrank in subranks]
    return SubprocVecEnv(env_fns, "fresh")


def make_atari_env(
    env_id: str,
    num_env: int,
    seed: int | None,
    wrapper_kwargs: dict[str, Any] | None = None,
    start_index: int = 0,
    allow_early_resets: bool = True,
) -> VecEnv:
    """``make_vec_env`` for an Atari game. Logs go to the folder that ``OPENAI_LOGDIR`` names.

    Parameters
    ----------
    env_id : str
        An Atari id, such as "PongNoFrameskip-v4".
    num_env : int
        The number of envs.
    seed : int or None
        Env ``i`` gets ``seed + 10000 * mpi_rank + start_index + i``.
    wrapper_kwargs : dict, optional
        The options of ``wrap_deepmind``.
    start_index : int
        The number of the first env, in seeds and in the names of logs.
    allow_early_resets : bool
        Whether each Monitor allows a reset before its game is over.
    """
    return make_vec_env(
        env_id,
        "atari",
        num_env,
        seed,
        wrapper_kwargs,
        start_index=start_index,
        allow_early_resets=allow_early_resets,
    )


def get_env_type(args: Any) -> tuple[str, str]:
    """Tell what kind of env an id names.

    Parameters
    ----------
    args : str or argparse.Namespace
        An id, or parsed arguments with ``env`` and ``env_type``.

    Returns
    -------
    env_type, env_id : str
        The type is "atari", "retro", "mujoco" and so on, or the name of the env's package.
    """
    env_id = args if isinstance(args, str) else args.env
    if getattr(args, "env_type", None) is not None:
        return args.env_type, env_id
    source = resolve(env_id)
    env_type = source.name or module_of(source.target).removeprefix("gymnasium.envs.")
    return env_type.partition(".")[0], env_id


def set_global_seeds(i: int | None) -> None:
    """Seed ``random``, NumPy and, if it has been imported, torch.

    Parameters
    ----------
    i : int or None
        The seed is ``i + 1000 * rank``, by MPI rank.
    """
    seed = None if i is None else i + 1000 * ranks.mpi_rank()
    random.seed(seed)
    np.random.seed(seed)
    if seed is not None and "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)


def _spec_or_id(env_id: str) -> str | EnvSpec:
    """A spec carries an id that was registered at run time to the workers."""
    target = resolve(env_id).target
    return target if isinstance(target, EnvSpec) else env_id
