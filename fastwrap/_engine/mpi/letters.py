"""What a remote shard and its relay say to each other.

Each MPI message is one letter, and its tag names the batch. Most bodies are the engine's own
requests and replies.
"""

import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

from fastwrap import _core
from fastwrap._engine.layout import Layout
from fastwrap._engine.messages import Answered, Call, Close, MapBuffers, Reset, Step, Stepped
from fastwrap._engine.mpi.link import Link
from fastwrap._engine.mpi.logs import Piece
from fastwrap._engine.restart import RestartPolicy
from fastwrap._engine.workers.pickling import Pickling
from fastwrap._utils.checks import require

#: The tag of no batch. A message with it ends the serving, and the answer has it too.
FAREWELL = 0
#: The request id of ``Close`` and of its reply. Those of the engine are positive.
CLOSING = -1
#: How often a relay that owes a reply writes, even if it has nothing to say.
HEARTBEAT_SECONDS = 0.5


class Letter(NamedTuple):
    """A request or a reply, and what goes along with it. A heartbeat has no request id."""

    request_id: int = 0
    body: bytes = b""
    #: The envs' rows of the buffers, from a ``DeltaEncoder``.
    rows: bytes = b""
    #: What the envs have added to their logs, and the text of the relay's warnings.
    logs: Sequence[Piece] = ()
    warnings: Sequence[str] = ()


class Opening(NamedTuple):
    """``Build``, with all that a rank needs to start its workers."""

    ids: range
    layout: Layout
    #: What ``worker_env`` gave for each worker.
    variables: list[dict[str, str]]
    factories: bytes
    specs: bytes
    #: By name, what the envs' logs hold already.
    logs: dict[str, bytes]
    #: The script's working folder, from the one in which the cluster opened.
    folder: str


class Failure(NamedTuple):
    """``Failed``. Pickle leaves out an error's cause, which may not load anyway."""

    error: Exception
    is_lost: bool
    pickled_cause: bytes | None


_TYPES = Step, Stepped, Reset, Call, Answered, Opening, MapBuffers, Close, Failure


class Correspondence:
    """One end of a batch's letters.

    ``restart`` is a limit for the whole batch. So each letter also says how many restarts its
    sender knows of, besides those that it has heard of from the other end.
    """

    def __init__(self, link: Link, tag: int, policy: RestartPolicy) -> None:
        self.pickling, self.policy = Pickling(), policy
        self.codec = _core.MessageCodec(_TYPES, self.pickling.dumps, self.pickling.loads)
        self._link, self._tag, self._lz4 = link, tag, require("lz4.block", "mpi")
        self._their_restarts = 0

    def send(self, letter: Letter) -> None:
        fields = self.policy.used - self._their_restarts, *letter
        self._link.send(self._tag, self._lz4.compress(_core.encode(fields, pickle.dumps)))

    def read(self, message: bytearray) -> Letter:
        fields: list[Any]
        restarts, *fields = _core.decode(self._lz4.decompress(message), pickle.loads)
        self.policy.used += restarts - self._their_restarts
        self._their_restarts = restarts
        return Letter(*fields)
