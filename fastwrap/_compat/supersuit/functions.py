"""SuperSuit's wrapping functions. Each returns an env of the kind that it was given."""

import re
import warnings
from functools import partial
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
from pettingzoo.utils.conversions import aec_to_parallel, parallel_to_aec

from fastwrap._api.pettingzoo import aec, maps, memories, parallel, single
from fastwrap._api.pettingzoo.agents import AnyAgent
from fastwrap._simulators.games.parallel import takes_turns
from fastwrap._transforms.frames import FrameMap, side
from fastwrap._utils.checks import number, one_of, whole_number
from fastwrap._utils.types import Space


def color_reduction_v0(env: Any, mode: str = "full") -> Any:
    """Turn images of shape (H, W, 3) into (H, W).

    Parameters
    ----------
    env
        A parallel, AEC or Gymnasium env.
    mode : "full", "R", "G" or "B"
        A gray of all three channels, as uint8, or one of them.
    """
    return _map(env, maps.reduce_colour, one_of("mode", mode, "full", *maps.COLOURS))


def resize_v1(env: Any, x_size: int, y_size: int, linear_interp: bool = True) -> Any:
    """Resize images of shape (H, W) or (H, W, C).

    Parameters
    ----------
    env
        A parallel, AEC or Gymnasium env.
    x_size, y_size : int
        The width and the height.
    linear_interp : bool
        True blends four pixels, and False takes the nearest.
    """
    linear = one_of("linear_interp", linear_interp, True, False)
    return _map(env, maps.resize, side("y_size", y_size), side("x_size", x_size), linear)


def dtype_v0(env: Any, dtype: Any) -> Any:
    """Cast observations.

    Parameters
    ----------
    env
        A parallel, AEC or Gymnasium env.
    dtype : dtype
        Their new type.
    """
    return _map(env, maps.cast, np.dtype(dtype))


def normalize_obs_v0(env: Any, env_min: float = 0.0, env_max: float = 1.0) -> Any:
    """Scale float observations from the bounds of their space to others.

    Parameters
    ----------
    env
        A parallel, AEC or Gymnasium env.
    env_min, env_max : float
        The new bounds.
    """
    if not number("env_min", env_min) < number("env_max", env_max):
        raise ValueError(f"env_min must be below env_max; got {env_min} and {env_max}")
    return _map(env, maps.rescale, float(env_min), float(env_max))


def frame_stack_v1(env: Any, stack_size: int = 4, stack_dim: int = -1) -> Any:
    """Join each agent's last observations, oldest first, with zeros before an episode's first.

    Discrete observations become the digits of one number.

    Parameters
    ----------
    env
        A parallel, AEC or Gymnasium env.
    stack_size : int
        How many.
    stack_dim : -1 or 0
        The axis to join them on. An image of shape (H, W) gains it.
    """
    depth, axis = whole_number("stack_size", stack_size), one_of("stack_dim", stack_dim, -1, 0)
    return _shells(env).Remember(env, AnyAgent(memories.stack, depth, axis))


def max_observation_v0(env: Any, memory: int) -> Any:
    """Give each agent the elementwise maximum of its last observations, against flicker.

    Parameters
    ----------
    env
        A parallel, AEC or Gymnasium env.
    memory : int
        How many.
    """
    return _shells(env).Remember(env, AnyAgent(memories.Maximum, whole_number("memory", memory)))


def frame_skip_v0(env: Any, num_frames: int | tuple[int, int], default_action: Any = None) -> Any:
    """Repeat each action, and sum each agent's rewards.

    Parameters
    ----------
    env
        A parallel, AEC or Gymnasium env.
    num_frames : int or (int, int)
        How often. A pair, which an AEC env cannot take, is the range to draw that from.
    default_action
        In a parallel env, the action of an agent that joins during a skip.
    """
    low, high = num_frames if isinstance(num_frames, tuple) else (num_frames, num_frames)
    bounds = whole_number("num_frames", low), whole_number("num_frames", high, low)
    shells = _shells(env)
    if shells is parallel:
        return parallel.FrameSkip(env, bounds, default_action)
    if default_action is not None or (shells is aec and low != high):
        name = "a range of num_frames" if default_action is None else "default_action"
        raise TypeError(f"{name} is for parallel envs; got {env}")
    return aec.FrameSkip(env, low) if shells is aec else single.FrameSkip(env, bounds)


