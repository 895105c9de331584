"""The engine: envs that are reset, stepped and called by id, wherever they run."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded

from fastwrap import _core
from fastwrap._engine import buffer_pools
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
from fastwrap._engine.shard import Shard
from fastwrap._engine.shards import Shards
from fastwrap._utils.errors import ClosedError, UnlikeSpacesError, WorkerError, closed_on_error
from fastwrap._utils.spaces import Tree
from fastwrap._utils.types import Array, EnvFactory, Info

NEW, IDLE, RESETTING, STEPPING, INTERRUPTED = _core.State


class BusyError(Exception):
    """These envs were asked to move before their last result was taken. Adapters translate this."""


class PendingCall:
    """Requests that were sent together, and that leave the envs' states as they are."""

    def __init__(self) -> None:
        #: By request id, where the results of that request belong among all the results.
        self.places: dict[int, list[int]] = {}
        self.replies: dict[int, Reply] = {}
        #: From the result of each env to what the schedule returns.
        self.arrange: Callable[[list[Any]], list[Any]] = list

    def missing(self) -> int:
        return len(self.places) - len(self.replies)

    def errors(self) -> list[Exception]:
        replies = map(self.replies.get, self.places)
        return [reply.error for reply in replies if type(reply) is Failed]

    def has_changed(self) -> bool:
        return any(type(reply) is Answered and reply.has_changed for reply in self.replies.values())

    def results(self) -> list[Any]:
        """In the order asked. Raises the first error."""
        for error in self.errors():
            raise error
        by_place: dict[int, Any] = {}
        for request_id, reply in self.replies.items():
            assert type(reply) is Answered
            by_place.update(zip(self.places[request_id], reply.results, strict=True))
        return self.arrange([by_place[place] for place in range(len(by_place))])


