"""Recording videos of a VecEnv."""

import os
import warnings
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from fastwrap._api.env.monitor import Monitor
from fastwrap._api.vec_env.base import VecEnvWrapper
from fastwrap._logs.video import FORMATS, Recording, as_picture, tile_images
from fastwrap._transforms.chains.reading import has_lives, schedule_of
from fastwrap._utils.checks import alias, not_negative, one_of, positive, whole_number
from fastwrap._utils.layers import layers
from fastwrap._utils.saving import Saving
from fastwrap._utils.sb3 import find_layer
from fastwrap._utils.spaces import Tree, shape_of
from fastwrap._utils.types import Array, Info, StrPath, VecEnvLike, VecStep

#: How much of a video ``recorded_frames`` holds on to.
_KEPT_BYTES = 64 << 20


class VecVideoRecorder(VecEnvWrapper):
    """Records what ``venv.render()`` gives, from each step at which a trigger says so.

    Parameters
    ----------
    venv
        Its envs need ``render_mode="rgb_array"``, unless ``record_obs`` is set.
    video_folder
        Where the files go.
    record_video_trigger
        Gets the step count, and says whether to start a video.
    video_length
        The most steps in a video. It may be ``math.inf``.
    name_prefix
        How the files' names begin. If the folder has an earlier run's, ``-run-2`` follows.
    episode_trigger
        In place of ``record_video_trigger``. It gets the number of the episode that env 0 begins,
        and its video also ends with that episode. On Atari that is a whole game, not one life.
    video_format
        "mp4" or "gif".
    tile
        False writes a file for each env, from ``venv.get_images()``.
    every
        Keep one frame in this many.
    record_obs
        Record observations in place of rendered frames.
    fps
        By default the envs' ``render_fps``, or else 30.

    Attributes
    ----------
    paths
        The files begun so far.
    """

    env = alias("venv")
    _saving = Saving(
        keys={"observations": "_observations"},
        unsaved=(
            "video_folder",
            "_recording",
            "_latest",
            "_every",
            "_leaf",
            "_record_obs",
            "_tile",
        ),
    )

    def __init__(
        self,
        venv: VecEnvLike,
        video_folder: StrPath,
        record_video_trigger: Callable[[int], bool] | None = None,
        video_length: float = 200,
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
                "pass it to make in env_kwargs, or pass record_obs=True"
            )
        self.record_video_trigger, self.episode_trigger = record_video_trigger, episode_trigger
        self.video_length = not_negative("video_length", video_length)
        self.video_folder, self.name_prefix = os.path.abspath(video_folder), name_prefix
        self.frames_per_sec = positive("fps", fps or _render_fps(venv) or 30)
        self._tile, self._every, self._record_obs = tile, whole_number("every", every), record_obs
        stem = os.path.join(self.video_folder, name_prefix)
        self._recording = Recording(stem, one_of("video_format", video_format, *FORMATS))
        self.paths: list[str] = []
        self.step_id, self.episode_id = 0, -1
        self._latest: deque[Array] = deque(maxlen=0)
        self._observations: Any = None

    @property
    def recording(self) -> bool:
        """Whether a video is under way. Assigning to it starts or finishes one."""
        return bool(self._recording.files)

    @recording.setter
    def recording(self, wanted: bool) -> None:
        if not wanted:
            self.close_video_recorder()
        elif not self.recording:
            self.start_video_recorder()

    @property
    def recorded_frames(self) -> list[Array | None]:
        """The frames of the video under way. Those before its last 64 MiB are None."""
        return [*[None] * (self._recording.written - len(self._latest)), *self._latest]

    def reset(self) -> Any:
        self._observations = self.venv.reset()
        self._begin_episode()
        if not self.recording:
            self._maybe_start(new_episode=True)
        return self._observations

    def step_async(self, actions: Any) -> None:
        if self._recording.files and self.episode_trigger:
            self._show_last_frame(False)
        super().step_async(actions)

    def step_wait(self) -> VecStep:
        self._observations, rewards, dones, infos = self.venv.step_wait()
        self.step_id += 1
        new_episode = bool(dones[0]) and not self._lost_only_a_life(infos[0])
        age = self.step_id - self._recording.began
        if new_episode:
            if self.recording and self.episode_trigger and age % self._every == 0:
                self._write_last_frame(infos[0])
            self._begin_episode()
        if self.recording:
            if age % self._every == 0:
                self._write(self._frames())
            if age >= self.video_length:
                self.close_video_recorder()
        if not self.recording:
            self._maybe_start(new_episode=new_episode)
        return self._observations, rewards, dones, infos

    def start_video_recorder(self) -> None:
        """Finish any video under way, and start one at this step."""
        self.close_video_recorder()
        self._start(f"step-{self.step_id}-to-step-{self.step_id + self.video_length}")

    def close_video_recorder(self) -> None:
        """Finish any video under way. The envs stay open."""
        self._latest.clear()
        self._recording.finish()

    def close_extras(self) -> None:
        self.close_video_recorder()

    def _lost_only_a_life(self, info: Info) -> bool:
        """Whether env 0's game goes on, although it is done."""
        if not info.get("lives") or info.get("TimeLimit.truncated"):
            return False
        if "terminated" in info:  # EnvPool's word for game over.
            return not info["terminated"]
        if not has_lives(self):
            return False
        # Some games end with lives left. A Monitor in the env knows; a VecMonitor counts lives.
        if find_layer(self.venv, "VecMonitor", "venv") or not self.env_is_wrapped(Monitor, 0)[0]:
            return True
        return "episode" not in info

    def _begin_episode(self) -> None:
        self.episode_id += 1
        if self.episode_trigger is not None:
            self.close_video_recorder()

    def _maybe_start(self, *, new_episode: bool) -> None:
        if self.record_video_trigger is not None and self.record_video_trigger(self.step_id):
            self.start_video_recorder()
        elif new_episode and self.episode_trigger and self.episode_trigger(self.episode_id):
            self._start(f"episode-{self.episode_id}")

    def _start(self, name: str) -> None:
        frames = self._frames()
        names = [name if self._tile else f"{name}-env-{index}" for index in range(len(frames))]
        self._recording.stem = os.path.join(self.video_folder, self.name_prefix)
        self._recording.start(names, frames, self.frames_per_sec, self.step_id)
        for file in self._recording.files:
            self.video_path, self.video_name = file.path, os.path.basename(file.path)
            self.paths.append(file.path)
        if frames:
            self._latest = deque(maxlen=_KEPT_BYTES // frames[0].nbytes)
        self._write(frames)

    def _write_last_frame(self, info: Info) -> None:
        """Env 0 has been reset by now. Only our own batches can still show how it ended."""
        if self._record_obs and "terminal_observation" in info:
            self._write(self._frames(info["terminal_observation"]))
        elif self._show_last_frame(True):
            self._write(self._frames())
            self._show_last_frame(False)

    def _show_last_frame(self, show: bool) -> bool:
        """Have env 0 keep the last frame of its episode, and say whether it now renders that."""
        *_, base = layers(self.venv)
        schedule = None if self._record_obs else schedule_of(base)
        return bool(schedule and schedule.call("last_frame", [0], show)[0])

    def _frames(self, last_observation: Any = None) -> list[Array]:
        """A frame for each file, or none if the envs show nothing."""
        frames: list[Any]
        if self._record_obs:
            flatten = Tree(self.observation_space).flatten
            batch = list(flatten(self._observations)[self._leaf])
            if last_observation is not None:
                batch[0] = flatten(last_observation)[self._leaf]
            frames = [as_picture(observation) for observation in batch]
        elif self._tile and not _draws_with_get_images(self.venv):
            picture = self.venv.render()
            return [] if picture is None else [np.array(picture)]
        else:
            frames = list(self.venv.get_images())
        return [tile_images(frames)] if self._tile else [np.array(frame) for frame in frames]

    def _write(self, frames: list[Array]) -> None:
        if not frames:
            warnings.warn("the video stops here, as render() gave None", stacklevel=3)
            self.close_video_recorder()
            return
        self._recording.write(frames)
        self._latest.append(frames[0])


def _draws_with_get_images(venv: Any) -> bool:
    """Whether ``render`` is missing, or would pass by a wrapper's own ``get_images``."""
    for layer in layers(venv, "venv"):
        if getattr(type(layer), "render", None) is not VecEnvWrapper.render:
            return not hasattr(layer, "render")
        if type(layer).get_images is not VecEnvWrapper.get_images:
            break
    return True


def _render_fps(venv: Any) -> float | None:
    for layer in layers(venv, "venv"):
        if "render_fps" in getattr(layer, "metadata", ()):
            return float(layer.metadata["render_fps"] or 0)
    # SB3's SubprocVecEnv leaves the metadata in its workers.
    with suppress(AttributeError, NotImplementedError, TypeError):
        return float(layer.get_attr("metadata", 0)[0].get("render_fps") or 0)
    return None


def _image_leaf(space: Any) -> int:
    for index, leaf in enumerate(Tree(space).leaves):
        if leaf.shape is not None and 2 <= len(shape_of(leaf)) <= 4:
            return index
    raise ValueError(f"record_obs needs observations that hold an image; got {space}")
