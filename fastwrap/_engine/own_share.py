"""The envs that the calling process steps itself."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastwrap._engine.failure import Failure
from fastwrap._engine.runner import CALLS, Description, Request, Runner
from fastwrap._types import EnvFactory


class OwnShare:
    """Holds a request until ``finish``, so that the workers are under way before it runs.

    With ``raw_errors`` an env's exception is raised as it is, and otherwise as a WorkerError.
    """

    def __init__(self, rows: slice, *, raw_errors: bool) -> None:
        self.rows, self.raw_errors = rows, raw_errors
        self.runner = Runner(rows.start, np.zeros(1, np.int32))
        self.request: Request | None = None
        #: What the last request gave. For a call that failed, the exception to raise.
        self.result: Any = None

    def build(self, env_fns: Sequence[EnvFactory]) -> list[Description]:
        try:
            return self.runner.build(env_fns)
        except Exception as error:
            raise self._reported(error)  # noqa: B904 (the cause is set already)

    def finish(self) -> None:
        request, self.request = self.request, None
        if request is None:
            return
        try:
            self.result = self.runner.run(*request)
        except Exception as error:
            if request[0] not in CALLS:
                raise self._reported(error)  # noqa: B904 (the cause is set already)
            self.result = self._reported(error)

    def _reported(self, error: Exception) -> Exception:
        if self.raw_errors:
            return error
        reported = Failure.of(error, int(self.runner.current[0])).as_error()
        reported.__cause__ = error
        return reported
