"""Between the two APIs. docs/gymnasium.md says where a conversion is not exact."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from fastwrap import _core
from fastwrap._errors import AlreadySteppingError, NotSteppingError
from fastwrap._spaces import Tree, modernize
from fastwrap._types import Array, Info, Mask, Reset, VecStep, VectorStep
from fastwrap._vec_env.base import Indices, VecEnv
from fastwrap._vector.base import (
    AnyVectorEnv,
    Closing,
    autoreset_mode_of,
    split_infos,
    split_reset_mask,
    spread_infos,
    whole_batch,
)


def to_vec_env(env: AnyVectorEnv) -> VecEnv:
    """A Gymnasium vector env, in any autoreset mode, as a VecEnv that SB3 can train on."""
    return _AsVecEnv(env)


def from_vec_env(venv: Any) -> AnyVectorEnv:
    """A VecEnv as a Gymnasium vector env in same-step mode. It takes no partial resets."""
    return _AsVectorEnv(venv)


class _AsVecEnv(VecEnv):
    def __init__(self, env: AnyVectorEnv) -> None:
        if not isinstance(env, VectorEnv):
            raise TypeError(f"expected a Gymnasium VectorEnv; got {type(env).__name__}")
        self.env, self.metadata = env, dict(env.metadata)
        self._mode, self._tree = autoreset_mode_of(env), Tree(env.single_observation_space)
        self._resets_by_mask = self._mode is AutoresetMode.DISABLED or (
            self._mode is AutoresetMode.NEXT_STEP and _survives_partial_resets(env)
        )
        self._actions: list[Any] = []
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)

    def reset(self) -> Any:
        if any(options != self._options[0] for options in self._options):
            raise ValueError("a Gymnasium vector env takes one dict of options for all its envs")
        self._actions = []
        observations, infos = self.env.reset(seed=self._seeds[0], options=self._options[0] or None)
        self.reset_infos = split_infos(infos, self.num_envs)
        self._reset_seeds()
        self._reset_options()
        return self._tree.copy(observations)

    def step_async(self, actions: Any) -> None:
        if self._actions:
            raise AlreadySteppingError
        space = self.action_space
        if Tree(space).is_leaf:
            actions = np.array(actions)
        elif not isinstance(actions, dict):
            empty: Any = create_empty_array(space, self.num_envs)
            actions = concatenate(space, actions, empty)
        self._actions = [actions]

    def step_wait(self) -> VecStep:
        if not self._actions:
            raise NotSteppingError
        observations, rewards, terminated, truncated, batched = self.env.step(self._actions.pop())
        observations, infos = self._tree.copy(observations), split_infos(batched, self.num_envs)
        dones = np.logical_or(terminated, truncated)
        for row, info in enumerate(infos):
            final = info.pop("final_obs", None)
            if dones[row] and self._mode is AutoresetMode.SAME_STEP:
                last_info = info.pop("final_info", {})
                self.reset_infos[row] = dict(info)
                info.update(last_info)
            elif dones[row]:
                final = self._tree.copy(self._tree.row(observations, row))
            if dones[row] and final is not None:
                info["terminal_observation"] = final
            info["TimeLimit.truncated"] = bool(truncated[row] and not terminated[row])
        if self._resets_by_mask and dones.any():
            observations = self._restart(dones, observations)
        return observations, np.array(rewards, np.float32), dones, infos

    def _restart(self, dones: Mask, previous: Any) -> Any:
        given, infos = self.env.reset(options={"reset_mask": dones.copy()})
        whole = whole_batch(self._tree, given, dones, previous)
        each = split_infos(infos, self.num_envs) if whole is given else spread_infos(infos, dones)
        for row in _core.rows_where(dones):
            self.reset_infos[row] = each[row]
        self._tree.set_row(previous, dones, self._tree.row(whole, dones))
        return previous

    def close_extras(self) -> None:
        self.env.close()

    def get_attr(self, attr_name: str, indices: Indices = None) -> list[Any]:
        base = self.env.unwrapped
        if attr_name == "render_mode" or not hasattr(base, "get_attr"):
            values = [getattr(self.env, attr_name)] * self.num_envs
        else:
            values = base.get_attr(attr_name)
        return [values[row] for row in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Indices = None) -> None:
        values = [value] * self.num_envs if indices is None else self.get_attr(attr_name)
        for row in self._get_indices(indices):
            values[row] = value
        base: Any = self.env.unwrapped
        base.set_attr(attr_name, values)

    def has_attr(self, attr_name: str) -> bool:
        if not hasattr(self.env.unwrapped, "call"):
            return hasattr(self.env, attr_name)
        return all(self.env_method("has_wrapper_attr", attr_name))

    def env_method(
        self, method_name: str, *method_args: Any, indices: Indices = None, **method_kwargs: Any
    ) -> list[Any]:
        base: Any = self.env.unwrapped
        results = base.call(method_name, *method_args, **method_kwargs)
        return [results[row] for row in self._get_indices(indices)]

    def get_images(self) -> Sequence[Array | None]:
        frames: Any = self.env.render()
        return list(frames)

    def _describe(self) -> list[str]:
        return [repr(self.env)]


def _survives_partial_resets(env: Any) -> bool:
    """Gymnasium's wrappers that keep statistics refuse a partial reset, or wipe every env's."""
    while isinstance(env, VectorWrapper):
        modules = {cls.__module__ for cls in type(env).__mro__}
        names = ("common", "stateful_observation", "stateful_reward")
        if modules & {f"gymnasium.wrappers.vector.{name}" for name in names}:
            return False
        env = env.env
    return True


class _AsVectorEnv(Closing, VectorEnv[Any, Any, Any]):
    def __init__(self, venv: Any) -> None:
        if isinstance(venv, VectorEnv) or not hasattr(venv, "step_wait"):
            raise TypeError(f"expected a VecEnv; got {type(venv).__name__}")
        self.venv, self.num_envs = venv, venv.num_envs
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
        if isinstance(seed, Sequence):
            if list(seed) != list(range(seed[0], seed[0] + self.num_envs)):
                raise ValueError(f"a VecEnv takes one seed, and gives env i seed + i; got {seed}")
            seed = seed[0]
        if seed is not None:
            self.venv.seed(seed)
        if options:
            self.venv.set_options(options)
        observations = self.venv.reset()
        return observations, _core.batch_infos(self._reset_infos())

    def step(self, actions: Any) -> VectorStep:
        if self._has_nested_actions:
            actions = list(iterate(self.action_space, actions))
        observations, rewards, dones, given = self.venv.step(actions)
        infos, dones = [dict(info) for info in given], np.asarray(dones, bool)
        truncated = dones & [bool(info.pop("TimeLimit.truncated", False)) for info in infos]
        for row in _core.rows_where(dones):
            last = infos[row]
            infos[row] = {**self._reset_infos()[row], "final_info": last}
            if "terminal_observation" in last:
                infos[row]["final_obs"] = last.pop("terminal_observation")
        rewards = np.array(rewards, np.float64)
        return observations, rewards, dones & ~truncated, truncated, _core.batch_infos(infos)

    def render(self) -> tuple[Any, ...]:
        return tuple(self.venv.get_images())

    def close_extras(self, **kwargs: Any) -> None:
        self.venv.close()

    def _reset_infos(self) -> list[Info]:
        # SB3's wrappers have a list of their own, which they never fill.
        base = getattr(self.venv, "unwrapped", self.venv)
        return getattr(base, "reset_infos", [{}] * self.num_envs)
