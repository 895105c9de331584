"""Restoring an ALE by playing its game again.

A clone in mid-game lacks the screen and the last sticky action, and in some games more. One that
is taken just before a game's reset lacks nothing that the reset does not make anew.
"""

import zlib
from typing import Any

from fastwrap._simulators.journal import DIVERGED, UNRECORDED
from fastwrap._utils.saving import InexactError, Saving

#: The calls that change a game, besides ``act`` and ``reset_game``. Loading is left out, since
#: ale-py resets the game after it.
_CHANGES = ("setRAM", "setMode", "setDifficulty", "restoreState", "restoreSystemState")


class RecordingALE:
    """Stands in for an ALEInterface, also in the fused step, and notes the calls of one game."""

    def __init__(self, ale: Any) -> None:
        self._ale, self._act = ale, ale.act
        #: The state before the game's reset.
        self._start: Any = None
        self._actions = bytearray()
        #: Any other call, with how many actions came before it.
        self._calls: list[tuple[int, str, tuple[Any, ...], dict[str, Any]]] = []

    def act(self, action: Any, paddle_strength: float = 1.0) -> Any:
        reward = self._act(action, paddle_strength)
        code = action if type(action) is int else int(getattr(action, "value", action))
        if paddle_strength == 1.0:
            self._actions.append(code)
        else:
            self._calls.append((len(self._actions), "act", (code, float(paddle_strength)), {}))
        return reward

    def reset_game(self) -> None:
        self._start, self._actions, self._calls = self._clone(), bytearray(), []
        self._ale.reset_game()

    def __getattr__(self, name: str) -> Any:
        found = getattr(object.__getattribute__(self, "_ale"), name)

        def noted(*arguments: Any, **keywords: Any) -> Any:
            result = found(*arguments, **keywords)
            self._calls.append((len(self._actions), name, arguments, keywords))
            return result

        vars(self)[name] = noted if name in _CHANGES else found
        return vars(self)[name]

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._ale

    def __hash__(self) -> int:
        return hash(self._ale)

    def _clone(self) -> Any:
        return self._ale.cloneState(include_rng=True)

    def _play(self, actions: bytes) -> None:
        for action in actions:
            self.act(action)

    def _summary(self) -> list[int]:
        ale = self._ale
        return [ale.getEpisodeFrameNumber(), zlib.crc32(ale.getRAM()), zlib.crc32(ale.getScreen())]

    def _save(self) -> dict[str, Any]:
        if self._start is None:
            if self._ale.getEpisodeFrameNumber():
                raise InexactError(UNRECORDED)
            return {"start": self._clone()}
        return {
            "start": self._start,
            "actions": bytes(self._actions),
            "calls": self._calls,
            "summary": self._summary(),
        }

    def _load(self, state: dict[str, Any]) -> None:
        self._ale.restoreState(state["start"])
        self._start = None
        if "actions" not in state:
            return
        self.reset_game()
        actions, played = state["actions"], 0
        for count, name, arguments, keywords in state["calls"]:
            self._play(actions[played:count])
            getattr(self, name)(*arguments, **keywords)
            played = count
        self._play(actions[played:])
        if self._summary() != state["summary"]:
            raise InexactError(f"an Atari game was not restored: {DIVERGED}")

    def _check(self, state: dict[str, Any]) -> None:
        for _, name, *_ in state.get("calls", ()):
            if name not in ("act", *_CHANGES):
                raise InexactError(f"it is damaged: no game records a call of {name}")

    _saving = Saving(only=(), save=_save, check=_check, load=_load, may_fail=True)


def _check_is_recorded(game: Any, _state: Any = None) -> None:
    if type(game.ale) is not RecordingALE:
        raise InexactError(UNRECORDED)
    if getattr(game, "sound_obs", False):
        raise InexactError("with sound_obs it cannot be saved, as ALE's state leaves out the sound")


#: ``load_game`` is where ``ale_loading`` stands in.
ATARI_ENV = Saving(unsaved=("load_game",), save=_check_is_recorded, check=_check_is_recorded)
