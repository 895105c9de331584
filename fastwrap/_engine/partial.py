"""Stepping part of the batch, so that the other envs work while the learner thinks."""

import itertools
from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium.error import AlreadyPendingCallError, NoAsyncCallError

from fastwrap._core import Batch
from fastwrap._engine.engine import INTERRUPTED, RESETTING, STEPPING, BusyError, Engine
from fastwrap._engine.layout import Layout
from fastwrap._engine.messages import Convention
from fastwrap._engine.schedule import Schedule
from fastwrap._utils.checks import whole_number
from fastwrap._utils.saving import Saving
from fastwrap._utils.types import EnvFactory, Info

# A reply is for a whole request. More requests give finer turns, but each costs some microseconds.
# So a batch has at most about this many, and fewer if it has fewer workers to draw on.
_REQUESTS_PER_BATCH = 8


def check_batch_size(size: int, num_envs: int, *, ordered: bool) -> int:
    size = whole_number("batch_size", size, 1, num_envs)
    if ordered and num_envs % size:
        raise ValueError(f"with ordered=True, batch_size must divide {num_envs} envs; got {size}")
    return size


class PartialBatches(Schedule):
    """Gives results ``size`` at a time: those that came first, so that no env is passed over.

    If ``ordered``, each run of ``size`` ids is a fixed group, and groups return in the order sent.
    """

    _saving = Saving(
        keys={"groups_sent": "_groups_sent", "ordered": "_ordered"}, unsaved=("_per_request",)
    )

    def __init__(
        self,
        env_fns: Iterable[EnvFactory],
        layout: Layout,
        convention: Convention,
        size: int,
        *,
        ordered: bool,
    ) -> None:
        env_fns = list(env_fns)
        self.size, self._ordered = check_batch_size(size, len(env_fns), ordered=ordered), ordered
        super().__init__(Engine(env_fns, layout, convention))
        share = max(len(ids) for _, ids in self.engine.shards.shares)
        most = max(1, self.size // _REQUESTS_PER_BATCH, share * self.size // len(env_fns))
        self._per_request = 0 if ordered else min(share, most)
        self._groups_sent: deque[list[int]] = deque()
        #: The ids of the batch that was returned last.
        self.latest: list[int] = []

    def send_reset(self, seeds: list[int | None], options: list[Info | None]) -> None:
        """Reset every env, dropping whatever is under way."""
        engine = self.engine
        engine.shards.check_sendable(options)
        with engine.interrupted_on_error():
            self._groups_sent.clear()
            self.latest = []
            group_size = self.size if self._ordered else None
            engine.send_reset(engine.all, seeds, options, self._per_request, group_size)
            if self._ordered:
                self._groups_sent += self._parts(engine.all)

    def choose(self, env_ids: Any) -> list[int]:
        """The ids that the script has given, checked. None means those of the latest batch."""
        if env_ids is None:
            if not self.latest:
                self.engine.check_idle([])
                raise NoAsyncCallError(
                    "no batch has been received: call recv(), or give ids", "recv"
                )
            return self.latest
        array = np.asarray(env_ids)
        if array.ndim != 1 or not array.size or array.dtype.kind not in "iu":
            raise ValueError(f"env_id must be a list of one or more integers; got {env_ids!r}")
        envs: list[int] = array.tolist()
        if min(envs) < 0 or max(envs) >= self.engine.num_envs:
            raise ValueError(
                f"each env_id must be from 0 to {self.engine.num_envs - 1}; got {envs}"
            )
        if len(set(envs)) < len(envs):
            raise ValueError(f"each env_id may be given only once; got {envs}")
        if self._ordered and any(len(part) < self.size for part in self._parts(envs)):
            raise ValueError(
                f"with ordered=True, each run of {self.size} ids is sent together; got {envs}"
            )
        return envs

    def send_step(self, envs: list[int], actions: Any) -> None:
        try:
            self.engine.send_step(envs, actions, self._per_request)
        except BusyError as error:
            message = f"envs {error.args[0]} are busy until recv() has returned them"
            raise AlreadyPendingCallError(message, "step") from None
        if self._ordered:
            self._groups_sent += self._parts(envs)

    def wait(self, patience: float | None = None) -> bool:
        """Whether a batch is ready within ``patience`` seconds."""
        engine = self.engine
        busy = engine.count(STEPPING) + engine.count(RESETTING)
        if busy < self.size:
            engine.check_idle([])
            raise NoAsyncCallError(
                f"a batch is {self.size} envs, but only {busy} are at work, so recv() would wait "
                "for ever. Call async_reset(), or send() actions to more envs",
                "step",
            )
        return engine.wait(
            self._groups_sent[0] if self._ordered else self._replies_needed, patience
        )

    def finish(self, *, copy: bool = True) -> Batch:
        """The next batch. Its ids are then in ``latest``."""
        self.wait()
        self.latest = self._groups_sent.popleft() if self._ordered else self._first_come()
        return self.engine.take(self.latest)

    def _first_come(self) -> list[int]:
        """The env that has waited longest comes with those of its slot, if they are all ready."""
        arrived = self.engine.arrived
        together = self.engine.slots.filled_with(next(iter(arrived)), arrived)
        return together or sorted(itertools.islice(arrived, self.size))

    def _replies_needed(self) -> int:
        engine = self.engine
        if engine.count(INTERRUPTED):  # By a signal handler that used the envs during the wait.
            engine.check_idle([])
        return max(0, -((len(engine.arrived) - self.size) // self._per_request))

    def _parts(self, envs: list[int]) -> list[list[int]]:
        """These envs by group, in the order given, or all together if there are no groups."""
        if not self._ordered:
            return [envs]
        groups: dict[int, list[int]] = {}
        for env in envs:
            groups.setdefault(env // self.size, []).append(env)
        return [sorted(group) for group in groups.values()]
