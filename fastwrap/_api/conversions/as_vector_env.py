"""A VecEnv as a Gymnasium vector env."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate

from fastwrap import _core
from fastwrap._api.vec_env.base import VecEnv, reset_infos_of
from fastwrap._api.vector.base import (
    AnyVectorEnv,
    Closing,
    split_reset_mask,
)
from fastwrap._checkpoint.statistics.chain import VectorChain
from fastwrap._utils.saving import Saving
from fastwrap._utils.spaces import Tree, modernize
from fastwrap._utils.types import Info, Reset, VecEnvLike, VectorStep


def from_vec_env(venv: VecEnvLike) -> AnyVectorEnv:
    """Give a VecEnv Gymnasium's vector interface.

    Parameters
    ----------
    venv : VecEnv
        It may be fastwrap's or another library's.

    Returns
    -------
    VectorEnv
        It is in same-step mode, and takes no partial resets.
    """
    return _AsVectorEnv(venv)


class _AsVectorEnv(Closing, VectorChain, VectorEnv[Any, Any, Any]):
    _saving = Saving(unsaved=("_has_nested_actions",))

    def __init__(self, venv: VecEnvLike) -> None:
        if isinstance(venv, VectorEnv) or not hasattr(venv, "step_wait"):
            raise TypeError(f"expected a VecEnv; got {type(venv).__name__}")
        self.venv, self.num_envs = cast(VecEnv, venv), venv.num_envs
        self.single_observation_space = modernize(venv.observation_space)
        self.single_action_space = modernize(venv.action_space)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.render_mode = getattr(venv, "render_mode", None)
        self.metadata = {**getattr(venv, "metadata", {}), "autoreset_mode": AutoresetMode.SAME_STEP}
        self._has_nested_actions = not Tree(self.single_action_space).is_leaf

    def reset(self, *, seed: Any = None, options: Info | None = None) -> Reset:
        mask, options = split_reset_mask(options, self.num_envs)
        if not mask.all():
            raise ValueError("a VecEnv cannot reset only some of its envs")
        if isinstance(seed, Sequence) and all(each is None for each in seed):
            seed = None
        if isinstance(seed, Sequence):
            if list(seed) != list(range(seed[0], seed[0] + self.num_envs)):
                raise ValueError(f"a VecEnv takes one seed, and gives env i seed + i; got {seed}")
            seed = seed[0]
        if seed is not None:
            self.venv.seed(seed)
        if options:
            self.venv.set_options(options)
        observations = self.venv.reset()
        return observations, _core.batch_infos(reset_infos_of(self.venv))

    def step(self, actions: Any) -> VectorStep:
        if self._has_nested_actions:
            actions = list(iterate(self.action_space, actions))
        observations, rewards, dones, given = self.venv.step(actions)
        infos, dones = [dict(info) for info in given], np.asarray(dones, bool)
        truncated = dones & [bool(info.pop("TimeLimit.truncated", False)) for info in infos]
        ended = _core.rows_where(dones)
        reset_infos = reset_infos_of(self.venv) if ended else []
        for row in ended:
            last = infos[row]
            infos[row] = {**reset_infos[row], "final_info": last}
            if "terminal_observation" in last:
                infos[row]["final_obs"] = last.pop("terminal_observation")
        rewards = np.array(rewards, np.float64)
        return observations, rewards, dones & ~truncated, truncated, _core.batch_infos(infos)

    def render(self) -> tuple[Any, ...]:
        return tuple(self.venv.get_images())

    def close_extras(self, **kwargs: Any) -> None:
        self.venv.close()
