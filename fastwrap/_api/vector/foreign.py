"""The partial batches of EnvPool's and ALE's vector envs, under the contract of our own.

Left to themselves, both keep old results queued across a reset, and hang or abort the process when
they are asked for what they cannot give.
"""

from typing import Any

import numpy as np
from gymnasium.error import AlreadyPendingCallError, NoAsyncCallError

from fastwrap._simulators import simulator_of
from fastwrap._simulators.envpool import EnvPool
from fastwrap._utils.errors import RefusalError
from fastwrap._utils.types import Array, Info, Mask, Reset, VectorStep


class ForeignBatches:
    """Stands between our innermost wrapper and ``env``, and knows which of its envs are at work."""

    def __init__(self, env: Any, size: int) -> None:
        self._env, self._size, self._name = env, size, type(env).__name__
        # EnvPool steps any envs and takes no seed. ALE is the other way about.
        self._is_pool = simulator_of(env) is EnvPool
        #: None until the first reset, as the env may have been started before it was wrapped.
        self._busy: Mask | None = None
        self._latest: Array | None = None
        self._first: VectorStep | None = None

    def reset(self, *, seed: Any = None, options: Info | None = None) -> Reset:
        if options and "reset_mask" in options:
            raise RefusalError("a reset_mask cannot be used with a batch_size")
        if self._busy is not None and not self._is_pool and self._busy.sum() % self._size:
            raise RefusalError(
                f"{self._name} cannot drop its queued results, and so cannot be reset again, "
                "unless its batch_size divides its num_envs"
            )
        self._drain()
        observations, infos = self._env.reset(seed=seed, options=options)
        self._busy = np.ones(self._env.num_envs, bool)
        self._note_received(infos)
        return observations, infos

    def async_reset(self, seed: Any = None, options: Info | None = None) -> None:
        if seed is not None and self._is_pool:
            raise RefusalError(
                "EnvPool takes no seed in async_reset; give it when the pool is made"
            )
        observations, infos = self.reset(seed=seed, options=options)
        no = np.zeros(self._size, bool)
        self._first = observations, np.zeros(self._size, np.float32), no, no.copy(), infos
        self._busy, self._latest = np.ones(self._env.num_envs, bool), None

    def step(self, actions: Any, env_id: Any = None) -> VectorStep:
        self.send(actions, env_id)
        return self.recv()

    def send(self, actions: Any, env_id: Any = None) -> None:
        ids = self._ids(actions, env_id)
        if self._busy is not None and self._busy[ids].any():
            busy = ids[self._busy[ids]].tolist()
            raise AlreadyPendingCallError(f"envs {busy} are busy until recv() returns them", "step")
        actions = actions if isinstance(actions, dict) else np.asarray(actions)
        self._env.send(actions, *([ids] if self._is_pool else []))
        if self._busy is not None:
            self._busy[ids] = True

    def recv(self, timeout: float | None = None) -> VectorStep:
        if timeout is not None:
            raise RefusalError(f"{self._name} takes no timeout in recv")
        if self._busy is not None and (count := self._busy.sum()) < self._size:
            raise NoAsyncCallError(
                f"a batch is {self._size} envs, but only {count} are at work, so recv() would wait "
                "for ever",
                "step",
            )
        step: VectorStep = self._first or self._env.recv()
        self._first = None
        self._note_received(step[4])
        return step

    def _ids(self, actions: Any, env_id: Any) -> Array:
        """The envs that ``actions`` are for: by default all of them, or else the latest batch."""
        every, is_nested = np.arange(self._env.num_envs), isinstance(actions, dict)
        if env_id is None and is_nested:
            env_id = actions.get("env_id")
        elif env_id is None and len(actions) == len(every):
            env_id = every
        if env_id is None and self._latest is None:
            raise NoAsyncCallError("no batch has been received: call recv(), or give ids", "recv")
        ids = np.asarray(self._latest if env_id is None else env_id)
        if (
            ids.ndim != 1
            or ids.dtype.kind not in "iu"
            or len(np.intersect1d(ids, every)) < len(ids)
        ):
            raise RefusalError(f"env_id must name each of 0 to {every[-1]} at most once; got {ids}")
        if not self._is_pool and ids.tolist() != np.asarray(self._latest).tolist():
            raise RefusalError(
                f"{self._name} takes no env_id but that of the latest batch, {self._latest}"
            )
        if not is_nested and len(actions) != len(ids):
            raise RefusalError(f"expected {len(ids)} actions, one per env; got {len(actions)}")
        return ids

    def _note_received(self, infos: Info) -> None:
        self._latest = np.array(infos["env_id"])
        if self._busy is not None:
            self._busy[self._latest] = False

    def _drain(self) -> None:
        while self._busy is not None and (count := int(self._busy.sum())):
            if count >= self._size:
                self.recv()
                continue
            # The rest come only as part of a whole batch, which the resets of idle envs fill up.
            idle = np.flatnonzero(~self._busy)[: self._size - count]
            self._env.reset(options={"reset_mask": np.isin(np.arange(len(self._busy)), idle)})
            self._busy = None
