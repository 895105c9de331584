"""What SB3's replay buffers build under ``patch(replay=True)``.

The algorithm still chooses SB3's class and its arguments, ``gamma`` among them. So a saved model
names only SB3's class, and loads without fastwrap.
"""

import copyreg
import inspect
from collections.abc import Callable
from typing import Any

from stable_baselines3.common import buffers as theirs

from fastwrap import replay
from fastwrap._compat.patch.redirect import Chooser

_SIGNATURE = inspect.signature(theirs.ReplayBuffer.__init__)

_NOT_ASKED = "replay buffers are replaced only under --replay or patch(replay=True)"
_OVERWRITES = (
    "with optimize_memory_usage it loses each episode's last observation, and fastwrap's would "
    "not. Turn that option off"
)
_ONE_STEP = "fastwrap's gives no discounts when n_steps is 1"


class NStepReplayBuffer(replay.ReplayBuffer):
    """Has the defaults of SB3's class, and passes ``isinstance`` for it."""

    _sb3_class = ("common.buffers", "NStepReplayBuffer")

    def __init__(self, *args: Any, n_steps: int = 3, gamma: float = 0.99, **kwargs: Any) -> None:
        super().__init__(*args, n_steps=n_steps, gamma=gamma, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """A file names the public class, as it has to open in later versions and without SB3."""
        return copyreg._reconstructor, (replay.ReplayBuffer, object, None), self.__getstate__()  # type: ignore[attr-defined]


def choosers(is_asked_for: Callable[[], bool]) -> dict[type, Chooser]:
    """Ours are built while ``is_asked_for()``, wherever they give the very same samples."""

    def where_exact(ours: type) -> Chooser:
        return lambda given: (_difference(given) or ours) if is_asked_for() else _NOT_ASKED

    every = replay.ReplayBuffer, replay.DictReplayBuffer, NStepReplayBuffer
    return {
        getattr(theirs, ours.__name__): where_exact(ours)
        for ours in every
        if hasattr(theirs, ours.__name__)  # SB3 2.6 has no n-step buffer.
    }


def _difference(given: dict[str, Any]) -> str | None:
    """Why our buffer's samples would not be SB3's, if they would not."""
    if "args" in given:  # The n-step buffer passes these on to its base.
        given = given | _SIGNATURE.bind(None, *given["args"], **given["kwargs"]).arguments
    if given.get("optimize_memory_usage"):
        return _OVERWRITES
    return _ONE_STEP if given.get("n_steps") == 1 else None
