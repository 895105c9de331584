"""The VecEnvs that run envs, in this process or in workers."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from fastwrap._checks import UNSET, either, whole_number
from fastwrap._engine.engine import Engine
from fastwrap._engine.layout import Layout, WorkerCount
from fastwrap._engine.runner import Infos
from fastwrap._errors import AlreadySteppingError, NotSteppingError
from fastwrap._sb3 import class_key
from fastwrap._types import Array, Env, EnvFactory, VecStep
from fastwrap._vec_env.base import Indices, VecEnv


class EngineVecEnv(VecEnv):
    """The VecEnv shell of the engine. Its results are the same in every layout."""

    _reward_dtype = "float32"

    def __init__(
        self, env_fns: Iterable[EnvFactory], layout: Layout, *, raw_errors: bool = False
    ) -> None:
        self._engine = Engine(env_fns, "SameStep", layout, raw_errors=raw_errors)
        #: Whether a step is under way.
        self.waiting = False
        self._finished: Infos | None = None
        first = self._engine.descriptions[0]
        self.metadata = first.metadata
        super().__init__(self._engine.num_envs, first.observation_space, first.action_space)

    def reset(self) -> Any:
        engine = self._engine
        self.waiting, self._finished = False, None
        options = [one or None for one in self._options]
        engine.send_reset(self._seeds, options, [True] * self.num_envs)
        self.reset_infos, _ = engine.wait_infos()
        self._reset_seeds()
        self._reset_options()
        return engine.buffers.copy_observations()

    def step_async(self, actions: Any) -> None:
        engine = self._engine
        if self.waiting:
            engine.check_usable()
            raise AlreadySteppingError
        engine.send_step(engine.actions.split_rows(actions))
        self.waiting = True

    def step_wait(self) -> VecStep:
        engine = self._engine
        if not self.waiting:
            engine.check_usable()
            raise NotSteppingError
        self.waiting = False
        infos, started = self._finished or engine.wait_infos()
        self._finished = None
        buffers = engine.buffers
        for info in infos:
            info["TimeLimit.truncated"] = False
        for row, reset_info in started.items():
            infos[row]["TimeLimit.truncated"] = not buffers.terminated[row]
            infos[row]["terminal_observation"] = buffers.copy_final(row)
            self.reset_infos[row] = reset_info
        rewards = buffers.rewards.astype(self._reward_dtype)
        return buffers.copy_observations(), rewards, buffers.terminated | buffers.truncated, infos

    def close_extras(self) -> None:
        self.waiting = False
        self._engine.close()

    def get_attr(self, attr_name: str, indices: Indices = None) -> list[Any]:
        return self._call("get", indices, attr_name)

    def has_attr(self, attr_name: str) -> bool:
        return all(self._call("has", None, attr_name))

    def set_attr(self, attr_name: str, value: Any, indices: Indices = None) -> None:
        self._call("set", indices, attr_name, value)

    def env_method(
        self, method_name: str, *method_args: Any, indices: Indices = None, **method_kwargs: Any
    ) -> list[Any]:
        return self._call("method", indices, method_name, method_args, method_kwargs)

    def env_is_wrapped(self, wrapper_class: type, indices: Indices = None) -> list[bool]:
        return self._call("is_wrapped", indices, class_key(wrapper_class))

    def get_images(self) -> Sequence[Array | None]:
        if self.render_mode != "rgb_array":
            message = f"images need render_mode='rgb_array'; the envs have {self.render_mode!r}"
            warnings.warn(message, stacklevel=2)
            return [None] * self.num_envs
        return self._call("render", None)

    def _call(self, command: str, indices: Indices, *arguments: Any) -> list[Any]:
        rows = self._get_indices(indices)
        if self.waiting and self._finished is None:  # Finish the step, and keep it for step_wait.
            self.waiting = False
            self._finished, self.waiting = self._engine.wait_infos(), True
        return self._engine.call(command, rows, *arguments)

    def _describe(self) -> list[str]:
        return self._engine.describe()


class DummyVecEnv(EngineVecEnv):
    """Steps the envs one after another in this process. Rewards are float32."""

    def __init__(self, env_fns: Iterable[EnvFactory]) -> None:
        super().__init__(env_fns, Layout(), raw_errors=True)

    @property
    def envs(self) -> list[Env]:
        return self._engine.own_envs


class SubprocVecEnv(EngineVecEnv):
    """Steps the envs in worker processes, over shared memory. Rewards are float64.

    ``n_workers`` packs the envs into that many processes, or with "auto" one per core; the default
    is one per env. With ``caller_steps`` this process steps a share too, during ``step_wait``.
    ``timeout`` bounds each step, reset or call, in seconds. ``restart`` is how many times in all a
    dead, hung or failed worker is replaced. Any other failure of an env is a WorkerError.

    ``context``, ``in_series`` (envs per worker) and ``spaces`` (not needed) are baselines' names.
    """

    _reward_dtype = "float64"

    def __init__(
        self,
        env_fns: Iterable[EnvFactory],
        start_method: str | None = UNSET,
        *,
        n_workers: WorkerCount = UNSET,
        timeout: float | None = None,
        restart: int = 0,
        caller_steps: bool = False,
        context: str | None = UNSET,
        in_series: int = UNSET,
        spaces: Any = None,
    ) -> None:
        env_fns = list(env_fns)
        if in_series is not UNSET:
            in_series = -(-len(env_fns) // whole_number("in_series", in_series))
        count = either(None, n_workers=n_workers, in_series=in_series)
        if count not in (None, "auto"):
            whole_number("n_workers, unless it is 'auto' or None,", count)
        method = either(None, start_method=start_method, context=context)
        super().__init__(env_fns, Layout(count, caller_steps, method, timeout, restart))

    @property
    def remotes(self) -> tuple[Any, ...]:
        """One opaque handle per worker."""
        return tuple(self._engine.workers)

    @property
    def processes(self) -> list[Any]:
        """The workers' ``multiprocessing`` processes."""
        return [worker.process for worker in self._engine.workers]


class ShmemVecEnv(SubprocVecEnv):
    """SubprocVecEnv under baselines' name, and with its order of arguments."""

    def __init__(
        self,
        env_fns: Iterable[EnvFactory],
        spaces: Any = None,
        context: str | None = UNSET,
        **options: Any,
    ) -> None:
        super().__init__(env_fns, spaces=spaces, context=context, **options)
