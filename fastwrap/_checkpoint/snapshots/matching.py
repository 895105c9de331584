"""Which objects of a rebuilt pipeline a restore fills, and which it goes on using as they are.

Only the pipeline's machinery is filled in place: its layers, and what ``Form.is_filled`` lists.
Data is never written to, as it may be the caller's. It is made anew from the snapshot, unless it
was given to the saved pipeline and the rebuilt one has been given its equal. Then that stays, so
that it is shared with the caller as it was.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym

from fastwrap._checkpoint.snapshots.capture import Survey
from fastwrap._checkpoint.snapshots.classes import form_of
from fastwrap._checkpoint.snapshots.identity import difference
from fastwrap._checkpoint.snapshots.nodes import Node, outline, placed, walk
from fastwrap._utils.errors import NORMALIZE_AGAIN
from fastwrap._utils.saving import InexactError


class Matching:
    """Compares the two graphs, and changes nothing. Raises InexactError.

    ``elsewhere`` has the nodes of envs that shared a process with these, and now have another.
    """

    def __init__(self, roots: Sequence[Node], objects: Sequence[Any], elsewhere: set[Node]) -> None:
        self.survey, self._roots, self._elsewhere = Survey(), roots, elsewhere
        #: By node of the snapshot: the rebuilt one to fill, or to use as it is.
        self.filled: dict[Node, Node] = {}
        self.reused: dict[Node, Any] = {}
        #: By node of the snapshot, the first rebuilt one of its kind that stands in its place.
        self.partners: dict[Node, Node] = {}
        self._taken: set[Node] = set()
        self._candidates: list[tuple[Node, Node]] = []
        self._unequal: set[Node] = set()

        pairs = list(zip(roots, self.survey.add(objects), strict=True))
        self._leaves = {x for x in self.survey.nodes if form_of(type(x.obj)).is_filled}
        for node, own in pairs:
            self._take(node, own)
        self._pair(pairs)
        self._pair_by_name()
        self._leaves.update(self.filled, self.filled.values())
        for node, own in self._candidates:
            self._reuse_if_equal(node, own)
        for node, own in self._candidates:
            self._check_copy(node, own)

    def _pair(self, pairs: list[tuple[Node, Node]]) -> None:
        """Walk both graphs side by side. ``is_owned`` holds under an object that ``owns_all``."""
        queue = deque((node, own, False) for node, own in pairs)
        entered: set[tuple[Node, bool]] = set()
        while queue:
            node, own, is_owned = queue.popleft()
            if node.kind == "kept":
                self.reused.setdefault(node, own.obj if type(own) is Node else own)
            if type(own) is not Node or not self._is_alike(node, own):
                continue
            form = form_of(type(own.obj))
            is_owned = form.saving.owns_all or (is_owned and not form.is_layer)
            # A new object would share the old one's files, which that may close as it goes.
            is_closing = hasattr(own.obj, "__del__") and not own.given
            if node.kind in ("object", "cell") and (form.is_filled or is_owned or is_closing):
                self._take(node, own)
            elif node.kind == "definition" or own.facts.get("is_simulators"):
                self.reused.setdefault(node, own.obj)
            elif node.given or node.kind == "memmap":
                self._candidates.append((node, own))
            if (node, is_owned) not in entered and self.filled.get(node, own) is own:
                entered.add((node, is_owned))
                self.partners.setdefault(node, own)
                is_owned &= node.kind != "call"  # Its constructor needs its parts whole.
                queue += ((a, b, is_owned) for a, b in _children(node, own) if type(a) is Node)

    def _pair_by_name(self) -> None:
        """Find what stood in another place: a module's constants, and the layers of a list."""
        code = self.survey.code
        for node in walk(self._roots):
            if node.home in code.objects and node not in self.partners:
                self._pair([(node, self.survey.add([code.objects[node.home]])[0])])
            elif node.is_layer and node not in self.filled:
                spare = (
                    x for x in self.survey.nodes if x.name == node.name and x not in self._taken
                )
                self._pair([(node, own) for own in list(spare)[:1]])

    def _is_alike(self, node: Node, own: Node) -> bool:
        if node.is_layer and own.is_layer and node not in self.filled:
            try:
                _check_same_layer(node, own)
            except InexactError as error:
                raise placed(error, self._roots, node) from None
        if node.home != own.home and (own.home or node.home in self.survey.code.objects):
            return False
        if "is_simulators" in own.facts or "is_simulators" in node.facts:
            return all(node.facts.get(key) == _as_read(x) for key, x in own.facts.items())
        if node.kind == "closure":  # Of format 1.
            return node.name == own.name and node.facts["signature"] == own.facts.get("signature")
        return (node.kind, node.name) == (own.kind, own.name) and (
            node.facts.get("signature") == own.facts.get("signature")
        )

    def _take(self, node: Node, own: Node) -> None:
        if node not in self.filled and own not in self._taken:
            self.filled[node] = own
            self._taken.add(own)

    def _reuse_if_equal(self, node: Node, own: Node) -> None:
        """All under it is then reused too, so it must correspond one to one."""
        is_settled = node in self.filled or node in self.reused
        # What is inside unequal data is tried only if it is a leaf, or a long chain would be slow.
        if is_settled or (node in self._unequal and node.children() and not node.home):
            return
        pairs = []
        each = zip(outline(node, self._leaves), outline(own, self._leaves), strict=False)
        for (a, line), (b, own_line) in each:
            pairs.append((a, b))
            if a in self._leaves or b in self._leaves:
                is_free = self.filled.get(a) is b
            elif a in self.reused:
                is_free = self.reused[a] is b.obj
            else:
                is_free = b not in self._taken or b.kind in ("tuple", "definition")
            if line != own_line or not is_free:
                self._unequal.update(a for a, _ in pairs)
                return
        for a, b in pairs:
            if a not in self.filled:
                self.reused[a] = b.obj
                self._taken.add(b)

    def _check_copy(self, node: Node, own: Node) -> None:
        """Refuse where the envs would not go on as they did, with a copy in place of ``own``."""
        if node in self.filled or node in self.reused or isinstance(own.obj, gym.Space):
            return
        if node.home and self.survey.code.is_read_in_steps(node.home):
            reason = f"it is {node.home}, which has changed, and a restore never writes to a global"
        elif node in self._elsewhere and own.given and not _is_constant(node):
            reason = (
                "envs shared it, it has changed, and they now run in different processes. Restore "
                "with the same n_workers"
            )
        else:
            return
        raise placed(InexactError(reason), self._roots, node)


