"""A batch of envs that steps in lock step, wherever they run."""

import multiprocessing.util
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded

from fastwrap import _core
from fastwrap._engine.actions import ActionSplitter
from fastwrap._engine.buffers import Buffers
from fastwrap._engine.failure import Failure
from fastwrap._engine.layout import Layout
from fastwrap._engine.runner import CALLS, Description, Runner
from fastwrap._engine.supervisor import Replies, Supervisor
from fastwrap._engine.worker import Worker
from fastwrap._errors import ClosedError, WorkerError
from fastwrap._spaces import Tree
from fastwrap._types import Env, EnvFactory, Info

Request = tuple[Any, ...]
#: One info per env, and by env index the reset infos of the envs that were reset in the same step.
Infos = tuple[list[Info], dict[int, Info]]


class Engine:
    """Takes one request at a time: a ``send_`` method starts it, and a ``wait_`` method ends it.

    Sending drops any request that is still open. After a step or a reset the results are in
    ``buffers``, until the next. ``mode`` is the value of a Gymnasium ``AutoresetMode``. Envs in
    this process raise their own exceptions if ``raw_errors``; otherwise those become WorkerError.
    """

    def __init__(
        self, env_fns: Iterable[EnvFactory], mode: str, layout: Layout, *, raw_errors: bool = False
    ) -> None:
        env_fns = list(env_fns)
        if not env_fns or not all(map(callable, env_fns)):
            raise (TypeError if env_fns else ValueError)(
                f"expected a list of one or more functions that each return an env; got {env_fns}"
            )
        self.num_envs = len(env_fns)
        self._raw_errors = raw_errors
        self._shares, self._own_rows = layout.shares(self.num_envs)
        self._crew: Supervisor | None = None
        self._runner: Runner | None = None
        self._own_request: Request | None = None
        self._own_result: Any = None
        self._waiting: list[Worker] = []
        self._replies: Replies = {}
        self._broken: WorkerError | None = None
        self._unsettled = self._torn = self.closed = False
        try:
            self._start(env_fns, mode, layout)
        except BaseException:
            with suppress(Exception):
                self.close()
            raise

    def _start(self, env_fns: list[EnvFactory], mode: str, layout: Layout) -> None:
        if self._shares:
            crew = self._crew = Supervisor(layout, len(self._shares))
            # This runs when the engine is collected, and at exit before multiprocessing's join.
            self._dismiss = multiprocessing.util.Finalize(self, crew.dismiss, exitpriority=10)
            for rows in self._shares:
                crew.hire(rows, env_fns[rows])
        own: list[Description] = []
        if self._own_rows is not None:
            self._runner = Runner(self._own_rows.start, np.zeros(1, np.int32))
            try:
                own = self._runner.build(env_fns[self._own_rows])
            except Exception as error:
                raise self._own_failure(error, self._runner)  # noqa: B904 (it sets the cause)
        self.descriptions = (self._crew.descriptions() if self._crew else []) + own
        _check_alike(self.descriptions)
        first = self.descriptions[0]
        self.actions = ActionSplitter(first.action_space, self.num_envs)
        self._needs_reset = first.must_reset_first
        if self._crew:
            self.buffers = self._crew.attach(first.observation_space, self.num_envs, mode)
        else:
            self.buffers = Buffers(first.observation_space, self.num_envs)
        if self._runner:
            self._runner.attach(self.buffers, mode)

    @property
    def own_envs(self) -> list[Env]:
        """The envs that live in this process."""
        return self._runner.envs if self._runner else []

    @property
    def workers(self) -> list[Worker]:
        return self._crew.workers if self._crew else []

    def describe(self) -> list[str]:
        """The layout, and the first env with its wrappers."""
        places = [f"{len(self.own_envs)} in this process"] if self._own_rows else []
        if self._shares:
            sizes = " or ".join(map(str, sorted({s.stop - s.start for s in self._shares})))
            places.insert(0, f"{len(self._shares)} worker(s) with {sizes} each")
        return [f"{self.num_envs} env(s): {', '.join(places)}", self.descriptions[0].text]

    def send_reset(
        self, seeds: Sequence[int | None], options: Sequence[Any], mask: Sequence[bool]
    ) -> None:
        if self._torn and not all(mask):
            self._check_in_step()
        self._send_to_all("reset", seeds, options, mask)
        self._needs_reset = False

    def send_step(self, actions: Any) -> None:
        """``actions`` is what ``self.actions`` made of the caller's batch."""
        if self._torn or self._needs_reset:
            self._check_in_step()
        self._send_to_all("step", actions)

    def wait_infos(self) -> Infos:
        """Finish a step or a reset."""
        self.finish()
        if self._crew is None:
            own_infos: Infos = self._own_result
            return own_infos
        infos: list[Info] = []
        started: dict[int, Info] = {}
        for worker in self._crew.workers:
            reply: Any = self._replies[worker]
            infos += reply["infos"]
            started.update(reply["started"])
            if reply["objects"]:
                self.buffers.set_objects(worker.rows, reply["objects"])
            self._crew.remember(worker)
        if self._runner is not None:
            infos += self._own_result[0]
            started.update(self._own_result[1])
        return infos, started

    def send_call(self, command: str, calls: list[tuple[int, tuple[Any, ...]]]) -> None:
        """Start one of ``runner.CALLS`` for each ``(env index, arguments)``."""

        def share(rows: slice | None) -> Request | None:
            mine = [call for call in calls if rows and rows.start <= call[0] < rows.stop]
            return (command, mine) if mine else None

        self._called_rows = [row for row, _ in calls]
        self._send([share(rows) for rows in self._shares], share(self._own_rows))
        self._needs_reset &= command != "method"  # That may be a reset.

    def wait_results(self) -> list[Any]:
        """Finish a call. The results are in the order asked."""
        self.finish()
        if isinstance(self._own_result, Exception):
            raise self._own_result
        answers = [(self._own_rows, iter(self._own_result))] if self._own_result else []
        for worker, reply in self._replies.items():
            if isinstance(reply, Failure):
                raise reply.as_error()
            answers.append((worker.rows, iter(reply["results"])))
            if self._crew:
                self._crew.remember(worker)
        by_row = {
            row: results
            for rows, results in answers
            if rows
            for row in range(rows.start, rows.stop)
        }
        return [next(by_row[row]) for row in self._called_rows]

    def check_usable(self) -> None:
        if self.closed:
            raise ClosedError("the env is closed")
        if self._broken is not None:
            first = self._broken
            raise type(first)(
                f"the envs can only be closed, after an earlier failure: {first.args[0]}",
                env_index=first.env_index,
                remote_traceback=first.remote_traceback,
            )

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        try:
            if self._crew:
                self._dismiss()
        finally:
            runner = self._runner
            if self._crew:  # Let go of the shared memory.
                self._crew, self._runner, self._waiting, self._replies = None, None, [], {}
                vars(self).pop("buffers", None)
            if runner:
                runner.close()

    def __getstate__(self) -> dict[str, Any]:
        if self._shares:
            raise TypeError("envs that run in worker processes cannot be pickled or copied")
        return vars(self)

    def _check_in_step(self) -> None:
        self.check_usable()
        if self._torn:
            raise ResetNeeded("a step or reset was interrupted; call reset() before going on")
        raise ResetNeeded("call reset() before the first step")

    def _send_to_all(self, command: str, *per_env: Any) -> None:
        if self._crew is None:
            self._send([], (command, *per_env))
            return
        rows = self._own_rows
        own = None if rows is None else (command, *[each[rows] for each in per_env])
        self._send([(command, *[each[rows] for each in per_env]) for rows in self._shares], own)

    def _send(self, requests: Sequence[Request | None], own: Request | None) -> None:
        if self.closed or self._broken is not None:
            self.check_usable()
        self._own_request, self._own_result = own, None
        if self._crew is None:
            return
        try:  # All are encoded first, so that a bad value stops the request before it begins.
            asks = [
                (worker, request, _core.encode(request))
                for worker, request in zip(self._crew.workers, requests, strict=True)
                if request is not None
            ]
        except _core.Unsendable as error:
            raise TypeError(f"an argument cannot be sent to a worker: {error}") from error
        try:
            if self._unsettled:
                self._crew.settle()
        except WorkerError as error:
            self._broken = error
            raise
        self._unsettled, self._waiting, self._replies = True, [], {}
        self._moves_envs = (own or asks[0][1])[0] not in CALLS if own or asks else False
        self._torn |= self._moves_envs
        for worker, request, encoded in asks:
            worker.ask(request, encoded)
            self._waiting.append(worker)

    def finish(self, patience: float | None = None) -> bool:
        """Wait for the open request. False if ``patience`` seconds ran out; it then stays open."""
        if self.closed or self._broken is not None:
            self.check_usable()
        request, self._own_request = self._own_request, None
        try:
            if request is not None and self._runner is not None:
                self._run_own(self._runner, request)
            if self._crew is None:
                return True
            if not self._crew.gather(self._waiting, self._replies, patience):
                return False
        except WorkerError as error:
            self._broken = None if self._raw_errors else error
            raise
        self._unsettled = False
        self._torn &= not self._moves_envs
        return True

    def _run_own(self, runner: Runner, request: Request) -> None:
        try:
            self._own_result = runner.run(*request)
        except Exception as error:
            if request[0] not in CALLS:
                raise self._own_failure(error, runner)  # noqa: B904 (it sets the cause)
            self._own_result = self._own_failure(error, runner)

    def _own_failure(self, error: Exception, runner: Runner) -> Exception:
        """What to raise for an exception from an env in this process."""
        if self._raw_errors:
            return error
        reported = Failure.of(error, int(runner.current[0])).as_error()
        reported.__cause__ = error
        return reported


def env_id_of(batch: Any) -> str | None:
    """The registered id of the envs in a VecEnv or a VectorEnv, if it can be told."""
    base = getattr(batch, "unwrapped", batch)
    engine = getattr(base, "_engine", None)
    if isinstance(engine, Engine):
        return engine.descriptions[0].env_id
    return getattr(getattr(base, "spec", None), "id", None)


def _check_alike(descriptions: list[Description]) -> None:
    first = descriptions[0]
    for name in ("observation_space", "action_space"):
        expected = Tree(getattr(first, name)).layout()
        for index, other in enumerate(descriptions):
            if Tree(getattr(other, name)).layout() != expected:
                raise ValueError(
                    f"env {index} cannot share a batch with env 0: its {name} is "
                    f"{getattr(other, name)}, and env 0's is {getattr(first, name)}"
                )
