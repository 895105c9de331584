"""From the arguments of ``make`` to a list of stages, and from that to a pipeline."""

import os
import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from gymnasium.vector import AutoresetMode

from fastwrap._api.conversions.as_vec_env import to_vec_env
from fastwrap._api.conversions.as_vector_env import from_vec_env
from fastwrap._api.conversions.envpool import BatchedSpaces
from fastwrap._api.vec_env.envs import EngineVecEnv
from fastwrap._api.vec_env.frames import VecExtractDictObs
from fastwrap._api.vector.base import autoreset_mode_of
from fastwrap._api.vector.engine_env import EngineVectorEnv
from fastwrap._checkpoint.statistics.loading import check_padding
from fastwrap._engine.layout import Layout
from fastwrap._logs.archive import restored_on_error
from fastwrap._logs.folder import LogFolder
from fastwrap._logs.writer import check_same_env, keywords
from fastwrap._pipelines import catalog, saved
from fastwrap._pipelines.api import Api
from fastwrap._pipelines.assembly import Assembly
from fastwrap._pipelines.envs import EnvMaker, Envs
from fastwrap._pipelines.games import GameMaker
from fastwrap._pipelines.planning import plan_layout
from fastwrap._pipelines.recipes import Raw
from fastwrap._pipelines.scoring import keep_score, log_outer_endings
from fastwrap._pipelines.stages import (
    ClipReward,
    CollectEpisodes,
    EachEnv,
    Monitor,
    Normalize,
    Stage,
    each_env,
    playing,
)
from fastwrap._pipelines.watching import USE_THE_RECORDER, chart_episodes, rendering_kwargs
from fastwrap._transforms.base import transforms_of
from fastwrap._transforms.chains.normalizers import check_has_data, switches_inside
from fastwrap._transforms.chains.reading import schedule_of
from fastwrap._utils.checks import one_of
from fastwrap._utils.errors import closed_on_error
from fastwrap._utils.layers import layers, own_attribute
from fastwrap._utils.types import Env, StrPath

_Wrapper = Callable[[Env], Env] | None


def assemble(
    api: Api,
    *,
    env_id: Any,
    num_envs: int | None,
    env_kwargs: Any,
    seed: int | None,
    pipeline: str,
    options: dict[str, Any],
    wrapper: _Wrapper,
    outer_wrapper: _Wrapper,
    log_dir: StrPath | None,
    video: StrPath | None,
    tensorboard: StrPath | None,
    resume: bool,
    info_keywords: Sequence[str],
    statistics: Any,
    training: bool,
    pad: bool,
    agent_indicator: bool,
    snapshots: bool,
    autoreset_mode: str | AutoresetMode = AutoresetMode.SAME_STEP,
    **worker_options: Any,
) -> Any:
    """Every argument is checked before any env is made or any log is moved."""
    layout, mode = Layout(**worker_options), AutoresetMode(autoreset_mode)
    one_of("training", training, True, False)
    envs = Envs(env_id, num_envs, env_kwargs, seed, layout.spares, snapshots)
    recipe = catalog.choose(pipeline, envs.usual_recipe(pipeline), options, vector=api.is_vector)
    record = None if statistics is None else saved.read(statistics)
    recipe = recipe if record is None else saved.with_its_stages(recipe, record)
    _check_logging(api, recipe, log_dir, tensorboard, resume, keywords(info_keywords))
    films = None if video is None else _video_folder(video, envs, layout)
    inner, outer = split(recipe, () if envs.batched else api.prefers_envs, wrapper, outer_wrapper)
    games = GameMaker(wrapper, pad, agent_indicator)
    if envs.batched:
        at_home = replace(layout, cluster=worker_options["cluster"] or False)  # Not the default.
        _check_batched(envs.batched.name, at_home, inner)
    given = frozenset(name for name, value in options.items() if value is not None)
    outer = _fill(outer, Normalize, saved=record, given=given)
    arguments = {
        "env": env_id,
        "env_kwargs": envs.kwargs if isinstance(env_kwargs, list | tuple) else envs.kwargs[0],
        "wrapper": wrapper,
        "outer_wrapper": outer_wrapper,
        "pad": pad,
        "agent_indicator": agent_indicator,
        "autoreset_mode": mode.value if api.is_vector else None,
    }

    with restored_on_error(log_dir):
        folder = None if log_dir is None else LogFolder.prepare(log_dir, resume=resume)
        if folder and not envs.batched:  # A factory's env is checked as its log opens.
            for source in envs.sources:
                check_same_env(folder.path, folder.env_ids, getattr(source.target, "id", None))
        logs = {"folder": folder, "info_keywords": keywords(info_keywords)}
        env = _start(api, recipe, envs, layout, mode, _fill(inner, Monitor, **logs), games, films)
        with closed_on_error(env):
            schedule = schedule_of(env)
            if has_agents := bool(schedule and schedule.engine.num_agents):
                asked = {name: options.get(name) for name in ("flatten", "clip_actions")}
                asked |= {"outer_wrapper": outer_wrapper, f"pipeline={pipeline!r}": True}
                outer = games.on_batch(inner, outer, asked)
            else:
                games.check_is_not_needed()
        assembly = Assembly(
            recipe, inner, _fill(outer, Monitor, **logs), arguments, resume, has_agents
        )
        env = add_batch_stages(api, env, assembly)
        with closed_on_error(env):
            if tensorboard is not None:
                env = chart_episodes(env, tensorboard, keywords(info_keywords), resume)
                assembly.depth = len(list(layers(env)))
            if record is not None:
                check_padding(env, record)
            if not training:
                env.training = False
                check_has_data(switches_inside(env))  # Nothing can sync these.
        return env


