"""The one interface between the engine and its envs, wherever those run."""

import time
from collections.abc import Iterable
from typing import Any, Protocol

from fastwrap._engine.messages import Reply, Request

_CLOSING_POLL_SECONDS = 0.002


class Shard(Protocol):
    """Some envs that carry out requests in order. No method waits for an env in another process.

    Ctrl-C may land anywhere in a method. The request or the reply in hand may then be lost, but
    later ones must work. docs/internals/architecture.md describes the whole contract.
    """

    def submit(self, request_id: int, request: Request) -> None:
        """Queue a request. Raises TypeError, having queued nothing, if it cannot be sent."""

    def poll(self) -> tuple[int, Reply] | None:
        """The next reply with the id of its request, or None if there is none yet."""

    def close(self, *, force: bool = False) -> bool:
        """Go on closing the envs, and say whether that is done. With ``force``, end at once."""


class ReplaceableShard(Shard, Protocol):
    """A shard whose requests can be kept, and be given later to another for the same envs."""

    def encode(self, request: Request) -> bytes:
        """The request as it is now, whatever becomes of its values. Raises TypeError."""

    def submit(self, request_id: int, request: Request, data: bytes | None = None) -> None:
        """As for any shard. If there is ``data`` from ``encode``, that is what the envs get."""

    def has_begun(self) -> bool:
        """Whether the envs were set to work on the oldest request that has no reply."""


class Remote(Shard, Protocol):
    """A shard whose envs are in the workers of another machine."""

    #: The ids in each of those workers.
    worker_shares: list[range]

    def check_sendable(self, values: list[Any]) -> None:
        """Raise TypeError if these could not be sent."""

    def describe(self) -> str:
        """The machine's name."""


def close_all(shards: Iterable[Shard]) -> None:
    """Close shards side by side. None is left open, even if one raises or Ctrl-C comes."""
    remaining, errors = list(shards), []
    try:
        while remaining:
            for shard in list(remaining):
                try:
                    if not shard.close():
                        continue
                except Exception as error:
                    errors.append(error)
                remaining.remove(shard)
            if remaining:
                time.sleep(_CLOSING_POLL_SECONDS)
    finally:
        for shard in remaining:
            shard.close(force=True)
    if errors:
        raise errors[0]
