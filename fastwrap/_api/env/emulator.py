"""Deciding when the compiled Atari step may stand in for a chain of wrappers."""

from collections.abc import Callable
from typing import Any

from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker

from fastwrap import _core
from fastwrap._api.env.base import FrameHook
from fastwrap._simulators.ale import plain_actions
from fastwrap._utils.layers import layers
from fastwrap._utils.saving import Saving
from fastwrap._utils.types import Env, Info


def find_emulator(env: Env) -> _core.Emulator | None:
    """An Emulator that plays exactly as stepping ``env`` would, or None if none can.

    Each wrapper on the way must offer a FrameHook, or be one of Gymnasium's checkers.
    """
    *wrappers, game = layers(env, "env")
    actions = None if "step" in vars(game) else plain_actions(game)
    if actions is None:
        return None
    hooks = [hook for hook in map(frame_hook_of, wrappers) if hook is not None]
    if len(hooks) < len(wrappers):
        return None
    choosers = [hook.choose for hook in hooks if hook.choose]
    recorders = [hook.record for hook in reversed(hooks) if hook.record]
    return _core.Emulator(game.ale, actions, choosers, recorders)


def frame_hook_of(wrapper: Any) -> FrameHook | None:
    if "step" in vars(wrapper):
        return None
    if type(wrapper) in (OrderEnforcing, PassiveEnvChecker):
        return FrameHook()
    offer = vars(type(wrapper)).get("_frame_hook")
    return None if offer is None else offer(wrapper)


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

    def __init__(self, *, ale_gray: bool = False) -> None:
        self._ale_gray = ale_gray
        self.emulator: _core.Emulator | None = None
        self._ale = None

    def begin(self, env: Env) -> bool:
        """Call after a reset. Says whether the episode can be played through ``emulator``."""
        self.emulator = find_emulator(env)
        if self.emulator is None:
            return False
        ale = env.get_wrapper_attr("ale")
        if ale is not self._ale:
            self._ale, self.screens = ale, _core.Screens(ale, self._ale_gray)
        self.screens.restart()
        return True

    def resume(self, env: Env) -> None:
        """Call after a restore. A step pools only frames that it plays, and the one on screen."""
        self.emulator = None
        if vars(self).pop("_was_playing"):
            self.begin(env)

    _saving = Saving(
        only=(),
        save=lambda self: self.emulator is not None,
        load=lambda self, was_playing: setattr(self, "_was_playing", was_playing),
    )

    def __getstate__(self) -> dict[str, Any]:
        return {"_ale_gray": self._ale_gray, "emulator": None, "_ale": None}


def resume_fused(wrapper: Any) -> None:
    """After a restore, for a wrapper that keeps a FusedStep as ``_fused``."""
    wrapper._fused.resume(wrapper.env)
