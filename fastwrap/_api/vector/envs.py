"""The Gymnasium vector envs that run envs, in this process or in workers."""

import multiprocessing
import warnings
from collections.abc import Iterable
from typing import Any

from gymnasium.vector import AsyncVectorEnv as GymnasiumAsync
from gymnasium.vector import AutoresetMode
from gymnasium.vector import SyncVectorEnv as GymnasiumSync

from fastwrap._api.vector.engine_env import EngineVectorEnv
from fastwrap._engine.layout import CLOSE_TIMEOUT, Layout, WorkerCount, WorkerEnv
from fastwrap._engine.machines import ClusterOption
from fastwrap._utils.types import Env, EnvFactory


class SyncVectorEnv(EngineVectorEnv, GymnasiumSync):
    """Steps the envs one after another in this process.

    Parameters
    ----------
    env_fns : iterable of callable
        Each makes one env.
    copy : bool
        With False, observations are a buffer that the next step overwrites.
    observation_mode, autoreset_mode
        As for AsyncVectorEnv.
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
        return self._engine.shards.local_envs

    @envs.setter
    def envs(self, envs: Iterable[Env]) -> None:
        self._engine.shards.replace_local_envs(envs)


class AsyncVectorEnv(EngineVectorEnv, GymnasiumAsync):
    """Steps the envs in worker processes.

    Parameters
    ----------
    env_fns : iterable of callable
        Each makes one env.
    shared_memory, copy, daemon
        These have no effect. Memory is shared wherever the space allows, results are always
        copied out of it, and envs may always have children.
    context : str, optional
        The start method, as for SubprocVecEnv. As in Gymnasium, the default is multiprocessing's,
        but with ``worker_env`` a default of "fork" gives way to "fresh".
    worker : None
        Gymnasium's custom workers are refused.
    observation_mode : "same", "different" or (batched space, single space)
        How the batched observation space is made.
    autoreset_mode : AutoresetMode or str
        When an env whose episode has ended is reset.
    max_concurrency : int, optional
        Another name for ``n_workers``.
    n_workers, timeout, restart, caller_steps, close_timeout, spares, worker_env, cluster
        As for SubprocVecEnv.
    batch_size : int, optional
        Return results so many at a time, from the envs that are ready first, and name those in
        ``info["env_id"]``. See ``async_reset``, ``send`` and ``recv``.
    ordered : bool
        With ``batch_size``, keep the envs in fixed groups that return in the order they were sent.

    Notes
    -----
    ``close`` accepts Gymnasium's ``timeout`` and ``terminate``. They have no effect, because
    closing always ends within a bounded time, which ``close_timeout`` sets.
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
        spares: int = 0,
        batch_size: int | None = None,
        ordered: bool = False,
        worker_env: WorkerEnv = None,
        cluster: ClusterOption = None,
    ) -> None:
        if worker is not None:
            raise ValueError("a custom worker cannot be used; put its logic in a wrapper")
        n_workers = max_concurrency if n_workers is None else n_workers
        self.max_concurrency, self.worker = max_concurrency, worker
        self.shared_memory, self.context, self.daemon = shared_memory, context, daemon
        # As in Gymnasium, the default is the platform's.
        start_method = context or multiprocessing.get_start_method(allow_none=True)
        start_method = start_method or multiprocessing.get_all_start_methods()[0]
        if worker_env is not None and not context and start_method == "fork":
            start_method = "fresh"  # Like "fork", it needs no guard in the script.
        layout = Layout.among(locals()).requiring_workers("SyncVectorEnv")
        super().__init__(env_fns, layout, autoreset_mode, copy, observation_mode)

    @property
    def processes(self) -> list[Any]:  # type: ignore[override]
        """The workers' ``multiprocessing`` processes."""
        return [worker.process for worker in self._engine.shards.workers]

    def close_extras(self, timeout: float | None = None, terminate: bool = False, **_: Any) -> None:
        """As in Gymnasium, it warns of a result that is never collected."""
        pending = self._pending if hasattr(self, "_engine") and self._engine.is_usable else None
        super().close_extras()
        if pending:
            warnings.warn(f"closed while a {pending} was under way", stacklevel=3)

    def __del__(self) -> None:
        """The engine ends its own workers when it is collected."""
