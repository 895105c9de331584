"""A run's folder and its checkpoint file. docs/reference/file-formats.md describes them."""

import io
import json
import os
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import gymnasium as gym

from fastwrap._checkpoint.snapshots.known import unpickle
from fastwrap._checkpoint.snapshots.tables import MAX_EXPANSION, Budget
from fastwrap._logs.files import Files, LockableFile, atomic_write
from fastwrap._logs.format import CHECKPOINT
from fastwrap._utils.saving import InexactError
from fastwrap._utils.types import StrPath

FORMAT = 2
_RUN, _STATE, _BUFFER, _OUTPUTS = "run.json", "state", "replay_buffer.pkl", "outputs/"
_CHECKSUM = b"crc32 %08x"
_CHECKSUM_BYTES = len(_CHECKSUM % 0)


class Checkpoint(NamedTuple):
    num_timesteps: int
    is_finished: bool
    settings: dict[str, str]
    #: The model, its callbacks and envs, and the generators, in a snapshot's format.
    state: bytes
    #: By log, event folder or video recorder, what takes it back to this point.
    outputs: dict[str, Files]
    env_arguments: dict[str, str] | None = None
    #: The callbacks' keys in ``state``. None in format 1, which has them as one.
    callbacks: list[str] | None = None
    #: Whether a callback stopped the run, some time after this point.
    was_stopped: bool = False
    #: How long the run has trained, in all its jobs.
    seconds: float = 0.0
    #: The subfolder of the model's ``tensorboard_log``, which SB3 numbers.
    tensorboard_run: str | None = None
    #: The fingerprints of the data that the envs were given, and that the run has not changed.
    given: dict[str, str] | None = None

    @property
    def total_timesteps(self) -> int:
        return int(self.settings["total_timesteps"])

    def has_reached(self, total: int) -> bool:
        """In format 1, a run that a callback stopped counts as finished, short of its total."""
        return self.is_finished and total <= max(self.num_timesteps, self.total_timesteps)


