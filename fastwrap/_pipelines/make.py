"""One call from an env's id to its usual pipeline, for either API."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from gymnasium.vector import AutoresetMode

from fastwrap._adapters.as_vec_env import to_vec_env
from fastwrap._adapters.as_vector_env import from_vec_env
from fastwrap._checks import env_count, whole_number
from fastwrap._engine.layout import CLOSE_TIMEOUT, Layout, WorkerCount
from fastwrap._pipelines import recipes
from fastwrap._pipelines.planning import plan_layout
from fastwrap._pipelines.simulators import Source
from fastwrap._pipelines.sources import EnvId, resolve
from fastwrap._types import Env, StrPath
from fastwrap._vec_env.base import VecEnv
from fastwrap._vec_env.envs import EngineVecEnv
from fastwrap._vec_env.monitor import VecMonitor
from fastwrap._vector import monitor as vector_monitor
from fastwrap._vector.base import AnyVectorEnv, autoreset_mode_of
from fastwrap._vector.engine_env import EngineVectorEnv, Overlap
from fastwrap._wrappers.episodes import RecordEpisodeStatistics
from fastwrap._wrappers.monitor import Monitor


def make(
    env_id: EnvId,
    num_envs: int = 1,
    *,
    seed: int | None = None,
    log_dir: StrPath | None = None,
    n_workers: WorkerCount = "auto",
    pipeline: str = "auto",
    env_kwargs: dict[str, Any] | None = None,
    wrapper: Callable[[Env], Env] | None = None,
    timeout: float | None = None,
    restart: int = 0,
    start_method: str = "fresh",
    close_timeout: float = CLOSE_TIMEOUT,
    spares: int = 0,
    **options: Any,
) -> VecEnv:
    """A VecEnv of ``num_envs`` envs, with the usual pipeline for their kind and SB3's numbers.

    ``env_id`` is an id, ``"module:id"``, or a function that makes one env from ``env_kwargs``.
    ``wrapper`` goes around each env first. ``pipeline`` names a recipe, and ``options`` change its
    stages; docs/pipelines.md lists both. Monitor logs go to ``log_dir``.

    ``n_workers`` is 0 for this process alone, a count, None for one per env, or "auto" to decide
    from the cores and the cost of a step, which may be timed on one extra env. Results do not
    depend on it. The other worker options are as for SubprocVecEnv. ``spares`` are made besides
    the ``num_envs``.
    """
    plan = _Plan.of(env_id, pipeline, env_kwargs, wrapper, options, seed, log_dir, vector=False)
    overlap, total = Overlap(spares), _total(num_envs, spares)
    venv: VecEnv
    layout = Layout(n_workers, False, start_method, timeout, restart, close_timeout)
    if plan.source.is_batched:
        batch = plan.make_batched(num_envs, layout, overlap)
        venv = batch if isinstance(batch, VecEnv) else to_vec_env(batch)
    else:
        layout = plan_layout(plan.recipe, plan.probe, total, layout, overlap)
        venv = EngineVecEnv([partial(plan.make_env, i) for i in range(total)], layout, spares)
        venv.seed(seed)
    with _closed_on_error(venv):
        if plan.source.is_batched and plan.recipe.monitor:
            venv = VecMonitor(venv, plan.log_path("monitor.csv"), keep_buf=100)
        return plan.recipe.for_vec_env(venv)


def make_vector(
    env_id: EnvId,
    num_envs: int = 1,
    *,
    autoreset_mode: str | AutoresetMode = AutoresetMode.NEXT_STEP,
    seed: int | None = None,
    log_dir: StrPath | None = None,
    n_workers: WorkerCount = "auto",
    pipeline: str = "auto",
    env_kwargs: dict[str, Any] | None = None,
    wrapper: Callable[[Env], Env] | None = None,
    timeout: float | None = None,
    restart: int = 0,
    start_method: str = "fresh",
    close_timeout: float = CLOSE_TIMEOUT,
    spares: int = 0,
    batch_size: int | None = None,
    ordered: bool = False,
    **options: Any,
) -> AnyVectorEnv:
    """The twin of ``fastwrap.make``: a Gymnasium vector env, with Gymnasium's wrappers' numbers.

    ``seed`` is used by the first ``reset``, unless that is given its own. ``batch_size`` and
    ``ordered`` are as for AsyncVectorEnv.
    """
    plan = _Plan.of(env_id, pipeline, env_kwargs, wrapper, options, seed, log_dir, vector=True)
    overlap, total = Overlap(spares, batch_size, ordered), _total(num_envs, spares)
    mode = AutoresetMode(autoreset_mode)
    env: Any
    layout = Layout(n_workers, False, start_method, timeout, restart, close_timeout)
    if plan.source.is_batched:
        env = plan.make_batched(num_envs, layout, overlap)
        env = from_vec_env(env) if isinstance(env, VecEnv) else env
    else:
        layout = plan_layout(plan.recipe, plan.probe, total, layout, overlap)
        env_fns = [partial(plan.make_env, i) for i in range(total)]
        env = EngineVectorEnv(env_fns, layout, mode, overlap=overlap, seed=plan.seed)
        env.action_space.seed(seed)
    with _closed_on_error(env):
        if autoreset_mode_of(env) is not mode:
            raise ValueError(
                f"{env_id} resets itself; pass autoreset_mode={autoreset_mode_of(env)}"
            )
        if plan.recipe.monitor and not plan.recipe.monitors_each_env:
            if log_dir is None:
                env = vector_monitor.RecordEpisodeStatistics(env)
            else:
                env = vector_monitor.Monitor(env, plan.log_path("monitor.csv"))
        return plan.recipe.for_vector(env)


def _total(num_envs: int, spares: int) -> int:
    total = env_count("num_envs", num_envs) + whole_number("spares", spares, 0)
    return env_count("num_envs and spares together", total)


@dataclass(frozen=True)
class _Plan:
    """All that a process needs to make one of the envs."""

    source: Source
    recipe: recipes.Raw
    env_kwargs: dict[str, Any]
    wrapper: Callable[[Env], Env] | None
    seed: int | None
    log_dir: str | None
    vector: bool

    @classmethod
    def of(
        cls,
        env_id: EnvId,
        pipeline: str,
        env_kwargs: dict[str, Any] | None,
        wrapper: Callable[[Env], Env] | None,
        options: dict[str, Any],
        seed: int | None,
        log_dir: StrPath | None,
        *,
        vector: bool,
    ) -> "_Plan":
        if wrapper is not None and not callable(wrapper):
            raise TypeError(f"wrapper must be a function of the env; got {wrapper!r}")
        if not isinstance(env_kwargs, Mapping | None):
            raise TypeError(f"env_kwargs must be a dict; got {env_kwargs!r}")
        source, env_kwargs = resolve(env_id), dict(env_kwargs or {})
        recipe = recipes.choose(pipeline, source.usual_recipe(env_kwargs), options, vector=vector)
        if log_dir is not None and not recipe.monitor:
            raise ValueError("log_dir needs the monitor, but monitor=False")
        seed = None if seed is None else whole_number("seed", seed, 0)
        folder = None if log_dir is None else os.path.abspath(log_dir)
        return cls(source, recipe, env_kwargs, wrapper, seed, folder, vector)

    def log_path(self, name: str) -> str | None:
        return self.log_dir and os.path.join(self.log_dir, name)

    def probe(self) -> Env:
        return replace(self, log_dir=None).make_env(0)

    def make_env(self, index: int) -> Env:
        settings = self.source.settings(self.recipe, index)
        env = self.source.make(**{**settings, **self.env_kwargs})
        env = self.recipe.inside_monitor(env if self.wrapper is None else self.wrapper(env))
        if not self.vector or self.recipe.monitors_each_env:
            env = self.recipe.outside_monitor(self._monitored(env, index))
        if self.seed is not None:
            env.action_space.seed(self.seed + index)
        return env

    def _monitored(self, env: Env, index: int) -> Env:
        if not self.recipe.monitor:
            return env
        if self.vector and self.log_dir is None:
            return RecordEpisodeStatistics(env)
        return Monitor(env, self.log_path(f"{index}.monitor.csv"))

    def make_batched(self, num_envs: int, layout: Layout, overlap: Overlap) -> Any:
        """Procgen as a VecEnv, or EnvPool as a vector env."""
        if overlap != Overlap():
            raise ValueError(
                f"{self.source.name} steps its own envs, so spares, batch_size and ordered do not "
                "apply; EnvPool takes a batch_size of its own in env_kwargs"
            )
        stages = ("clip_actions", "flatten", "frame_skip")
        per_env = any(getattr(self.recipe, name, False) for name in stages)
        wants_workers = layout.n_workers not in ("auto", 0) or layout.timeout or layout.restart
        if wants_workers or self.wrapper or per_env:
            raise ValueError(
                f"{self.source.name} steps its own envs, so n_workers, timeout, restart, wrapper "
                "and stages that wrap each env do not apply; set its threads in env_kwargs"
            )
        return self.source.make_batch(num_envs, self.seed, self.env_kwargs)


@contextmanager
def _closed_on_error(env: Any) -> Iterator[None]:
    try:
        yield
    except BaseException:
        env.close()
        raise
