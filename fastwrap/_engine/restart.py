"""Replacing a shard that has failed, so that the engine never learns of it."""

import itertools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastwrap import _core
from fastwrap._engine.calls import CHECK, FINISH, METHOD_CALLS, RESTORE_AGAIN, SETTERS
from fastwrap._engine.messages import (
    Answered,
    Attach,
    Build,
    Call,
    Failed,
    Publish,
    Reply,
    Request,
    Reset,
    Resume,
    Step,
    Stepped,
)
from fastwrap._engine.shard import ReplaceableShard
from fastwrap._utils.errors import WorkerError

# A shard keeps so many calls that changed its envs. After more, it cannot be replaced.
_MOST_CALLS = 10_000


@dataclass
class RestartPolicy:
    """What all the shards of one engine share."""

    allowed: int
    used: int = 0


class _Setting(NamedTuple):
    """A call that a replacement is to be given too, and its bytes from when it was made."""

    call: Call
    data: bytes
    #: Whether the envs had been reset by then, and so must be again.
    follows_reset: bool = False


class RestartingShard(_core.Forwarder):
    """Passes everything on to the shard that ``start()`` gives, and starts another if it fails.

    The replacement is brought to where the old one stood, and is given its open requests. All of
    that is kept as bytes, since the script may change a value once it has given it.

    ``submit`` and ``poll`` are in the compiled base, which sees a step that succeeds through.
    """

    _shard: ReplaceableShard
    _open: dict[int, tuple[Request, bytes, Sequence[_Setting]]]

    def __init__(
        self, ids: list[int], start: Callable[[], ReplaceableShard], policy: RestartPolicy
    ) -> None:
        super().__init__(start(), Step, Stepped)
        self._ids, self._start, self._policy = ids, start, policy
        self._is_failing = False
        # The reply to a call that a shard was lost in, until the replacement is there.
        self._fatal_call: tuple[int, Reply] | None = None
        # The engine's ids are positive. These are for the requests that set up a replacement.
        self._own_request_ids = itertools.count(-1, -1)
        self._attach: Attach | None = None
        self._pools: list[Publish] = []
        self._settings: dict[tuple[Any, ...], _Setting] = {}
        self._seeds: dict[int, int] = {}
        self._checked: list[_Setting] = []
        self._was_reset, self._method_calls = False, 0
        self._repeated: dict[int, Call] = {}  # By the id under which a replacement got them.

    def _submit(self, request_id: int, request: Request) -> None:
        data = self._shard.encode(request)
        settings = self._settings_in(request, data) if type(request) is Call else ()
        self._shard.submit(request_id, request, data)
        self._open[request_id] = request, data, settings

    def _poll(self, in_hand: tuple[int, Reply] | None) -> tuple[int, Reply] | None:
        while not self._is_failing or self._replace():
            if self._fatal_call:
                failure, self._fatal_call = self._fatal_call, None
                return failure
            self._is_sound = True
            answer, in_hand = in_hand or self._shard.poll(), None
            if answer is None:
                break
            request_id, reply = answer
            request, _, settings = self._open.get(request_id, (None, b"", ()))
            if type(reply) is Failed and (reply.is_lost or type(request) is not Call):
                if refusal := self._refusal(self._repeated.get(request_id), reply.error):
                    return request_id, Failed(refusal, is_lost=True)
                if not self._give_up_on(request_id, request, reply.error):
                    return request_id, Failed(reply.error, is_lost=True)
            elif request is not None:
                self._forget_up_to(request_id)
                if type(request) is Call:
                    self._remember_settings(settings, reply)
                else:
                    self._remember(request)
                return answer
        return None

    def close(self, *, force: bool = False) -> bool:
        return self._shard.close(force=force)

    def _refusal(self, repeated: Call | None, error: Exception) -> WorkerError | None:
        """Why no replacement would be the env that the script has set up, if that is so."""
        if repeated is not None:
            reason = f"repeating {_name_of(repeated)} in the replacement failed"
        elif self._method_calls > _MOST_CALLS:
            reason = (
                f"more than {_MOST_CALLS} calls such as {_name_of(self._latest_call)} have changed "
                "the envs, which is too many to repeat; use set_attr for frequent changes"
            )
        else:
            return None
        refusal = WorkerError(
            f"{error}. The worker cannot be restarted, as {reason}",
            env_index=getattr(error, "env_index", self._ids[0]),
            remote_traceback=getattr(error, "remote_traceback", ""),
        )
        refusal.__cause__ = error.__cause__
        return refusal

    def _give_up_on(self, request_id: int, request: Request | None, error: Exception) -> bool:
        """Decide to replace the shard, if it ever worked and a restart is left."""
        policy = self._policy
        if self._attach is None or policy.used >= policy.allowed:
            return False
        self._is_sound = False
        if type(request) is Call and self._shard.has_begun():
            # The call may be the cause, and would then end each replacement in turn.
            self._forget_up_to(request_id)
            self._fatal_call = request_id, Failed(error)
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
        assert self._attach.buffers.backup is not None
        self._attach.buffers.backup.restore(self._ids, self._open)
        self._shard, self._repeated = self._start(), {}
        submit, own = self._shard.submit, self._own_request_ids
        submit(next(own), Build(is_replacement=True))
        submit(next(own), self._attach)
        for pool in self._pools:
            submit(next(own), pool)
        self._repeat_settings(follows_reset=False)
        submit(next(own), Resume([self._next_seed(env) for env in self._ids]))
        self._repeat_settings(follows_reset=True)
        for request_id, (request, data, _) in self._open.items():
            submit(request_id, request, data)
        self._is_failing = False
        return True

    def _repeat_settings(self, *, follows_reset: bool) -> None:
        for setting in self._settings.values():
            if setting.follows_reset == follows_reset:
                self._repeated[request_id := next(self._own_request_ids)] = setting.call
                self._shard.submit(request_id, setting.call, setting.data)

    def _forget_up_to(self, request_id: int) -> None:
        while (oldest := next(iter(self._open))) != request_id:  # Ctrl-C took these replies.
            del self._open[oldest]
        del self._open[request_id]

    def _remember(self, request: Request) -> None:
        """Keep what a replacement would need of a request that has succeeded."""
        if isinstance(request, Reset):
            self._was_reset = True
            seeds = zip(request.envs, request.seeds, strict=True)
            self._seeds.update((env, seed) for env, seed in seeds if seed is not None)
        elif isinstance(request, Attach):
            self._attach = request
        elif isinstance(request, Publish):
            self._pools.append(request)

    def _settings_in(self, call: Call, data: bytes) -> list[_Setting]:
        """Setters are cut up by env, as a later one replaces the one before."""
        if call.command in METHOD_CALLS:
            return [_Setting(call, data)]
        if call.command == CHECK:  # It has the snapshot, which counts only if FINISH keeps it.
            again = call._replace(command=RESTORE_AGAIN)
            self._checked = [_Setting(again, self._shard.encode(again))]
        elif call.command == FINISH:
            checked, self._checked = self._checked, []
            return checked if call.arguments[0] else []
        pairs = zip(call.envs, call.arguments, strict=True)
        singles = [Call([env], call.command, [x]) for env, x in pairs if call.command in SETTERS]
        return [_Setting(single, self._shard.encode(single)) for single in singles]

    def _remember_settings(self, settings: Sequence[_Setting], reply: Reply) -> None:
        """Envs are called in order, so if one has raised, those before it took their settings."""
        if type(reply) is Failed:
            envs = [setting.call.envs[0] for setting in settings]
            culprit = reply.error.env_index if isinstance(reply.error, WorkerError) else None
            settings = settings[: envs.index(culprit) if culprit in envs else 0]
        for call, data, _ in settings:
            key: tuple[Any, ...] = (call.command,)
            if call.command in SETTERS:
                key += (call.envs[0], *call.arguments[0][:-1])
            elif call.command in METHOD_CALLS:
                if not (type(reply) is Answered and reply.has_changed):
                    return
                self._method_calls, self._latest_call = self._method_calls + 1, call
                key = (min(self._method_calls, _MOST_CALLS),)
            self._settings.pop(key, None)  # So that they are made again in the same order.
            self._settings[key] = _Setting(call, data, self._was_reset)
            self._was_reset |= call.command == RESTORE_AGAIN

    def _next_seed(self, env: int) -> int | None:
        """A seed that follows from the env's own, yet does not replay its first episodes."""
        if env not in self._seeds:
            return None
        mixed = np.random.SeedSequence([self._seeds[env], self._policy.used])
        return int(mixed.generate_state(1)[0])


def _name_of(call: Call) -> str:
    if call.command in METHOD_CALLS:
        return f"{call.arguments[0][0]}()"
    return "a restore" if call.command == RESTORE_AGAIN else f"setting {call.arguments[0][:-1]}"
