"""Replay buffers with SB3's interface and samples, which keep each frame once, compressed."""

import math
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np
from gymnasium import spaces

from fastwrap._core import as_observations, write_transition
from fastwrap._replay import state
from fastwrap._replay.samples import as_tensor, n_step_returns, resolve_device
from fastwrap._replay.stores import (
    check_array,
    check_observations,
    entries,
    load_rows,
    make_store,
    stored_shape,
)
from fastwrap._utils.checks import env_count, fraction, whole_number
from fastwrap._utils.sb3 import Twin
from fastwrap._utils.spaces import Tree, modernize, shape_of
from fastwrap._utils.types import Array, Info, Space

if TYPE_CHECKING:  # So that type checkers take these classes wherever SB3 takes its own.
    _Base = Any
else:
    _Base = object

__all__ = ["DictReplayBuffer", "ReplayBuffer", "ReplayBufferSamples"]

_COLUMNS = ("actions", "rewards", "dones", "timeouts")
# What loading rebuilds. Any other attribute is a subclass's or a user's, and is saved as it is.
_ATTRIBUTES = {
    *_COLUMNS,
    *("observation_space", "action_space", "obs_shape", "action_dim", "buffer_size", "n_envs"),
    *("optimize_memory_usage", "handle_timeout_termination", "n_steps", "gamma", "pos", "full"),
    *("_device", "_layouts", "_lock", "_stores", "_tree"),
}


class ReplayBufferSamples(NamedTuple):
    """A batch of transitions, as tensors or as arrays.

    Parameters
    ----------
    observations, next_observations
        Each has a leading batch axis, or is a dict of such that nests as the space does.
    actions
        Of shape (batch_size, action dimensions).
    dones, rewards
        float32 of shape (batch_size, 1). An episode that timed out is not done.
    discounts
        With n-step returns, the discount of each next observation. Otherwise None.
    """

    observations: Any
    actions: Any
    next_observations: Any
    dones: Any
    rewards: Any
    discounts: Any = None