def clip_reward_v0(env: Any, lower_bound: float = -1, upper_bound: float = 1) -> Any:
    """Clamp rewards.

    Parameters
    ----------
    env
        A parallel, AEC or Gymnasium env.
    lower_bound, upper_bound : float
        The bounds.
    """
    if number("lower_bound", lower_bound) > number("upper_bound", upper_bound):
        raise ValueError(f"lower_bound is above upper_bound: {lower_bound} > {upper_bound}")
    return _shells(env).ClipReward(env, lower_bound, upper_bound)


def agent_indicator_v0(env: Any, type_only: bool = False) -> Any:
    """Add to each observation which agent it is for, so that one policy can play them all.

    A vector gains a one-hot entry for each agent, and an image a plane. The mark is the space's
    highest bound, or 1 if it has none. A Dict gains the entry "agent_indicator".

    Parameters
    ----------
    env
        A parallel or AEC env with ``possible_agents``. They must have the same observation space.
    type_only : bool
        True tells only the types apart, of agents whose names are like "archer_0".
    """
    agents = _possible_agents(env)
    first, *others = map(env.observation_space, agents)
    if other := [space for space in others if repr(space) != repr(first)]:
        raise ValueError(
            f"the agents must observe the same space; got {first} and {other[0]}. Pad them first, "
            "with pad_observations_v0, or pad=True in make"
        )
    labels = {agent: _type_of(agent) if type_only else agent for agent in agents}
    places = {label: place for place, label in enumerate(dict.fromkeys(labels.values()))}
    if type_only and len(places) == 1:
        warnings.warn("the agents are all of one type, so the indicator says nothing", stacklevel=2)
    indices = {agent: places[label] for agent, label in labels.items()}
    return _shells(env).MapObservations(env, partial(_indicate, indices, len(places)))


def black_death_v3(env: Any) -> Any:
    """Keep every agent until the game ends. One that has left gets zeros, and no reward.

    Parameters
    ----------
    env
        A parallel env, or an AEC env that can be made one.
    """
    if _shells(env) is single:
        raise TypeError(f"expected a PettingZoo env; got {env}")
    if takes_turns(env):
        return parallel_to_aec(parallel.BlackDeath(aec_to_parallel(env)))
    return parallel.BlackDeath(env)


def pad_observations_v0(env: Any) -> Any:
    """Give all agents one observation space, by trailing zeros.

    Parameters
    ----------
    env
        A parallel or AEC env with ``possible_agents``.
    """
    padded = maps.widest([env.observation_space(agent) for agent in _possible_agents(env)])
    return _map(env, maps.pad, padded)


def pad_action_space_v0(env: Any) -> Any:
    """Give all agents one action space.

    The entries that an agent lacks are dropped, and a choice that it lacks counts as its first.

    Parameters
    ----------
    env
        A parallel or AEC env with ``possible_agents``.
    """
    padded = maps.widest([env.action_space(agent) for agent in _possible_agents(env)])
    return _shells(env).MapActions(env, AnyAgent(maps.unpad, padded))


def padded_where_unlike(env: Any) -> Any:
    """For ``make``, which also keeps each agent's actions within its own bounds."""
    observed, acted = (
        list(map(space_of, env.possible_agents))
        for space_of in (env.observation_space, env.action_space)
    )
    if observed.count(observed[0]) < len(observed):
        env = pad_observations_v0(env)
    if acted.count(acted[0]) < len(acted):
        env = _shells(env).MapActions(env, AnyAgent(maps.unpad_within_bounds, maps.widest(acted)))
    return env


def _shells(env: Any) -> ModuleType:
    if isinstance(env, gym.Env):
        return single
    if not callable(getattr(env, "observation_space", None)):
        raise TypeError(
            f"expected a PettingZoo env or a Gymnasium env; got {type(env).__name__}. Wrap a game "
            "before it is made a batch"
        )
    return aec if takes_turns(env) else parallel


def _map(env: Any, plan: Any, *arguments: Any) -> Any:
    return _shells(env).MapObservations(env, AnyAgent(plan, *arguments))


def _possible_agents(env: Any) -> list[Any]:
    if _shells(env) is single or not hasattr(env, "possible_agents"):
        raise TypeError(f"expected a PettingZoo env with possible_agents; got {env}")
    return list(env.possible_agents)


def _type_of(agent: Any) -> str:
    if not (isinstance(agent, str) and (match := re.match("([a-z]+)_[0-9]", agent))):
        raise ValueError(f"type_only needs names such as 'archer_0'; got {agent!r}")
    return match[1]


def _indicate(indices: dict[Any, int], count: int, agent: Any, space: Space) -> FrameMap:
    return maps.indicate(space, indices[agent], count)
