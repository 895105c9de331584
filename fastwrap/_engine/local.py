"""The shard that runs in the calling process."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from fastwrap._engine import failure
from fastwrap._engine.messages import Failed, Reply, Request, Reset, Step
from fastwrap._engine.runner import Runner
from fastwrap._utils.types import EnvFactory


class LocalShard:
    """Carries out a request when it is polled, so that workers are under way by then.

    With ``raw_errors`` an env's exception is reported as it is, and otherwise as a WorkerError.
    """

    def __init__(
        self, ids: list[int], env_fns: Sequence[EnvFactory], seed: int | None, *, raw_errors: bool
    ) -> None:
        self.runner = Runner(ids, env_fns, np.zeros(1, np.int32), seed, is_drop_in=raw_errors)
        self._raw_errors, self._is_closed = raw_errors, False
        self._queue: deque[tuple[int, Request]] = deque()
        # The request id of each env's latest reset, and the latest of those.
        self._resets: dict[int, int] = {}
        self._latest_reset = 0

    def submit(self, request_id: int, request: Request) -> None:
        self._queue.append((request_id, request))
        if type(request) is Reset:
            self._latest_reset = request_id
            self._resets.update(dict.fromkeys(request.envs, request_id))

    def poll(self) -> tuple[int, Reply] | None:
        if not self._queue:
            return None
        request_id, request = self._queue.popleft()
        while request_id < self._latest_reset and self._is_overtaken(request_id, request):
            request_id, request = self._queue.popleft()  # The reset, at least, is still to come.
        try:
            return request_id, self.runner.run(request)
        except Exception as error:
            blamed = int(self.runner.current[0])
            return request_id, Failed(error if self._raw_errors else failure.wrap(error, blamed))

    def close(self, *, force: bool = False) -> bool:
        if not self._is_closed:
            self._is_closed = True
            self.runner.close()
        return True

    def _is_overtaken(self, request_id: int, request: Request) -> bool:
        """A step that a reset has overtaken need never be taken."""
        envs = request.envs if type(request) is Step else []
        return any(self._resets.get(env, 0) > request_id for env in envs)
