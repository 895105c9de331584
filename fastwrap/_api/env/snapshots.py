"""The wrapper that readies a hand-built chain for snapshots."""

from typing import Any

from fastwrap._api.env.base import FrameHook, Wrapper
from fastwrap._simulators import record_for_snapshots
from fastwrap._utils.saving import Saving
from fastwrap._utils.traits import Trait
from fastwrap._utils.types import Env, Reset, Step


class RecordForSnapshots(Wrapper):
    """Turns on whatever recording the env's simulator needs for ``fastwrap.snapshot``.

    That is the episode under way, for Atari, LunarLander, CarRacing and ViZDoom. It works anywhere
    in a chain, and changes no result. Put it outermost on a single env, and ``fastwrap.restore``
    returns the latest observation.

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap, before its first reset.
    """

    _traits = Trait.BLIND
    _saving = Saving(keys={"latest": "_latest"})

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._latest: Any = None
        record_for_snapshots(env)

    def reset(self, **kwargs: Any) -> Reset:
        result = self.env.reset(**kwargs)
        self._latest = result[0]
        return result

    def step(self, action: Any) -> Step:
        result = self.env.step(action)
        self._latest = result[0]
        return result

    def _frame_hook(self) -> FrameHook:
        return FrameHook()