class ReplayBuffer(Twin, _Base):  # type: ignore[misc]
    """A replay buffer that returns what SB3's returns, and keeps images in far less memory.

    Parameters
    ----------
    buffer_size : int
        The number of transitions to keep, over all envs. The attribute of this name is the number
        of rows, ``buffer_size // n_envs``.
    observation_space, action_space : Space
        Those of one env: a Box, Discrete, MultiDiscrete or MultiBinary.
    device : str or torch.device
        Where ``sample`` puts its tensors. "auto" and "cuda" mean the CPU if there is no GPU.
    n_envs : int
        The number of envs in each call of ``add``.
    optimize_memory_usage : bool
        Draw the rows that SB3 draws with this option. It changes nothing else.
    handle_timeout_termination : bool
        Leave ends that have ``infos[i]["TimeLimit.truncated"]`` out of the sampled ``dones``.
    n_steps : int
        Above 1, sample n-step returns and their ``discounts``, as SB3's ``NStepReplayBuffer``.
    gamma : float, optional
        The discount factor of n-step returns, which ``n_steps`` above 1 requires. Give it the
        algorithm's, which SB3 does not pass on.
    """

    _sb3_class = ("common.buffers", "ReplayBuffer")

    def __init__(
        self,
        buffer_size: int,
        observation_space: Space,
        action_space: Space,
        device: Any = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        n_steps: int = 1,
        gamma: float | None = None,
    ) -> None:
        self.observation_space = modernize(observation_space)
        self.action_space = modernize(action_space)
        self._tree = Tree(self.observation_space)
        self._check_spaces()
        self.n_envs = env_count("n_envs", n_envs)
        self.buffer_size = max(whole_number("buffer_size", buffer_size) // self.n_envs, 1)
        self.optimize_memory_usage = optimize_memory_usage
        self.handle_timeout_termination = handle_timeout_termination
        self.n_steps = whole_number("n_steps", n_steps)
        if self.n_steps > 1 and gamma is None:
            raise ValueError(
                f"n_steps={n_steps} needs the algorithm's gamma, which SB3 does not pass on. "
                f'Give both, as in replay_buffer_kwargs={{"n_steps": {n_steps}, "gamma": 0.99}}'
            )
        self.gamma = 0.99 if gamma is None else float(fraction("gamma", gamma))
        leaves = self._tree.leaves
        self.obs_shape = self._tree.build([stored_shape(leaf) for leaf in leaves])
        self.action_dim = math.prod(shape_of(self.action_space))
        self._layouts = [((self.n_envs, *stored_shape(leaf)), leaf.dtype) for leaf in leaves]
        self._device = device
        self._lock = threading.RLock()

        # The system gives zeroed arrays their memory only as they are written.
        rows = (self.buffer_size, self.n_envs)
        dtype = self._maybe_cast_dtype(self.action_space.dtype)
        self.actions = np.zeros((*rows, self.action_dim), dtype)
        self.rewards, self.dones, self.timeouts = (np.zeros(rows, np.float32) for _ in range(3))
        self._empty()

    def _empty(self) -> None:
        self._stores = [make_store(self.buffer_size, *layout) for layout in self._layouts]
        self.pos, self.full = 0, False

    def _check_spaces(self) -> None:
        is_dict = isinstance(self.observation_space, spaces.Dict)
        if is_dict != issubclass(type(self), DictReplayBuffer):
            needed = "DictReplayBuffer" if is_dict else "ReplayBuffer"
            raise TypeError(f"use {needed} for the observation space {self.observation_space}")
        check_observations("observation_space", self.observation_space)
        check_array("action_space", self.action_space)

    @property
    def device(self) -> Any:
        """The ``torch.device`` of sampled tensors. Reading it imports torch."""
        return resolve_device(self._device)

    @device.setter
    def device(self, device: Any) -> None:
        self._device = device

    @property
    def nbytes(self) -> int:
        """The bytes of memory that the stored transitions take."""
        with self._lock:
            filled = self.size()
            columns: int = sum(getattr(self, name)[:filled].nbytes for name in _COLUMNS)
            return columns + sum(store.nbytes(filled) for store in self._stores)

    @property
    def observations(self) -> NoReturn:
        """Not offered: SB3's ``observations`` and ``next_observations`` take the memory saved."""
        raise AttributeError(
            "fastwrap's replay buffers have no arrays of observations: use sample or sample_arrays"
        )

    next_observations = observations

    def size(self) -> int:
        """The number of rows in use. Each has a transition for every env."""
        return self.buffer_size if self.full else max(self.pos, 0)

    def reset(self) -> None:
        """Empty the buffer, and free its observations."""
        with self._lock:
            self._empty()

    def add(
        self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: Sequence[Info]
    ) -> None:
        """Store a copy of one transition for each env. A call that is refused changes nothing.

        Parameters
        ----------
        obs, next_obs : array
            The observations before and after the step, with a row for each env. Where an episode
            ended, ``next_obs`` should hold its last observation.
        action, reward, done : array
            An entry for each env.
        infos : list of dict
            One for each env. They are read only under ``handle_timeout_termination``.
        """
        before, after = self._as_parts("obs", obs), self._as_parts("next_obs", next_obs)
        timeouts = self.timeouts if self.handle_timeout_termination else None
        with self._lock:
            row = self.pos if self.pos >= 0 else self.pos + self.buffer_size
            write_transition(
                row, self.actions, self.rewards, self.dones, timeouts, action, reward, done, infos
            )
            for index, store in enumerate(self._stores):
                store.put(row, before[index], after[index])
            if self.pos + 1 < self.buffer_size:
                self.pos += 1
            else:
                self.pos, self.full = 0, True

    def _as_parts(self, name: str, observations: Any) -> list[Array]:
        """An array for each store."""
        shape, dtype = self._layouts[0]
        return [as_observations(name, observations, shape, dtype)]

    def extend(self, *args: Any) -> None:
        """Call ``add`` for several steps.

        Parameters
        ----------
        *args : sequence
            For each argument of ``add``, its value at each step.
        """
        for step in zip(*args, strict=True):
            self.add(*step)

    def sample(self, batch_size: int, env: Any = None) -> ReplayBufferSamples:
        """Draw transitions with NumPy's global generator, and return them as new tensors.

        Parameters
        ----------
        batch_size : int
            How many to draw, with replacement.
        env : VecNormalize, optional
            Normalises the observations and rewards.
        """
        with self._lock:
            return self._get_samples(self._draw_rows(batch_size), env)

    def sample_arrays(self, batch_size: int, env: Any = None) -> ReplayBufferSamples:
        """Like ``sample``, but gives NumPy arrays and needs no torch.

        Parameters
        ----------
        batch_size, env
            As for ``sample``.
        """
        with self._lock:
            return self._gather(self._draw_rows(batch_size), env)

    def to_torch(self, array: Array, copy: bool = True) -> Any:
        """Return an array as a tensor on ``device``.

        Parameters
        ----------
        array : ndarray
            The values.
        copy : bool
            With False, the two may share memory.
        """
        return as_tensor(array, self.device, copy)

    @staticmethod
    def swap_and_flatten(arr: Array) -> Array:
        """Join the axes of rows and envs into one, env by env.

        Parameters
        ----------
        arr : ndarray
            Of shape (rows, envs, ...). With no further axis, it gets one of length 1.
        """
        rows, envs, *rest = arr.shape
        return arr.swapaxes(0, 1).reshape(rows * envs, *(rest or [1]))

    def _draw_rows(self, batch_size: int) -> Array:
        batch_size, filled = whole_number("batch_size", batch_size), self.size()
        if filled == 0:
            raise ValueError("cannot sample from an empty replay buffer: call add first")
        if self.optimize_memory_usage and self.full and filled > 1:
            # SB3 leaves out the oldest row, whose observation it has overwritten.
            return (np.random.randint(1, filled, size=batch_size) + self.pos) % filled
        return np.random.randint(0, filled, size=batch_size)

    # The next four methods have SB3's names and arguments, as subclasses call and override them.

    def _get_samples(self, batch_inds: Array, env: Any = None) -> ReplayBufferSamples:
        with self._lock:
            arrays = self._gather(self._filled_rows(batch_inds), env)
            return ReplayBufferSamples(*map(self._as_tensors, arrays))

    @staticmethod
    def _normalize_obs(obs: Any, env: Any = None) -> Any:
        return obs if env is None else env.normalize_obs(obs)

    @staticmethod
    def _normalize_reward(reward: Array, env: Any = None) -> Array:
        return reward if env is None else np.asarray(env.normalize_reward(reward), np.float32)

    @staticmethod
    def _maybe_cast_dtype(dtype: Any) -> Any:
        return np.float32 if dtype == np.float64 else dtype

    def _filled_rows(self, indices: Array) -> Array:
        """The rows that ``indices`` name. As in an array, negative ones count from the end."""
        rows = np.asarray(indices)
        if rows.dtype.kind not in "iu":
            raise IndexError(f"rows must be integers; got {rows.dtype}")
        rows = rows.astype(np.int64, copy=False)
        if (lowest := rows.min(initial=0)) < 0:
            rows = np.where(rows < 0, rows + self.buffer_size, rows)
        if lowest < -self.buffer_size or rows.max(initial=-1) >= self.size():
            raise IndexError(
                f"rows must be from 0 to {self.size() - 1}, or those less {self.buffer_size}; "
                f"got {indices}"
            )
        return rows

    def _as_tensors(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._as_tensors(part) for key, part in value.items()}
        # Floats are copied into torch's memory, since its rounding can depend on their alignment.
        return None if value is None else self.to_torch(value, copy=value.dtype.kind == "f")

    def _gather(self, rows: Array, env: Any) -> ReplayBufferSamples:
        """A transition from each row, of an env drawn at random."""
        envs = np.random.randint(0, self.n_envs, size=len(rows))
        if self.n_steps == 1:
            rewards = self._normalize_reward(self.rewards[rows, envs].reshape(-1, 1), env)
            discounts, last_rows = None, rows
        else:
            steps = (rows[:, None] + np.arange(self.n_steps)) % self.buffer_size, envs[:, None]
            is_newest = steps[0] == (self.pos - 1) % self.buffer_size
            stops = np.logical_or(self.dones[steps], self.timeouts[steps]) | is_newest
            rewards = self._normalize_reward(self.rewards[steps], env)
            rewards, discounts, last = n_step_returns(rewards, stops, self.gamma)
            last_rows = (rows + last) % self.buffer_size
        dones = (self.dones[last_rows, envs] * (1 - self.timeouts[last_rows, envs])).reshape(-1, 1)

        pairs = [store.take(rows, last_rows, envs) for store in self._stores]
        before, after = (self._tree.build(list(parts)) for parts in zip(*pairs, strict=True))
        before, after = self._normalize_obs(before, env), self._normalize_obs(after, env)
        actions = self.actions[rows, envs]
        return ReplayBufferSamples(before, actions, after, dones, rewards, discounts)

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            filled, device = int(self.size()), self._device
            contents = {
                "observation_space": state.save_space(self.observation_space),
                "action_space": state.save_space(self.action_space),
                "options": {
                    "buffer_size": self.buffer_size * self.n_envs,
                    "device": device if isinstance(device, int) else str(device),
                    "n_envs": self.n_envs,
                    "optimize_memory_usage": bool(self.optimize_memory_usage),
                    "handle_timeout_termination": bool(self.handle_timeout_termination),
                    "n_steps": int(self.n_steps),
                    "gamma": float(self.gamma),
                },
                "pos": int(self.pos),
                "full": bool(self.full),
                **{name: getattr(self, name)[:filled].tobytes() for name in _COLUMNS},
                "observations": [store.save(filled) for store in self._stores],
            }
        added = {key: value for key, value in vars(self).items() if key not in _ATTRIBUTES}
        return {**state.with_checksum(contents), "attributes": added}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        with state.verified(saved) as contents:
            ReplayBuffer.__init__(
                self,
                observation_space=state.load_space(contents["observation_space"]),
                action_space=state.load_space(contents["action_space"]),
                **contents["options"],
            )
            self.pos = whole_number("pos", contents["pos"], -self.buffer_size, self.buffer_size)
            self.full = contents["full"]
            for name in _COLUMNS:
                load_rows(getattr(self, name), self.size(), contents[name])
            for store, part in zip(self._stores, contents["observations"], strict=True):
                store.load(self.size(), part)
            self.__dict__.update(saved["attributes"])


class DictReplayBuffer(ReplayBuffer):
    """A ReplayBuffer for a Dict observation space, which may hold further Dicts.

    ``add`` takes dicts of arrays, and samples hold dicts, both nested as the space is. Each array
    is stored on its own.

    Parameters
    ----------
    buffer_size, observation_space, action_space, device, n_envs
        As for ReplayBuffer.
    optimize_memory_usage, handle_timeout_termination, n_steps, gamma
        As for ReplayBuffer.
    """

    _sb3_class = ("common.buffers", "DictReplayBuffer")

    def _as_parts(self, name: str, observations: Any) -> list[Array]:
        found = entries(name, observations, self.obs_shape)
        return [
            as_observations(path, value, shape, dtype)
            for (path, value), (shape, dtype) in zip(found, self._layouts, strict=True)
        ]
