"""Deciding when the compiled Atari step may stand in for a chain of wrappers."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker

from fastwrap import _core
from fastwrap._types import Env, Info
from fastwrap._wrappers.base import FrameHook


def find_emulator(env: Any) -> _core.Emulator | None:
    """An Emulator that plays exactly as stepping ``env`` would, or None if none can.

    Each wrapper on the way must offer a FrameHook, or be one of Gymnasium's checkers.
    """
    hooks: list[FrameHook] = []
    while isinstance(env, gym.Wrapper) and "step" not in vars(env):
        if type(env) not in (OrderEnforcing, PassiveEnvChecker):
            offer = vars(type(env)).get("_frame_hook")
            if offer is None or (hook := offer(env)) is None:
                return None
            hooks.append(hook)
        env = env.env
    is_plain_ale = (
        (type(env).__module__, type(env).__name__) == ("ale_py.env", "AtariEnv")
        and "step" not in vars(env)
        and (env._frameskip, env._obs_type) == (1, "rgb")
        and not (env.continuous or env.sound_obs)
    )
    if not is_plain_ale:
        return None
    actions = [action.value for action in env._action_set]
    choosers = [hook.choose for hook in hooks if hook.choose]
    recorders = [hook.record for hook in reversed(hooks) if hook.record]
    return _core.Emulator(env.ale, actions, choosers, recorders)


def reset_with_noops(
    env: Env, draw_count: Callable[[], int], noop: int, kwargs: dict[str, Any]
) -> tuple[Any, Info, Info | None]:
    """Reset, then take ``draw_count()`` no-ops, resetting again whenever the game ends.

    Returns the last observation, the last reset's info, and that of the last step after it.
    """
    observation, reset_info = env.reset(**kwargs)
    count, emulator = draw_count(), find_emulator(env)
    step_info = None
    while count > 0:
        if emulator is not None and count > 1:  # Nobody will see these frames.
            played, _, terminated, truncated, step_info = emulator.play(noop, count - 1)
        else:
            played, (observation, _, terminated, truncated, step_info) = 1, env.step(noop)
        count -= played
        if terminated or truncated:
            (observation, reset_info), step_info = env.reset(**kwargs), None
    return observation, reset_info, step_info


class FusedStep:
    """A wrapper's hold on the compiled step. It is checked anew at each reset."""

    def __init__(self, size: tuple[int, int], *, gray_first: bool, channel_axis: bool) -> None:
        self._settings = size, gray_first, channel_axis
        self.emulator: _core.Emulator | None = None
        self._ale = None

    def begin(self, env: Env) -> bool:
        """Call after a reset. Says whether the episode can be played through ``emulator``."""
        self.emulator = find_emulator(env)
        if self.emulator is None:
            return False
        ale = env.get_wrapper_attr("ale")
        if ale is not self._ale:
            self._ale, self.screens = ale, _core.Screens(ale, *self._settings)
        self.screens.restart()
        return True

    def __getstate__(self) -> dict[str, Any]:
        return {"_settings": self._settings, "emulator": None, "_ale": None}


def action_meanings(env: Env) -> list[str]:
    meanings = getattr(env.unwrapped, "get_action_meanings", None)
    if meanings is None:
        raise TypeError(f"expected an Atari env, with get_action_meanings(); got {env.unwrapped}")
    return list(meanings())


def check_action(env: Env, index: int, meaning: str) -> None:
    meanings = action_meanings(env)
    if meanings[index : index + 1] != [meaning]:
        raise ValueError(
            f"action {index} must be {meaning}, but this env has {meanings}. Switch that stage "
            "off (noop_max=0, fire_reset=False), or make the env with full_action_space=True"
        )
