"""A run's checkpoint file. docs/reference/file-formats.md describes it."""

import io
import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from fastwrap._logs.files import LockableFile, atomic_write
from fastwrap._utils.types import StrPath

FORMAT = 2


class Checkpoint(NamedTuple):
    num_timesteps: int
    is_finished: bool
    settings: dict[str, str]
    #: The model, its callbacks and envs, and the generators, in a snapshot's format.
    state: bytes
    env_arguments: dict[str, str] | None = None


class RunFolder:
    """It is locked until it is closed, so that two jobs cannot write one run."""

    def __init__(self, folder: StrPath) -> None:
        os.makedirs(folder, exist_ok=True)
        self.path = Path(folder, "checkpoint.zip").absolute()
        self._lock = LockableFile(self.path.with_suffix(".lock"), "a+")
        if not self._lock.try_lock(collect=False):
            self._lock.close()
            raise RuntimeError(f"another process is training in {folder}")

    def close(self) -> None:
        self._lock.close()

    def read(self) -> Checkpoint | None:
        """None if there is none yet."""
        if not self.path.exists():
            return None
        with self._reading() as archive:
            run = json.loads(archive.read("run.json"))
            if (version := run.pop("format")) not in (1, FORMAT):
                raise ValueError(f"it has format {version}, and this fastwrap reads up to {FORMAT}")
            return Checkpoint(**run, state=archive.read("state"))

    def load_replay_buffer(self, model: Any) -> None:
        with self._reading() as archive:
            if archive.testzip():  # Unpickling may stop short of the end, where the sum is checked.
                raise zipfile.BadZipFile("its checksum is wrong")
            member: Any = archive.open("replay_buffer.pkl")
            with io.BufferedReader(member) as file:  # SB3 takes no other kind of file.
                model.load_replay_buffer(file, truncate_last_traj=False)

    def write(self, checkpoint: Checkpoint, model: Any) -> None:
        """A kill or a full disk leaves the last one whole. The next write reuses the draft."""
        run = checkpoint._asdict()
        with (
            atomic_write(self.path, "checkpoint.draft") as file,
            zipfile.ZipFile(file, "w") as archive,
        ):
            archive.writestr("state", run.pop("state"))
            archive.writestr("run.json", json.dumps({"format": FORMAT, **run}, indent=1))
            if has_replay_buffer(model):
                member: Any = archive.open("replay_buffer.pkl", "w", force_zip64=True)
                with io.BufferedWriter(member) as buffered:
                    model.save_replay_buffer(buffered)

    @contextmanager
    def _reading(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self.path) as archive:
                yield archive
        except (zipfile.BadZipFile, KeyError, ValueError) as error:
            raise ValueError(f"cannot read the checkpoint {self.path}: {error}") from None


def has_replay_buffer(model: Any) -> bool:
    return getattr(model, "replay_buffer", None) is not None
