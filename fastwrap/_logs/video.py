"""Streaming frames to a video file, and laying frames out for people to look at."""

import json
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from fastwrap._logs.files import Files, Phase
from fastwrap._utils.checks import require
from fastwrap._utils.types import Array

_ENCODERS = {
    # H.264 in yuv420p plays everywhere, but needs even sides.
    "mp4": ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-c:v", "libx264", "-pix_fmt", "yuv420p"],
    # A palette for each frame: one for the whole film would hold every frame in memory. Frames are
    # stored whole, since ffmpeg's differences go wrong from one palette to the next.
    "gif": [
        "-vf",
        "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1",
        "-gifflags",
        "0",
    ],
}
FORMATS = tuple(_ENCODERS)
_FINISH_SECONDS = 60
# Some versions of ffmpeg say this and still exit with 0.
_FAILED_TO_FINISH = re.compile("Error (writing trailer|closing file)")


def tile_images(images_nhwc: Sequence[Array] | Array) -> Array:
    """Lay images out in a grid that is nearly square, and black where it is empty.

    Parameters
    ----------
    images_nhwc : array_like
        N images of shape (H, W, C).

    Returns
    -------
    ndarray
        One new image, of shape (rows * H, columns * W, C) and the same dtype.

    Examples
    --------
    >>> tile_images(np.zeros((5, 10, 20, 3), np.uint8)).shape
    (30, 40, 3)
    """
    images = np.asarray(images_nhwc)
    if images.ndim not in (3, 4) or not len(images):
        raise ValueError(f"expected one or more images of one shape; got shape {images.shape}")
    count, height, width, *channels = images.shape
    rows = math.ceil(math.sqrt(count))
    columns = math.ceil(count / rows)
    grid = np.zeros((rows, height, columns, width, *channels), images.dtype)
    for index, image in enumerate(images):
        grid[index // columns, :, index % columns] = image
    return grid.reshape(rows * height, columns * width, *channels)


def as_picture(observation: Array) -> Array:
    """An image observation as uint8 RGB. The frames of a stack go side by side, oldest first."""
    image = np.asarray(observation)
    if image.ndim == 2:
        image = image[..., None]
    elif image.ndim == 3 and image.shape[0] < min(image.shape[1:]):
        image = image.transpose(1, 2, 0)
    elif image.ndim == 4:
        image = np.concatenate(list(image), axis=-1)
    if image.ndim != 3:
        raise ValueError(f"an observation of shape {image.shape} is not an image")
    if image.dtype != np.uint8:
        low, high = min(float(image.min()), 0), float(image.max())
        high = high if low < 0 else 1 if high <= 1 else 255
        image = ((image - low) * (255 / (high - low or 1))).round().clip(0, 255).astype(np.uint8)
    depth = 3 if image.shape[2] % 3 == 0 else 1
    strip = np.concatenate(np.split(image, image.shape[2] // depth, axis=2), axis=1)
    return np.repeat(strip, 3 // depth, axis=2)


def ffmpeg_path() -> str:
    return str(require("imageio_ffmpeg", "video").get_ffmpeg_exe())


class VideoFile:
    """A video being written. ffmpeg encodes each frame as it comes, so memory stays flat.

    Frames are RGB, RGBA or gray, as bytes or floats. ``write`` and ``close`` raise OSError if
    ffmpeg fails.
    """

    def __init__(self, path: str, shape: tuple[int, ...], fps: float) -> None:
        if len(shape) < 2 or shape[2:] not in ((), (1,), (3,), (4,)):
            raise ValueError(f"a frame must be (H, W), or (H, W, 1, 3 or 4); got {shape}")
        self.path, self.shape, self.fps = path, shape, fps
        #: Floats run from 0 to 1, until a frame shows that they run to 255.
        self._float_scale = 255
        source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{shape[1]}x{shape[0]}"]
        command = [ffmpeg_path(), "-y", "-v", "error", *source, "-r", str(fps), "-i", "-"]
        errors = tempfile.TemporaryFile()  # noqa: SIM115 (_finish closes it)
        command += [*_ENCODERS[path.rpartition(".")[2]], os.path.abspath(path)]
        ffmpeg = _start_without_signals(command, errors)
        assert ffmpeg.stdin is not None
        self._pipe = ffmpeg.stdin
        # Also runs at exit, which finishes the file after an error that nobody caught.
        self._finalizer = weakref.finalize(self, _finish, ffmpeg, errors, path)
        _videos.add(self)

    def write(self, frame: Array) -> None:
        if frame.shape != self.shape:
            raise ValueError(f"{self.path} has frames of shape {self.shape}; got {frame.shape}")
        if frame.dtype.kind in "fb":
            self._float_scale = 1 if frame.max() > 1.5 else self._float_scale
            frame = (
                (np.nan_to_num(frame.astype(np.float32)) * self._float_scale).round().clip(0, 255)
            )
        self.write_rgb(np.broadcast_to(np.atleast_3d(frame)[..., :3], (*frame.shape[:2], 3)))

    def write_rgb(self, rgb: Array) -> None:
        data = np.ascontiguousarray(rgb, np.uint8).data.cast("B")
        try:
            while data:
                data = data[self._pipe.write(data) :]
        except OSError:  # ffmpeg is gone: EPIPE, or EINVAL on Windows. Closing raises its reason.
            self.close()
            raise

    def close(self) -> None:
        self._finalizer()


class Recording:
    """The videos of one recorder, whose paths start with ``stem``. It overwrites no other's.

    Where the folder has videos of that stem already, its own get ``-run-2`` after it, and so on.
    """

    def __init__(self, stem: str, video_format: str) -> None:
        ffmpeg_path()  # Fail now, and not hours into the run.
        os.makedirs(os.path.dirname(stem), exist_ok=True)
        self.stem, self._format, self._run = stem, video_format, 1
        while self._videos_of_run():
            self._run += 1
        #: The video under way, which may have a file for each env.
        self.files: list[VideoFile] = []
        #: The step at which that began, and its number of frames.
        self.began = self.written = 0
        self._names: list[str] = []

    def start(self, names: list[str], frames: list[Array], fps: float, step: int) -> None:
        """Open a file for each name, for frames like these."""
        while any(os.path.isfile(self._path(name)) for name in names):
            self._run += 1
        for path, frame in zip(map(self._path, names), frames, strict=True):
            Path(path).touch()  # ffmpeg takes a while to claim it.
            self._names.append(os.path.basename(path))
            self.files.append(VideoFile(path, frame.shape, fps))
        self.began = step

    def write(self, frames: list[Array]) -> None:
        for file, frame in zip(self.files, frames, strict=True):
            file.write(frame)
        self.written += 1

    def finish(self) -> None:
        self.written = 0
        with ExitStack() as stack:
            while self.files:
                stack.callback(self.files.pop().close)

    def discard(self) -> None:
        """Remove the video under way."""
        paths = [Path(file.path) for file in self.files]
        self.finish()
        for path in paths:
            path.unlink()
            self._names.remove(path.name)

    def save(self, *, is_last: bool) -> Files:
        """Only a finished file can be read, so a video under way is finished and begun again."""
        under_way = [[os.path.basename(x.path), x.shape, x.fps] for x in self.files]
        state = {"run": self._run, "names": self._names, "under_way": under_way}
        state |= {"began": self.began, "written": self.written}
        paths = [Path(file.path) for file in self.files]
        self.finish()
        files = {path.name: path.read_bytes() for path in paths}
        if not is_last:
            self._go_on(state, files)
        return {"video.json": json.dumps(state).encode(), **files}

    def restore(self, files: Files, phase: Phase) -> None:
        """Remove the video that this job has begun, and those that are to be recorded again."""
        state = json.loads(files["video.json"])
        self.discard()
        self._run, self._names = int(state["run"]), state["names"]
        # One that is begun again goes too, since the killed job's ffmpeg may still be writing it.
        for path in self._videos_of_run() if phase is Phase.INTERRUPTED else ():
            if path.name in files or path.name not in self._names:
                path.unlink()
        if phase is not Phase.FINISHED:
            self._go_on(state, files)

    def _go_on(self, state: dict[str, Any], files: Files) -> None:
        """Begin the video under way again, with the frames that ``files`` has of it."""
        self.began, self.written = state["began"], state["written"]
        for name, shape, fps in state["under_way"]:
            path = Path(self.stem).with_name(name).with_suffix(f".{self._format}")
            self.files.append(file := VideoFile(str(path), tuple(shape), float(fps)))
            for frame in _decoded(files[name], self._format):
                file.write_rgb(frame[: shape[0], : shape[1]])

    def _path(self, name: str) -> str:
        run = f"-run-{self._run}" if self._run > 1 else ""
        return f"{self.stem}{run}-{name}.{self._format}"

    def _videos_of_run(self) -> list[Path]:
        folder, start = os.path.split(self._path("").removesuffix(f".{self._format}"))
        pattern = re.compile(rf"{re.escape(start)}(step|episode)-\d.*\.{self._format}")
        return [x for x in Path(folder).iterdir() if pattern.fullmatch(x.name) and x.is_file()]


def _decoded(video: bytes, video_format: str) -> Iterator[Array]:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "video")).write_bytes(video)
        # With a fixed rate, ffmpeg neither repeats nor drops a frame to keep time.
        options = ["-f", video_format, "-r", "1"]
        frames = require("imageio_ffmpeg", "video").read_frames(str(path), input_params=options)
        width, height = next(frames)["size"]
        for frame in frames:
            yield np.frombuffer(frame, np.uint8).reshape(height, width, 3)


_videos: "weakref.WeakSet[VideoFile]" = weakref.WeakSet()


def _leave_videos_to_parent() -> None:
    """ffmpeg finishes a file only when every copy of its pipe is closed."""
    for video in _videos:
        video._finalizer.detach()
        video._pipe.close()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_leave_videos_to_parent)


def _start_without_signals(command: list[str], errors: IO[bytes]) -> "subprocess.Popen[bytes]":
    """Start ffmpeg so that only the end of its input stops it, and no signal meant for the script.

    A scheduler signals every process of a job. ffmpeg sets its own handlers, so an ignored signal
    would still reach it, but one that it is born with blocked never does.
    """
    # The pipe has no buffer, as a forked child would flush its copy of one into the video.
    streams: dict[str, Any] = {"bufsize": 0, "stdin": subprocess.PIPE, "stderr": errors}
    if sys.platform == "win32":
        return subprocess.Popen(
            command, **streams, creationflags=subprocess.CREATE_NEW_PROCESS_GROUP
        )
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        return subprocess.Popen(command, **streams, start_new_session=True)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def _finish(ffmpeg: "subprocess.Popen[bytes]", errors: IO[bytes], path: str) -> None:
    with errors:
        assert ffmpeg.stdin is not None
        with suppress(OSError):
            ffmpeg.stdin.close()
        try:
            outcome = f"exit status {ffmpeg.wait(_FINISH_SECONDS)}"
        except subprocess.TimeoutExpired:
            ffmpeg.kill()
            outcome = f"it had not finished after {_FINISH_SECONDS} s"
        errors.seek(0)
        said = errors.read().decode(errors="replace").strip()
    if ffmpeg.wait() or _FAILED_TO_FINISH.search(said):
        raise OSError(f"ffmpeg could not write {path} ({outcome}). {said}".strip())
