"""Wrappers and batches for PettingZoo's games, with SuperSuit's names, signatures and bytes.

``from fastwrap import supersuit as ss`` takes the place of ``import supersuit as ss``. The real
package's wrappers can be mixed with these.
"""

import re
from typing import Any

from fastwrap._compat.supersuit.batches import concat_vec_envs_v1, pettingzoo_env_to_vec_env_v1
from fastwrap._compat.supersuit.functions import (
    agent_indicator_v0,
    black_death_v3,
    clip_reward_v0,
    color_reduction_v0,
    dtype_v0,
    frame_skip_v0,
    frame_stack_v1,
    max_observation_v0,
    normalize_obs_v0,
    pad_action_space_v0,
    pad_observations_v0,
    resize_v1,
)

__all__ = [
    "agent_indicator_v0",
    "black_death_v3",
    "clip_reward_v0",
    "color_reduction_v0",
    "concat_vec_envs_v1",
    "dtype_v0",
    "frame_skip_v0",
    "frame_stack_v1",
    "max_observation_v0",
    "normalize_obs_v0",
    "pad_action_space_v0",
    "pad_observations_v0",
    "pettingzoo_env_to_vec_env_v1",
    "resize_v1",
]


def __getattr__(name: str) -> Any:
    message = f"fastwrap.supersuit has no {name!r}"
    if not re.fullmatch(r"\w+_v\d+", name):
        raise AttributeError(message)
    # As in SuperSuit. ``from ... import name`` would hide the text of an AttributeError.
    raise ImportError(
        f"{message}. Take it from the real supersuit package, whose wrappers can be mixed with "
        f"these: {', '.join(__all__)}"
    )
