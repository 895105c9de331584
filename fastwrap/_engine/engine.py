"""A batch of envs that steps in lock step, wherever they run."""

import multiprocessing.util
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from gymnasium.error import ResetNeeded

from fastwrap._engine.actions import ActionSplitter
from fastwrap._engine.buffers import Buffers
from fastwrap._engine.layout import Layout
from fastwrap._engine.own_share import OwnShare
from fastwrap._engine.runner import Description, Infos, Request
from fastwrap._engine.supervisor import Supervisor
from fastwrap._engine.worker import Worker
from fastwrap._errors import ClosedError, WorkerError
from fastwrap._spaces import Tree
from fastwrap._types import Env, EnvFactory

_NEVER_RESET = "before the first step, call reset()"
_INTERRUPTED = "a step or reset was interrupted; before going on, call reset()"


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
        self.num_envs, self.closed = len(env_fns), False
        self._worker_rows, own_rows = layout.shares(self.num_envs)
        self._own = None if own_rows is None else OwnShare(own_rows, raw_errors=raw_errors)
        self._crew: Supervisor | None = None
        self._broken: WorkerError | None = None
        self._why_not_step: str | None = None
        try:
            self._start(env_fns, mode, layout)
        except BaseException:
            with suppress(Exception):
                self.close()
            raise

    def _start(self, env_fns: list[EnvFactory], mode: str, layout: Layout) -> None:
        own = self._own
        if self._worker_rows:
            crew = self._crew = Supervisor(layout, len(self._worker_rows))
            # This runs when the engine is collected, and at exit before multiprocessing's join.
            self._dismiss = multiprocessing.util.Finalize(self, crew.dismiss, exitpriority=10)
            for rows in self._worker_rows:
                crew.hire(rows, env_fns[rows])
        built_here = own.build(env_fns[own.rows]) if own else []
        self.descriptions = (self._crew.descriptions() if self._crew else []) + built_here
        _check_alike(self.descriptions)
        first = self.descriptions[0]
        self.actions = ActionSplitter(first.action_space, self.num_envs)
        if self._crew:
            self.buffers = self._crew.attach(first.observation_space, self.num_envs, mode)
        else:
            self.buffers = Buffers(first.observation_space, self.num_envs)
        if own:
            own.runner.attach(self.buffers, mode)
        # The env would refuse it too, but that would be a failure, and not a mere mistake.
        if first.must_reset_first and not (own and own.raw_errors):
            self._why_not_step = _NEVER_RESET

    @property
    def own_envs(self) -> list[Env]:
        """The envs that live in this process."""
        return self._own.runner.envs if self._own else []

    @property
    def workers(self) -> list[Worker]:
        return self._crew.workers if self._crew else []

    def describe(self) -> list[str]:
        """The layout, and the first env with its wrappers."""
        sizes = [rows.stop - rows.start for rows in self._worker_rows]
        each = " or ".join(map(str, sorted(set(sizes))))
        places = [f"{len(sizes)} worker(s) with {each} each"] if sizes else []
        if sum(sizes) < self.num_envs:
            places.append(f"{self.num_envs - sum(sizes)} in this process")
        return [f"{self.num_envs} env(s): {', '.join(places)}", self.descriptions[0].text]

    def send_reset(
        self, seeds: Sequence[int | None], options: Sequence[Any], mask: Sequence[bool]
    ) -> None:
        self.check_usable()
        if self._why_not_step is not None and not all(mask):
            raise ResetNeeded(f"{self._why_not_step}, for every env")
        self._move(lambda rows: ("reset", seeds[rows], options[rows], mask[rows]))

    def send_step(self, actions: Any) -> None:
        """``actions`` is what ``self.actions`` made of the caller's batch."""
        self.check_usable()
        if self._why_not_step is not None:
            raise ResetNeeded(self._why_not_step)
        self._move(lambda rows: ("step", actions[rows]))

    def wait_infos(self) -> Infos:
        """Finish a step or a reset."""
        own, crew = self._own, self._crew
        if own and own.raw_errors:  # As in SB3, the caller may catch an exception and step on.
            self._why_not_step = None
        self.finish()
        self._why_not_step = None
        infos, started = crew.take_infos() if crew else ([], {})
        if own:
            infos += own.result[0]
            started.update(own.result[1])
        return infos, started

    def send_call(self, command: str, calls: list[tuple[int, tuple[Any, ...]]]) -> None:
        """Start one of ``runner.CALLS`` for each ``(env index, arguments)``."""

        def request_for(rows: slice) -> Request | None:
            theirs = [call for call in calls if rows.start <= call[0] < rows.stop]
            return (command, theirs) if theirs else None

        self.check_usable()
        self._called_rows = [row for row, _ in calls]
        self._send(request_for)
        if command == "method" and self._why_not_step == _NEVER_RESET:  # That may be a reset.
            self._why_not_step = None

    def call(self, command: str, rows: Iterable[int], *arguments: Any) -> list[Any]:
        """Make the same call in each of these envs, and wait for the results."""
        self.send_call(command, [(row, arguments) for row in rows])
        return self.wait_results()

    def wait_results(self) -> list[Any]:
        """Finish a call. The results are in the order asked."""
        self.finish()
        answers = self._crew.take_results() if self._crew else []
        if self._own and self._own.result is not None:
            answers.append((self._own.rows, self._own.result))
        by_row: dict[int, Iterator[Any]] = {}
        for rows, results in answers:
            if isinstance(results, Exception):
                raise results
            by_row |= dict.fromkeys(range(rows.start, rows.stop), iter(results))
        return [next(by_row[row]) for row in self._called_rows]

    def finish(self, patience: float | None = None) -> bool:
        """Wait for the open request. False if ``patience`` seconds ran out; it then stays open."""
        self.check_usable()
        try:
            if self._own:
                self._own.finish()
            return self._crew is None or self._crew.gather(patience)
        except WorkerError as error:
            self._broken = error
            raise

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
        self.closed, own = True, self._own
        try:
            if self._crew:
                self._crew = self._own = None  # With the buffers, they hold the shared memory.
                vars(self).pop("buffers", None)
                self._dismiss()
        finally:
            if own:
                own.runner.close()

    def __getstate__(self) -> dict[str, Any]:
        if self._worker_rows:
            raise TypeError("envs that run in worker processes cannot be pickled or copied")
        return vars(self)

    def _move(self, request_for: Callable[[slice], Request]) -> None:
        """Send a step or a reset. Until ``wait_infos`` ends it, the envs may be out of step."""
        before, self._why_not_step = self._why_not_step, _INTERRUPTED
        try:
            self._send(request_for)
        except TypeError:  # An argument could not be encoded, so nothing was sent.
            self._why_not_step = before
            raise

    def _send(self, request_for: Callable[[slice], Request | None]) -> None:
        if self._crew:
            try:
                self._crew.send(request_for)
            except WorkerError as error:
                self._broken = error
                raise
        if self._own:
            self._own.request, self._own.result = request_for(self._own.rows), None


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
