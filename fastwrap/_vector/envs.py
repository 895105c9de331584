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
from fastwrap._checks import whole_number
from fastwrap._engine.engine import Engine
from fastwrap._engine.layout import Layout, WorkerCount
from fastwrap._types import Env, EnvFactory, Info, Reset, Space, VectorStep
from fastwrap._vector.base import Closing, split_reset_mask

Seed = int | Sequence[int | None] | None


class EngineVectorEnv(Closing, VectorEnv[Any, Any, Any]):
    """The VectorEnv shell of the engine. Its results are the same in every layout."""

    def __init__(
        self,
        env_fns: Iterable[EnvFactory],
        layout: Layout,
        autoreset_mode: str | AutoresetMode,
        copy: bool = True,
        observation_mode: Any = "same",
        *,
        raw_errors: bool = False,
    ) -> None:
        self.env_fns: Sequence[EnvFactory] = list(env_fns)
        self.copy, self.observation_mode = copy, observation_mode
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self._pending: str | None = None
        self._engine = Engine(
            self.env_fns, self.autoreset_mode.value, layout, raw_errors=raw_errors
        )
        first = self._engine.descriptions[0]
        self.num_envs, self.render_mode = self._engine.num_envs, first.render_mode
        self.metadata = {**first.metadata, "autoreset_mode": self.autoreset_mode}
        self.single_action_space = first.action_space
        self.action_space = batch_space(first.action_space, self.num_envs)
        try:
            self.observation_space, self.single_observation_space = self._observation_spaces()
        except Exception:
            self.close()
            raise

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
        """Reset every env, or those in ``options["reset_mask"]``. A step under way is dropped."""
        if self._pending == "step":
            self._pending = None
        self.reset_async(seed, options)
        return self.reset_wait()

    def reset_async(self, seed: Seed = None, options: Info | None = None) -> None:
        self._check_idle("reset_async")
        count = self.num_envs
        if seed is None or isinstance(seed, int | np.integer):
            seeds = [None if seed is None else operator.index(seed) + i for i in range(count)]
        else:
            seeds = [None if one is None else operator.index(one) for one in seed]
        if len(seeds) != count:
            raise ValueError(f"expected one seed, or {count}; got {len(seeds)}")
        mask, options = split_reset_mask(options, count)
        self._engine.send_reset(seeds, [options] * count, mask.tolist())
        self._pending = "reset"

    def reset_wait(self, timeout: float | None = None) -> Reset:
        infos, _ = self._wait("reset", timeout)
        return self._observations(), _core.batch_infos(infos)

    def step(self, actions: Any) -> VectorStep:
        self.step_async(actions)
        return self.step_wait()

    def step_async(self, actions: Any) -> None:
        self._check_idle("step_async")
        engine = self._engine
        if self.autoreset_mode is AutoresetMode.DISABLED:
            ended = _core.rows_where(engine.buffers.terminated | engine.buffers.truncated)
            if ended:
                raise error.ResetNeeded(f"envs {ended} have ended; reset them with a reset_mask")
        engine.send_step(engine.actions.split(actions))
        self._pending = "step"

    def step_wait(self, timeout: float | None = None) -> VectorStep:
        infos, started = self._wait("step", timeout)
        buffers = self._engine.buffers
        for row, reset_info in started.items():
            infos[row] = {
                "final_obs": buffers.copy_final(row),
                "final_info": infos[row],
                **reset_info,
            }
        flags = buffers.terminated.copy(), buffers.truncated.copy()
        return self._observations(), buffers.rewards.copy(), *flags, _core.batch_infos(infos)

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Each env's attribute ``name``, called with the arguments if it is callable."""
        self.call_async(name, *args, **kwargs)
        return self.call_wait()

    def call_async(self, name: str, /, *args: Any, **kwargs: Any) -> None:
        self._send_call("get_or_call", [(name, args, kwargs)] * self.num_envs)

    def call_wait(self, timeout: float | None = None) -> tuple[Any, ...]:
        return tuple(self._wait("call", timeout))

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set ``name`` on the wrapper that has it. A list or a tuple holds one value per env."""
        each = values if isinstance(values, list | tuple) else [values] * self.num_envs
        if len(each) != self.num_envs:
            raise ValueError(f"expected one value, or {self.num_envs}; got {len(each)}")
        self._send_call("set_on_owner", [(name, value) for value in each])
        self.call_wait()

    def render(self) -> tuple[Any, ...]:
        self._send_call("render", [()] * self.num_envs)
        return self.call_wait()

    def close_extras(self, timeout: float | None = None, terminate: bool = False, **_: Any) -> None:
        """The arguments are Gymnasium's. They have no effect, as closing is always bounded."""
        if hasattr(self, "_engine"):
            self._engine.close()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'; '.join(self._engine.describe())})"

    def _send_call(self, command: str, arguments: list[tuple[Any, ...]]) -> None:
        self._check_idle("call_async")
        self._engine.send_call(command, list(enumerate(arguments)))
        self._pending = "call"

    def _check_idle(self, method: str) -> None:
        self._engine.check_usable()
        if self._pending is not None:
            message = f"{method} was called while a {self._pending} is under way"
            raise error.AlreadyPendingCallError(message, self._pending)

    def _wait(self, what: str, timeout: float | None) -> Any:
        engine = self._engine
        if self._pending != what:
            engine.check_usable()
            raise error.NoAsyncCallError(f"{what}_wait was called without {what}_async", what)
        self._pending = None
        if timeout is not None and not engine.finish(timeout):
            self._pending = what
            raise multiprocessing.TimeoutError(f"{what}_wait timed out after {timeout} second(s)")
        return engine.wait_results() if what == "call" else engine.wait_infos()

    def _observations(self) -> Any:
        buffers = self._engine.buffers
        # Shared memory is never handed out: a kept view would change under the caller's hands.
        reuse = not self.copy and not self._engine.workers
        return buffers.tree.build(
            [
                tuple(column) if column.dtype == object else column if reuse else column.copy()
                for column in buffers.observations
            ]
        )


class SyncVectorEnv(EngineVectorEnv, GymnasiumSync):
    """Steps the envs one after another in this process.

    With ``copy=False``, observations are a buffer that the next step overwrites.
    """

    def __init__(
        self,
        env_fns: Iterable[EnvFactory],
        copy: bool = True,
        observation_mode: Any = "same",
        autoreset_mode: str | AutoresetMode = AutoresetMode.NEXT_STEP,
    ) -> None:
        super().__init__(env_fns, Layout(), autoreset_mode, copy, observation_mode, raw_errors=True)
        self.envs: list[Env] = self._engine.own_envs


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
    ) -> None:
        if worker is not None:
            raise ValueError("a custom worker cannot be used; put its logic in a wrapper")
        count = n_workers if n_workers is not None else max_concurrency
        if count not in (None, "auto"):
            whole_number("n_workers, unless it is 'auto' or None,", count)
        self.shared_memory, self.context, self.daemon = shared_memory, context, daemon
        # As in Gymnasium, the default is the platform's.
        method = context or multiprocessing.get_start_method(allow_none=True)
        method = method or multiprocessing.get_all_start_methods()[0]
        layout = Layout(count, caller_steps, method, timeout, restart)
        super().__init__(env_fns, layout, autoreset_mode, copy, observation_mode)

    @property
    def processes(self) -> list[Any]:  # type: ignore[override]
        """The workers' ``multiprocessing`` processes."""
        return [worker.process for worker in self._engine.workers]

    def __del__(self) -> None:
        """The engine ends its own workers when it is collected."""
