"""Raising a worker's warning in the main process, where the script's warning filters apply."""

from typing import Any

from fastwrap._engine.messages import Reply, Request
from fastwrap._engine.sharing import warn_of_shared_context
from fastwrap._engine.workers.shard import WorkerShard


class AlarmedShard(WorkerShard):
    """A worker that sets ``shares_context`` sees to it that its reply is no plain one."""

    def _interpret(self, request: Request, reply: Any, objects: list[list[Any]] | None) -> Reply:
        if self._mailbox.shares_context[0]:
            self._mailbox.shares_context[0] = False
            warn_of_shared_context()
        return super()._interpret(request, reply, objects)
