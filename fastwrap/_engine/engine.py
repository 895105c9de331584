"""The state of every env, and the requests and replies that change it."""

import enum
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
from gymnasium.error import ResetNeeded

from fastwrap._engine import settings
from fastwrap._engine.actions import ActionSplitter
from fastwrap._engine.buffers import Buffers
from fastwrap._engine.layout import Layout
from fastwrap._engine.messages import (
    Answered,
    Attach,
    Build,
    Call,
    Convention,
    Description,
    Failed,
    Reply,
    Request,
    Reset,
    Step,
    Stepped,
)
from fastwrap._engine.router import Route, Router
from fastwrap._engine.shard import PATROL_SECONDS
from fastwrap._errors import ClosedError, UnlikeSpacesError, WorkerError
from fastwrap._spaces import Tree
from fastwrap._types import Array, EnvFactory, Info


class State(enum.IntEnum):
    """Where one env stands, as the caller sees it."""

    #: It would refuse a step, as it has never been reset.
    NEW = enum.auto()
    IDLE = enum.auto()
    #: The caller has not yet taken the result, which may or may not have arrived.
    RESETTING = enum.auto()
    STEPPING = enum.auto()
    #: A result was lost to an interrupt, so only a reset can bring it back in step.
    INTERRUPTED = enum.auto()


NEW, IDLE, RESETTING, STEPPING, INTERRUPTED = State


class BusyError(Exception):
    """An env was asked to move before its last result was taken. Shells translate this."""


class Batch(NamedTuple):
    """The results of some envs. Rows, and the keys of the dicts, are places among those envs."""

    #: One array for each leaf of the space.
    observations: list[Array]
    rewards: Array
    terminated: Array
    truncated: Array
    infos: list[Info]
    #: For an episode that ended in same-step mode: its last observation, and the reset info.
    endings: dict[int, tuple[Any, Info]]
    reward_arrays: dict[int, Array]


class PendingCall:
    """Requests that were sent together, and that leave the envs' states as they are."""

    def __init__(self) -> None:
        #: By ticket, where the results of that request belong among all the results.
        self.places: dict[int, list[int]] = {}
        self.replies: dict[int, Reply] = {}

    def missing(self) -> int:
        return len(self.places) - len(self.replies)

    def errors(self) -> list[Exception]:
        replies = map(self.replies.get, self.places)
        return [reply.error for reply in replies if type(reply) is Failed]

    def results(self) -> list[Any]:
        """In the order asked. Raises the first error."""
        for error in self.errors():
            raise error
        by_place: dict[int, Any] = {}
        for ticket, reply in self.replies.items():
            assert type(reply) is Answered
            by_place.update(zip(self.places[ticket], reply.results, strict=True))
        return [by_place[place] for place in range(len(by_place))]


