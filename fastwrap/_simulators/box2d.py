"""Gymnasium's Box2D envs, whose worlds can be neither copied nor pickled."""

from typing import Any, ClassVar

from fastwrap._simulators import journal
from fastwrap._simulators.source import Source
from fastwrap._utils.saving import Saving

_PACKAGE = "gymnasium.envs.box2d"
_LANDER = ("world", "moon", "lander", "legs", "particles", "drawlist")
_CAR = ("world", "road", "car", "fd_tile", "contactListener_keepref")


def _motion(body: Any) -> list[float] | None:
    return body and [*body.position, *body.linearVelocity, body.angle]


class Box2D(Source):
    package = _PACKAGE
    saving: ClassVar[dict[str, Saving]] = {
        f"{_PACKAGE}.lunar_lander:LunarLander": journal.by_replay(
            _LANDER, lambda env: _motion(env.lander)
        ),
        f"{_PACKAGE}.car_racing:CarRacing": journal.by_replay(
            _CAR, lambda env: _motion(env.car and env.car.hull)
        ),
        f"{_PACKAGE}.bipedal_walker:BipedalWalker": Saving(
            refusal="its world carries hidden state from one episode into the next"
        ),
    }

    record = staticmethod(journal.record)

    @property
    def renders_for_free(self) -> bool:
        """With any ``render_mode``, LunarLander simulates the particles of its exhaust."""
        return "lunar_lander" not in str(self.target.entry_point)
