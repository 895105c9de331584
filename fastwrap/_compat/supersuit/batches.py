"""SuperSuit's batches, on our engine."""

import pickle
from collections.abc import Iterable
from functools import partial
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np

from fastwrap._api.vec_env.envs import EngineVecEnv
from fastwrap._api.vector.base import Closing
from fastwrap._core import Batch
from fastwrap._engine.layout import Layout
from fastwrap._simulators.games.parallel import MaskedGame, is_pettingzoo
from fastwrap._utils.checks import alias, env_count, one_of, whole_number
from fastwrap._utils.infos import LEFT
from fastwrap._utils.saving import Saving
from fastwrap._utils.spaces import is_array
from fastwrap._utils.types import Env, EnvFactory, Info, VecStep


def pettingzoo_env_to_vec_env_v1(parallel_env: Any) -> "GameVectorEnv":
    """Make one game a batch, with a row for each possible agent.

    Parameters
    ----------
    parallel_env : ParallelEnv
        Its agents must all have the same spaces. One that has left observes zeros.

    Returns
    -------
    VectorEnv
        As ``concat_vec_envs_v1`` gives for "gymnasium". It steps ``parallel_env`` itself.
    """
    if not is_pettingzoo(parallel_env):
        raise TypeError(f"expected a parallel env with possible_agents; got {parallel_env}")
    batch = GameVectorEnv(GameVecEnv([partial(MaskedGame, parallel_env)], n_workers=0))
    batch.par_env = parallel_env
    return batch


def concat_vec_envs_v1(
    vec_env: Any, num_vec_envs: int, num_cpus: int = 0, base_class: str = "gymnasium"
) -> Any:
    """Batch copies of a game, whose rows follow each other. Copy ``i`` gets ``seed + i``.

    Parameters
    ----------
    vec_env
        What ``pettingzoo_env_to_vec_env_v1`` returned, or a Gymnasium env. It is pickled.
    num_vec_envs : int
        How many copies to make.
    num_cpus : int
        How many worker processes step them. With 0 or 1 they stay in this one.
    base_class : "gymnasium" or "stable_baselines3"
        The interface of the result.

    Returns
    -------
    VectorEnv or VecEnv
        As in SuperSuit, the first is not quite Gymnasium's: its spaces are one row's, its infos
        are a list, and a game that ends is reset at once and has ``terminal_observation``.
    """
    one_of("base_class", base_class, "gymnasium", "stable_baselines3")
    count = env_count("num_vec_envs", num_vec_envs)
    n_workers = min(whole_number("num_cpus", num_cpus, 0), count)
    original = vec_env if isinstance(vec_env, gym.Env) else vars(vec_env).get("par_env")
    if original is None:
        raise TypeError(
            "expected what pettingzoo_env_to_vec_env_v1 returns, with no wrapper around it, or a "
            f"Gymnasium env; got {type(vec_env).__name__}"
        )
    copies = [partial(_unpickled, cloudpickle.dumps(original))] * count
    venv = GameVecEnv(copies, n_workers=n_workers if n_workers > 1 else 0)
    return GameVectorEnv(venv) if base_class == "gymnasium" else venv


def _unpickled(pickled: bytes) -> Env:
    env = pickle.loads(pickled)
    return env if isinstance(env, gym.Env) else MaskedGame(env)


class GameVecEnv(EngineVecEnv):
    _saving = Saving(keys={"flags": "_flags"})

    def __init__(self, env_fns: Iterable[EnvFactory], *, n_workers: int) -> None:
        self._convention = self._convention._replace(raw_errors=not n_workers)
        # SuperSuit forks, so its users' scripts have no guard, and only "fresh" needs none.
        super().__init__(env_fns, Layout(n_workers, start_method="fresh"))

    def reset(self, seed: int | None = None, options: Info | None = None) -> Any:
        if seed is not None:
            self.seed(seed)
        if options is not None:
            self.set_options(options)
        return super().reset()

    def step_async(self, actions: Any) -> None:
        """As in SuperSuit, a game gets its actions in the dtype of their space."""
        space = self.action_space
        if is_array(space):
            actions = np.asarray(actions).astype(space.dtype, casting="same_kind", copy=False)
        super().step_async(actions)

    def render(self, mode: str | None = None) -> Any:
        """As in SuperSuit, it is the first game's picture."""
        return self._schedule.call("render", [0])[0] if mode != "human" else super().render(mode)

    def _as_step(self, batch: Batch) -> VecStep:
        observations, rewards, dones, infos = super()._as_step(batch)
        for row, (_, first) in batch.endings.items():  # SuperSuit shows these on the last step.
            infos[row] = {key: first[key] for key in first if key != LEFT} | infos[row]
        self._flags = batch.terminated, batch.truncated
        return observations, rewards, dones, infos


class GameVectorEnv(Closing, gym.vector.VectorEnv[Any, Any, Any]):
    #: Its results are a VecEnv's in all but the flags, so that is what our adapters take.
    _is_a_vec_env = True
    par_env: Any
    reset_infos = alias("venv.reset_infos")

    def __init__(self, venv: GameVecEnv) -> None:
        self.venv, self.num_envs, self.render_mode = venv, venv.num_envs, venv.render_mode
        self.metadata = {**venv.metadata, "autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
        self.observation_space = self.single_observation_space = venv.observation_space
        self.action_space = self.single_action_space = venv.action_space

    def reset(self, seed: int | None = None, options: Info | None = None) -> Any:
        return self.venv.reset(seed, options), list(self.reset_infos)

    def step(self, actions: Any) -> Any:
        return self._with_flags(self.venv.step(actions))

    def step_async(self, actions: Any) -> None:
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        return self._with_flags(self.venv.step_wait())

    def render(self) -> Any:
        return self.venv.render()

    def env_is_wrapped(self, wrapper_class: type) -> list[bool]:
        return self.venv.env_is_wrapped(wrapper_class)

    def close_extras(self, **_: Any) -> None:
        self.venv.close()

    def _with_flags(self, step: VecStep) -> Any:
        observations, rewards, _, infos = step
        return observations, rewards, *self.venv._flags, infos