class Engine:
    """Resets, steps and calls envs by id. A schedule, such as LockStep, decides which and when.

    An exception that cuts a method short leaves each env whose result was outstanding as
    INTERRUPTED, and its reply is passed over if it still comes.
    """

    def __init__(
        self,
        env_fns: Iterable[EnvFactory],
        layout: Layout,
        convention: Convention,
        *,
        interleaved: bool = False,
    ) -> None:
        env_fns = list(env_fns)
        if not env_fns or not all(map(callable, env_fns)):
            raise (TypeError if env_fns else ValueError)(
                f"expected a list of one or more functions that each return an env; got {env_fns}"
            )
        self.num_envs, self.closed, self.convention = len(env_fns), False, convention
        #: Every id. Methods are quicker when given this very list.
        self.all = list(range(self.num_envs))
        self.states = [IDLE] * self.num_envs
        #: The info of each env whose result is waiting to be taken, in order of arrival.
        self.arrived: dict[int, Info] = {}
        #: With spares, the envs whose game is over. Each stays here until it is sent a reset.
        self.retired: set[int] = set()
        self._endings: dict[int, tuple[Any, Info]] = {}
        self._reward_arrays: dict[int, Array] = {}
        # The open requests, by ticket: the envs of each step or reset, and the other kinds.
        self._moves: dict[int, list[int]] = {}
        self._calls: dict[int, PendingCall] = {}
        self._last_ticket = 0
        self._broken: WorkerError | None = None
        self.router = Router(self.num_envs, layout, interleaved=interleaved)
        with self.closed_on_error():
            self.router.start(env_fns, raw_errors=convention.raw_errors)
            self._set_up()

    @contextmanager
    def closed_on_error(self) -> Iterator[None]:
        """For a constructor, whose caller would have nothing to close."""
        try:
            yield
        except BaseException:
            with suppress(Exception):
                self.close()
            raise

    def _set_up(self) -> None:
        routes, pool, convention = self.router.routes, self.router.pool, self.convention
        self.descriptions: list[Description] = self._require(
            (to, to.envs, Build()) for to in routes
        )
        _check_alike(self.descriptions)
        first = self.descriptions[0]
        self.actions = ActionSplitter(first, keep_tensors=convention.raw_errors)
        buffers = Buffers(first.observation_space, self.num_envs, pool.allocate if pool else None)
        self._buffers: Buffers | None = buffers
        self.tree = buffers.tree
        self._require((to, [], Attach(buffers, convention)) for to in routes)
        if pool and pool.may_miss_settings(has_local_envs=bool(self.router.local_envs)):
            settings.warn_of_differences(self.call("settings", [0])[0])
        # The env would refuse a step too, but that would be a failure, and not a mere mistake.
        if first.must_reset_first and not convention.raw_errors:
            self.mark(self.all, NEW)

    @property
    def buffers(self) -> Buffers:
        if self._buffers is None:
            raise ClosedError
        return self._buffers

    def describe(self) -> list[str]:
        """The layout, and the first env with its wrappers."""
        return [f"{self.num_envs} env(s): {self.router.describe()}", self.descriptions[0].text]

    def check_usable(self) -> None:
        if self.closed:
            raise ClosedError
        if (first := self._broken) is not None:
            raise type(first)(
                f"the envs can only be closed, after an earlier failure: {first.args[0]}",
                env_index=first.env_index,
                remote_traceback=first.remote_traceback,
            )

    def check_idle(self, envs: list[int]) -> None:
        """Raise BusyError or ResetNeeded unless these envs can all be stepped."""
        self.check_usable()
        if envs is self.all and self.states.count(IDLE) == len(envs):
            return
        if INTERRUPTED in self.states:
            raise ResetNeeded("a step or reset was interrupted; call reset(), for every env")
        others = [env for env in envs if self.states[env] is not IDLE]
        if others and self.states[others[0]] is NEW:
            raise ResetNeeded("before the first step, call reset(), for every env")
        if others:
            raise BusyError(others)

    def check_sendable(self, values: Any) -> None:
        """Refuse a bad value before any env has been sent its own."""
        if type(values) is list and self.router.pool:
            self.router.pool.check_sendable(values)

    def mark(self, envs: list[int], state: State) -> None:
        if envs is self.all:
            self.states = [state] * self.num_envs
        else:
            for env in envs:
                self.states[env] = state

    def send_reset(
        self,
        envs: list[int],
        seeds: list[int | None],
        options: list[Info | None],
        most: int | None = None,
    ) -> None:
        """Start to reset these envs, whatever their state. Their outstanding results are dropped.

        With ``most``, no request holds more envs than that, so that results come as they are ready.
        """
        self.check_usable()
        self.check_sendable(options)
        chosen = set(envs)
        try:
            self.mark(envs, INTERRUPTED)
            for ticket, moving in list(self._moves.items()):
                if not chosen.isdisjoint(moving):
                    self.mark(moving, INTERRUPTED)
                    del self._moves[ticket]
            for outstanding in (self.arrived, self._endings, self._reward_arrays):
                _pop_by_place(outstanding, envs)
            self.retired -= chosen
            for route in self._routes(envs, most):
                request = Reset(route.envs, route.pick(seeds), route.pick(options))
                self._moves[self._submit(route, request)] = route.envs
            self.mark(envs, RESETTING)
        except BaseException as error:
            self.interrupt(error)
            raise

    def send_step(self, envs: list[int], actions: Any, most: int | None = None) -> None:
        """Start to step these idle envs. ``actions`` is what ``self.actions`` made of a batch."""
        self.check_idle(envs)
        self.check_sendable(actions)
        try:
            self.mark(envs, STEPPING)
            for route in self._routes(envs, most):
                self._moves[self._submit(route, Step(route.envs, route.pick(actions)))] = route.envs
        except BaseException as error:
            self.interrupt(error)
            raise

    def wait_for(self, envs: list[int], patience: float | None = None) -> bool:
        """Wait until the results of these envs can be taken."""
        if envs is self.all:
            return self.wait(self._moves.__len__, patience)
        wanted, moves = set(envs), self._moves.values()
        return self.wait(lambda: sum(not wanted.isdisjoint(moving) for moving in moves), patience)

    def wait(self, missing: Callable[[], int], patience: float | None = None) -> bool:
        """Gather replies until none is ``missing()``. False if ``patience`` seconds pass first."""
        deadline = None if patience is None else monotonic() + patience
        pool = self.router.pool
        try:
            while True:
                rings = pool.bell.count() if pool else 0
                for route in self.router.routes:
                    while (answer := route.shard.poll()) is not None:
                        self._receive(*answer)
                self.check_usable()
                count = missing()
                if not count:
                    return True
                left = PATROL_SECONDS if deadline is None else deadline - monotonic()
                if left <= 0:
                    return False
                if pool:
                    pool.bell.wait(rings, count, min(left, PATROL_SECONDS))
        except BaseException as error:
            self.interrupt(error)
            raise

    def take(self, envs: list[int], *, copy: bool = True) -> Batch:
        """The results of these envs, which makes them idle. An env that was idle has no info."""
        buffers, arrived = self.buffers, self.arrived
        if INTERRUPTED in self.states:  # By a signal handler that used the envs during the wait.
            self.check_idle(envs)
        try:
            if envs is self.all:
                leaves = [leaf.copy() if copy else leaf for leaf in buffers.observations]
                rewards = buffers.rewards.copy()
                terminated, truncated = buffers.terminated.copy(), buffers.truncated.copy()
            else:
                rows = np.array(envs)
                leaves = [leaf.take(rows, 0) for leaf in buffers.observations]
                rewards = buffers.rewards[rows]
                terminated, truncated = buffers.terminated[rows], buffers.truncated[rows]
            infos = [arrived.pop(env, {}) for env in envs]
            endings = _pop_by_place(self._endings, envs)
            reward_arrays = _pop_by_place(self._reward_arrays, envs)
            self.mark(envs, IDLE)
        except BaseException as error:
            self.interrupt(error)
            raise
        return Batch(leaves, rewards, terminated, truncated, infos, endings, reward_arrays)

    def interrupt(self, error: BaseException) -> None:
        """Give up the outstanding results, as ``error`` is on its way to the caller.

        If the envs were closed meanwhile, by a signal handler or a thread, say that in its place.
        """
        # As in the peers, a caller may catch the exception of an env in this process and step on.
        is_envs_own = self.convention.raw_errors and isinstance(error, Exception)
        state = IDLE if is_envs_own else INTERRUPTED
        self.states = [state if each in (RESETTING, STEPPING) else each for each in self.states]
        for outstanding in (self._moves, self.arrived, self._endings, self._reward_arrays):
            outstanding.clear()
        if self.closed and isinstance(error, Exception) and not isinstance(error, ClosedError):
            raise ClosedError from None

    def interrupted_on_error(self) -> "_Guard":
        """For a schedule's own bookkeeping, which must not be left half done either."""
        return _Guard(self)

    def send_call(
        self,
        command: str,
        envs: list[int],
        arguments: list[tuple[Any, ...]],
        *,
        wants_results: bool = True,
    ) -> PendingCall:
        """Start one of ``calls.CALLS`` in each env. It runs after any step that is under way."""
        self.check_usable()
        if any(each is not arguments[0] for each in arguments):
            self.check_sendable(arguments)
        if command == "method" and NEW in self.states:  # That may be a reset.
            self.mark(self.all, IDLE)
        places = list(range(len(envs)))
        return self._send_all(
            (to, to.pick(places), Call(to.envs, command, to.pick(arguments), wants_results))
            for to in self._routes(envs)
        )

    def call(self, command: str, envs: list[int], *arguments: Any) -> list[Any]:
        """Make the same call in each of these envs, and wait for the results."""
        call = self.send_call(command, envs, [arguments] * len(envs))
        self.wait(call.missing)
        return call.results()

    def close(self) -> None:
        if not self.closed:
            self.closed, self._buffers = True, None
            self.router.close()

    def _routes(self, envs: list[int], most: int | None = None) -> Iterable[Route]:
        is_whole = envs is self.all and most is None
        return self.router.routes if is_whole else self.router.split(envs, most)

    def _submit(self, route: Route, request: Request) -> int:
        ticket = self._last_ticket = self._last_ticket + 1
        route.shard.submit(ticket, request)
        return ticket

    def _send_all(self, requests: Iterable[tuple[Route, list[int], Request]]) -> PendingCall:
        call = PendingCall()
        for route, places, request in requests:
            ticket = self._submit(route, request)
            call.places[ticket], self._calls[ticket] = places, call
        return call

    def _require(self, requests: Iterable[tuple[Route, list[int], Request]]) -> list[Any]:
        """For setting up, where one shard's failure is raised without waiting for the others."""
        call = self._send_all(requests)
        self.wait(lambda: 0 if call.errors() else call.missing())
        return call.results()

    def _receive(self, ticket: int, reply: Reply) -> None:
        envs = self._moves.pop(ticket, None)
        if type(reply) is Stepped and envs is not None:
            self.arrived.update(zip(envs, reply.infos, strict=True))
            self._endings.update(reply.endings)
            self._reward_arrays.update(reply.reward_arrays)
            self.retired.update(reply.retired)
        elif type(reply) is Failed and (reply.is_lost or envs is not None):
            if isinstance(reply.error, WorkerError) and not self.convention.raw_errors:
                self._broken = reply.error
            raise reply.error
        elif (call := self._calls.pop(ticket, None)) is not None:
            call.replies[ticket] = reply


class _Guard(NamedTuple):
    engine: Engine

    def __enter__(self) -> None:
        pass

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if error is not None:
            self.engine.interrupt(error)


def _pop_by_place(by_env: dict[int, Any], envs: list[int]) -> dict[int, Any]:
    if not by_env:
        return {}
    return {place: by_env.pop(env) for place, env in enumerate(envs) if env in by_env}


def _check_alike(descriptions: list[Description]) -> None:
    first = descriptions[0]
    for name in ("observation_space", "action_space"):
        expected = Tree(getattr(first, name)).layout()
        for index, other in enumerate(descriptions):
            if Tree(getattr(other, name)).layout() != expected:
                raise UnlikeSpacesError(
                    f"env {index} cannot share a batch with env 0: its {name} is "
                    f"{getattr(other, name)}, and env 0's is {getattr(first, name)}"
                )
