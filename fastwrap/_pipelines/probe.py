"""Finding out what envs need of a layout, by making extra ones and trying them."""

import gc
import os
import random
import statistics
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import numpy as np

from fastwrap._engine import opengl
from fastwrap._engine.sharing import watching_variables
from fastwrap._engine.system import child_pids
from fastwrap._pipelines.captures import Captures
from fastwrap._pipelines.opengl_guard import AboutToDraw, stopping_before_opengl
from fastwrap._simulators import simulator_of
from fastwrap._simulators.games.game import Game
from fastwrap._simulators.source import Needs
from fastwrap._utils.types import Env, EnvFactory

WATCHED_STEPS, _TIMED_STEPS = 20, 30
# The time for each of these: the watched steps, the timed steps, and the envs of further factories.
_SECONDS = 0.025
#: What a step is taken to cost if the env refuses to make one.
_UNKNOWN_STEP_SECONDS = 1e-4

_DRAWS = Needs(0, own_process=True, draws=True)


def try_out(factories: Sequence[EnvFactory], captures: Captures) -> Needs:
    """What the envs of these factories need. Raises what the first factory raises.

    An env that turns out to have existed before is added to ``captures``.
    """
    variables, hook = dict(os.environ), sys.unraisablehook
    with _global_generators_kept(), opengl.context_set_aside():
        sys.unraisablehook = lambda _: None  # A renderer that is half made cannot free itself.
        try:
            needs = _Survey(factories, captures).run()
        finally:
            sys.unraisablehook = hook
    if needs.own_process:  # Otherwise the envs may be made here, and count on what has been set.
        for name in os.environ.keys() - variables.keys():
            del os.environ[name]
        os.environ.update(variables.items() - os.environ.items())
    return needs


class _Dispute(BaseException):
    """Two factories set a variable to different values."""


class _Postponed(BaseException):
    """A factory is about to change a variable, on which the others have not been heard yet."""


class _Heard(BaseException):
    """A factory agrees with the others, and there is no time to make its env."""


class _Survey:
    """Tries the first factory and the last, and the others as time allows.

    If any sets a variable, all are heard on it. A driver reads its variables only once, so a
    factory is stopped before it changes one that another may dispute.
    """

    def __init__(self, factories: Sequence[EnvFactory], captures: Captures) -> None:
        self._factories, self._captures = factories, captures
        self._waiting = deque([0, *range(len(factories) - 1, 0, -1)])
        self._variables: dict[str, str] = {}
        self._spare_seconds = _SECONDS

    def run(self) -> Needs:
        found: dict[int, Needs] = {}
        while self._waiting:
            index = self._waiting.popleft()
            try:
                needs = self._try(index)
            except AboutToDraw:
                return _DRAWS
            except _Dispute:
                return Needs(0, own_process=True)
            except _Postponed:
                self._waiting.append(index)
            except _Heard:
                pass
            except Exception:
                if index == 0:  # Another's error will recur, with the index of its env.
                    raise
            else:
                if needs.draws:  # A renderer that is collected later frees another's textures.
                    gc.collect()
                if needs.own_process:
                    return needs
                found[index] = needs
        return found[0]._replace(starts_programs=any(x.starts_programs for x in found.values()))

    def _try(self, index: int) -> Needs:
        is_hurried = self._spare_seconds <= 0 and 0 < index < len(self._factories) - 1
        if is_hurried and not self._variables:
            raise _Heard
        heard: set[str] = set()

        def before_setting(name: str, value: str) -> None:
            if name in heard:  # It may be putting the old value back.
                return
            heard.add(name)
            is_new = name not in self._variables
            if self._variables.setdefault(name, value) != value:
                raise _Dispute
            if is_new and self._waiting and os.environ.get(name) != value:
                raise _Postponed
            if is_hurried and heard == self._variables.keys():
                raise _Heard

        began = time.perf_counter()
        try:
            with watching_variables(before_setting):
                return _try_one(self._factories[index], self._captures, is_timed=index == 0)
        finally:
            self._spare_seconds -= time.perf_counter() - began if index else 0


def _try_one(factory: EnvFactory, captures: Captures, *, is_timed: bool) -> Needs:
    children, contexts = child_pids(), opengl.current_contexts()
    # A factory that is stopped closes its env, which must not happen to one of the user's.
    with nullcontext() if captures.envs else stopping_before_opengl():
        env = factory()
    try:
        if (known := simulator_of(env.unwrapped).needs) and known.own_process:
            return known
        with stopping_before_opengl():
            _step_times(env, WATCHED_STEPS if is_timed else 1)
        times = _step_times(env, _TIMED_STEPS) if is_timed else []
        if opengl.current_contexts() - contexts:  # It came later, or by a way that is not guarded.
            return _DRAWS
        seconds = statistics.median(times or [_UNKNOWN_STEP_SECONDS])
        return Needs(seconds, starts_programs=bool(child_pids() - children))
    except AboutToDraw:
        if captures.can_be_sent and _comes_again(env, factory):
            captures.envs.append(env)
        raise
    finally:
        if not captures.holds(env):
            env.close()


def _comes_again(env: Env, factory: EnvFactory) -> bool:
    """Whether the factory hands out an existing env. Pickling does not see one in a module."""
    with suppress(Exception), stopping_before_opengl():
        if (other := factory()).unwrapped is env.unwrapped:
            return True
        other.close()
    return False


def _step_times(env: Env, most: int) -> list[float]:
    """The seconds that each of some random steps took."""
    times: list[float] = []
    deadline = time.perf_counter() + _SECONDS
    with suppress(Exception):  # Some envs refuse random actions. Real errors will recur.
        ended = True
        while not times or (len(times) < most and time.perf_counter() < deadline):
            if ended:
                env.reset()
            action, began = env.action_space.sample(), time.perf_counter()
            result: Any = env.step(action)
            ended = any((result[0] if isinstance(env, Game) else result)[2:4])
            times.append(time.perf_counter() - began)
    return times


@contextmanager
def _global_generators_kept() -> Iterator[None]:
    """Whether a probe ran must not show in anyone's random numbers."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
