"""The fused Atari step, with the frame that the peers show when a game ends inside a skip.

The peers read only the last two frames of a full skip, so an early end shows what their buffers
held before. Our own wrappers correct that. These keep it, as it reaches the learner.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium import wrappers as theirs

from fastwrap import _core
from fastwrap._api.env import preprocessing, skipping
from fastwrap._api.env.emulator import find_emulator
from fastwrap._api.env.fused_resize import FusedResize, first_to_see_frames
from fastwrap._compat.patch.redirect import Chooser
from fastwrap._utils.saving import Saving
from fastwrap._utils.types import Env, Info, Reset, Step

_ONLY_IMAGES = "fastwrap's takes only uint8 images"


class StaleSkip(skipping.MaxAndSkipEnv):
    """Its screens take in the same frames as the peer's buffer, and also outlast a reset."""

    #: The peer's ``step``, for an env that cannot be fused.
    _their_step: Callable[[Any], Step]
    _obs_buffer: Any = None
    _saving = Saving(unsaved=("_screen_shape",))

    def __init__(self, env: Env, skip: int = 4) -> None:
        skipping.MaxAndSkipEnv.__init__(self, env, skip)
        self._obs_buffer = np.zeros((2, *self._view.shape), env.observation_space.dtype)
        self._screen_shape = self._view.shape

    def reset(self, **kwargs: Any) -> Reset:
        observation, info = self.env.reset(**kwargs)
        fused = self._fused
        fused.emulator = find_emulator(self.env) if self._skip > 1 else None
        if fused.emulator is not None and fused._ale is not self.env.get_wrapper_attr("ale"):
            fused.begin(self.env)
        return self._view.of(observation), info

    def step(self, action: Any) -> Step:
        fused = self._fused
        if fused.emulator is None:
            frame, *rest = self._their_step(action)
            return self._view.of(frame), *rest  # type: ignore[return-value]
        play, unseen, terminated, truncated = fused.emulator.play, 0.0, False, False
        if self._skip > 2:
            _, unseen, terminated, truncated, info = play(action, self._skip - 2)
        seen = 0.0
        if not (terminated or truncated):
            _, seen, terminated, truncated, info = play(action, 2, fused.screens)
        if terminated or truncated:  # Until the next reset, the wrappers inside see every frame.
            fused.emulator = None
            self._obs_buffer[:] = fused.screens.observe(self._screen_shape)
        return fused.screens.observe(self._view.shape), unseen + seen, terminated, truncated, info


class ResizeOverStaleSkip(FusedResize):
    """Has a StaleSkip inside resize for it, if nothing between them looks at frames."""

    def _find_skipper(self) -> skipping.MaxAndSkipEnv | None:
        if "observation" in vars(self) or self._apply is not self._view.apply:
            return None
        layer = first_to_see_frames(self.env)
        return layer if isinstance(layer, StaleSkip) else None


class AtariPreprocessing(preprocessing.AtariPreprocessing):
    """Gymnasium pools in place, so its first buffer always holds the latest full-size frame."""

    obs_buffer: Any = None

    def reset(self, **kwargs: Any) -> Reset:
        result = super().reset(**kwargs)
        screen = self._seen.newest
        screen = screen.reshape(screen.shape[:2]) if self.grayscale_obs else screen
        self.obs_buffer = [screen.copy(), np.zeros_like(screen)]
        return result

    def step(self, action: Any) -> Step:
        if self._fused.emulator is None:
            return theirs.AtariPreprocessing.step(self, action)
        screens, frame = self._fused.screens, self.obs_buffer[0]
        total, shown = 0.0, []
        for count, seen_by in ((self.frame_skip - 2, None), (1, screens), (1, screens)):
            if count:
                reward, terminated, truncated, info = self._play(action, count, seen_by)
                total += reward
                if terminated or truncated:
                    break
                if seen_by is not None:
                    shown.append(screens.observe(frame.shape))
        if shown:
            frame = self.obs_buffer[0] = shown[1] if shown[1:] else np.maximum(frame, shown[0])
        resized = self._resize(frame.reshape(self._seen.newest.shape))
        return self._finish(resized), total, terminated, truncated, info

    def _play(
        self, action: Any, count: int, screens: _core.Screens | None
    ) -> tuple[float, bool, bool, Info]:
        emulator: Any = self._fused.emulator
        lives = self.lives if self.terminal_on_life_loss else -1
        _, reward, terminated, truncated, info = emulator.play(action, count, screens, lives)
        self.game_over = terminated
        if self.terminal_on_life_loss:
            self.lives = info["lives"]
        if terminated or truncated:
            self._fused.emulator = None
        return reward, terminated, truncated, info


def for_images(ours: type, *, rgb: bool) -> Chooser:
    """Choose ``ours`` for what the image kernels take. The peers also take floats, for one."""
    channels = [(3,)] if rgb else [(), (1,), (3,)]

    def choose(given: dict[str, Any]) -> type | str:
        env = given["env"]
        space = getattr(env, "single_observation_space", getattr(env, "observation_space", None))
        is_bytes = isinstance(space, spaces.Box) and space.dtype == np.uint8
        shape = getattr(space, "shape", ()) if is_bytes else ()
        return ours if len(shape) > 1 and shape[2:] in channels else _ONLY_IMAGES

    return choose
