"""ViZDoom, whose every env is a program of its own."""

import os
import zlib
from typing import Any, ClassVar

from fastwrap._simulators import journal
from fastwrap._simulators.source import Needs, Source
from fastwrap._utils.checks import require
from fastwrap._utils.saving import Saving
from fastwrap._utils.types import Env


def _summary(env: Any) -> list[float] | None:
    if not env.game.is_running():
        return None
    return [env.game.get_total_reward(), env.state and zlib.crc32(env.state.screen_buffer)]


class Doom(Source):
    name, package, screen_key = "doom", "vizdoom", "screen"
    needs = Needs(3e-4, starts_programs=True)
    # Its own save and load are not exact.
    saving: ClassVar[dict[str, Saving]] = {
        "vizdoom.gymnasium_wrapper.base_gymnasium_env:VizdoomEnv": journal.by_replay(
            ("game", "state"), _summary
        )
    }

    @staticmethod
    def record(env: Any) -> None:
        journal.record(env, has_skip=True)

    @classmethod
    def find(cls, module: str, name: str) -> None:
        if name.startswith("Vizdoom"):
            require("vizdoom.gymnasium_wrapper", "doom")

    def make(self, **kwargs: Any) -> Env:
        # Games that start together race to create this, and some abort.
        os.makedirs("_vizdoom", exist_ok=True)
        return super().make(**kwargs)
