"""The adapter for vector envs: the one place that turns an autoreset mode into masks."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from fastwrap import _core
from fastwrap._api.vector.foreign import ForeignBatches
from fastwrap._checkpoint.statistics.chain import NormalizerSetting, VectorChain
from fastwrap._transforms.base import Adapter, Finals, Masks, Transform
from fastwrap._utils.errors import RefusalError
from fastwrap._utils.layers import is_from, own_attribute
from fastwrap._utils.saving import Saving
from fastwrap._utils.spaces import Tree
from fastwrap._utils.types import Array, Info, Mask, Reset, Space, VectorStep

_Self = TypeVar("_Self")
AnyVectorEnv = VectorEnv[Any, Any, Any]
# Looking up a member of an enum takes as long as a call, which a cheap env's step would show.
NEXT_STEP, SAME_STEP = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP
DISABLED = AutoresetMode.DISABLED


class Closing:
    """Makes a vector env a context manager."""

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self: Any, *exception: object) -> None:
        self.close()


def check_is_vector(env: object) -> None:
    if not isinstance(env, VectorEnv):
        raise TypeError(
            f"expected a Gymnasium VectorEnv; got {type(env).__name__}. "
            "fastwrap.vector.from_vec_env converts a VecEnv"
        )


def autoreset_mode_of(env: AnyVectorEnv) -> AutoresetMode:
    base = env.unwrapped
    # ALE writes its mode into metadata that all its instances share.
    if env.metadata is base.metadata and (own := own_attribute(base, "autoreset_mode")):
        return AutoresetMode(own)
    return AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))


def batch_size_of(env: AnyVectorEnv) -> int | None:
    """How many envs a result has, or None if they all step together."""
    base = env.unwrapped
    size: int | None = getattr(base, "batch_size", None)
    if hasattr(base, "_schedule"):
        return size
    if getattr(base, "is_async", False):  # EnvPool's.
        size = base.config["batch_size"]  # type: ignore[attr-defined]
    return size if hasattr(base, "recv") and size != env.num_envs else None


def split_reset_mask(options: Info | None, num_envs: int) -> tuple[Mask, Info | None]:
    """Which envs a reset is for, and the rest of its options. ``options`` is not changed."""
    if options is None or "reset_mask" not in options:
        return np.ones(num_envs, bool), options
    options = dict(options)
    mask = options.pop("reset_mask")
    if not isinstance(mask, np.ndarray) or mask.dtype != bool:
        raise TypeError(f"reset_mask must be a NumPy array of bool; got {mask!r}")
    if mask.shape != (num_envs,) or not mask.any():
        raise ValueError(f"reset_mask must have {num_envs} flags, at least one set; got {mask}")
    return mask, options


class VectorAdapter(Closing, VectorChain, Adapter, VectorWrapper):
    """Runs a transform on a vector env, in any autoreset mode and with any way of stepping.

    With a ``batch_size``, a reset is ``forget`` for all envs, and then steps that nobody acted in.
    """

    #: What is called in place of ``env``, if that is another library's and has a batch_size.
    _foreign: Any = None

    norm_obs, norm_reward, clip_obs, clip_reward, gamma = (NormalizerSetting() for _ in range(5))

    _saving = Saving(keys={"ended": "_ended", "latest": "_latest"}, unsaved=("_tree", "_foreign"))

    def __init__(self, env: AnyVectorEnv, plan: Callable[[Space], Transform]) -> None:
        """``plan`` makes the transform, given the space of one env's observations."""
        check_is_vector(env)
        if own_attribute(env, "_is_a_vec_env"):
            raise TypeError(
                f"{type(self).__name__} cannot wrap SuperSuit's kind of batch, whose infos are a "
                "list. Make the games with fastwrap.vector.make"
            )
        # Not super(): Gymnasium's wrapper of the same name may be next, for isinstance alone.
        VectorWrapper.__init__(self, env)
        self.autoreset_mode, self.batch_size = autoreset_mode_of(env), batch_size_of(env)
        if self.batch_size and not hasattr(env, "recv"):
            raise ValueError(f"{type(env).__name__} cannot wrap an env that has a batch_size")
        if self.batch_size and (is_from(env, "envpool") or is_from(env, "ale_py")):
            self._foreign = ForeignBatches(env, self.batch_size)
        self._tree = Tree(env.single_observation_space)
        self._ended = np.zeros(env.num_envs, bool)
        self._latest: Any = None
        self._transform = plan(env.single_observation_space)
        self._after_load()

    def reset(self, *, seed: Any = None, options: Info | None = None) -> Reset:
        mask, _ = split_reset_mask(options, self.num_envs)
        if not mask.all() and type(self.env.unwrapped).__module__.startswith("gymnasium.envs."):
            raise RefusalError(
                f"{self.env.unwrapped} ignores a reset_mask, and would reset every env"
            )
        # Gymnasium's envs take the mask out of the dict that they are given.
        env = self._foreign or self.env
        observations, infos = env.reset(seed=seed, options=options and dict(options))
        self._forget(mask)
        if self.batch_size:
            self._ended[:], no = True, np.zeros(self.batch_size, bool)
            observations, *_, infos = self._follow((observations, np.zeros(len(no)), no, no, infos))
            return observations, infos
        self._latest = whole_batch(self._tree, observations, mask, self._latest)
        self._ended &= ~mask
        if self._latest is not observations:
            infos = _core.batch_infos(spread_infos(infos, mask))
        return self._after_reset(self._latest, self._to_learn_from(mask, infos)), infos

    def step(self, actions: Any, env_id: Any = None) -> VectorStep:
        env: Any = self._foreign or self.env
        return self._follow(env.step(actions) if env_id is None else env.step(actions, env_id))

    def async_reset(self, *args: Any, **kwargs: Any) -> None:
        """With a ``batch_size``, start to reset every env.

        Parameters
        ----------
        *args, **kwargs
            As for ``AsyncVectorEnv.async_reset``.
        """
        self._inner("async_reset")(*args, **kwargs)
        self._ended = np.ones(self.num_envs, bool)
        self._forget(self._ended)

    def send(self, actions: Any, env_id: Any = None) -> None:
        """With a ``batch_size``, start to step some envs.

        Parameters
        ----------
        actions, env_id
            As for ``AsyncVectorEnv.send``.
        """
        self._inner("send")(actions, *([] if env_id is None else [env_id]))

    def recv(self, *args: Any, **kwargs: Any) -> VectorStep:
        """With a ``batch_size``, return the results of the next batch.

        Parameters
        ----------
        *args, **kwargs
            As for ``AsyncVectorEnv.recv``.
        """
        return self._follow(self._inner("recv")(*args, **kwargs))

    def set_default_options(self, options: list[Info | None] | Info | None) -> None:
        """Pass options to every reset that is given none, the automatic ones included.

        Parameters
        ----------
        options
            As for ``AsyncVectorEnv.set_default_options``.
        """
        self._of_the_batch("set_default_options")(options)

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Each env's attribute ``name``, called with the arguments if it is callable.

        Parameters
        ----------
        name, *args, **kwargs
            As for ``AsyncVectorEnv.call``.
        """
        return tuple(self._of_the_batch("call")(name, *args, **kwargs))

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Each env's attribute of this name.

        Parameters
        ----------
        name
            As for ``AsyncVectorEnv.get_attr``.
        """
        return tuple(self._of_the_batch("get_attr")(name))

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute in each env, on the layer that has it.

        Parameters
        ----------
        name, values
            As for ``AsyncVectorEnv.set_attr``.
        """
        self._of_the_batch("set_attr")(name, values)

    def _of_the_batch(self, method: str) -> Any:
        return getattr(self.unwrapped, method)

    def _inner(self, method: str) -> Any:
        if not self.batch_size:
            raise RefusalError(f"{method} is for envs that were made with a batch_size")
        return getattr(self._foreign or self.env, method)

    def _follow(self, step: VectorStep) -> VectorStep:
        observations, _, terminated, truncated, infos = step
        dones, mode = _core.either(terminated, truncated), self.autoreset_mode
        if self.batch_size:
            rows = _core.copy_of_ids(infos["env_id"])
            return self._after_step(step, self._masks_by_id(dones, terminated, rows))
        if mode is SAME_STEP:
            masks = Masks(dones, terminated, dones, None, _core.rows_where(dones))
        elif mode is NEXT_STEP and _core.rows_where(self._ended):
            masks = Masks(dones, terminated, self._ended, _core.negated(self._ended), [])
        else:
            masks = Masks(dones, terminated, None, None, [])
        self._ended, self._latest = dones, observations
        return self._after_step(step, masks)

    def _masks_by_id(self, dones: Mask, terminated: Mask, rows: Array) -> Masks:
        # Here ``_ended`` marks the envs whose next result is that of a reset.
        is_same_step = self.autoreset_mode is SAME_STEP
        were_reset = _core.exchange_flags(self._ended, rows, None if is_same_step else dones)
        acted = _core.negated(were_reset)
        if not is_same_step:
            return Masks(dones, terminated, were_reset, acted, [], rows)
        return Masks(
            dones, terminated, _core.either(were_reset, dones), acted, _core.rows_where(dones), rows
        )

    def _forget(self, mask: Mask) -> None:
        """These envs have been reset, or are being reset."""
        self._transform.forget(mask)

    def _to_learn_from(self, mask: Mask, infos: Info) -> Mask:
        """Which rows of a reset are new to the transform."""
        return mask

    def _after_reset(self, observations: Any, mask: Mask) -> Any:
        return self._transform.reset(observations, mask)

    def _after_step(self, step: VectorStep, masks: Masks) -> VectorStep:
        observations, rewards, terminated, truncated, infos = step
        finals = {}
        if masks.restarted and self._transform.space is not None and "final_obs" in infos:
            column = infos["final_obs"]
            finals = {
                place: column[place] for place in masks.restarted if column[place] is not None
            }
        observations, rewards = self._apply(observations, rewards, masks, finals)
        if finals:
            infos = self._with_finals(infos, finals)
        return observations, rewards, terminated, truncated, infos

    def _apply(self, observations: Any, rewards: Array, masks: Masks, finals: Finals) -> Any:
        """A class whose peer has a method for subclasses to override calls that method here."""
        return self._transform.step(observations, rewards, masks, finals)

    def _after_load(self) -> None:
        self._transform.fit(self.env.single_observation_space)
        if self._transform.space is not None:
            self._observe_space(self._transform.space)

    def _observe_space(self, single: Space) -> None:
        self.single_observation_space = single
        self.observation_space = batch_space(single, self.batch_size or self.num_envs)

    def _with_finals(self, infos: Info, finals: Finals) -> Info:
        places = range(self.batch_size or self.num_envs)
        each = [{"final_obs": finals[row]} if row in finals else {} for row in places]
        column = _core.batch_infos(each)
        return {**column, **infos, "final_obs": column["final_obs"]}  # The mask stays as it was.


def last_infos(infos: Info, masks: Masks) -> Info:
    """The part of a step's infos that has the last info of each episode that ended."""
    last: Info = infos.get("final_info", infos) if masks.restarted else infos
    return last


def whole_batch(tree: Tree, observations: Any, mask: Mask, previous: Any) -> Any:
    """The batch after a partial reset. EnvPool returns only the rows that it reset."""
    if len(tree.flatten(observations)[0]) == len(mask):
        return observations
    whole = tree.copy(previous)
    tree.set_row(whole, mask, observations)
    return whole


def spread_infos(infos: Info, mask: Mask) -> list[Info]:
    """Infos that cover only the rows in ``mask``, as one dict for each env."""
    given = iter(split_infos(infos, int(mask.sum())))
    return [next(given) if chosen else {} for chosen in mask]


def split_infos(infos: Info, num_envs: int) -> list[Info]:
    """A dict of arrays as one dict per env. A key without a mask belongs to every env."""
    each: list[Info] = [{} for _ in range(num_envs)]
    for key, column in infos.items():
        if isinstance(key, str) and key.startswith("_") and key[1:] in infos:
            continue
        values: Array | list[Info] = (
            split_infos(column, num_envs) if isinstance(column, dict) else column
        )
        mask = infos.get(f"_{key}")
        for row in range(num_envs) if mask is None else _core.rows_where(mask):
            each[row][key] = values[row]
    return each
