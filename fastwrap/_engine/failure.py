"""An env's exception, in a form that survives the trip between processes."""

import pickle
import traceback
from contextlib import suppress
from typing import NamedTuple

import cloudpickle

from fastwrap import _core
from fastwrap._engine.runner import MissingAttributeError
from fastwrap._errors import WorkerError


class Failure(NamedTuple):
    env_index: int
    summary: str
    remote_traceback: str
    pickled: bytes | None
    is_missing_attribute: bool

    @classmethod
    def of(cls, error: BaseException, env_index: int) -> "Failure":
        pickled = None
        with suppress(Exception):  # The text is enough, and some exceptions hold locks.
            pickled = cloudpickle.dumps(error)
        missing = isinstance(error, MissingAttributeError)
        summary = str(error) if missing else f"raised {type(error).__name__}: {error}"
        text = "".join(traceback.format_exception(error))
        return cls(env_index, summary, text, pickled, missing)

    @classmethod
    def of_unsendable(cls, error: _core.Unsendable, rows: list[int]) -> "Failure":
        """For a value that could not be pickled, or unpickled, in a reply about ``rows``."""
        path = error.path[1:]
        env_index, where = rows[0], "a value"
        match path:
            case ["results", int(position), *keys]:
                env_index, where = rows[position], "a result" + _subscripts(keys)
            case ["infos", int(position), *keys]:
                env_index, where = rows[position], "info" + _subscripts(keys)
            case ["started", int(row), *keys]:
                env_index, where = row, "reset info" + _subscripts(keys)
            case ["objects", _, int(position), *_]:
                env_index, where = rows[position], "an observation"
        summary = f"returned {where} that cannot be pickled: {error}"
        return cls(env_index, summary, "", None, False)

    def as_error(self) -> Exception:
        if self.is_missing_attribute:
            return AttributeError(self.summary)
        error = WorkerError(
            f"env {self.env_index} {self.summary}",
            env_index=self.env_index,
            remote_traceback=self.remote_traceback,
        )
        if self.pickled is not None:
            with suppress(Exception):
                error.__cause__ = pickle.loads(self.pickled)
        return error


def _subscripts(keys: list[object]) -> str:
    return "".join(f"[{key!r}]" for key in keys)