class RunFolder:
    """It is locked until it is closed, so that two jobs cannot write one run."""

    def __init__(self, folder: StrPath) -> None:
        os.makedirs(folder, exist_ok=True)
        self.path = Path(folder, CHECKPOINT).absolute()
        self.model_path = self.path.with_name("model.zip")
        #: A finished run can be loaded from a folder that is not.
        self.is_writable = os.access(folder, os.W_OK)
        self._lock = LockableFile(self.path.with_suffix(".lock"), "a") if self.is_writable else None
        if self._lock and not self._lock.try_lock(collect=False):
            self.close()
            raise RuntimeError(f"another process is training in {folder}")

    def close(self) -> None:
        if self._lock:
            self._lock.close()

    def read(self, max_expansion: int = MAX_EXPANSION) -> Checkpoint | None:
        """None if there is none yet."""
        if not self.path.exists():
            return None
        with self.path.open("rb") as file, self._as_damage(), zipfile.ZipFile(file) as archive:
            # Ours are not compressed, but one may have been zipped again.
            size, members = os.fstat(file.fileno()).st_size, archive.filelist
            each = (x.file_size if x.compress_type else min(x.file_size, size) for x in members)
            Budget(max_expansion).spend(sum(each) - size)
            run = json.loads(archive.read(_RUN))
            if (version := run.pop("format")) in (1, FORMAT):
                _verify(file, archive, version)
                outputs: dict[str, Files] = {}
                for name in archive.namelist():
                    if name.startswith(_OUTPUTS):
                        key, _, part = name.removeprefix(_OUTPUTS).rpartition("/")
                        outputs.setdefault(key, {})[part] = archive.read(name)
                return Checkpoint(**run, state=archive.read(_STATE), outputs=outputs)
        raise ValueError(
            f"cannot read the checkpoint {self.path}: it has format {version}, and this fastwrap "
            f"reads up to {FORMAT}"
        )

    def load_replay_buffer(self, model: Any, *, trust: bool) -> None:
        """As ``model.load_replay_buffer`` does, but its pickle may name only known types."""
        own = type(model.replay_buffer)

        def is_allowed(cls: Any) -> bool:
            return cls in own.__mro__ or (isinstance(cls, type) and issubclass(cls, gym.Space))

        try:
            with zipfile.ZipFile(self.path) as archive, archive.open(_BUFFER) as member:
                buffer = unpickle(member, trust, is_allowed)
        except (InexactError, KeyError) as error:
            raise ValueError(f"cannot read the replay buffer in {self.path}: {error}") from None
        if hasattr(buffer, "set_env"):  # HER's.
            buffer.set_env(model.env)
        buffer.device, model.replay_buffer = model.device, buffer

    def write(self, checkpoint: Checkpoint, model: Any) -> None:
        run = checkpoint._asdict()
        with self._replacing() as archive:
            archive.writestr(_STATE, run.pop("state"))
            for key, files in run.pop("outputs").items():
                for part, data in files.items():
                    archive.writestr(f"{_OUTPUTS}{key}/{part}", data)
            archive.writestr(_RUN, json.dumps({"format": FORMAT, **run}, indent=1))
            if has_replay_buffer(model):
                _write_member(archive, _BUFFER, model.save_replay_buffer)

    def mark_as_stopped(self) -> None:
        """A stop comes in mid-rollout, where no run can go on exactly. So the state stays."""
        with self._replacing() as new, zipfile.ZipFile(self.path) as old:
            for name in old.namelist():
                if name == _RUN:
                    run = json.loads(old.read(name)) | {"was_stopped": True}
                    new.writestr(name, json.dumps(run, indent=1))
                else:
                    with old.open(name) as member:
                        _write_member(new, name, lambda file: shutil.copyfileobj(member, file))

    def write_model(self, model: Any) -> None:
        data = io.BytesIO()
        model.save(data)
        with atomic_write(self.model_path, "model.draft") as file:
            file.write(data.getbuffer())

    @contextmanager
    def _replacing(self) -> Iterator[zipfile.ZipFile]:
        """A kill or a full disk leaves the last one whole. The next write reuses the draft."""
        with atomic_write(self.path, "checkpoint.draft") as file:
            with zipfile.ZipFile(file, "w") as archive:
                archive.comment = _CHECKSUM % 0
                yield archive
            file.write(_checksum(file))

    @contextmanager
    def _as_damage(self) -> Iterator[None]:
        try:
            yield
        except InexactError as error:
            raise ValueError(f"cannot read the checkpoint {self.path}: {error}") from None
        except Exception as error:  # A zip file can be wrong in a dozen ways, each with its class.
            raise ValueError(
                f"cannot read the checkpoint {self.path}: it is damaged ({error}). Put back a copy "
                "of it, or remove it to start the run again"
            ) from None


def has_replay_buffer(model: Any) -> bool:
    return getattr(model, "replay_buffer", None) is not None


def _write_member(archive: zipfile.ZipFile, name: str, write: Callable[[Any], Any]) -> None:
    member: Any = archive.open(name, "w", force_zip64=True)
    with io.BufferedWriter(member) as file:  # SB3 takes no other kind of file.
        write(file)


def _verify(file: IO[bytes], archive: zipfile.ZipFile, version: int) -> None:
    """Format 1 has only zip's own checksums, which leave out the names and the index."""
    if archive.testzip() if version == 1 else _checksum(file) != file.read():
        raise ValueError("its checksum is wrong")


def _checksum(file: IO[bytes]) -> bytes:
    """Of all but the zip's comment, which holds it. The file is left at the start of that."""
    left, crc = file.seek(-_CHECKSUM_BYTES, os.SEEK_END), file.seek(0)
    while data := file.read(min(left, 1 << 20)):
        left, crc = left - len(data), zlib.crc32(data, crc)
    return _CHECKSUM % crc