class Engine(_core.Dispatcher):
    """Keeps one State for each env. A Schedule decides which envs move when.

    ``wait`` and ``take`` are in the compiled base. An exception that cuts a method short leaves
    each env whose result was outstanding INTERRUPTED, and its reply is passed over if it comes.
    """

    def __init__(
        self, env_fns: Iterable[EnvFactory], layout: Layout, convention: Convention
    ) -> None:
        env_fns = list(env_fns)
        if not env_fns or not all(map(callable, env_fns)):
            raise (TypeError if env_fns else ValueError)(
                f"expected a list of one or more functions that each return an env; got {env_fns}"
            )
        super().__init__(len(env_fns), Stepped)
        self.num_envs, self.closed, self.convention = len(env_fns), False, convention
        self._is_from_make = layout.is_from_make
        self._calls: dict[int, PendingCall] = {}  # By request id.
        self._broken: WorkerError | None = None
        self.shards = Shards(layout.by_rank(self.num_envs), layout)
        with closed_on_error(self):
            by_id = dict(enumerate(env_fns))
            self.shards.start(by_id, raw_errors=convention.raw_errors)
            built = self._build(self.all)
            if reasons := {env: each for env, each in built.items() if isinstance(each, str)}:
                self.shards.separate(reasons, by_id)
                built |= self._build(list(reasons))
            self.descriptions: list[Description] = list(built.values())
            self._set_up(layout)

    def _build(self, envs: list[int]) -> dict[int, Any]:
        """By id, the Description of each of these envs, or why its shard has given it up."""
        self.connect(self.shards.shares, self.shards.counter, self.shards.broadcast)
        routes = self.route(list(envs))
        results = self._require((shard, places, Build()) for shard, _, places in routes)  # type: ignore[misc]
        return dict(zip(envs, results, strict=True))

    def _set_up(self, layout: Layout) -> None:
        shards, convention = self.shards, self.convention
        _check_alike(self.descriptions)
        first = self.descriptions[0]
        if first.agents and layout.overlaps:
            raise ValueError("games step together, so they can have no spares and no batch_size")
        self.actions, self.num_agents = ActionSplitter(first, convention), len(first.agents)
        buffers = Buffers(
            first.observation_space,
            self.num_envs,
            shards.allocate,
            num_agents=self.num_agents,
            has_backup=layout.restart > 0,
        )
        self.buffers, self.tree = buffers, buffers.tree
        self._tell_shards(Attach(buffers, convention, shards.leasable_file))
        self.slots.batch_size = layout.batch_size or self.num_envs
        for leaf, column in enumerate(buffers.observations):
            # With spares, which envs make up a batch is not known when they are sent.
            if buffer_pools.is_worth_leasing(column[: layout.batch_size]) and not layout.spares:
                self._add_pool(leaf, column[0])
        # The env would refuse a step too, but that would be a failure, and not a mere mistake.
        if first.must_reset_first and not convention.raw_errors:
            self.mark(self.all, NEW)

    def stack_in_workers(self, ring: _core.FrameRing, frames: Array | None) -> None:
        """Have the envs propose stacks to ``ring``, if ``frames`` is a batch that was just leased.

        None stands for the first leaf that fits. The first ring to ask for a leaf keeps it. Any
        other goes on stacking in the main process.
        """
        slots = self.slots
        if ring in slots.rings.values():
            return
        leased = slots.leaf_of(frames) if type(frames) is np.ndarray else None
        for leaf in sorted(slots.frames.keys() - slots.rings.keys()):
            if (frames is None or leaf == leased) and ring.fits(self.buffers.observations[leaf]):
                self._add_pool(leaf, ring.like_stack(), ring)
                return

    def _add_pool(self, leaf: int, row: Array, ring: _core.FrameRing | None = None) -> None:
        if (file := self.shards.leasable_file) is None:
            return
        rows = len(self.buffers.rewards)
        like = np.broadcast_to(row, (self.slots.batch_size * self.buffers.rows_per_env, *row.shape))
        try:
            request = buffer_pools.reserve(file, leaf, like, rows, ring)
        except OSError:  # The batches are then copied.
            return
        self._tell_shards(request)
        pool = buffer_pools.open_pool(file, request, like, rows)
        if ring is None:
            self.slots.frames[leaf] = pool
            return
        ring.move_to(buffer_pools.ring_memory(file, request, ring, rows))
        self.slots.stacks[leaf], self.slots.rings[leaf] = pool, ring

    def describe(self) -> list[str]:
        """The layout, and the first env with its wrappers."""
        return [f"{self.num_envs} env(s): {self.shards.describe()}", self.descriptions[0].text]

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
        if self.can_step(envs):
            return
        self.check_usable()
        if self.count(INTERRUPTED):
            raise ResetNeeded("a step or reset was interrupted; call reset(), for every env")
        if self.count(NEW):
            raise ResetNeeded("before the first step, call reset(), for every env")
        raise BusyError([env for env in envs if self.states[env] is not IDLE])

    def send_reset(
        self,
        envs: list[int],
        seeds: list[int | None],
        options: list[Info | None],
        most: int = 0,
        group_size: int | None = None,
    ) -> None:
        """Start to reset these envs, whatever their state. Their outstanding results are dropped.

        So that results come as they are ready, no request holds more than ``most`` envs, or envs
        from more than one run of ``group_size``.
        """
        self.check_usable()
        self.shards.check_sendable(options)
        self.mark(envs, INTERRUPTED)
        self.drop(envs)
        if group_size is None:
            self.send(Reset, RESETTING, envs, (seeds, options), most)
            return
        for start in range(0, len(envs), group_size):
            group = slice(start, start + group_size)
            self.send(Reset, RESETTING, envs[group], (seeds[group], options[group]), most)

    def send_step(self, envs: list[int], actions: Any, most: int = 0) -> None:
        """Start to step these idle envs. ``actions`` is what ``self.actions`` made of a batch."""
        if not self.can_step(envs):
            self.check_idle(envs)
        if type(actions) is list:
            self.shards.check_sendable(actions)
        self.send(Step, STEPPING, envs, (actions,), most)

    def interrupt(self, error: BaseException) -> None:
        """Give up the outstanding results, as ``error`` is being raised.

        If the envs were closed meanwhile, by a signal handler or a thread, say that in its place.
        """
        busy = [env for env in self.all if self.states[env] in (RESETTING, STEPPING)]
        self.mark(busy, INTERRUPTED)
        self.drop(busy)
        # As in the peers, a script may catch the exception of an env in this process and step on.
        if self.convention.raw_errors and isinstance(error, Exception):
            self.mark(busy, IDLE)
        if self.closed and isinstance(error, Exception) and not isinstance(error, ClosedError):
            raise ClosedError from None

    @contextmanager
    def interrupted_on_error(self) -> Iterator[None]:
        """For a schedule's own bookkeeping, which must not be left half done either."""
        try:
            yield
        except BaseException as error:
            self.interrupt(error)
            raise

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
            self.shards.check_sendable(arguments)
        if self._is_from_make and command in ("set", "set_on_owner") and not self.num_agents:
            command = "set_on_layer"  # The outer layers are ours, and the script means its env's.
        if command == "method" and self.count(NEW):  # That may be a reset.
            self.mark(self.all, IDLE)
        order, pick = list(range(len(envs))), _core.pick
        return self._send_all(
            (shard, pick(order, at), Call(ids, command, pick(arguments, at), wants_results))
            for shard, ids, at in self.route(envs)
        )

    def results_of(self, call: PendingCall) -> list[Any]:
        self.wait(call.missing)
        return call.results()

    def close(self) -> None:
        if not self.closed:
            self.closed, self.is_usable = True, False
            # A closed env must not keep the shared memory mapped.
            self.buffers, rings = None, self.slots.rings
            self.connect([], None, None)
            try:
                self.shards.close()
            finally:
                for ring in rings.values():
                    buffer_pools.make_private(ring)

    def _tell_shards(self, request: Request) -> None:
        self._require((shard, [], request) for shard, _, _ in self.route(self.all))

    def _send_all(self, requests: Iterable[tuple[Shard, list[int], Request]]) -> PendingCall:
        call = PendingCall()
        for shard, places, request in requests:
            request_id = self.submit(shard, request)
            call.places[request_id], self._calls[request_id] = places, call
        return call

    def _require(self, requests: Iterable[tuple[Shard, list[int], Request]]) -> list[Any]:
        """For setting up, where one shard's failure is raised without waiting for the others."""
        call = self._send_all(requests)
        self.wait(lambda: 0 if call.errors() else call.missing())
        return call.results()

    def _receive(self, request_id: int, reply: Reply, is_of_a_move: bool) -> None:
        """Any reply but the result of a step or a reset that is still wanted."""
        if type(reply) is Failed and (reply.is_lost or is_of_a_move):
            if isinstance(reply.error, WorkerError) and not self.convention.raw_errors:
                self._broken, self.is_usable = reply.error, False
            raise reply.error
        if (call := self._calls.pop(request_id, None)) is not None:
            call.replies[request_id] = reply


def _check_alike(descriptions: list[Description]) -> None:
    first = descriptions[0]
    for index, other in enumerate(descriptions):
        if len(other.agents) != len(first.agents):
            raise UnlikeSpacesError(
                f"env {index} cannot share a batch with env 0: it has {len(other.agents)} "
                f"possible agents, and env 0 has {len(first.agents)}"
            )
    for name in ("observation_space", "action_space"):
        expected = Tree(getattr(first, name)).layout()
        for index, other in enumerate(descriptions):
            if Tree(getattr(other, name)).layout() != expected:
                raise UnlikeSpacesError(
                    f"env {index} cannot share a batch with env 0: its {name} is "
                    f"{getattr(other, name)}, and env 0's is {getattr(first, name)}"
                )
