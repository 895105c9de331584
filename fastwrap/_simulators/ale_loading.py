"""Making an Atari env whose ROM is loaded once.

ale-py loads it in the constructor, under a random seed, and again in each seeded reset. A load
takes as long as hundreds of steps. So the constructor is given the seed that the first reset will
bring, and that reset leaves out its load if nothing that a load depends on has changed.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

from gymnasium.envs.registration import EnvSpec, load_env_creator

from fastwrap._utils.types import Env

_ENTRY_POINT = "ale_py.env:AtariEnv"
# The emulator's settings, which it reads only in a load.
_SETTINGS = (
    "clipvol", "color_averaging", "cpu", "display_screen", "fragsize", "frame_skip", "freq",
    "max_num_frames", "max_num_frames_per_episode", "palette", "random_seed", "record_screen_dir",
    "record_sound_filename", "repeat_action_probability", "restricted_action_set", "reward_max",
    "reward_min", "rom_file", "run_length_encoding", "send_rgb", "sound", "sound_obs", "tiafreq",
    "truncate_on_loss_of_life", "volume",
)  # fmt: skip


def make_for_seed(make: Callable[[EnvSpec], Env], spec: EnvSpec, seed: int) -> Env:
    """``make(spec)``, for an env whose first reset is expected to have this seed."""
    creator = load_env_creator(spec.entry_point) if spec.entry_point == _ENTRY_POINT else None
    if not all(hasattr(creator, name) for name in ("seed_game", "load_game")):
        return make(spec)
    env = make(dataclasses.replace(spec, entry_point=_SeededCreator(creator, seed)))
    game: Any = env.unwrapped
    game.spec.entry_point = spec.entry_point
    game.load_game = _FirstLoad(game)
    return env


class _SeededCreator:
    def __init__(self, cls: Any, seed: int) -> None:
        self._cls, self._seed, self.metadata = cls, seed, cls.metadata

    def __call__(self, **kwargs: Any) -> Any:
        game = self._cls.__new__(self._cls)
        game.seed_game = lambda: self._cls.seed_game(game, self._seed)
        game.__init__(**kwargs)
        del game.seed_game
        return game


class _FirstLoad:
    """Stands in for one env's ``load_game``, until that is first called."""

    def __init__(self, game: Any) -> None:
        self._game, self._loaded = game, _circumstances(game)

    def __call__(self) -> None:
        game = self._game
        del game.load_game
        if _circumstances(game) != self._loaded:
            game.load_game()


def _circumstances(game: Any) -> list[Any]:
    """All that a load reads, and the state that it would replace."""
    ale = game.ale
    own = (getattr(game, name, None) for name in ("_game", "_game_mode", "_game_difficulty"))
    return [ale, *own, ale.cloneState(include_rng=True), *map(ale.getString, _SETTINGS)]
