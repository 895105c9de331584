"""Telling where an Atari env's episodes and rewards are not the game's own."""

import re
import warnings
from contextlib import suppress
from typing import Any

import gymnasium as gym

from fastwrap._layers import is_from, layers
from fastwrap._simulators.envpool import atari_pool


def warn_if_not_games(env: Any) -> None:
    """Warn a reporter that sums ``env``'s rewards, if those sums are not an Atari game's scores."""
    reason = None
    with suppress(Exception):  # Many a hand-made batch has only stubs for asking its envs.
        reason = _why_not_games(env)
    if reason:
        warnings.warn(f"these scores may not be the game's own: {reason}", stacklevel=3)


def _why_not_games(env: Any) -> str | None:
    *outer, base = layers(env)
    if pool := atari_pool(env):
        if pool["episodic_life"] or pool["reward_clip"]:
            return 'this EnvPool clips rewards or ends lives. make("envpool:...") logs whole games'
        chain = ""
    elif is_from(base, "ale_py") and isinstance(base, gym.vector.VectorEnv):
        return (
            "ALE's vector env does not say whether it clips rewards, as it does by default. They "
            "are right if it was made with reward_clipping=False and episodic_life=False"
        )
    elif _ask(env, "has_wrapper_attr", "ale"):
        chain = _ask(env, "__str__")  # Every library's batch can pass this on from its workers.
    else:
        return None
    names = {*re.findall(r"\w+", chain), *(type(layer).__name__ for layer in outer)}
    if found := sorted(names & {"ClipReward", "ClipRewardEnv", "EpisodicLifeEnv"}):
        return f"rewards are summed outside {' and '.join(found)}. Put a Monitor inside"
    if "AtariPreprocessing" in names and _ask(env, "get_wrapper_attr", "terminal_on_life_loss"):
        return (
            "with terminal_on_life_loss each lost life restarts the game, and scores are for one "
            'life. With fastwrap.vector.make(..., pipeline="cleanrl_atari") the game goes on'
        )
    return None


def _ask(env: Any, method: str, *args: Any) -> Any:
    """What a method of the first of the separate envs gives. None if they cannot be asked."""
    if isinstance(env, gym.Env) and not isinstance(env, gym.vector.VectorEnv):
        return getattr(env, method)(*args)
    *_, base = layers(env)
    if isinstance(base, gym.vector.VectorEnv):
        return base.call(method, *args)[0] if hasattr(base, "call") else None
    if hasattr(base, "has_attr") and hasattr(base, "env_method") and base.has_attr("ale"):
        return base.env_method(method, *args, indices=[0])[0]
    return None
