"""Playing a pipeline of any API, and noting its results so that they can be compared."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from fastwrap._api.vector.base import autoreset_mode_of
from fastwrap._checkpoint.snapshots.capture import fingerprints


class Note(NamedTuple):
    digest: bytes
    #: The value, if it is short.
    text: str


#: The results of one step, by their place in it.
Notes = dict[str, Note]


class Player:
    def __init__(self, env: Any) -> None:
        self.env = env
        self._is_vec_env = not isinstance(env, gym.Env | VectorEnv)
        if self._is_vec_env and not hasattr(env, "step_wait"):
            raise TypeError(f"expected a Gymnasium env or a batch; got {type(env).__name__}")

    def start(self, seed: int) -> None:
        if self._is_vec_env:
            self.env.seed(seed)
            self.env.reset()
        else:
            self.env.reset(seed=seed)

    def random_actions(self, seed: int) -> Iterator[Any]:
        """From a space of its own, since the env's is part of its state."""
        space = batch_space(self.env.action_space, self.env.num_envs if self._is_vec_env else 1)
        space.seed(seed)
        while True:
            batch = space.sample()
            yield batch if self._is_vec_env else next(gym.vector.utils.iterate(space, batch))

    def step(self, action: Any) -> tuple[Notes, bool]:
        """Also says whether an episode ended. If the API leaves the reset to us, it is made."""
        observation, reward, *flags, info = self.env.step(action)
        result = {"observation": observation, "reward": reward, "flags": flags, "info": info}
        notes, ended = dict(_notes("", result)), np.any(flags, 0)
        if ended.any() and (reset := self._reset(ended)):
            notes.update(_notes("the next reset's ", {"observation": reset[0], "info": reset[1]}))
        return notes, bool(ended.any())

    def _reset(self, ended: Any) -> Any:
        if isinstance(self.env, gym.Env):
            return self.env.reset()
        if not self._is_vec_env and autoreset_mode_of(self.env) is AutoresetMode.DISABLED:
            return self.env.reset(options={"reset_mask": ended})
        return None


def first_difference(expected: Notes, got: Notes) -> str | None:
    absent = Note(b"", "absent")
    for place in {**expected, **got}:
        was, now = expected.get(place, absent), got.get(place, absent)
        if was.digest != now.digest:
            values = f": {was.text} became {now.text}" if was.text and now.text else ""
            return f"{place} differs{values}"
    return None


def _notes(prefix: str, parts: Mapping[str, Any]) -> Iterator[tuple[str, Note]]:
    for name, value in parts.items():
        yield from _leaves(prefix + name, value)


def _leaves(place: str, value: Any) -> Iterator[tuple[str, Note]]:
    if isinstance(value, Mapping):
        is_record = {"r", "l"} <= value.keys()
        for key, part in value.items():
            if not (is_record and key == "t"):  # A clock's time.
                yield from _leaves(f"{place}[{key!r}]", part)
    elif isinstance(value, list | tuple) or getattr(value, "dtype", None) == np.dtype(object):
        for index, part in enumerate(value):
            yield from _leaves(f"{place}[{index}]", part)
    elif (array := np.asarray(value)).dtype.hasobject:
        yield place, Note(fingerprints([value])[0].encode(), "")
    else:
        digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes()).digest()
        yield place, Note(digest, repr(array.tolist()) if array.size <= 8 else "")
