"""Waiting for workers without ever hanging, and replacing those that are lost."""

import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastwrap import _core
from fastwrap._engine import launch
from fastwrap._engine.buffers import Buffers
from fastwrap._engine.failure import Failure
from fastwrap._engine.layout import Layout, spin_seconds
from fastwrap._engine.runner import CALLS, Description, Infos, Request
from fastwrap._engine.worker import Crew, Worker
from fastwrap._errors import WorkerError
from fastwrap._types import Space

# How often a wait for one worker is broken to look at all of them.
_PATROL_SECONDS = 0.05
# Starting Python and a simulator can take far longer than a step. With a timeout, this bounds it.
_START_SECONDS = 120.0

Replies = dict[Worker, dict[str, Any] | Failure]


class Supervisor(Crew):
    """A crew whose failures are noticed promptly, and mended while ``layout.restart`` lasts."""

    def __init__(self, layout: Layout, n_workers: int) -> None:
        launch.leave_if_unguarded()
        super().__init__(launch.choose_start_method(layout.start_method), spin_seconds(n_workers))
        self._timeout, self._restarts_allowed = layout.timeout, layout.restart
        self._start_timeout = layout.timeout and max(layout.timeout, _START_SECONDS)
        self.restarts = 0
        self._waiting: list[Worker] = []
        self._replies: Replies = {}
        self._waiting_since: float | None = None
        # What a replacement needs to carry on: attributes that were set, and each env's seed.
        self._settings: dict[tuple[int, str, str], Any] = {}
        self._seeds: dict[int, int] = {}
        self._last_good: Buffers | None = None

    def descriptions(self) -> list[Description]:
        """Wait for the workers to build their envs."""
        replies = self._demand(self.workers)
        return [each for worker in self.workers for each in replies[worker]["results"]]

    def attach(self, space: Space, num_envs: int, mode: str) -> Buffers:
        """Make the buffers, and have every worker map them."""
        private = Buffers(space, num_envs)
        offset = self.file.reserve(private.size)
        self._buffers = Buffers(space, num_envs, self.file.map(offset, private.size))
        self._last_good = private if self._restarts_allowed else None
        self._attach_request = ("attach", space, num_envs, offset, private.size, mode)
        self._demand(self.workers, self._attach_request)
        return self._buffers

    def send(self, request_for: Callable[[slice], Request | None]) -> None:
        """Ask each worker what ``request_for`` its rows gives. Unread replies are dropped."""
        asks = []
        for worker in self.workers:  # Encode all first, so a bad value stops it before it begins.
            request = request_for(worker.rows)
            if request is not None:
                try:
                    asks.append((worker, request, _core.encode(request)))
                except _core.Unsendable as error:
                    raise TypeError(f"an argument cannot be sent to a worker: {error}") from error
        if self._waiting:
            self._settle()
        self._waiting, self._replies, self._waiting_since = [], {}, None
        for worker, request, encoded in asks:
            self._waiting.append(worker)
            worker.ask(request, encoded)

    def gather(self, patience: float | None) -> bool:
        """Wait for the replies. False if ``patience`` seconds ran out; it can be called again."""
        while True:
            # The timeout runs from the first wait, however many short ones follow.
            since = self._waiting_since = self._waiting_since or time.monotonic()
            trouble = self._listen(self._waiting, self._replies, since, self._timeout, patience)
            if trouble is None:
                return not self._waiting
            self._mend(*trouble)
            self._waiting_since = None

    def take_infos(self) -> Infos:
        """The replies to a step or a reset, joined."""
        infos, started = [], {}
        for worker in self.workers:
            reply: Any = self._replies[worker]
            infos += reply["infos"]
            started.update(reply["started"])
            if reply["objects"]:
                self._buffers.set_objects(worker.rows, reply["objects"])
            if self._last_good is not None:
                self._last_good.copy_from(self._buffers, worker.rows)
                if worker.request[0] == "reset":
                    seeds = enumerate(worker.request[1], worker.rows.start)
                    self._seeds.update((row, seed) for row, seed in seeds if seed is not None)
        return infos, started

    def take_results(self) -> list[tuple[slice, Any]]:
        """The replies to a call: each worker's rows, and its results or the exception to raise."""
        answers: list[tuple[slice, Any]] = []
        for worker, reply in self._replies.items():
            if isinstance(reply, Failure):
                answers.append((worker.rows, reply.as_error()))
                continue
            answers.append((worker.rows, reply["results"]))
            command, calls = worker.request
            if self._last_good is not None and command in ("set", "set_on_owner"):
                self._settings.update({(row, command, name): value for row, (name, value) in calls})
        return answers

    def dismiss(self) -> None:
        self._waiting, self._replies = [], {}  # A cycle through these would keep memory mapped.
        super().dismiss()

    def _settle(self) -> None:
        """Wait until no worker is busy with a request whose reply nobody wants."""
        for worker in self._waiting:
            began = time.monotonic()
            while not worker.is_idle(_PATROL_SECONDS):
                if error := self._diagnose(worker, began, self._timeout):
                    self._replace(worker, error)

    def _listen(
        self,
        waiting: list[Worker],
        replies: Replies,
        since: float,
        timeout: float | None,
        patience: float | None,
    ) -> tuple[Worker, Exception] | None:
        """Collect replies until all are in, ``patience`` ends, or a worker is in trouble."""
        began = time.monotonic()
        pause = _PATROL_SECONDS if patience is None else min(_PATROL_SECONDS, patience)
        while waiting:
            # The one asked last is likely to finish last, so this usually sleeps only once.
            newest = waiting[-1]
            reply = newest.reply(pause)
            for worker in [newest] if reply is not None else list(waiting):
                answer = reply if reply is not None else worker.reply(0)
                if answer is None:
                    if error := self._diagnose(worker, since, timeout):
                        return worker, error
                elif isinstance(answer, Failure) and worker.request[0] not in CALLS:
                    return worker, answer.as_error()
                else:
                    replies[worker] = answer
                    waiting.remove(worker)
            if patience is not None and reply is None and time.monotonic() - began >= patience:
                break
        return None

    @staticmethod
    def _diagnose(worker: Worker, began: float, timeout: float | None) -> WorkerError | None:
        if not worker.is_alive():
            return worker.death()
        if timeout is not None and time.monotonic() - began > timeout:
            return worker.overdue(timeout)
        return None

    def _demand(
        self, workers: Sequence[Worker], request: Request | None = None
    ) -> dict[Worker, Any]:
        """The replies to a request that is part of starting up, where any trouble is raised."""
        if request is not None:
            encoded = _core.encode(request)
            for worker in workers:
                worker.ask(request, encoded)
        replies: Replies = {}
        trouble = self._listen(list(workers), replies, time.monotonic(), self._start_timeout, None)
        if trouble is not None:
            raise trouble[1]
        return replies

    def _mend(self, worker: Worker, error: Exception) -> None:
        """Replace ``worker``, and put its request to the replacement."""
        request = worker.request
        self._replace(worker, error)
        worker.ask(request, _core.encode(request))

    def _replace(self, worker: Worker, error: Exception) -> None:
        while self._last_good is not None and self.restarts < self._restarts_allowed:
            self.restarts += 1
            warnings.warn(
                f"replacing a worker (restart {self.restarts} of {self._restarts_allowed}): "
                f"{error}",
                RuntimeWarning,
                stacklevel=2,
            )
            worker.replace()
            try:
                return self._brief(worker, self._last_good)
            except WorkerError as again:
                error = again
        raise error

    def _brief(self, worker: Worker, last_good: Buffers) -> None:
        """Bring a replacement to where its predecessor last stood."""
        rows = range(worker.rows.start, worker.rows.stop)
        self._demand([worker])
        self._demand([worker], self._attach_request)
        for (row, command, name), value in self._settings.items():
            if row in rows:
                self._demand([worker], (command, [(row, (name, value))]))
        self._buffers.copy_from(last_good, worker.rows)
        seeds = [self._next_seed(row) for row in rows]
        self._demand([worker], ("stand_in", seeds, last_good.objects(worker.rows)))

    def _next_seed(self, row: int) -> int | None:
        """A seed that follows from the env's own, yet does not replay its first episodes."""
        if row not in self._seeds:
            return None
        return int(np.random.SeedSequence([self._seeds[row], self.restarts]).generate_state(1)[0])
