"""stable-retro, which allows one emulator in a process."""

import re
from typing import Any

from fastwrap._checks import require
from fastwrap._simulators.old_gym import as_gymnasium
from fastwrap._simulators.source import Needs, Source, check_known
from fastwrap._types import Env

_ID = re.compile(
    r".+-(Genesis|Snes|Nes|Atari2600|GameBoy|GbAdvance|GbColor|PCEngine|GameGear|Sms|32x|SCD"
    r"|Saturn|N64|NintendoDs|Dreamcast|Arcade)(-v\d+)?"
)


class Retro(Source):
    name, package = "retro", "stable_retro"
    needs = Needs(3e-4, own_process=True)

    @classmethod
    def find(cls, module: str, name: str) -> Source | None:
        if not _ID.fullmatch(name):
            return None
        check_known(name, name in require("stable_retro", "retro").data.list_games(), "Retro")
        return cls(name)

    def make(self, **kwargs: Any) -> Env:
        retro = require("stable_retro", "retro")
        return as_gymnasium(retro.make(self.target, **{"render_mode": "rgb_array", **kwargs}))
