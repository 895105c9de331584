"""From an env's exception to the one that the script gets."""

import traceback

from fastwrap._engine.calls import MissingAttributeError
from fastwrap._engine.messages import Raised
from fastwrap._utils.errors import WorkerError


def describe(error: BaseException, env_index: int) -> Raised:
    """``error`` as text, which can go to another process whatever the error holds."""
    missing = isinstance(error, MissingAttributeError)
    report = traceback.TracebackException.from_exception(error)  # Its str() cannot raise.
    summary = str(report) if missing else f"raised {type(error).__name__}: {report}"
    return Raised(env_index, summary, "".join(report.format()), None, missing)


def as_error(raised: Raised, cause: BaseException | None) -> Exception:
    error = (
        AttributeError(raised.summary)
        if raised.is_missing_attribute
        else WorkerError(
            f"env {raised.env_index} {raised.summary}",
            env_index=raised.env_index,
            remote_traceback=raised.remote_traceback,
        )
    )
    error.__cause__ = cause
    return error


def wrap(error: BaseException, env_index: int) -> Exception:
    """What the script would get, had the env raised ``error`` in a worker."""
    return as_error(describe(error, env_index), error)
