"""How a normaliser's statistics and its observation space follow from the env's."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from fastwrap._spaces import float_box, is_image, shape_of
from fastwrap._transforms.moments import RunningMeanStd
from fastwrap._types import Space


def new_statistics(space: Space, keys: Sequence[str] | None) -> Any:
    """A RunningMeanStd for a Box. For a Dict, one for each of ``keys``, by default all."""
    if not isinstance(space, spaces.Dict):
        if keys is not None:
            raise ValueError(f"norm_obs_keys needs a Dict space; got {space}")
        return RunningMeanStd(shape=_box_shape(space, "observations"))
    return {
        key: RunningMeanStd(shape=_box_shape(space.spaces.get(key), f"observations[{key!r}]"))
        for key in (space.spaces if keys is None else keys)
    }


def scaled_space(space: Space, obs_rms: Any, clip: float | None, keep_integer: bool) -> Space:
    """The space of what is scaled by ``obs_rms``."""
    if isinstance(space, spaces.Dict):
        parts = [
            (key, scaled_space(part, None, clip, keep_integer) if key in obs_rms else part)
            for key, part in space.spaces.items()
        ]
        return spaces.Dict(parts)
    # A float Box keeps its bounds, wrong as they are, or SB3 would refuse its saved models.
    if np.dtype(space.dtype).kind == "f" or (keep_integer and not is_image(space)):
        return space
    return float_box(shape_of(space), np.inf if clip is None else clip)


def _box_shape(space: Space | None, what: str) -> tuple[int, ...]:
    if not isinstance(space, spaces.Box):
        raise ValueError(
            f"only a Box can be normalised, but {what} are {space or 'absent'}. Pass "
            "norm_obs=False, or name the Box entries of a Dict in norm_obs_keys"
        )
    return space.shape


def check_fit(obs_rms: Any, space: Space) -> None:
    """Raise ValueError unless ``obs_rms`` can be the statistics of ``space``."""
    if obs_rms is None:
        return
    if isinstance(obs_rms, dict) != isinstance(space, spaces.Dict):
        kind = f"the keys {list(obs_rms)}" if isinstance(obs_rms, dict) else "one array"
        raise ValueError(f"the statistics are for {kind}, but the env's observations are {space}")
    for what, rms, part in _pairs(obs_rms, space):
        if np.shape(rms.mean) != _box_shape(part, what):
            raise ValueError(
                f"the statistics have shape {np.shape(rms.mean)}, but the env's {what} have "
                f"shape {_box_shape(part, what)}"
            )


def _pairs(obs_rms: Any, space: Space) -> Iterator[tuple[str, RunningMeanStd, Space | None]]:
    if isinstance(space, spaces.Dict):
        for key, rms in obs_rms.items():
            yield f"observations[{key!r}]", rms, space.spaces.get(key)
    else:
        yield "observations", obs_rms, space
