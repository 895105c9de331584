"""Nodes as bytes: a flat table in JSON, with large values apart. Reading them is bounded."""

import json
import zlib
from collections.abc import Callable, Sequence
from typing import Any

from fastwrap._checkpoint.snapshots.nodes import Node, digest_of, walk
from fastwrap._utils.saving import InexactError

#: How many bytes larger than it is stored a snapshot may get, in each process that reads it.
MAX_EXPANSION = 1 << 30
#: What reading raises, where the bytes are not what fastwrap wrote.
DAMAGE = (
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError, SyntaxError),
    *(MemoryError, RecursionError, zlib.error),
)

#: Values of this many bytes are stored apart, once each, under their digests.
_LARGE = 1 << 16
#: Above this size, compressing takes longer than a snapshot should, unless it gains very much.
_HUGE = 1 << 25
_CHUNK = 1 << 22
_FIELDS = ("name", "facts", "given", "home")
_CHILDREN = ("keys", "items", "state")


class Budget:
    """What is left of the most that a snapshot may expand."""

    def __init__(self, limit: int) -> None:
        self.limit = self._left = limit

    def spend(self, size: int) -> None:
        self._left -= max(size, 0)
        if self._left < 0:
            raise InexactError(
                f"it expands by more than {self.limit:,} bytes. If it is not damaged, pass a "
                "larger max_expansion"
            )

    def expand(self, stored: Any) -> bytes:
        """It is measured first, piece by piece, so one that is refused takes no memory."""
        inflater, view, pieces, size = zlib.decompressobj(), memoryview(stored), [], 0
        self._left += len(view)
        for start in range(0, len(view), _LARGE):
            rest: Any = view[start : start + _LARGE]
            while piece := inflater.decompress(rest, _CHUNK):
                self.spend(len(piece))
                rest, size = inflater.unconsumed_tail, size + len(piece)
                pieces += [piece] * (size <= _HUGE)
        if not inflater.eof:
            raise InexactError("it is cut short or damaged")
        return b"".join(pieces) if size <= _HUGE else zlib.decompress(stored, bufsize=size)


def compress(data: Any) -> bytes:
    view = memoryview(data)
    starts = range(0, len(view), len(view) // 8 + 1)
    sample = b"".join(view[start : start + 2048] for start in starts)
    is_worth_it = len(zlib.compress(sample, 1)) < len(sample) * (0.1 if len(view) > _HUGE else 0.95)
    return zlib.compress(data, int(is_worth_it))


def encode(roots: Sequence[Node], header: dict[str, Any], large: dict[str, Any]) -> bytes:
    """The compressed table. ``large`` gets the values that it names by digest."""
    numbers = {node: number for number, node in enumerate(walk(roots))}
    small, places = bytearray(), dict[int | bytes, Any]()

    def refer(child: Any) -> Any:
        if type(child) is Node:
            return [numbers[child]]
        key = bytes(child) if len(child) < _LARGE else id(child)
        if key not in places:
            if type(key) is bytes:
                places[key] = {"at": [len(small), len(key)]}
                small.extend(key)
            else:
                places[key] = {"digest": (digest := digest_of(child))}
                large.setdefault(digest, child)
        return places[key]

    names = ("kind", *_FIELDS, *_CHILDREN, "attributes")
    rows = [{name: x for name in names if (x := getattr(node, name))} for node in numbers]
    table = {**header, "roots": roots, "nodes": rows}
    text = json.dumps(table, default=refer, check_circular=False, separators=(",", ":"))
    return zlib.compress(b"".join([text.encode(), b"\n", small]), 1)


def decode(data: bytes, read_large: Callable[[str], bytes]) -> dict[str, Any]:
    """The header of an expanded table, with its ``roots`` as nodes."""
    text, _, small = data.partition(b"\n")
    table: dict[str, Any] = json.loads(text)
    rows = table.pop("nodes")
    nodes = [Node(row["kind"], **{x: row[x] for x in _FIELDS if x in row}) for row in rows]

    def resolve(child: Any) -> Any:
        if type(child) is list:
            return nodes[child[0]]
        if "digest" in child:
            return read_large(child["digest"])
        start, size = child["at"]
        return small[start : start + size]

    def each(children: Any) -> list[Any]:
        return [resolve(x) if type(x) in (list, dict) else x for x in children]

    for node, row in zip(nodes, rows, strict=True):
        for name in row.keys() & _CHILDREN:
            setattr(node, name, each(row[name]))
        if attributes := row.get("attributes"):
            node.attributes = dict(zip(attributes, each(attributes.values()), strict=True))
    return table | {"roots": each(table["roots"])}