def _children(node: Node, own: Node) -> Iterator[tuple[Any, Any]]:
    if node.keys:
        by_key = dict(zip(own.keys, own.items, strict=False))
        for place, (key, item) in enumerate(zip(node.keys, node.items, strict=True)):
            if type(key) is not Node:
                yield from [(item, by_key[key])] if key in by_key else []
            elif place < len(own.keys):
                yield from [(key, own.keys[place]), (item, own.items[place])]
    else:
        yield from zip(node.items, own.items, strict=False)
    if node.kind != "object":
        yield from zip(node.state, own.state, strict=False)
    yield from ((x, own.attributes[k]) for k, x in node.attributes.items() if k in own.attributes)


def _as_read(fact: Any) -> Any:
    return list(fact) if type(fact) is tuple else fact


def _is_constant(node: Node) -> bool:
    return node.kind not in ("object", "array", "objects", "cell") or "is_read_only" in node.facts


def _check_same_layer(node: Node, own: Node) -> None:
    if node.name != own.name:
        cure = NORMALIZE_AGAIN * (node.name.startswith("fastwrap:") and "Normalize" in node.name)
        raise InexactError(
            f"it is of another pipeline, which had {node.name} in place of {own.name}{cure}"
        )
    cls = type(own.obj).__name__
    if differs := difference(node.facts["identity"], own.facts["identity"]):
        raise InexactError(f"it is of another {cls}: {differs}")
    saved, now = node.facts.get("class", {}), own.facts.get("class", {})
    if differs := difference(saved, saved | {k: x for k, x in now.items() if k in saved}):
        raise InexactError(
            f"a restore never writes to a class, and {differs.replace('its ', f'{cls}.', 1)}. If a "
            "reset sets it, call reset() before restore(). Otherwise keep it in self"
        )
