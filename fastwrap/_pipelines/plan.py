"""What the arguments of ``make`` and ``vector.make`` come to."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gymnasium.vector import AutoresetMode

from fastwrap._chains.normalizers import switches_inside, warn_if_blank
from fastwrap._checks import env_count, one_of, whole_number
from fastwrap._engine.layout import Layout, WorkerCount
from fastwrap._logs.folder import LogFolder
from fastwrap._logs.writer import keywords
from fastwrap._pipelines import catalog, recipes, saved
from fastwrap._pipelines.env_plan import EnvPlan
from fastwrap._pipelines.planning import plan_layout
from fastwrap._pipelines.sources import EnvId, resolve
from fastwrap._statistics.loading import load
from fastwrap._types import Env, StrPath


@dataclass
class Plan:
    """The fields are those arguments. All are checked before any env is made or any log moved."""

    env_id: EnvId | Sequence[EnvId]
    num_envs: int | None
    seed: int | None
    log_dir: StrPath | None
    resume: bool
    info_keywords: Sequence[str]
    statistics: StrPath | dict[str, Any] | None
    training: bool
    n_workers: WorkerCount
    pipeline: str
    env_kwargs: Any
    wrapper: Callable[[Env], Env] | None
    outer_wrapper: Callable[[Env], Env] | None
    timeout: float | None
    restart: int
    start_method: str
    close_timeout: float
    spares: int
    options: dict[str, Any]
    vector: bool
    autoreset_mode: str | AutoresetMode = AutoresetMode.SAME_STEP
    batch_size: int | None = None
    ordered: bool = False

    def __post_init__(self) -> None:
        self._check_values()
        self.mode = AutoresetMode(self.autoreset_mode)
        self.layout = Layout.among(vars(self))
        #: How many envs there are, spares included.
        self.total = self._count_envs()
        # Each of these two has one entry for all envs, or one for each.
        self.sources = [resolve(each) for each in _as_list(self.env_id)]
        self.kwargs = [_as_kwargs(each) for each in _as_list(self.env_kwargs)]
        self.source = self.sources[0]
        self._state = None if self.statistics is None else saved.read(self.statistics)
        self.recipe = self._choose_recipe()
        if self._state is not None:
            self.recipe = saved.with_its_stages(self.recipe, self._state)
        self._check_logging()
        if any(source.is_batched for source in self.sources):
            self._check_batched()
        self.folder = None
        if self.log_dir is not None:
            self.folder = LogFolder.prepare(self.log_dir, resume=self.resume)

    @property
    def monitors_each_env(self) -> bool:
        """Whether the monitor, and reward clipping outside it, are in each env or on the batch."""
        wants = not self.vector or self.recipe.monitors_each_env or self.outer_wrapper is not None
        return wants and not self.source.is_batched

    @property
    def may_miss_endings(self) -> bool:
        """Whether a wrapper of the user's lies outside the monitor, where it could end episodes."""
        return self.recipe.monitor and self.outer_wrapper is not None

    def env_fns(self) -> list[EnvPlan]:
        return [self._env(index) for index in range(self.total)]

    def choose_layout(self) -> Layout:
        probe = replace(self._env(0), folder=None, info_keywords=())
        return plan_layout(self.recipe.needs, probe, self.total, self.layout)

    def start_normalizers(self, env: Any) -> None:
        if self._state is not None:
            load(
                env, self._state, {name for name in self.options if self.options[name] is not None}
            )
        if not self.training:
            env.training = False
            warn_if_blank(switches_inside(env))  # Nothing can sync these.

    def _env(self, index: int) -> EnvPlan:
        return EnvPlan(
            index=index,
            source=self.sources[index % len(self.sources)],
            kwargs=self.kwargs[index % len(self.kwargs)],
            recipe=self.recipe,
            seed=self.seed,
            wrapper=self.wrapper,
            outer_wrapper=self.outer_wrapper,
            folder=self.folder,
            info_keywords=self.info_keywords,
            vector=self.vector,
            has_monitor_stage=self.monitors_each_env,
        )

    def _check_values(self) -> None:
        for name in ("wrapper", "outer_wrapper"):
            if (value := getattr(self, name)) is not None and not callable(value):
                raise TypeError(f"{name} must be a function of the env; got {value!r}")
        self.resume = bool(one_of("resume", self.resume, True, False))
        self.training = bool(one_of("training", self.training, True, False))
        self.seed = None if self.seed is None else whole_number("seed", self.seed, 0)
        self.spares = whole_number("spares", self.spares, 0)
        self.info_keywords = keywords(self.info_keywords)

    def _count_envs(self) -> int:
        given = {"env_id": self.env_id, "env_kwargs": self.env_kwargs}
        lengths = {
            name: len(each) for name, each in given.items() if isinstance(each, list | tuple)
        }
        count = self.num_envs
        if count is None:
            count = max([1, *(length - self.spares for length in lengths.values())])
        total = env_count("num_envs", count) + self.spares
        for name, length in lengths.items():
            if length != total:
                spares = f", with the {self.spares} spare(s)" if self.spares else ""
                raise ValueError(f"{name} lists {length} env(s), but there are {total}{spares}")
        return env_count("num_envs and spares together", total)

    def _choose_recipe(self) -> recipes.Raw:
        sources, kwargs = self.sources, self.kwargs
        usual = {
            sources[index % len(sources)].usual_recipe(kwargs[index % len(kwargs)])
            for index in range(max(len(sources), len(kwargs)))
        }
        if len(usual) > 1 and self.pipeline == "auto":
            raise ValueError("these envs differ in their usual recipe; name one with pipeline=")
        return catalog.choose(self.pipeline, usual.pop(), self.options, vector=self.vector)

    def _check_logging(self) -> None:
        for name in ("log_dir", "info_keywords"):
            if getattr(self, name) not in (None, ()) and not self.recipe.monitor:
                raise ValueError(f"{name} needs the monitor, but monitor=False")
        if self.log_dir is None and self.resume:
            raise ValueError("resume=True needs the log_dir whose logs it is to continue")
        if self.log_dir is None and self.info_keywords and self.vector:
            raise ValueError("info_keywords adds columns to the logs, so it needs a log_dir")

    def _check_batched(self) -> None:
        name = next(source.name for source in self.sources if source.is_batched)
        if len(self.sources) > 1 or len(self.kwargs) > 1:
            raise ValueError(f"{name} makes a batch of like envs, so it takes no lists")
        if self.layout.overlaps:
            raise ValueError(
                f"{name} steps its own envs, so spares, batch_size and ordered do not "
                "apply; EnvPool takes a batch_size of its own in env_kwargs"
            )
        wants_workers = self.n_workers not in ("auto", 0) or self.timeout or self.restart
        stages = (
            getattr(self.recipe, each, 0) for each in ("clip_actions", "flatten", "frame_skip")
        )
        if wants_workers or self.wrapper or self.outer_wrapper or any(stages):
            raise ValueError(
                f"{name} steps its own envs, so n_workers, timeout, restart, wrappers "
                "and stages that wrap each env do not apply; set its threads in env_kwargs"
            )


def _as_list(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _as_kwargs(value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping | None):
        raise TypeError(f"env_kwargs must be a dict, or a list of dicts; got {value!r}")
    return dict(value or {})
