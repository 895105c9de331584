"""The VecEnvs that run envs, in this process or in workers."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from fastwrap._api.vec_env.base import Indices, VecEnv
from fastwrap._api.vec_env.step_buffers import LateStep, StepBuffers
from fastwrap._core import Batch
from fastwrap._engine.engine import STEPPING, BusyError
from fastwrap._engine.layout import CLOSE_TIMEOUT, Layout, WorkerCount, WorkerEnv
from fastwrap._engine.machines import ClusterOption
from fastwrap._engine.messages import Convention
from fastwrap._engine.schedule import LockStep
from fastwrap._engine.start import lock_step
from fastwrap._utils.checks import UNSET, Fallback, accepts, either, whole_number
from fastwrap._utils.errors import AlreadySteppingError, NotSteppingError, closed_on_error
from fastwrap._utils.saving import Saving
from fastwrap._utils.sb3 import class_key
from fastwrap._utils.types import Array, Env, EnvFactory, Info, Space, VecStep

_SB3 = Convention("SameStep", reset_keywords=("seed",))


class EngineVecEnv(VecEnv):
    """The VecEnv adapter of the engine. Its results are the same in every layout."""

    _convention = _SB3
    _has_wide_rewards = False
    _saving = Saving(
        keys={"schedule": "_schedule", "step_infos": "_step_infos"},
        unsaved=("_engine", "_convention", "_step_buffers", "buf_obs", "_env_id"),
    )

    def __init__(self, env_fns: Iterable[EnvFactory], layout: Layout) -> None:
        self._schedule, spaces = self._start_envs(env_fns, layout)
        self._engine = self._schedule.engine
        first = self._engine.descriptions[0]
        self.metadata, self._env_id = first.metadata, first.env_id
        arguments = len(self._schedule.rows), *spaces
        with closed_on_error(self._engine):
            # In ``class Both(SubprocVecEnv, Other)``, SB3 calls Other's constructor. baselines does
            # not, so there it may take other arguments, and Both calls it.
            if accepts(super().__init__, *arguments):
                super().__init__(*arguments)
            else:
                VecEnv.__init__(self, *arguments)

    def _start_envs(
        self, env_fns: Iterable[EnvFactory], layout: Layout
    ) -> tuple[LockStep, tuple[Space, Space]]:
        """The schedule, and the observation and action spaces of one of its rows."""
        schedule = lock_step(env_fns, layout, self._convention, layout.spares)
        self._rows_per_env = schedule.engine.buffers.rows_per_env
        first = schedule.engine.descriptions[0]
        return schedule, (first.observation_space, first.action_space)

    @property
    def waiting(self) -> bool:
        """Whether a step is under way."""
        return self._schedule.pending is STEPPING and not self._engine.closed

    @waiting.setter
    def waiting(self, value: bool) -> None:
        """Subclasses written for SB3 assign this. The envs' own state decides all the same."""

    def reset(self) -> Any:
        self._schedule.send_reset(self._seeds, [one or None for one in self._options])
        observations, self.reset_infos = self._as_reset(self._schedule.finish())
        self._reset_seeds()
        self._reset_options()
        return observations

    def _as_reset(self, batch: Batch) -> tuple[Any, list[Info]]:
        return self._engine.tree.build(batch.observations), batch.infos

    def _on_interrupt(self, interrupt: KeyboardInterrupt) -> None:
        self._engine.interrupt(interrupt)

    def step_async(self, actions: Any) -> None:
        try:
            rows = self._engine.actions.split(actions, self.num_envs, may_be_rows=True)
            self._schedule.send_step(rows)
        except BusyError:
            raise AlreadySteppingError from None

    def step_wait(self) -> VecStep:
        if self._schedule.pending is not STEPPING:
            self._engine.check_usable()
            raise NotSteppingError
        return self._as_step(self._schedule.finish())

    def _as_step(self, batch: Batch) -> VecStep:
        rewards, dones, infos = batch.as_sb3_step(self.reset_infos, self._has_wide_rewards)
        self._step_infos = infos
        return self._engine.tree.build(batch.observations), rewards, dones, infos

    def close_extras(self) -> None:
        self._engine.close()

    def set_default_options(self, options: list[Info | None] | Info | None) -> None:
        """Pass ``options`` to every reset that is given none, the automatic ones included.

        Parameters
        ----------
        options : dict, list of dict, or None
            One dict for all envs, or one for each. None goes back to having no options.
        """
        self._schedule.set_default_options(options)

    def get_attr(self, attr_name: str, indices: Indices = None) -> list[Any]:
        return self._schedule.call("get", self._get_indices(indices), attr_name)

    def has_attr(self, attr_name: str) -> bool:
        return all(self._schedule.call("has", self._get_indices(None), attr_name))

    def set_attr(self, attr_name: str, value: Any, indices: Indices = None) -> None:
        self._schedule.call("set", self._rows_or_all(indices), attr_name, value)

    def env_method(
        self, method_name: str, *method_args: Any, indices: Indices = None, **method_kwargs: Any
    ) -> list[Any]:
        rows = self._rows_or_all(indices)
        return self._schedule.call("method", rows, method_name, method_args, method_kwargs)

    def env_is_wrapped(self, wrapper_class: type, indices: Indices = None) -> list[bool]:
        rows = self._get_indices(indices)
        return self._schedule.call("is_wrapped", rows, class_key(wrapper_class))

    def get_images(self) -> Sequence[Array | None]:
        if self.render_mode != "rgb_array":
            message = f"images need render_mode='rgb_array'; the envs have {self.render_mode!r}"
            warnings.warn(f"{message}. Pass it to make in env_kwargs", stacklevel=2)
            return [None] * self.num_envs
        return self._schedule.call("render", self._get_indices(None))

    def _rows_or_all(self, indices: Indices) -> list[int] | None:
        return None if indices is None else self._get_indices(indices)

    def _describe(self) -> list[str]:
        return self._engine.describe()