def add_batch_stages(api: Api, env: Any, assembly: Assembly) -> Any:
    """Give the bare batch ``env`` its assembly, and put the stages of that around it."""
    env._assembly = assembly
    for stage in assembly.on_batch:
        with closed_on_error(env):
            env = api.on_batch[type(stage)](env, stage)
    chain = list(layers(env))[::-1]
    assembly.depth = len(chain)
    assembly.transforms = [each for layer in chain for each in transforms_of(layer)]
    for hook in filter(None, (own_attribute(layer, "_after_make") for layer in chain)):
        hook()
    return env


def split(
    recipe: Raw, prefers_envs: Sequence[type], wrapper: _Wrapper, outer_wrapper: _Wrapper
) -> tuple[list[Stage], list[Stage]]:
    """The stages that run in each env, and those that run on the batch.

    A stage that only an env can take brings every stage inside it along.
    """
    for name, value in {"wrapper": wrapper, "outer_wrapper": outer_wrapper}.items():
        if value is not None and not callable(value):
            raise TypeError(f"{name} must be a function of the env; got {value!r}")
    stages: list[Stage] = [] if wrapper is None else [playing(_wrap_first, wrapper=wrapper)]
    stages += [each for each in recipe.stages() if recipe.monitor or type(each) is not Monitor]
    count = _last_of(stages, EachEnv, *prefers_envs)
    if outer_wrapper is None:
        return stages[:count], stages[count:]
    most = _last_of(stages, EachEnv, Monitor, ClipReward)
    collect = [CollectEpisodes(were_moved=_last_of(stages, Monitor) > count)] * recipe.monitor
    return [*stages[:most], each_env(_wrap_last, outer=outer_wrapper)], [*collect, *stages[most:]]


def _last_of(stages: list[Stage], *kinds: type) -> int:
    """How many stages there are up to the last of these kinds."""
    return max((n for n, stage in enumerate(stages, 1) if isinstance(stage, kinds)), default=0)


def _fill(stages: Sequence[Stage], kind: type, **fields: Any) -> list[Stage]:
    return [replace(stage, **fields) if type(stage) is kind else stage for stage in stages]


