"""Recording videos of a VecEnv."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np

from fastwrap._checks import one_of, positive, whole_number
from fastwrap._logs.video import FORMATS, VideoFile, as_picture, ffmpeg_path, tile_images
from fastwrap._spaces import Tree, shape_of
from fastwrap._types import Array, StrPath, VecStep
from fastwrap._vec_env.base import VecEnvWrapper


class VecVideoRecorder(VecEnvWrapper):
    """Records ``video_length`` steps, from each step at which a trigger says so.

    ``record_video_trigger`` gets the step count. ``episode_trigger`` gets the number of the
    episode that env 0 begins, and its video also ends with that episode.

    ``video_format`` is "mp4" or "gif". ``tile=False`` writes a file per env, ``every=k`` keeps each
    k-th frame, and ``record_obs`` records observations in place of rendered frames. ``paths`` lists
    the files begun so far.
    """

    def __init__(
        self,
        venv: Any,
        video_folder: StrPath,
        record_video_trigger: Callable[[int], bool] | None = None,
        video_length: int = 200,
        name_prefix: str = "rl-video",
        *,
        episode_trigger: Callable[[int], bool] | None = None,
        video_format: str = "mp4",
        tile: bool = True,
        every: int = 1,
        record_obs: bool = False,
        fps: float | None = None,
    ) -> None:
        super().__init__(venv)
        if (record_video_trigger is None) == (episode_trigger is None):
            raise ValueError("give either record_video_trigger or episode_trigger")
        if record_obs:
            self._leaf = _image_leaf(self.observation_space)
        elif self.render_mode != "rgb_array":
            raise ValueError(
                f"the envs must have render_mode='rgb_array', not {self.render_mode!r}; "
                "or pass record_obs=True"
            )
        ffmpeg_path()  # Fail now, and not hours into the run.
        self.record_video_trigger, self.episode_trigger = record_video_trigger, episode_trigger
        self.video_length = whole_number("video_length", video_length)
        self.video_folder, self.name_prefix = os.path.abspath(video_folder), name_prefix
        self.frames_per_sec = positive("fps", fps or self.metadata.get("render_fps") or 30)
        self._format = one_of("video_format", video_format, *FORMATS)
        self._tile, self._every, self._record_obs = tile, whole_number("every", every), record_obs
        os.makedirs(self.video_folder, exist_ok=True)
        self.paths: list[str] = []
        self.step_id, self.episode_id = 0, -1
        self._files: list[VideoFile] = []
        self._began = 0

    @property
    def recording(self) -> bool:
        return bool(self._files)

    def reset(self) -> Any:
        observations = self.venv.reset()
        self._begin_episode()
        if not self.recording:
            self._maybe_start(observations, new_episode=True)
        return observations

    def step_wait(self) -> VecStep:
        observations, rewards, dones, infos = self.venv.step_wait()
        self.step_id += 1
        if dones[0]:
            self._begin_episode()
        if self.recording:
            age = self.step_id - self._began
            if age % self._every == 0:
                self._write(self._frames(observations))
            if age >= self.video_length:
                self._finish()
        if not self.recording:
            self._maybe_start(observations, new_episode=bool(dones[0]))
        return observations, rewards, dones, infos

    def close_extras(self) -> None:
        self._finish()

    def _begin_episode(self) -> None:
        self.episode_id += 1
        if self.episode_trigger is not None:
            self._finish()

    def _maybe_start(self, observations: Any, *, new_episode: bool) -> None:
        if self.record_video_trigger is not None and self.record_video_trigger(self.step_id):
            name = f"step-{self.step_id}-to-step-{self.step_id + self.video_length}"
        elif new_episode and self.episode_trigger and self.episode_trigger(self.episode_id):
            name = f"episode-{self.episode_id}"
        else:
            return
        frames, self._began = self._frames(observations), self.step_id
        for index, frame in enumerate(frames):
            env = "" if self._tile else f"-env-{index}"
            self.video_name = f"{self.name_prefix}-{name}{env}.{self._format}"
            self.video_path = os.path.join(self.video_folder, self.video_name)
            self._files.append(VideoFile(self.video_path, frame.shape, self.frames_per_sec))
            self.paths.append(self.video_path)
        self._write(frames)

    def _frames(self, observations: Any) -> list[Array]:
        if self._record_obs:
            batch = Tree(self.observation_space).flatten(observations)[self._leaf]
            frames = [as_picture(observation) for observation in batch]
        else:
            frames = [np.asarray(frame) for frame in self.venv.get_images()]
        return [tile_images(frames)] if self._tile else frames

    def _write(self, frames: list[Array]) -> None:
        for file, frame in zip(self._files, frames, strict=True):
            file.write(frame)

    def _finish(self) -> None:
        with ExitStack() as stack:
            while self._files:
                stack.callback(self._files.pop().close)


def _image_leaf(space: Any) -> int:
    for index, leaf in enumerate(Tree(space).leaves):
        if leaf.shape is not None and 2 <= len(shape_of(leaf)) <= 4:
            return index
    raise ValueError(f"record_obs needs observations that hold an image; got {space}")