class DummyVecEnv(StepBuffers, EngineVecEnv):
    """Steps the envs one after another in this process. Rewards are float32.

    Parameters
    ----------
    env_fns : iterable of callable
        Each makes one env.

    Attributes
    ----------
    envs
        The envs. They may be replaced.
    buf_obs, buf_rews, buf_dones, buf_infos
        The latest results, as in SB3. The last three are new objects after each step.
    actions
        In a subclass with its own ``step_wait``, what ``step_async`` was given.
    """

    _convention = _SB3._replace(raw_errors=True)

    def __init__(self, env_fns: Iterable[EnvFactory]) -> None:
        super().__init__(env_fns, Layout())
        self._step_buffers = self._engine.buffers
        self._step_infos = [{} for _ in range(self.num_envs)]
        if type(self).step_wait is not DummyVecEnv.step_wait:
            self._schedule = LateStep(self._engine)

    actions = Fallback(lambda self: self._schedule.actions)

    def reset(self) -> Any:
        self._build_results()  # The reset clears the engine's rewards and flags, but not SB3's.
        return super().reset()

    @property
    def envs(self) -> list[Env]:
        return self._engine.shards.local_envs

    @envs.setter
    def envs(self, envs: Iterable[Env]) -> None:
        self._engine.shards.replace_local_envs(envs)

    def _get_target_envs(self, indices: Indices) -> list[Env]:
        """SB3's subclasses call this by name."""
        return [self.envs[index] for index in self._get_indices(indices)]


class SubprocVecEnv(EngineVecEnv):
    """Steps the envs in worker processes, over shared memory. Rewards are float64.

    Parameters
    ----------
    env_fns : iterable of callable
        Each makes one env.
    start_method : str, optional
        "forkserver", "spawn", "fork" or "fresh". The default is the first where it exists.
    n_workers : int or "auto", optional
        Packs the envs into that many processes, or into one per core. By default each env has
        its own.
    timeout : float, optional
        The seconds that a step, a reset or a call may take.
    restart : int
        How many times in all a dead, hung or failed worker is replaced.
    caller_steps : bool
        Whether this process steps a share of the envs too, during ``step_wait``.
    close_timeout : float
        The seconds that the envs of an idle worker may take to close.
    spares : int
        The last so many factories make spare envs. When an episode ends, a spare that is reset
        already takes over the row, and the ended env resets in the background.
    worker_env : callable, optional
        From a worker's index to a dict of environment variables, which the worker has before it
        imports anything. It rules out "fork" and ``caller_steps``.
    cluster : Cluster or False, optional
        A ``fastwrap.distributed.Cluster`` to spread the envs over. ``n_workers`` then counts for
        each rank. False keeps them on this machine, even under ``fastwrap exec --mpi``.
    context, in_series, spaces
        baselines' options: the start method, the envs in each worker, and one that is not needed.

    Raises
    ------
    WorkerError
        From any method, if an env raises or its worker is lost.
    """

    _convention, _has_wide_rewards = _SB3._replace(array_rewards=True), True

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
        close_timeout: float = CLOSE_TIMEOUT,
        spares: int = 0,
        worker_env: WorkerEnv = None,
        cluster: ClusterOption = None,
    ) -> None:
        env_fns = list(env_fns)
        if in_series is not UNSET:
            in_series = -(-len(env_fns) // whole_number("in_series", in_series))
        n_workers = either(None, n_workers=n_workers, in_series=in_series)
        start_method = either(None, start_method=start_method, context=context)
        super().__init__(env_fns, Layout.among(locals()).requiring_workers("DummyVecEnv"))

    @property
    def remotes(self) -> tuple[Any, ...]:
        """One opaque handle per worker."""
        return tuple(self._engine.shards.workers)

    @property
    def processes(self) -> list[Any]:
        """The workers' ``multiprocessing`` processes."""
        return [worker.process for worker in self._engine.shards.workers]


class ShmemVecEnv(SubprocVecEnv):
    """SubprocVecEnv under baselines' name, and with its order of arguments.

    Parameters
    ----------
    env_fns, spaces, context, **options
        As for SubprocVecEnv.
    """

    def __init__(
        self,
        env_fns: Iterable[EnvFactory],
        spaces: Any = None,
        context: str | None = UNSET,
        **options: Any,
    ) -> None:
        super().__init__(env_fns, spaces=spaces, context=context, **options)
