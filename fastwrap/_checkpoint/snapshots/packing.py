"""Taking and restoring a snapshot, and its bytes. docs/reference/file-formats.md describes them.

A snapshot has one graph of the main process, and one more for the envs of each runner. The graphs
of one process are made within one ``Session``, by which they share large values and given data.
"""

import contextvars
import functools
import gc
import json
import struct
import warnings
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fastwrap._checkpoint.snapshots import format_1, platform, tables
from fastwrap._checkpoint.snapshots.capture import Capture
from fastwrap._checkpoint.snapshots.filling import Changes, Filling, Proposal
from fastwrap._checkpoint.snapshots.matching import Matching
from fastwrap._checkpoint.snapshots.nodes import Node, walk
from fastwrap._checkpoint.snapshots.tables import DAMAGE, MAX_EXPANSION, Budget
from fastwrap._utils.checks import one_of, whole_number
from fastwrap._utils.saving import InexactError

FORMAT = 2
_MAGIC = b"fastwrap snapshot\n"
# The format, and the CRC-32 of all that follows.
_HEAD = struct.Struct("<II")


class Part(NamedTuple):
    """One graph, as it is stored."""

    format: int
    table: bytes
    #: By digest, the large values. They are compressed, like the table.
    large: dict[str, bytes]


class Limits(NamedTuple):
    trust: bool = False
    max_expansion: int = MAX_EXPANSION

    @classmethod
    def checked(cls, trust: Any, max_expansion: Any) -> "Limits":
        trust = one_of("trust", trust, True, False)
        return cls(trust, whole_number("max_expansion", max_expansion, 0))


@dataclass
class Session:
    """What the graphs of one snapshot share, as it is taken or restored in the main process."""

    limits: Limits = field(default_factory=Limits)
    large: dict[str, bytes] = field(default_factory=dict)
    #: Given data. While saving, its number and itself by id; while restoring, itself by number.
    shared: dict[int, Any] = field(default_factory=dict)
    #: The ids of the batches whose envs are being asked.
    busy: set[int] = field(default_factory=set)
    #: Whether any part of the restore, in any process, can fail as it is committed.
    may_fail: bool = False

    @functools.cached_property
    def budget(self) -> Budget:
        return Budget(self.limits.max_expansion)


#: It is not set in a worker.
SESSION: contextvars.ContextVar[Session] = contextvars.ContextVar("snapshot")


@contextmanager
def _during(session: Session) -> Iterator[Session]:
    token = SESSION.set(session)
    try:
        yield session
    finally:
        SESSION.reset(token)


@contextmanager
def _without_collecting() -> Iterator[None]:
    """A graph is very many new objects and no garbage, so collecting would double the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def dumps(root: Any) -> bytes:
    """The state of ``root`` and of all that it refers to. Raises InexactError."""
    with _during(Session()) as session:
        table, large = pack([root])
    stored = {k: tables.compress(x) for k, x in large.items() if k not in session.large}
    streams = {"table": table, **stored, **session.large}
    index = json.dumps({name: len(stream) for name, stream in streams.items()}).encode() + b"\n"
    checksum = functools.reduce(lambda crc, x: zlib.crc32(x, crc), [index, *streams.values()], 0)
    return b"".join([_MAGIC, _HEAD.pack(FORMAT, checksum), index, *streams.values()])


@_without_collecting()
def pack(roots: Sequence[Any]) -> tuple[bytes, dict[str, Any]]:
    """The table of one graph, and its large values. Those are views, of use until the next step."""
    capture, large = Capture(), dict[str, Any]()
    nodes = capture.add(roots)
    if session := SESSION.get(None):
        for node in capture.nodes:
            if node.given:
                numbered = len(session.shared) + 1, node.obj
                node.given, _ = session.shared.setdefault(id(node.obj), numbered)
    return tables.encode(nodes, {"platform": platform.describe()}, large), large


def restore(root: dict[str, Any], data: bytes, limits: Limits, without: Iterable[str] = ()) -> None:
    """Fill ``root``, but for the keys in ``without``. If it raises, nothing has changed."""
    part = read(data)
    with _during(Session(limits, part.large)) as session:
        (proposal,), differences = prepare(part, {0: root}, limits, without)
        warn_of(differences)
        session.may_fail |= proposal.may_fail
        with Changes(may_fail=session.may_fail) as changes:
            proposal.commit(changes)


@_without_collecting()
def prepare(
    part: Part, roots: dict[int, Any], limits: Limits, without: Iterable[str] = ()
) -> tuple[list[Proposal], list[str]]:
    """For the objects that take these places among a graph's roots, what would restore each.

    Also gives what differs in the platform. It changes nothing, and raises InexactError.
    """
    session = SESSION.get(None) or Session(limits)
    try:
        table = _expanded(part, session.budget)
        nodes: list[Node] = [table["roots"][place] for place in roots]
        for key in without:
            place = nodes[0].keys.index(key)
            del nodes[0].keys[place], nodes[0].items[place]
        elsewhere = set(walk(x for x in table["roots"] if x not in nodes))
        matching = Matching(nodes, list(roots.values()), elsewhere)
        differences = platform.differences(table["platform"], platform.describe())
    except InexactError:
        raise
    except DAMAGE as error:
        raise InexactError(f"it is damaged ({error!r})") from None
    filling, proposals = Filling(matching, session.shared, session.budget, trust=limits.trust), []
    for number, node in enumerate(nodes):
        try:
            proposals.append(filling.propose(node))
        except InexactError as error:
            error.root = number
            raise
    return proposals, differences


def warn_of(differences: Iterable[str]) -> None:
    if listed := "; ".join(dict.fromkeys(differences)):
        message = f"the run may not go on bit for bit as the original would have, since {listed}"
        warnings.warn(message, RuntimeWarning, stacklevel=4)


def read(data: bytes) -> Part:
    """The main graph of a snapshot, with the large values of all. Raises InexactError."""
    start = len(_MAGIC) + _HEAD.size
    if not data.startswith(_MAGIC) or len(data) < start:
        raise InexactError("it is not a fastwrap snapshot, or it is cut short")
    version, checksum = _HEAD.unpack_from(data, len(_MAGIC))
    if not 1 <= version <= FORMAT:
        raise InexactError(f"it has format {version}, and this fastwrap reads up to {FORMAT}")
    if zlib.crc32(memoryview(data)[start:]) != checksum:
        raise InexactError("it is cut short or damaged")
    if version == 1:
        return Part(version, data[start:], {})
    try:
        end, streams = data.index(b"\n", start) + 1, {}
        for name, size in json.loads(data[start:end]).items():
            streams[name], end = data[end : end + max(size, 0)], end + max(size, 0)
        return Part(version, streams.pop("table"), streams)
    except DAMAGE as error:
        raise InexactError(f"it is damaged ({error!r})") from None


def _expanded(part: Part, budget: Budget) -> dict[str, Any]:
    data = budget.expand(part.table)
    if part.format == 1:
        return format_1.decode(data)
    return tables.decode(data, functools.cache(lambda digest: budget.expand(part.large[digest])))
