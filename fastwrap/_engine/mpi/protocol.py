"""The messages between a remote shard and its relay.

A message's MPI tag names the batch. Most bodies are the engine's own requests and replies.
"""

import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

from fastwrap import _core
from fastwrap._engine.layout import Layout
from fastwrap._engine.messages import Answered, Call, Close, MapBuffers, Reset, Step, Stepped
from fastwrap._engine.mpi.link import Link
from fastwrap._engine.mpi.logs import LogChange
from fastwrap._engine.restart import RestartPolicy
from fastwrap._engine.workers.pickling import Pickling
from fastwrap._utils.checks import require

#: Rank 0 sends this tag, which no batch has, to stop a server. The server answers with it.
SHUTDOWN_TAG = 0
#: The request id of ``Close`` and of its reply. The engine's ids are positive.
CLOSE_ID = -1
#: How often a relay with a pending request sends an empty message, to show that it is alive.
HEARTBEAT_SECONDS = 0.5
#: A little less than LZ4's block format and the counts of MPI 3 allow.
MAX_MESSAGE_BYTES = 2 * 10**9


class MessageTooLargeError(ValueError):
    """Nothing was sent."""


class Message(NamedTuple):
    """A request or a reply, and the data that goes with it. A heartbeat has request id 0."""

    request_id: int = 0
    body: bytes = b""
    #: The envs' rows of the buffers, from a ``DeltaEncoder``.
    rows: bytes = b""
    #: What the envs have added to their logs, and the text of the relay's warnings.
    logs: Sequence[LogChange] = ()
    warnings: Sequence[str] = ()


class RemoteBuild(NamedTuple):
    """The ``Build`` request, with all that a rank needs to start its workers."""

    ids: range
    layout: Layout
    #: What ``worker_env`` gave for each worker.
    variables: list[dict[str, str]]
    #: Those that the script has set, which are for all workers.
    script_variables: dict[str, str]
    factories: bytes
    program: bytes
    #: By path, what the logs that ``make`` writes hold already.
    logs: dict[str, bytes]
    #: What ends the name of a marker file; see ``logs.py``.
    marker_suffix: str
    #: The script's working folder, relative to the one in which the cluster opened.
    folder: str


class RemoteFailure(NamedTuple):
    """The ``Failed`` reply. The error's cause travels separately, as it may not unpickle."""

    error: Exception
    is_lost: bool
    pickled_cause: bytes | None


_TYPES = Step, Stepped, Reset, Call, Answered, RemoteBuild, MapBuffers, Close, RemoteFailure


class Endpoint:
    """Encodes and decodes one batch's messages, at either end.

    ``restart`` is a limit for the whole batch. So each message also says how many restarts its
    sender knows of, besides those that it has heard of from the other end.
    """

    def __init__(self, link: Link, tag: int, policy: RestartPolicy) -> None:
        self.pickling, self.policy = Pickling(), policy
        self.codec = _core.MessageCodec(_TYPES, self.pickling.dumps, self.pickling.loads)
        self._link, self._tag, self._lz4 = link, tag, require("lz4.block", "mpi")
        self._their_restarts = 0

    def send(self, message: Message) -> None:
        fields = self.policy.used - self._their_restarts, *message
        if (size := len(message.body) + len(message.rows)) > MAX_MESSAGE_BYTES:
            raise MessageTooLargeError(
                f"a message between ranks can hold {MAX_MESSAGE_BYTES:,} bytes, and this one has "
                f"{size:,}. Move the data in parts or through a file, or use more ranks"
            )
        self._link.send(self._tag, self._lz4.compress(_core.encode(fields, pickle.dumps)))

    def read(self, data: bytearray) -> Message:
        fields: list[Any]
        restarts, *fields = _core.decode(self._lz4.decompress(data), pickle.loads)
        self.policy.used += restarts - self._their_restarts
        self._their_restarts = restarts
        return Message(*fields)
