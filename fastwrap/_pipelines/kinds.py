"""What can be told of a batch's envs before any is made."""

from collections.abc import Sequence

from fastwrap._pipelines.envs import Envs
from fastwrap._pipelines.stages import EachEnv, Stage


def one_of_each(envs: Envs) -> list[int]:
    """The index of the first env for each way of making one."""
    if len(envs.kwargs) > 1:
        return list(range(envs.count))
    firsts: dict[int, int] = {}
    for index, source in enumerate(envs.sources):
        firsts.setdefault(id(source.target), index)
    return list(firsts.values())


def runs_no_user_code(envs: Envs, stages: Sequence[Stage]) -> bool:
    """Whether the envs, and all that wraps them, are Gymnasium's or ours."""
    parts = (
        part
        for stage in stages
        if isinstance(stage, EachEnv)
        for part in (stage.wrap, *filter(callable, stage.options.values()))
    )
    packages = {str(getattr(part, "__module__", "")).partition(".")[0] for part in parts}
    return packages <= {"fastwrap", "gymnasium"} and all(x.is_gymnasiums for x in envs.sources)
