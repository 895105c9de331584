"""Frame stacking for VecEnvs."""

import warnings
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces

from fastwrap import _core
from fastwrap._api.vec_env.adapter import StatefulVecEnvWrapper, step_transform
from fastwrap._transforms.base import Adapter
from fastwrap._transforms.chains.stacking import workers_under
from fastwrap._transforms.stack import Stacker
from fastwrap._utils.checks import UNSET, Fallback, alias, either
from fastwrap._utils.errors import ChannelsOrderError
from fastwrap._utils.keys import Keys
from fastwrap._utils.saving import Saving
from fastwrap._utils.spaces import is_channels_first, modernize, shape_of, zeros
from fastwrap._utils.traits import Trait
from fastwrap._utils.types import Array, Info, Space, VecEnvLike, VecStep

ChannelsOrder: TypeAlias = str | Mapping[str, str | None] | None


class StackedObservations:
    """Keeps the last few observations of each env, oldest first and padded with zeros.

    Parameters
    ----------
    num_envs : int
        How many envs there are.
    n_stack : int
        How many observations to stack.
    observation_space : gymnasium.Space
        The Box or Dict of one env.
    channels_order : "first", "last" or dict, optional
        The axis on which to join, or one for each key of a Dict. By default that is the first for
        channels-first images, and otherwise the last.
    keys : list, optional
        For Dict observations, the names or paths of the entries to stack. By default, all.
    """

    _saving = Saving(keys={"transform": "_stacker"}, unsaved=("_channels_order",))

    def __init__(
        self,
        num_envs: int,
        n_stack: int,
        observation_space: Space,
        channels_order: ChannelsOrder = None,
        *,
        keys: Keys = None,
    ) -> None:
        space = self.observation_space = modernize(observation_space)
        if isinstance(channels_order, Mapping) and not isinstance(space, spaces.Dict):
            raise TypeError(f"channels_order can be a mapping only for a Dict space; got {space}")
        self.n_stack, self._channels_order = n_stack, channels_order
        self._stacker = Stacker(
            space,
            num_envs,
            n_stack,
            lambda path, leaf: _axis(leaf, self._order(path)),
            zeros(space),
            keys,
        )
        self.stacked_observation_space = self._stacker.space

    @staticmethod
    def compute_stacking(
        n_stack: int, observation_space: Space, channels_order: str | None = None
    ) -> tuple[bool, int, tuple[int, ...], int]:
        """Work out how a Box would be stacked.

        Parameters
        ----------
        n_stack, observation_space, channels_order
            As for the class.

        Returns
        -------
        tuple
            Whether channels are first, that axis in a batch, the stacked shape, and that axis in
            it.
        """
        first = _axis(observation_space, channels_order) == "first"
        shape, axis = list(shape_of(observation_space)), 0 if first else -1
        shape[axis] *= n_stack
        return first, 1 if first else -1, tuple(shape), axis

    @property
    def stacked_obs(self) -> Any:
        """A copy of the current stacks. Assigning to it replaces them."""
        return self._stacker.current()

    @stacked_obs.setter
    def stacked_obs(self, stacks: Any) -> None:
        entries = self._stacker.entries
        frames = []
        for path, leaf, part in zip(
            entries.paths, entries.leaves, entries.take(stacks), strict=True
        ):
            _, axis, shape, _ = self.compute_stacking(self.n_stack, leaf, self._order(path))
            whole = np.broadcast_to(part, (self._stacker.num_envs, *shape))
            frames.append(np.split(whole, self.n_stack, axis))
        for parts in zip(*frames, strict=True):
            self._stacker.push(entries.put(stacks, parts), None)

    channels_first = Fallback(lambda self: self._stacking()[0])
    stack_dimension = Fallback(lambda self: self._stacking()[1])
    stacked_shape = Fallback(lambda self: self._stacking()[2])
    repeat_axis = Fallback(lambda self: self._stacking()[3])

    def _stacking(self) -> tuple[bool, int, tuple[int, ...], int]:
        if not isinstance(self.observation_space, spaces.Box):
            raise AttributeError("only stacks of a Box have one shape and axis")
        return self.compute_stacking(self.n_stack, self.observation_space, self._order(()))

    def _order(self, path: tuple[Any, ...]) -> str | None:
        order = self._channels_order
        return order[path[0]] if isinstance(order, Mapping) else order

    def reset(self, observation: Any) -> Any:
        """Begin an episode in every env, and return the stacks.

        Parameters
        ----------
        observation : ndarray or dict
            The batch of first observations.
        """
        return self._stacker.push(observation, np.ones(self._stacker.num_envs, bool))

    def update(self, observations: Any, dones: Array, infos: list[Info]) -> tuple[Any, list[Info]]:
        """Add a step.

        Parameters
        ----------
        observations, dones, infos
            What the envs' step gave.

        Returns
        -------
        stacks, infos
            In these infos, terminal observations are stacked too.
        """
        if not (ended := _core.rows_where(dones)):
            return self._stacker.push(observations, dones), infos
        if any("terminal_observation" not in infos[row] for row in ended):
            warnings.warn("an episode ended without a terminal_observation to stack", stacklevel=2)
        stacks, _, _, infos = step_transform(self._stacker, observations, None, dones, infos)
        return stacks, infos


def _axis(space: Space, order: str | None) -> str:
    if order not in (None, "first", "last"):
        raise ChannelsOrderError(f"channels_order must be 'first', 'last' or None; got {order!r}")
    return order or ("first" if is_channels_first(space) else "last")


class VecFrameStack(Adapter, StatefulVecEnvWrapper):
    """Stacks the last few observations of each env, oldest first and padded with zeros.

    Parameters
    ----------
    venv : VecEnv
        The batch to wrap, which may be fastwrap's or another library's.
    n_stack : int
        How many observations to stack.
    channels_order : "first", "last" or dict, optional
        As for StackedObservations.
    nstack : int
        baselines' name for ``n_stack``.
    keys : list, optional
        For Dict observations, the names or paths of the entries to stack. By default, all.

    Examples
    --------
    >>> import fastwrap
    >>> VecFrameStack(fastwrap.make_vec_env("CartPole-v1", 2), 3).reset().shape
    (2, 12)
    """

    def __init__(
        self,
        venv: VecEnvLike,
        n_stack: int = UNSET,
        channels_order: ChannelsOrder = None,
        *,
        nstack: int = UNSET,
        keys: Keys = None,
    ) -> None:
        super().__init__(venv)
        self.n_stack = self.nstack = either(UNSET, n_stack=n_stack, nstack=nstack)
        self.stacked_obs = StackedObservations(
            self.num_envs, self.n_stack, self.observation_space, channels_order, keys=keys
        )
        self.observation_space = self.stacked_obs.stacked_observation_space

    stackedobs = alias("stacked_obs.stacked_obs")
    #: Steps reach it through ``stacked_obs``, which SB3's users replace.
    _transform = alias("stacked_obs._stacker")
    _traits = Trait.NONE

    def _after_reset(self, observations: Any) -> Any:
        stacks = self.stacked_obs.reset(observations)
        if type(self.stacked_obs) is StackedObservations:
            self._transform.delegate(observations, workers_under(self, "venv"))
        return stacks

    def _after_restore(self) -> None:
        if type(self.stacked_obs) is StackedObservations:
            self._transform.delegate_later(workers_under(self, "venv"))

    _saving = Saving(after=_after_restore)

    def _after_step(
        self, observations: Any, rewards: Array, dones: Array, infos: list[Info]
    ) -> VecStep:
        observations, infos = self.stacked_obs.update(observations, dones, infos)
        return observations, rewards, dones, infos
