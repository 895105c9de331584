"""The graph that stands for objects. No walk of it recurses, so it may be of any depth."""

import hashlib
import json
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from fastwrap._utils.saving import InexactError

#: The kinds of node whose children have no order, where the class is a set.
_SETS = ("builtins:set", "builtins:frozenset")


@dataclass(slots=True, eq=False, repr=False)
class Node:
    """One object. Each child is a node, or else a number, text, bytes or None."""

    #: docs/reference/file-formats.md lists the kinds.
    kind: str
    #: That of its class, or of the function that it is or that makes it.
    name: str = ""
    #: Whatever else describes it, as JSON.
    facts: dict[str, Any] = field(default_factory=dict)
    keys: Sequence[Any] = ()
    items: Sequence[Any] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    #: It has one child if the class gave a state of its own.
    state: Sequence[Any] = ()
    #: True if something outside the pipeline refers to it. An int is also its number, which is the
    #: same in every graph that the main process made for one snapshot.
    given: int = False
    #: The name of the global or the class attribute that it is.
    home: str = ""
    #: The object, in a graph that was captured and not read.
    obj: Any = None

    @property
    def is_layer(self) -> bool:
        return "identity" in self.facts

    def children(self) -> list["Node"]:
        each = (*self.state, *self.keys, *self.items, *self.attributes.values())
        return [child for child in each if type(child) is Node]


def walk(roots: Iterable[Node], is_leaf: Callable[[Node], bool] | None = None) -> Iterator[Node]:
    """Each node once, the nearest first."""
    queue = list(dict.fromkeys(roots))
    seen = set(queue)
    for node in queue:
        yield node
        for child in () if is_leaf and is_leaf(node) else node.children():
            if child not in seen:
                seen.add(child)
                queue.append(child)


def outline(root: Node, leaves: Container[Node] = ()) -> Iterator[tuple[Node, str]]:
    """Each node under ``root`` with a line of text. Graphs of equal values give the same lines."""
    queue, numbers = [root], {root: 0}

    def refer(child: Any) -> Any:
        if type(child) is not Node:
            return {"bytes": digest_of(child)}
        if numbers.setdefault(child, len(queue)) == len(queue):
            queue.append(child)
        return [numbers[child]]

    encode = json.JSONEncoder(sort_keys=True, default=refer).encode
    for node in queue:
        line: list[Any] = [node.kind, node.name]
        if node not in leaves:
            items = sorted(node.items, key=_own_text) if node.name in _SETS else node.items
            line += node.facts, node.keys, items, node.attributes, node.state
        yield node, encode(line)


def _own_text(child: Any) -> str:
    if type(child) is not Node:
        return repr(child)
    return repr([x for x in (*child.items, *child.attributes.values()) if type(x) is not Node])


def digest_of(data: Any) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def placed(error: InexactError, roots: Sequence[Node], culprit: Node) -> InexactError:
    """``error``, naming the way to ``culprit`` from the nearest layer, and the root above that."""
    ways = {root: (number, "") for number, root in reversed(list(enumerate(roots)))}
    for node in walk(roots):
        error.root, way = ways[node]
        if node.is_layer:
            way = node.name.rpartition(":")[2].rpartition(".")[2]
        if node is culprit:
            return error.at(way)
        way = way if len(way) < 200 else f"{way[:100]} ... {way[-80:]}"
        labels = (x if type(x) is not Node else "..." for x in node.keys or range(len(node.items)))
        steps = [(f"[{label!r}]", x) for label, x in zip(labels, node.items, strict=False)]
        steps += ((f".{name}", child) for name, child in node.attributes.items())
        for step, child in (*steps, *(("", child) for child in node.children())):
            if type(child) is Node:
                ways.setdefault(child, (error.root, way + step))
    return error
