"""ViZDoom, whose every env is a program of its own."""

import os
from typing import Any

from fastwrap._checks import require
from fastwrap._simulators.source import Needs, Source
from fastwrap._types import Env


class Doom(Source):
    name, package, screen_key = "doom", "vizdoom", "screen"
    needs = Needs(3e-4, starts_programs=True)

    @classmethod
    def find(cls, module: str, name: str) -> None:
        if name.startswith("Vizdoom"):
            require("vizdoom.gymnasium_wrapper", "doom")

    def make(self, **kwargs: Any) -> Env:
        # Games that start together race to create this, and some abort.
        os.makedirs("_vizdoom", exist_ok=True)
        return super().make(**kwargs)
