"""Replacing a shard that has failed, so that the engine never learns of it."""

import itertools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastwrap._engine.buffers import Buffers
from fastwrap._engine.calls import SETTERS
from fastwrap._engine.messages import (
    Attach,
    Build,
    Call,
    Failed,
    Reply,
    Request,
    Reset,
    Resume,
    Step,
)
from fastwrap._engine.shard import Shard


@dataclass
class RestartPolicy:
    """What all the shards of one engine share."""

    allowed: int
    used: int = 0
    #: Each env's last result that arrived whole. A worker can die halfway through writing the next.
    last_good: Buffers | None = None


class RestartingShard:
    """Passes everything on to the shard that ``start()`` gives, and starts another if it fails.

    The replacement is brought to where the old one stood, and is given its open requests.
    """

    def __init__(self, ids: list[int], start: Callable[[], Shard], policy: RestartPolicy) -> None:
        self._ids, self._start, self._policy = ids, start, policy
        self._shard = start()
        self._is_failing = False
        self._open: dict[int, Request] = {}
        # The engine's tickets are positive. These are for the requests that set up a replacement.
        self._own_tickets = itertools.count(-1, -1)
        self._attach: Attach | None = None
        self._settings: dict[tuple[Any, ...], Call] = {}
        self._seeds: dict[int, int] = {}

    def submit(self, ticket: int, request: Request) -> None:
        self._shard.submit(ticket, request)
        self._open[ticket] = request

    def poll(self) -> tuple[int, Reply] | None:
        while not self._is_failing or self._replace():
            answer = self._shard.poll()
            if answer is None:
                break
            ticket, reply = answer
            request = self._open.get(ticket)
            is_fatal = type(reply) is Failed and (reply.is_lost or type(request) is not Call)
            if type(reply) is Failed and is_fatal:
                if not self._give_up_on(reply.error):
                    return ticket, Failed(reply.error, is_lost=True)
            elif request is not None:
                while (oldest := next(iter(self._open))) != ticket:  # Ctrl-C took these replies.
                    del self._open[oldest]
                del self._open[ticket]
                if type(reply) is not Failed:
                    self._remember(request)
                return answer
        return None

    def close(self, *, force: bool = False) -> bool:
        return self._shard.close(force=force)

    def _give_up_on(self, error: Exception) -> bool:
        """Decide to replace the shard, if it ever worked and a restart is left."""
        policy = self._policy
        if self._attach is None or policy.used >= policy.allowed:
            return False
        policy.used += 1
        self._is_failing = True
        message = f"replacing a worker (restart {policy.used} of {policy.allowed}): {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        self._shard.close()
        return True

    def _replace(self) -> bool:
        """False while the old shard is closing: two of them must never write the same rows.

        If this is interrupted, the next call closes the half-made replacement and begins again.
        """
        if not self._shard.close():
            return False
        assert self._attach is not None
        assert self._policy.last_good is not None
        self._attach.buffers.copy_from(self._policy.last_good, self._ids)
        self._shard = self._start()
        set_up: list[Request] = [Build(is_replacement=True), self._attach, *self._settings.values()]
        set_up.append(Resume([self._next_seed(env) for env in self._ids]))
        for request in set_up:
            self._shard.submit(next(self._own_tickets), request)
        for ticket, request in self._open.items():
            self._shard.submit(ticket, request)
        self._is_failing = False
        return True

    def _remember(self, request: Request) -> None:
        """Keep what a replacement would need of a request that has succeeded."""
        policy = self._policy
        if isinstance(request, Step | Reset):
            assert self._attach is not None
            assert policy.last_good is not None
            policy.last_good.copy_from(self._attach.buffers, request.envs)
        if isinstance(request, Reset):
            seeds = zip(request.envs, request.seeds, strict=True)
            self._seeds.update((env, seed) for env, seed in seeds if seed is not None)
        elif isinstance(request, Call) and request.command in SETTERS:
            for env, arguments in zip(request.envs, request.arguments, strict=True):
                key = env, request.command, *arguments[:-1]
                self._settings.pop(key, None)  # So that they are made again in the same order.
                self._settings[key] = Call([env], request.command, [arguments])
        elif isinstance(request, Attach):
            self._attach, buffers = request, request.buffers
            policy.last_good = policy.last_good or Buffers(buffers.tree.space, buffers.num_envs)

    def _next_seed(self, env: int) -> int | None:
        """A seed that follows from the env's own, yet does not replay its first episodes."""
        if env not in self._seeds:
            return None
        mixed = np.random.SeedSequence([self._seeds[env], self._policy.used])
        return int(mixed.generate_state(1)[0])
