"""Writing episodes as TensorBoard's events, with TensorBoard's own classes and no torch."""

import functools
import numbers
import os
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastwrap._utils.checks import require
from fastwrap._utils.saving import KEPT
from fastwrap._utils.types import StrPath


class EventWriter:
    """Writes a new event file in ``logdir``, which may be a URL that TensorBoard can open."""

    _saving = KEPT

    def __init__(self, logdir: StrPath) -> None:
        path = os.fspath(logdir)
        self._logdir = path if "://" in path else os.path.abspath(path)
        self._event = _module("compat.proto.event_pb2").Event
        _module("compat").tf.io.gfile.makedirs(self._logdir)

    @functools.cached_property
    def _file(self) -> Any:
        """It is begun late, so that a finished run that is only loaded leaves none."""
        return _module("summary.writer.event_file_writer").EventFileWriter(self._logdir)

    def get_logdir(self) -> str:
        return self._logdir

    def add_scalar(self, tag: str, value: Any, step: int) -> None:
        if not isinstance(value, numbers.Real | np.bool_):
            raise TypeError(f"TensorBoard needs a number for {tag!r}; got {value!r}")
        event = self._event(wall_time=time.time(), step=step)
        event.summary.value.add(tag=tag, simple_value=float(value))
        self._file.add_event(event)

    def add_episode(self, total: Any, length: Any, keywords: Mapping[str, Any], step: int) -> None:
        for name, value in {"return": total, "length": length, **keywords}.items():
            if value is not None:
                self.add_scalar(f"episode/{name}", value, step)

    def flush(self) -> None:
        self._file.flush()

    def close(self) -> None:
        if file := vars(self).pop("_file", None):
            file.close()


def last_step(logdir: StrPath, tag: str = "episode/return") -> int:
    """The step of the latest value of ``tag`` in ``logdir``, or 0 if there is none.

    That need not be the largest step: where a folder was used again from the start, it is the
    newer run that goes on. Subfolders are other runs to TensorBoard, and are not searched.
    """
    files, folder = _module("compat").tf.io.gfile, os.fspath(logdir)
    names = map(os.path.basename, files.listdir(folder) if files.isdir(folder) else ())
    # A file's name has the time at which it was begun, and TensorBoard too orders them by name.
    for name in sorted(names, reverse=True):
        if name.startswith("events.out.tfevents.") and not files.isdir(path := f"{folder}/{name}"):
            loader = _module("backend.event_processing.event_file_loader").LegacyEventFileLoader
            events = loader(path).Load()
            if steps := [x.step for x in events for value in x.summary.value if value.tag == tag]:
                return int(steps[-1])
    return 0


def _module(name: str) -> Any:
    return require(f"tensorboard.{name}", "tensorboard")
