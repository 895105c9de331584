"""Which entries of an observation are normalised, and the statistics and spaces that follow."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces

from fastwrap._transforms.moments import RunningMeanStd
from fastwrap._utils.keys import Entries, Keys, Path, as_key, as_path, subscripts
from fastwrap._utils.spaces import float_box, is_image, is_vector, shape_of
from fastwrap._utils.types import Space

#: Whether the entry at a path, which has a space, is normalised when no keys are given.
Rule: TypeAlias = Callable[[Path, Space], bool]


def entries_to_normalize(space: Space, keys: Keys, option: str, *rules: Rule) -> list[Path]:
    """The paths that ``keys`` name, or else those that pass the first rule that any entry passes.

    ``option`` is what the user called the keys. A space that is no Dict has the empty path.
    """
    entries = Entries(space, keys, option=option)
    if not isinstance(space, spaces.Dict):
        return [()]
    if keys is not None:
        return entries.paths
    pairs = list(zip(entries.paths, entries.leaves, strict=True))
    passed = ([path for path, leaf in pairs if rule(path, leaf)] for rule in rules)
    return next(filter(None, passed), [])


def every_entry(_path: Path, _leaf: Space) -> bool:
    """SB3's rule."""
    return True


def every_vector(path: Path, leaf: Space) -> bool:
    """The rule of the wrappers that have Gymnasium's names. A mask of actions stays 0 and 1."""
    return is_vector(leaf) and path[-1] not in ("action_mask", "action_masks")


def new_statistics(space: Space, paths: list[Path], option: str) -> Any:
    """A RunningMeanStd for a Box. For a Dict, one for each of ``paths``, by its name or path."""
    if not isinstance(space, spaces.Dict):
        return RunningMeanStd(shape=_box_shape(space, (), option))
    return {as_key(path): RunningMeanStd(shape=_box_shape(space, path, option)) for path in paths}


def map_scaled(space: Space, obs_rms: Any, change: Callable[[Space], Space]) -> Space:
    """``space``, with ``change`` made to what ``obs_rms`` scales."""
    entries = Entries(space, list(obs_rms) if isinstance(obs_rms, dict) else None)
    return entries.space_with(entries.plan(change))


def scaled_space(space: Space, obs_rms: Any, clip: float | None, keep_integer: bool) -> Space:
    """The space of a VecNormalize."""

    def scaled(leaf: Space) -> Space:
        # A float Box keeps its bounds, wrong as they are, or SB3 would refuse its saved models.
        if np.dtype(leaf.dtype).kind == "f" or (keep_integer and not is_image(leaf)):
            return leaf
        return float_box(shape_of(leaf), np.inf if clip is None else clip)

    return map_scaled(space, obs_rms, scaled)


def check_fit(obs_rms: Any, space: Space) -> None:
    """Raise ValueError unless ``obs_rms`` can be the statistics of ``space``."""
    if obs_rms is None:
        return
    if (by_key := isinstance(obs_rms, dict)) != isinstance(space, spaces.Dict):
        kind = f"the keys {list(obs_rms)}" if by_key else "one array"
        raise ValueError(f"the statistics are for {kind}, but the env's observations are {space}")
    each = {as_path(key, space): rms for key, rms in obs_rms.items()} if by_key else {(): obs_rms}
    for path, rms in each.items():
        if np.shape(rms.mean) != (shape := _box_shape(space, path, "norm_obs_keys")):
            raise ValueError(
                f"the statistics have shape {np.shape(rms.mean)}, but the env's "
                f"observations{subscripts(path)} have shape {shape}"
            )


def _box_shape(space: Any, path: tuple[Any, ...], option: str) -> tuple[int, ...]:
    for name in path:
        space = space.spaces.get(name) if isinstance(space, spaces.Dict) else None
    if not isinstance(space, spaces.Box):
        raise ValueError(
            f"only a Box can be normalised, but observations{subscripts(path)} are "
            f"{space or 'absent'}. Name the Box entries of a Dict in {option}, or do not normalise "
            "(norm_obs=False)"
        )
    return space.shape
