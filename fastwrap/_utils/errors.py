"""The exceptions that fastwrap raises for reasons of its own."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from gymnasium.error import ClosedEnvironmentError, InvalidBound

#: Why a wrapper raises Gymnasium's ResetNeeded.
MISSED_STEP = "an earlier step or reset was cut short, so the wrappers are behind: call reset()"
#: What to add when a saved run had a normaliser that this one lacks.
NORMALIZE_AGAIN = ". fastwrap.make normalises only if it is asked to, as with normalize=True"


class WorkerError(RuntimeError):
    """An env raised an exception, or the process that ran it was lost.

    ``__cause__`` is the env's own exception, where that could be carried over.

    Parameters
    ----------
    message : str
        The text of the error.
    env_index : int
        Which env it was. This is also an attribute.
    remote_traceback : str
        The env's traceback, or "" if there was none. This is also an attribute.
    """

    def __init__(self, message: str, *, env_index: int, remote_traceback: str = "") -> None:
        super().__init__(message)
        self.env_index = env_index
        self.remote_traceback = remote_traceback

    def __str__(self) -> str:
        return f"{self.args[0]}\n\n{self.remote_traceback}".rstrip()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), env_index=self.env_index), self.args, vars(self)


class WorkerTimeoutError(WorkerError, TimeoutError):
    """An env took longer than ``timeout`` seconds.

    Parameters
    ----------
    message, env_index, remote_traceback
        As for WorkerError.
    """


class AlreadySteppingError(RuntimeError):
    """``step_async`` was called while a step was under way.

    Parameters
    ----------
    message : str
        The text of the error.
    """

    def __init__(self, message: str = "a step is under way: call step_wait() or reset()") -> None:
        super().__init__(message)


class NotSteppingError(RuntimeError):
    """``step_wait`` was called with no step under way.

    Parameters
    ----------
    message : str
        The text of the error.
    """

    def __init__(self, message: str = "no step is under way: call step_async() first") -> None:
        super().__init__(message)


class ClosedError(ClosedEnvironmentError, RuntimeError):
    """The env was used after ``close()``."""

    def __init__(self, message: str = "the env is closed") -> None:
        super().__init__(message)


class UnlikeSpacesError(ValueError, RuntimeError):
    """The envs' spaces differ too much for one batch. Gymnasium raises RuntimeError for that."""


class ActionsError(ValueError, TypeError):
    """The actions are not one for each env. Gymnasium raises TypeError for a single action."""


class RefusalError(ValueError):
    """A vector env cannot do what it was asked, and has moved none of its envs."""


class LoadMonitorResultsError(ValueError):
    """There is no monitor log to load, or under ``strict=True`` a log is damaged."""


class OutOfRangeError(InvalidBound, ValueError):
    """A number is outside its range. Gymnasium's users catch one base, and ours the other."""


class ChannelsOrderError(ValueError, AssertionError):
    """``channels_order`` is unknown. SB3's users catch AssertionError, and ours ValueError."""


@contextmanager
def closed_on_error(built: Any) -> Iterator[None]:
    """For a constructor or a factory, whose caller would have nothing to close."""
    try:
        yield
    except BaseException:
        with suppress(Exception):  # The first error is the one to report.
            built.close()
        raise
