"""The Arcade Learning Environment.

Its env's private attributes may change with any release. Where one is missing, the answer is None,
and the wrappers step the env as they would any other.
"""

import importlib.util
import re
import sys
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from gymnasium.vector import VectorEnv
from numpy.lib import NumpyVersion

from fastwrap._simulators import ale_loading
from fastwrap._simulators.ale_journal import ATARI_ENV, RecordingALE
from fastwrap._simulators.source import Needs, Source
from fastwrap._utils.checks import require
from fastwrap._utils.saving import Saving
from fastwrap._utils.traits import Trait
from fastwrap._utils.types import Array, Env, Info, Mask

# What the fused step calls on the emulator, and the info that it builds.
_METHODS = (
    "act",
    "game_over",
    "game_truncated",
    "getEpisodeFrameNumber",
    "getFrameNumber",
    "getScreen",
    "getScreenDims",
    "lives",
)
_INFO_KEYS = ["lives", "episode_frame_number", "frame_number"]


class Atari(Source):
    name, package = "atari", "ale_py"
    may_have_any_id = True
    needs = Needs(3e-4)
    saving: ClassVar[dict[str, Saving]] = {
        "ale_py.env:AtariEnv": ATARI_ENV,
        "ale_py.vector_env:AtariVectorEnv": Saving(refusal="it does not show its games' states"),
    }

    @classmethod
    def find(cls, module: str, name: str) -> None:
        # Its oldest ids, such as Pong-v4, look like anyone's.
        if re.fullmatch(r"ALE/.*|.*NoFrameskip-v\d+", name) or importlib.util.find_spec("ale_py"):
            require("ale_py", "atari")

    @classmethod
    def traits_of(cls, env: Any) -> Trait:
        return Trait.OPAQUE.when(isinstance(env, VectorEnv))

    @staticmethod
    def record(env: Any) -> None:
        if type(env.ale) is not RecordingALE:
            env.ale = RecordingALE(env.ale)

    def make_for_seed(self, seed: int, kwargs: Mapping[str, Any]) -> Env:
        """``make``, but quicker to reach its first observation if that reset has this seed."""
        return ale_loading.make_for_seed(lambda x: Atari(x).make(**kwargs), self.target, seed)

    def usual_recipe(self, env_kwargs: Mapping[str, Any]) -> str:
        return "standard" if env_kwargs.get("obs_type") == "ram" else "atari"


class LostLives:
    """Tells which games of ALE's next-step vector env go on, although it reports them ended.

    They do after a lost life under ``life_loss_info``, and restart under ``episodic_life``. It
    shows neither setting, so the first lost life is left to it, and the next step tells which.
    """

    def __init__(self) -> None:
        self._goes_on: bool | None = None
        self.forget()

    def forget(self) -> None:
        """Every env has been reset."""
        self._lives: Any = 0
        #: An env that has just lost a life, and its frame number then.
        self._watched: tuple[int, int] | None = None

    def going_on(self, terminated: Mask, truncated: Mask, infos: Info) -> Mask:
        lives, frames = infos["lives"], infos["episode_frame_number"]
        if self._watched is not None:
            row, frame = self._watched
            self._goes_on, self._watched = bool(frames[row] > frame), None
        lost: Mask = terminated & ~truncated & (lives > 0) & (lives < self._lives)
        self._lives = lives.copy()
        if self._goes_on is None and lost.any():
            self._watched = int(lost.argmax()), int(frames[lost.argmax()])
        return lost & (self._goes_on is not False)


def takes_reset_mask() -> bool:
    """Before 0.12.1, one makes its vector env raise or hang."""
    return bool(NumpyVersion(sys.modules["ale_py"].__version__) >= "0.12.1")


def plain_actions(game: Any) -> list[int] | None:
    """The emulator's code for each action, if a step of ``game`` is just one RGB frame of ALE."""
    if (type(game).__module__, type(game).__name__) != ("ale_py.env", "AtariEnv"):
        return None
    try:
        is_plain = (
            (game._frameskip, game._obs_type) == (1, "rgb")
            and not (game.continuous or game.sound_obs)
            and all(hasattr(game.ale, name) for name in _METHODS)
            and list(game._get_info()) == _INFO_KEYS
        )
        return [action.value for action in game._action_set] if is_plain else None
    except AttributeError:
        return None


def own_frame_skip(env: Env) -> Any:
    """The ``frameskip`` of the game under ``env``, or None if it has none."""
    game = env.unwrapped
    made_with = getattr(game.spec, "kwargs", {})
    return getattr(game, "_frameskip", made_with.get("frameskip"))


def stop_skipping(env: Env) -> None:
    """Have the game under ``env`` play one frame a step, as if made with ``frameskip=1``."""
    game: Any = env.unwrapped
    if hasattr(game, "_frameskip") and hasattr(game, "ale"):
        game._frameskip = 1


def gray_screen(screen: Array) -> Array:
    """ALE's gray screen for this one in RGB. Anything else is returned as it is."""
    if np.ndim(screen) != 3 or np.asarray(screen).dtype != np.uint8:
        return screen
    gray: Array = np.floor(screen @ np.array([0.2989, 0.587, 0.114]) + 0.5).astype(np.uint8)
    return gray


def own_stickiness(env: Env) -> float:
    """The probability with which the emulator under ``env`` repeats an action, or 0."""
    read = getattr(getattr(env.unwrapped, "ale", None), "getFloat", None)
    return 0.0 if read is None else float(read("repeat_action_probability"))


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
