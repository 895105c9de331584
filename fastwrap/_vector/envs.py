"""The Gymnasium vector envs that run envs, in this process or in workers."""

import multiprocessing
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from gymnasium import error
from gymnasium.vector import AsyncVectorEnv as GymnasiumAsync
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector import SyncVectorEnv as GymnasiumSync
from gymnasium.vector.utils import batch_differing_spaces, batch_space

from fastwrap import _core
from fastwrap._engine.engine import RESETTING, STEPPING, Batch, Engine, PendingCall
from fastwrap._engine.layout import CLOSE_TIMEOUT, Layout, WorkerCount
from fastwrap._engine.lock_step import LockStep
from fastwrap._engine.messages import Convention
from fastwrap._types import Env, EnvFactory, Info, Reset, Space, VectorStep
from fastwrap._vector.base import Closing, split_reset_mask

Seed = int | Sequence[int | None] | None

_NAMES = {RESETTING: "reset", STEPPING: "step", None: None}


class EngineVectorEnv(Closing, VectorEnv[Any, Any, Any]):
    """The VectorEnv shell of the engine. Its results are the same in every layout.

    ``seed`` is for each env's first reset, unless that is given one.
    """

    _convention = Convention("", reset_keywords=("seed", "options"))

    def __init__(
        self,
        env_fns: Iterable[EnvFactory],
        layout: Layout,
        autoreset_mode: str | AutoresetMode,
        copy: bool = True,
        observation_mode: Any = "same",
        *,
        seed: int | None = None,
    ) -> None:
        self.env_fns: Sequence[EnvFactory] = list(env_fns)
        self.copy, self.observation_mode = copy, observation_mode
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        convention = self._convention._replace(autoreset=self.autoreset_mode.value)
        self._engine = Engine(self.env_fns, layout, convention)
        self._schedule = LockStep(self._engine)
        self._call: PendingCall | None = None
        first = self._engine.descriptions[0]
        self.num_envs, self.render_mode = len(self._schedule.rows), first.render_mode
        self._env_id, self._first_seeds = first.env_id, dict(enumerate(self._seeds(seed)))
        self.metadata = {**first.metadata, "autoreset_mode": self.autoreset_mode}
        self.single_action_space = first.action_space
        self.action_space = batch_space(first.action_space, self.num_envs)
        with self._engine.closed_on_error():
            self.observation_space, self.single_observation_space = self._observation_spaces()

    def _observation_spaces(self) -> tuple[Space, Space]:
        descriptions, mode = self._engine.descriptions, self.observation_mode
        each = [description.observation_space for description in descriptions]
        if any(d.action_space != self.single_action_space for d in descriptions):
            raise RuntimeError(f"every env must have the action space {self.single_action_space}")
        if isinstance(mode, tuple) and len(mode) == 2:
            return mode
        if mode == "different":
            return batch_differing_spaces(each), each[0]
        if mode != "same":
            raise ValueError(
                "observation_mode must be 'same', 'different' or (batched space, single space); "
                f"got {mode!r}"
            )
        if any(space != each[0] for space in each):
            raise RuntimeError("the observation spaces differ; pass observation_mode='different'")
        return batch_space(each[0], self.num_envs), each[0]

    @property
    def np_random_seed(self) -> Any:
        return self.get_attr("np_random_seed")

    @property  # type: ignore[misc]
    def np_random(self) -> Any:
        return self.get_attr("np_random")

    def reset(self, *, seed: Seed = None, options: Info | None = None) -> Reset:
        """Reset every env, or those in ``options["reset_mask"]``. What is under way is dropped."""
        self._call = None
        self._send_reset(seed, options)
        return self.reset_wait()

    def reset_async(self, seed: Seed = None, options: Info | None = None) -> None:
        self._check_idle("reset_async")
        self._send_reset(seed, options)

    def reset_wait(self, timeout: float | None = None) -> Reset:
        observations, *_, infos = self._finish("reset", timeout)
        return observations, infos

    def step(self, actions: Any) -> VectorStep:
        try:
            self.step_async(actions)
            return self.step_wait()
        except KeyboardInterrupt as interrupt:  # It may have come between the two.
            self._engine.interrupt(interrupt)
            raise

    def step_async(self, actions: Any) -> None:
        self._check_idle("step_async")
        if self.autoreset_mode is AutoresetMode.DISABLED:
            buffers = self._engine.buffers
            ended = _core.rows_where((buffers.terminated | buffers.truncated)[self._schedule.rows])
            if ended:
                raise error.ResetNeeded(f"envs {ended} have ended; reset them with a reset_mask")
        self._schedule.send_step(self._engine.actions.split(actions, self.num_envs))

    def step_wait(self, timeout: float | None = None) -> VectorStep:
        return self._finish("step", timeout)

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Each env's attribute ``name``, called with the arguments if it is callable."""
        self.call_async(name, *args, **kwargs)
        return self.call_wait()

    def call_async(self, name: str, /, *args: Any, **kwargs: Any) -> None:
        self._send_call("get_or_call", None, [(name, args, kwargs)] * self.num_envs)

    def call_wait(self, timeout: float | None = None) -> tuple[Any, ...]:
        self._check_pending("call")
        call, self._call = self._call, None
        assert call is not None
        if not self._engine.wait(call.missing, timeout):
            self._call = call
            raise _timed_out("call", timeout)
        return tuple(call.results())

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self._call_rows("get_or_call", [(name, (), {})] * self.num_envs)

    def set_attr(self, name: str, values: Any) -> None:
        """Set ``name`` on the wrapper that has it. A list or a tuple holds one value per env."""
        if not isinstance(values, list | tuple):
            self._send_call("set_on_owner", None, [(name, values)] * self.num_envs)
            self.call_wait()
        elif len(values) == self.num_envs:
            self._call_rows("set_on_owner", [(name, value) for value in values])
        else:
            raise ValueError(f"expected one value, or {self.num_envs}; got {len(values)}")

    def render(self) -> tuple[Any, ...]:
        return self._call_rows("render", [()] * self.num_envs)

    def close_extras(self, timeout: float | None = None, terminate: bool = False, **_: Any) -> None:
        """The arguments are Gymnasium's. They have no effect, as closing is always bounded."""
        if hasattr(self, "_engine"):
            self._engine.close()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'; '.join(self._engine.describe())})"

    def _seeds(self, seed: Seed) -> list[int | None]:
        count = self.num_envs
        if seed is None or isinstance(seed, int | np.integer):
            return [None if seed is None else operator.index(seed) + i for i in range(count)]
        seeds = [None if one is None else operator.index(one) for one in seed]
        if len(seeds) != count:
            raise ValueError(f"expected one seed, or {count}; got {len(seeds)}")
        return seeds

    def _send_reset(self, seed: Seed, options: Info | None) -> None:
        given = self._seeds(seed)
        mask, options = split_reset_mask(options, self.num_envs)
        rows = _core.rows_where(mask)
        seeds = [self._first_seeds.get(row) if given[row] is None else given[row] for row in rows]
        if len(rows) == self.num_envs:
            self._schedule.send_reset(seeds, [options] * len(rows))
        elif self._schedule.pending is None:
            self._schedule.send_partial_reset(rows, seeds, [options] * len(rows))
        else:
            raise error.ResetNeeded("a step or reset is under way; call reset(), for every env")
        for row in rows:
            self._first_seeds.pop(row, None)

    def _finish(self, what: str, timeout: float | None) -> VectorStep:
        self._check_pending(what)
        if timeout is not None and not self._schedule.wait(timeout):
            raise _timed_out(what, timeout)
        # Shared memory is never handed out: a kept view would change under the caller's hands.
        return self._as_step(
            self._schedule.finish(copy=self.copy or bool(self._engine.router.pool))
        )

    def _as_step(self, batch: Batch) -> VectorStep:
        leaves, rewards, terminated, truncated, infos, endings, _ = batch
        for row, (final, reset_info) in endings.items():
            infos[row] = {"final_obs": final, "final_info": infos[row], **reset_info}
        observations = [tuple(leaf) if leaf.dtype.hasobject else leaf for leaf in leaves]
        tree = self._engine.tree
        return tree.build(observations), rewards, terminated, truncated, _core.batch_infos(infos)

    def _send_call(
        self, command: str, rows: list[int] | None, arguments: list[tuple[Any, ...]]
    ) -> None:
        self._check_idle("call_async")
        self._call = self._schedule.send_call(command, rows, arguments)

    def _call_rows(self, command: str, arguments: list[tuple[Any, ...]]) -> tuple[Any, ...]:
        self._send_call(command, list(range(self.num_envs)), arguments)
        return self.call_wait()

    @property
    def _pending(self) -> str | None:
        self._engine.check_usable()
        return "call" if self._call else _NAMES[self._schedule.pending]

    def _check_idle(self, method: str) -> None:
        if pending := self._pending:
            message = f"{method} was called while a {pending} is under way"
            raise error.AlreadyPendingCallError(message, pending)

    def _check_pending(self, what: str) -> None:
        if self._pending != what:
            raise error.NoAsyncCallError(f"{what}_wait was called without {what}_async", what)


