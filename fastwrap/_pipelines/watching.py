"""The ``video=`` and ``tensorboard=`` of ``make``.

Neither adds a layer to a VecEnv, since SB3's EvalCallback insists that the training env and its own
have the same layers.
"""

import inspect
import os
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from fastwrap import _core
from fastwrap._api.vec_env.base import VecEnv
from fastwrap._api.vector.base import AnyVectorEnv, last_infos, split_infos
from fastwrap._api.vector.guard import GuardedAdapter
from fastwrap._logs.tensorboard import EventWriter, last_step
from fastwrap._logs.video import Recording
from fastwrap._logs.writer import last_values
from fastwrap._simulators.source import Source
from fastwrap._transforms.base import Masks, Transform
from fastwrap._transforms.chains.scores import is_record
from fastwrap._utils.saving import Saving, StandIn, Stateful
from fastwrap._utils.types import Env, Info, Reset, Step, StrPath, VecStep, VectorStep

_EARLY_EPISODES = tuple(n**3 for n in range(10))
# A whole Atari game fits, and an env that never ends does not fill the disk.
_MAX_FRAMES = 30_000
USE_THE_RECORDER = "in place of video=, put a VecVideoRecorder around the batch"


class RecordEpisodes(gym.Wrapper[Any, Any, Any, Any]):
    """Films episodes 0, 1, 8, 27 and so on to 1000, and then every 1000th, where the env runs."""

    _saving = Saving(unsaved=("_recording",))

    def __init__(self, env: Env, folder: str) -> None:
        super().__init__(env)
        if env.render_mode != "rgb_array":
            raise ValueError(
                f"video= needs an env that renders to arrays, and its render_mode is "
                f"{env.render_mode!r}. Have your function make it with render_mode='rgb_array'"
            )
        self._recording = Recording(os.path.join(folder, "rl-video"), "mp4")
        self.filmed_episode, self.filmed_steps, self.game_goes_on = -1, 0, False

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        result = self.env.reset(seed=seed, options=options)
        if self.game_goes_on and seed is None:  # Only a life was lost.
            self.game_goes_on = False
            return result
        if self.filmed_steps or self.filmed_episode < 0:
            self.filmed_episode += 1
            self._recording.finish()
        else:  # Nobody played the last one.
            self._recording.discard()
        self.filmed_steps, self.game_goes_on = 0, False
        if self.filmed_episode in _EARLY_EPISODES or self.filmed_episode % 1000 == 0:
            frames, fps = [self._frame()], self.metadata.get("render_fps") or 30
            self._recording.start([f"episode-{self.filmed_episode}"], frames, fps, 0)
            self._recording.write(frames)
        return result

    def step(self, action: Any) -> Step:
        result = _, _, terminated, truncated, _ = self.env.step(action)
        self.filmed_steps += 1
        if terminated and not truncated and self.env.has_wrapper_attr("was_real_done"):
            self.game_goes_on = not self.env.get_wrapper_attr("was_real_done")
        if self._recording.files:
            self._recording.write([self._frame()])
            is_over = (terminated or truncated) and not self.game_goes_on
            if is_over or self._recording.written >= _MAX_FRAMES:
                self._recording.finish()
        return result

    def close(self) -> None:
        try:
            self._recording.finish()
        finally:
            self.env.close()

    def _frame(self) -> Any:
        if (frame := self.env.render()) is None:
            raise ValueError("video= needs frames, and the env's render() gave None")
        return np.asarray(frame)


def rendering_kwargs(source: Source) -> dict[str, Any]:
    """What makes an env render to arrays, if it would not unasked."""
    if callable(source.target) and "render_mode" in inspect.signature(source.target).parameters:
        return {"render_mode": "rgb_array"}
    return source.render_kwargs()


def chart_episodes(env: Any, folder: StrPath, info_keywords: Sequence[str], resume: bool) -> Any:
    """The batch ``env``, whose episodes now go to TensorBoard."""
    chart = EpisodeChart(folder, info_keywords, resume)
    if isinstance(env, VectorEnv):
        return ChartEpisodes(env, chart)
    env.step_wait, env.close = _ChartedStepWait(env, chart), _ChartedClose(env.close, chart.writer)
    return env


class EpisodeChart(Stateful):
    """Writes each of the monitor's records at the number of steps that all envs have taken."""

    state_keys = ("num_steps",)

    def __init__(self, folder: StrPath, info_keywords: Sequence[str], resume: bool) -> None:
        self.num_steps = last_step(folder) if resume else 0
        self.writer, self._keywords = EventWriter(folder), info_keywords

    def add(self, total: Any, length: Any, info: Info) -> None:
        self.writer.add_episode(total, length, last_values(info, self._keywords), self.num_steps)


class _ChartedStepWait(StandIn, Stateful):
    state_keys = ("chart",)

    def __init__(self, venv: VecEnv, chart: EpisodeChart) -> None:
        self._step_wait, self.chart, self.writer = venv.step_wait, chart, chart.writer

    def __call__(self) -> VecStep:
        result = _, _, dones, infos = self._step_wait()
        self.chart.num_steps += len(dones)
        for info in (infos[row] for row in _core.rows_where(dones)):
            if is_record(record := info.get("episode", {})):
                self.chart.add(record["r"], record["l"], info)
        return result


class _ChartedClose(StandIn):
    def __init__(self, close: Callable[[], None], writer: EventWriter) -> None:
        self._close, self._writer = close, writer

    def __call__(self) -> None:
        try:
            self._close()
        finally:
            self._writer.close()


class ChartEpisodes(GuardedAdapter):
    """Feeds a vector env's episodes to an EpisodeChart."""

    _saving = Saving(keys={"chart": "_chart"})

    def __init__(self, env: AnyVectorEnv, chart: EpisodeChart) -> None:
        super().__init__(env, lambda _: Transform())
        self._chart, self.writer = chart, chart.writer

    def close(self, **kwargs: Any) -> None:
        try:
            super().close(**kwargs)
        finally:
            self.writer.close()

    def _after_step(self, step: VectorStep, masks: Masks) -> VectorStep:
        self._chart.num_steps += len(masks.dones)
        if _core.rows_where(masks.dones):
            last = last_infos(step[4], masks)
            infos = step[4] if "episode" in step[4] else last  # Of a monitor in each env.
            if is_record(records := infos.get("episode", {})):
                each = split_infos(last, len(masks.dones))
                for row in _core.rows_where(infos["_episode"]):
                    self._chart.add(records["r"][row], records["l"][row], each[row])
        return step
