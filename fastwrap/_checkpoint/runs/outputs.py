"""The files that a run writes as it goes, and taking them back to a checkpoint.

A script that is run again opens its logs before ``learn`` can speak, and SB3 empties them as it
does. So a checkpoint holds their text. Event files and videos are never opened a second time, so
of those it holds only how far they had come.
"""

import csv
import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

from fastwrap._logs.archive import put_back
from fastwrap._logs.files import Files, Phase
from fastwrap._logs.video import Recording
from fastwrap._transforms.chains.reading import local_envs, schedule_of
from fastwrap._utils.layers import is_from, layers, own_attribute


class _Output(Protocol):
    def save(self, *, is_last: bool) -> Files: ...
    def restore(self, files: Files, phase: Phase) -> None: ...


class _MonitorLog:
    """The open file of a monitor, ours or SB3's."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def save(self, *, is_last: bool) -> Files:
        return {"text": Path(self._file.name).read_bytes()}

    def restore(self, files: Files, phase: Phase) -> None:
        put_back(self._file.name, files["text"], keep_later_rows=phase is not Phase.INTERRUPTED)
        self._file.seek(0, os.SEEK_END)


class _LoggerFile:
    """One of the output formats of SB3's logger, such as that of ``progress.csv``."""

    def __init__(self, output_format: Any) -> None:
        self._format, self._path = output_format, Path(output_format.file.name)

    def save(self, *, is_last: bool) -> Files:
        return {"text": self._path.read_bytes()}

    def restore(self, files: Files, phase: Phase) -> None:
        self._path.write_bytes(files["text"])
        self._format.file.seek(0, os.SEEK_END)
        if hasattr(self._format, "keys"):  # The columns, in the order in which they first came.
            self._format.keys = next(csv.reader(files["text"].decode().splitlines()), [])


class _Events:
    """A TensorBoard writer. Each job has a file of its own, with its process's id in the name."""

    def __init__(self, writer: Any) -> None:
        if "://" in (folder := writer.get_logdir()):
            raise ValueError(
                f"the events in {folder} could not be taken back after a kill, as it is no local "
                "folder. Log to a local one, and copy that"
            )
        self._writer, self._folder = writer, Path(folder)

    def save(self, *, is_last: bool) -> Files:
        self._writer.flush()
        own = self._folder.glob(f"events.out.tfevents.*.{os.getpid()}.*")
        return {"sizes.json": json.dumps({x.name: x.stat().st_size for x in own}).encode()}

    def restore(self, files: Files, phase: Phase) -> None:
        sizes = json.loads(files["sizes.json"]) if phase is Phase.INTERRUPTED else {}
        for path in self._folder.glob("events.out.tfevents.*"):
            if path.stat().st_size > sizes.get(path.name, float("inf")):
                os.truncate(path, sizes[path.name])


def save_outputs(owners: Sequence[Any], is_last: bool) -> dict[str, Files]:
    """``owners`` are envs, batches, callbacks and loggers."""
    saved = {key: output.save(is_last=is_last) for key, output in _outputs(owners)}
    for prefix, engine in _engines(owners):
        call = engine.send_call("save_outputs", engine.all, [(is_last,)] * engine.num_envs)
        for env, outputs in enumerate(engine.results_of(call)):
            saved |= {f"{prefix}{env}/{key}": files for key, files in outputs.items()}
    return saved


def restore_outputs(owners: Sequence[Any], saved: dict[str, Files], phase: Phase) -> None:
    """An output that the checkpoint does not know is left as it is."""
    for key, output in _outputs(owners):
        if key in saved:
            output.restore(saved[key], phase)
    for prefix, engine in _engines(owners):
        each: list[tuple[dict[str, Files], Phase]] = [({}, phase) for _ in engine.all]
        for key, files in saved.items():
            env, _, inner = key.removeprefix(prefix).partition("/")
            if key.startswith(prefix) and int(env) < len(each):
                each[int(env)][0][inner] = files
        engine.results_of(engine.send_call("restore_outputs", engine.all, each))


def _engines(owners: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """Their envs may be in other processes, and then see to their own outputs."""
    for place, owner in enumerate(owners):
        for layer in layers(owner):
            if schedule := schedule_of(layer):
                yield f"{place}/env-", schedule.engine


def _outputs(owners: Sequence[Any]) -> Iterator[tuple[str, _Output]]:
    for place, owner in enumerate(owners):
        counts: Counter[str] = Counter()
        for name, output in _outputs_of(owner):
            counts[name] += 1
            yield f"{place}/{name}-{counts[name]}", output


def _outputs_of(owner: Any) -> Iterator[tuple[str, _Output]]:
    for layer in [*layers(owner), *(own_attribute(owner, "output_formats") or ())]:
        if hasattr(log := own_attribute(layer, "results_writer"), "file_handler"):
            yield "log", _MonitorLog(log.file_handler)
        elif is_from(layer, "stable_baselines3.common.logger") and _has_own_file(layer):
            yield os.path.basename(layer.file.name), _LoggerFile(layer)
        for holder in (layer, own_attribute(layer, "step_wait")):  # There ``make`` has its own.
            if hasattr(writer := own_attribute(holder, "writer"), "get_logdir"):
                yield "events", _Events(writer)
        if isinstance(recording := own_attribute(layer, "_recording"), Recording):
            yield "video", recording
        if not schedule_of(layer):
            for env in local_envs(layer):
                yield from _outputs_of(env)


def _has_own_file(output_format: Any) -> bool:
    """A stream such as the standard output is not its own."""
    return hasattr(output_format, "file") and getattr(output_format, "own_file", True)