def _start(
    api: Api,
    recipe: Raw,
    envs: Envs,
    layout: Layout,
    mode: AutoresetMode,
    stages: list[Stage],
    games: GameMaker,
    video: str | None,
) -> Any:
    """The bare batch, whose envs have ``stages``."""

    def maker(index: int, own_stages: list[Stage]) -> EnvMaker:
        source, kwargs = envs[index]
        rendering = rendering_kwargs(source) if video else {}
        kwargs = {**rendering, **recipe.env_kwargs(source, index), **kwargs}
        return EnvMaker(
            index, source, kwargs, envs.seed, own_stages, api.in_env, games, envs.records
        )

    env: Any
    if envs.batched:
        env = _start_batched(api, envs, mode)
    else:
        env_fns = [maker(index, stages) for index in range(envs.count)]
        env_fns[0] = replace(env_fns[0], video=video)
        layout = plan_layout(layout, env_fns, recipe.needs)
        if api.is_vector:
            env = EngineVectorEnv(env_fns, layout, mode, seed=envs.seed)
        else:
            env = EngineVecEnv(env_fns, layout)
            # Given None, it would draw from the learner's np.random.
            env.seed(secrets.randbits(31) if envs.seed is None else envs.seed)
    # Otherwise it is the first env's, which has been seeded.
    if api.is_vector or envs.batched or env._engine.num_agents:
        env.action_space.seed(envs.seed)
    return env


def _start_batched(api: Api, envs: Envs, mode: AutoresetMode) -> Any:
    source, kwargs = envs[0]
    env = source.make_batch(envs.count, envs.seed, kwargs)
    if source.screen_key is not None:
        env = VecExtractDictObs(env, source.screen_key)
    is_vec_env = hasattr(env, "step_wait")
    with closed_on_error(env):
        if not api.is_vector:
            return env if is_vec_env else to_vec_env(env)
        env = from_vec_env(env) if is_vec_env else BatchedSpaces(env)
        if (own := autoreset_mode_of(env)) is not mode:
            raise ValueError(f"{source.name} resets itself; pass autoreset_mode={own}")
        return env


def _wrap_first(env: Env, wrapper: Callable[[Env], Env]) -> Env:
    keep_score(env, wrapped := wrapper(env))
    return wrapped


def _wrap_last(env: Env, outer: Callable[[Env], Env]) -> Env:
    log_outer_endings(env, wrapped := outer(env))
    return wrapped


def _check_logging(
    api: Api,
    recipe: Raw,
    log_dir: StrPath | None,
    tensorboard: StrPath | None,
    resume: bool,
    info_keywords: Sequence[str],
) -> None:
    folders = {"log_dir": log_dir, "tensorboard": tensorboard}
    given = [name for name, folder in folders.items() if folder is not None]
    for name in given:
        _check_folder(name, folders[name])
    if not recipe.monitor and (given or info_keywords):
        raise ValueError(f"{[*given, 'info_keywords'][0]} needs the monitor, but monitor=False")
    if one_of("resume", resume, True, False) and not given:
        raise ValueError("resume=True needs the log_dir whose logs it is to continue")
    if not given and info_keywords and api.is_vector:
        raise ValueError("info_keywords adds columns to the logs, so it needs a log_dir")


def _check_folder(name: str, folder: object) -> None:
    if not isinstance(folder, str | os.PathLike):
        raise TypeError(f"{name} must be the path of a folder; got {folder!r}")


def _video_folder(video: StrPath, envs: Envs, layout: Layout) -> str:
    """The first env is filmed where it runs, so it must be an env of its own, on this machine."""
    _check_folder("video", video)
    if envs.batched:
        raise ValueError(f"{envs.batched.name} steps its own envs; {USE_THE_RECORDER}")
    if layout.cluster and not layout.cluster.cores[0]:
        raise ValueError(f"no env runs on this machine; {USE_THE_RECORDER}")
    return os.path.abspath(video)


def _check_batched(name: str | None, layout: Layout, stages: list[Stage]) -> None:
    if layout.overlaps:
        raise ValueError(
            f"{name} steps its own envs, so spares, batch_size and ordered do not "
            "apply; EnvPool takes a batch_size of its own in env_kwargs"
        )
    if layout.n_workers not in ("auto", 0) or layout.forbids_local_envs or layout.cluster or stages:
        raise ValueError(
            f"{name} steps its own envs, so worker_env, n_workers, timeout, restart, cluster, "
            "wrappers and stages that wrap each env do not apply; set its threads in env_kwargs"
        )
