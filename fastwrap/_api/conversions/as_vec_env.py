"""A Gymnasium vector env as a VecEnv."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

from fastwrap import _core
from fastwrap._api.conversions.as_vec_normalize import PosesAsVecNormalize
from fastwrap._api.vec_env.base import Indices, VecEnv
from fastwrap._api.vec_env.lookup import envs_have
from fastwrap._api.vector.base import (
    AnyVectorEnv,
    autoreset_mode_of,
    batch_size_of,
    split_infos,
    spread_infos,
    whole_batch,
)
from fastwrap._api.vector.engine_env import EngineVectorEnv
from fastwrap._api.vector.guard import counter_of, has_missed_a_move
from fastwrap._simulators import ale, envpool
from fastwrap._transforms.chains.reading import chain_of, has, traits_of
from fastwrap._transforms.chains.scores import (
    is_record,
)
from fastwrap._utils.errors import MISSED_STEP, AlreadySteppingError, NotSteppingError
from fastwrap._utils.layers import is_from, own_attribute, stored_in
from fastwrap._utils.saving import Saving
from fastwrap._utils.sb3 import class_key, find_layer
from fastwrap._utils.spaces import Tree
from fastwrap._utils.tensors import to_numpy
from fastwrap._utils.traits import Trait
from fastwrap._utils.types import Array, Info, Mask, VecStep

_OF_SEPARATE_ENVS = (EngineVectorEnv, SyncVectorEnv, AsyncVectorEnv)
_QUERIES = ("get_wrapper_attr", "has_wrapper_attr", "compute_reward")


def to_vec_env(env: AnyVectorEnv) -> VecEnv:
    """Give a Gymnasium vector env the VecEnv interface, so that SB3 can train on it.

    Parameters
    ----------
    env : VectorEnv
        It may be in any autoreset mode.

    Returns
    -------
    VecEnv
        Closing it closes ``env``.

    Raises
    ------
    ValueError
        If ``env`` has a ``batch_size``.
    """
    venv = with_reset_steps(env)
    if own_attribute(venv, "_reset_steps"):
        raise ValueError(
            "this env takes a step of its own to reset, and cannot be reset in part, so a learner "
            "would get transitions that never happened. Make it with autoreset_mode='SameStep', or "
            "use fastwrap.vector's wrappers in place of Gymnasium's"
        )
    return venv


def with_reset_steps(env: AnyVectorEnv) -> VecEnv:
    """As ``to_vec_env``, for a reader that knows of ``_reset_steps``."""
    if own_attribute(env, "_is_a_vec_env"):
        venv: VecEnv = own_attribute(env, "venv")
        return venv
    normalizes = has(chain_of(env), Trait.NORMALIZES_OBSERVATIONS)
    return _AsNormalizedVecEnv(env) if normalizes else _AsVecEnv(env)


class _AsVecEnv(VecEnv):
    _saving = Saving(
        keys={"actions": "_actions", "needs_reset": "_needs_reset"},
        unsaved=(
            "_lost_lives",
            "_mode",
            "_tree",
            "_has_lives",
            "_resets_by_mask",
            "_reset_steps",
            "_counter",
        ),
    )

    def __init__(self, env: AnyVectorEnv) -> None:
        if not isinstance(env, VectorEnv):
            raise TypeError(f"expected a Gymnasium VectorEnv; got {type(env).__name__}")
        if batch_size_of(env):
            raise ValueError("a VecEnv steps all its envs together, so it cannot have a batch_size")
        envpool.check_has_one_player(env.unwrapped)
        self.env, self.metadata = env, dict(env.metadata)
        self._mode, self._tree = autoreset_mode_of(env), Tree(env.single_observation_space)
        # After a lost life EnvPool's reset would end the game. Only its next step goes on with it.
        self._has_lives = Trait.ENDS_LIVES in traits_of(env.unwrapped)
        is_safe = env is env.unwrapped if self._has_lives else _survives_partial_resets(env)
        self._resets_by_mask = self._mode is AutoresetMode.DISABLED or (
            self._mode is AutoresetMode.NEXT_STEP and is_safe
        )
        #: How many steps after an episode's end only reset the env. Scores leaves them out.
        self._reset_steps = int(self._mode is AutoresetMode.NEXT_STEP and not is_safe)
        self._lost_lives = ale.LostLives() if is_from(env.unwrapped, "ale_py") else None
        self._actions: list[Any] = []
        self._needs_reset, self._counter = False, counter_of(env)
        self._rows_per_env = own_attribute(env.unwrapped, "_rows_per_env") or 1
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)

    def reset(self) -> Any:
        if not all(data_equivalence(each, self._options[0], exact=True) for each in self._options):
            raise ValueError("a Gymnasium vector env takes one dict of options for all its envs")
        self._actions, self._needs_reset = [], True
        observations, infos = self.env.reset(
            seed=self._seed_argument(), options=self._options[0] or None
        )
        self.reset_infos = split_infos(infos, self.num_envs)
        if self._lost_lives:
            self._lost_lives.forget()
        self._reset_seeds()
        self._reset_options()
        self._needs_reset = False
        return self._tree.copy(observations)

    def _seed_argument(self) -> Any:
        """One number where that will do, since many a vector env takes nothing else."""
        first = self._seeds[0]
        if first is None or self._seeds == list(range(first, first + self.num_envs)):
            return first
        return np.array(self._seeds) if is_from(self.env.unwrapped, "ale_py") else self._seeds

    def step_async(self, actions: Any) -> None:
        if self._actions:
            raise AlreadySteppingError
        if self._needs_reset and not self.closed:
            raise ResetNeeded(MISSED_STEP)
        space, actions = self.action_space, to_numpy(actions)
        if Tree(space).is_leaf:
            actions = np.array(actions)
        elif not isinstance(actions, dict):
            empty: Any = create_empty_array(space, self.num_envs)
            actions = concatenate(space, actions, empty)
        self._actions = [actions]

    def step_wait(self) -> VecStep:
        if not self._actions:
            raise NotSteppingError
        moves = self._counter._moves
        try:
            return self._step(self._actions.pop())
        except BaseException as error:  # Envs whose episodes ended may not have been reset.
            self._needs_reset = has_missed_a_move(error, self._counter, moves)
            raise

    def _step(self, actions: Any) -> VecStep:
        observations, rewards, terminated, truncated, batched = self.env.step(actions)
        observations, infos = self._tree.copy(observations), split_infos(batched, self.num_envs)
        dones = np.logical_or(terminated, truncated)
        for row, info in enumerate(infos):
            final = info.pop("final_obs", None)
            if dones[row] and self._mode is AutoresetMode.SAME_STEP:
                last_info = info.pop("final_info", {})
                self.reset_infos[row] = dict(info)
                # The batch's monitor lies outside any of the env's own, so its record prevails.
                record = {"episode": info["episode"]} if is_record(info.get("episode")) else {}
                info.update({**last_info, **record})
            elif dones[row]:
                final = deepcopy(self._tree.row(observations, row))
            if dones[row] and final is not None:
                info["terminal_observation"] = final
            info["TimeLimit.truncated"] = bool(truncated[row] and not terminated[row])
        over = dones
        if self._lost_lives and self._resets_by_mask:
            over = dones & ~self._lost_lives.going_on(terminated, truncated, batched)
        if self._resets_by_mask and over.any():
            observations = self._restart(over, observations)
        return observations, np.array(rewards, np.float32), dones, infos

    def _restart(self, dones: Mask, previous: Any) -> Any:
        if self._has_lives:
            pool: Any = self.env
            ids = np.flatnonzero(dones).astype(np.int32)
            given, *_, infos = pool.step(np.zeros_like(ids), ids)
        else:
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
        if attr_name == "render_mode" or not isinstance(self.env.unwrapped, _OF_SEPARATE_ENVS):
            return [getattr(self.env, attr_name) for _ in self._get_indices(indices)]
        return self.env_method("get_wrapper_attr", attr_name, indices=indices)

    def set_attr(self, attr_name: str, value: Any, indices: Indices = None) -> None:
        self._call("set_wrapper_attr", indices, (attr_name, value), {})

    def has_attr(self, attr_name: str) -> bool:
        if (inner := stored_in(self.env.unwrapped, "venv")) is not None:
            return envs_have(inner, attr_name)
        if not isinstance(self.env.unwrapped, _OF_SEPARATE_ENVS):
            return hasattr(self.env, attr_name)
        return all(self.env_method("has_wrapper_attr", attr_name))

    def env_method(
        self, method_name: str, *method_args: Any, indices: Indices = None, **method_kwargs: Any
    ) -> list[Any]:
        return self._call(method_name, indices, method_args, method_kwargs)

    def env_is_wrapped(self, wrapper_class: type, indices: Indices = None) -> list[bool]:
        """A vector wrapper that records episodes counts as a Monitor."""
        base, rows, key = self.env.unwrapped, self._get_indices(indices), class_key(wrapper_class)
        if key == "Monitor" and has(chain_of(self.env), Trait.RECORDS):
            return [True] * len(rows)
        if isinstance(base, EngineVectorEnv):
            return base._schedule.call("is_wrapped", rows, key)
        envs = getattr(base, "envs", None)
        return [bool(envs and find_layer(envs[row], key, "env")) for row in rows]

    def _call(self, name: str, indices: Indices, args: tuple[Any, ...], kwargs: Info) -> list[Any]:
        base, rows = self.env.unwrapped, self._get_indices(indices)
        if (inner := stored_in(base, "venv")) is not None:
            return list(inner.env_method(name, *args, indices=rows, **kwargs))
        if isinstance(base, EngineVectorEnv):
            return base._schedule.call("method", rows, name, args, kwargs)
        if isinstance(base, SyncVectorEnv):
            return [base.envs[row].get_wrapper_attr(name)(*args, **kwargs) for row in rows]
        # Gymnasium's workers take only calls that go to them all.
        is_harmless = len(set(rows)) == self.num_envs or name in _QUERIES
        if not (isinstance(base, AsyncVectorEnv) and is_harmless):
            raise NotImplementedError(f"{type(base).__name__} cannot call {name} in envs {rows}")
        results = base.call(name, *args, **kwargs)
        return [results[row] for row in rows]

    def get_images(self) -> Sequence[Array | None]:
        return list(envpool.render_all(self.env))

    def _describe(self) -> list[str]:
        return [repr(self.env)]


class _AsNormalizedVecEnv(PosesAsVecNormalize, _AsVecEnv):
    def _observe_again(self, observations: Any) -> Any:
        """After a reset of some envs, the other rows are scaled by statistics that are gone."""
        return None if self._resets_by_mask else observations


def _survives_partial_resets(env: Any) -> bool:
    """Many envs ignore a reset_mask. Gymnasium's stateful wrappers refuse one, or wipe all."""
    base = env.unwrapped
    honours_mask = isinstance(base, _OF_SEPARATE_ENVS) or is_from(base, "envpool")
    if is_from(base, "ale_py"):
        honours_mask = ale.takes_reset_mask()
    return honours_mask and not has(chain_of(env), Trait.RESETS_ALL)