def _timed_out(what: str, timeout: float | None) -> Exception:
    return multiprocessing.TimeoutError(f"{what}_wait timed out after {timeout} second(s)")


class SyncVectorEnv(EngineVectorEnv, GymnasiumSync):
    """Steps the envs one after another in this process.

    With ``copy=False``, observations are a buffer that the next step overwrites.
    """

    _convention = EngineVectorEnv._convention._replace(raw_errors=True, exact_integers=True)

    def __init__(
        self,
        env_fns: Iterable[EnvFactory],
        copy: bool = True,
        observation_mode: Any = "same",
        autoreset_mode: str | AutoresetMode = AutoresetMode.NEXT_STEP,
    ) -> None:
        super().__init__(env_fns, Layout(), autoreset_mode, copy, observation_mode)

    @property
    def envs(self) -> list[Env]:
        return self._engine.router.local_envs

    @envs.setter
    def envs(self, envs: Iterable[Env]) -> None:
        self._engine.router.replace_local_envs(envs)


class AsyncVectorEnv(EngineVectorEnv, GymnasiumAsync):
    """Steps the envs in worker processes. The keyword-only options are SubprocVecEnv's.

    ``shared_memory``, ``copy`` and ``daemon`` have no effect: memory is shared wherever the space
    allows, results are always copied out of it, and envs may always have children.
    ``max_concurrency`` is another name for ``n_workers``.
    """

    def __init__(
        self,
        env_fns: Iterable[EnvFactory],
        shared_memory: bool = True,
        copy: bool = True,
        context: str | None = None,
        daemon: bool = True,
        worker: None = None,
        observation_mode: Any = "same",
        autoreset_mode: str | AutoresetMode = AutoresetMode.NEXT_STEP,
        max_concurrency: int | None = None,
        *,
        n_workers: WorkerCount = None,
        timeout: float | None = None,
        restart: int = 0,
        caller_steps: bool = False,
        close_timeout: float = CLOSE_TIMEOUT,
    ) -> None:
        if worker is not None:
            raise ValueError("a custom worker cannot be used; put its logic in a wrapper")
        count = n_workers if n_workers is not None else max_concurrency
        self.max_concurrency = max_concurrency
        self.shared_memory, self.context, self.daemon = shared_memory, context, daemon
        # As in Gymnasium, the default is the platform's.
        method = context or multiprocessing.get_start_method(allow_none=True)
        method = method or multiprocessing.get_all_start_methods()[0]
        layout = Layout(count, caller_steps, method, timeout, restart, close_timeout)
        super().__init__(
            env_fns, layout.requiring_workers(), autoreset_mode, copy, observation_mode
        )

    @property
    def processes(self) -> list[Any]:  # type: ignore[override]
        """The workers' ``multiprocessing`` processes."""
        return [worker.process for worker in self._engine.router.workers]

    def __del__(self) -> None:
        """The engine ends its own workers when it is collected."""
