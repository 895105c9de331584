"""From nodes back to objects: proposed first, which changes nothing, and then committed."""

import io
import math
import types
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastwrap._checkpoint.snapshots import arrays, format_1
from fastwrap._checkpoint.snapshots.classes import Form, form_of
from fastwrap._checkpoint.snapshots.code import checksum_of
from fastwrap._checkpoint.snapshots.known import MISSING, Known, unpickle
from fastwrap._checkpoint.snapshots.matching import Matching
from fastwrap._checkpoint.snapshots.nodes import Node, placed, walk
from fastwrap._checkpoint.snapshots.tables import DAMAGE, Budget
from fastwrap._utils.layers import is_ours
from fastwrap._utils.saving import InexactError, Saving, Stateful

#: It yields each node whose value it needs, is sent that value, and returns its own.
_Builder = Generator[Node, Any, Any]


class Changes(ExitStack):
    """Those of a commit. If the block raises, they are taken back."""

    def __init__(self, *, may_fail: bool) -> None:
        super().__init__()
        self.may_fail = may_fail

    def on_failure(self, undo: Callable[[], Any]) -> None:
        def leave(kind: Any, *_: Any) -> None:
            if kind is not None:
                with suppress(Exception):  # The first error is the one to report.
                    undo()

        self.push(leave)


@dataclass
class Proposal:
    """What a restore will do to the pipeline's own objects."""

    writes: list[Callable[[Changes], Any]] = field(default_factory=list)
    afterwards: list[Callable[[], Any]] = field(default_factory=list)
    may_fail: bool = False

    def commit(self, changes: Changes) -> None:
        for after in reversed(self.afterwards):
            changes.callback(after)
        for write in self.writes:
            write(changes)


class Filling:
    """New objects are made whole at once. What would change the pipeline's own is put off.

    ``shared`` has by number the given data that other graphs of this restore have settled on.
    """

    def __init__(
        self, matching: Matching, shared: dict[int, Any], budget: Budget, *, trust: bool
    ) -> None:
        self._matching, self._shared, self._budget = matching, shared, budget
        self._known = Known(matching.survey.code, matching.survey.nodes, trust)
        self._values: dict[Node, Any] = {}
        self._walked: set[Node] = set()
        self._used_bytes: set[int] = set()
        own = {node: x.obj for node, x in matching.filled.items()}
        for node, obj in (matching.reused | own).items():
            if type(node.given) is int and shared.setdefault(node.given, obj) is not obj:
                self._values[node] = shared[node.given]
            elif node not in own:
                self._values[node] = obj

    def propose(self, root: Node) -> Proposal:
        """Raises InexactError."""
        self._proposal = Proposal()
        self._rehash: list[Callable[[], None]] = []
        stack, value = [(root, self._all_under(root))], None
        # How many values there were when each node was last begun. Only a cycle of tuples, which no
        # program can make, leads back to one with none added.
        begun: dict[Node, int] = {}
        while stack:
            node, builder = stack[-1]
            try:
                child = builder.send(value)
                if begun.get(child) == len(self._values):
                    raise ValueError("an object is a part of itself")
                begun[child], value = len(self._values), None
                stack.append((child, self._build(child)))
            except StopIteration as stop:
                value = self._settle(stack.pop()[0], stop.value)
            except InexactError as error:
                raise placed(error, [root], node) from None
            except DAMAGE as error:
                reason = f"it is damaged, or does not fit this pipeline ({error!r})"
                raise placed(InexactError(reason), [root], node) from None
        rehash = self._rehash
        self._proposal.writes.append(lambda _: [fill() for fill in rehash])
        return self._proposal

    def _all_under(self, root: Node) -> _Builder:
        """Data that is reused may hold layers and the like, which are filled all the same."""
        value = yield from self._build(root)
        nodes = list(walk([root], is_leaf=self._walked.__contains__))
        self._walked.update(nodes)
        yield from self._each(node for node in nodes if node in self._matching.filled)
        return value

    def _settle(self, node: Node, value: Any) -> Any:
        """A tuple in a cycle is made twice, and the first is the one."""
        if type(node.given) is int:
            self._shared.setdefault(node.given, value)
        return self._values.setdefault(node, value)

    def _each(self, children: Iterable[Any]) -> _Builder:
        values = []
        for child in children:
            if type(child) is Node:
                child = self._values[child] if child in self._values else (yield child)
            values.append(child)
        return values

    def _build(self, node: Node) -> _Builder:
        facts, known = node.facts, self._known
        is_shared = type(node.given) is int and node.given in self._shared
        if is_shared and node not in self._matching.filled:
            return self._shared[node.given]
        match node.kind:
            case "object":
                return (yield from self._object(node))
            case "cell":
                return (yield from self._cell(node))
            case "function":
                return (yield from self._function(node))
            case "call":
                return (yield from self._call(node))
            case "objects":
                return (yield from self._objects(node))
            case "kept":
                return None
            case "definition":
                return known.value(node.name)
            case "closure":
                return (yield from self._closure(node))
            case "memmap":
                raise InexactError(
                    "it maps a file that had other contents, or that is not open here"
                )
        items = yield from self._each(node.items)
        match node.kind:
            case "tuple":
                cls = known.type(node.name)
                return form_of(cls).container.__new__(cls, items)
            case "array":
                return _protected(self._array(node), node)
            case "view":
                whole, dtype = (
                    items[0].ravel("K").view(np.uint8),
                    arrays.numeric_dtype(facts["dtype"]),
                )
                view = np.ndarray(facts["shape"], dtype, whole, facts["offset"], facts["strides"])
                return _protected(view, node)
            case "scalar":
                return arrays.from_plain(facts | {"shape": [], "axes": []}, *items)[()]
            case "dtype":
                return arrays.dtype_from_text(*items)
            case "pickle":
                return unpickle(io.BytesIO(*items), known.trust)
        raise InexactError(f"it has a node of the unknown kind {node.kind!r}")

    def _array(self, node: Node) -> Any:
        facts, (data,) = node.facts, node.items
        if facts.get("is_simulators") and not facts.get("is_unsure"):
            raise InexactError(f"it had a view of a simulator's memory, {MISSING}")
        size = math.prod(facts["shape"]) * arrays.dtype_from_text(facts["dtype"]).itemsize
        replaced = self._matching.partners.get(node)
        paid = len(data) * (id(data) not in self._used_bytes)
        self._budget.spend(size - max(paid, replaced.obj.nbytes if replaced else 0))
        self._used_bytes.add(id(data))
        return arrays.from_plain(facts, data)

    def _objects(self, node: Node) -> _Builder:
        flat = np.empty(len(node.items), object)
        array = flat.reshape(node.facts["shape"])
        if not node.facts.get("is_text"):
            self._settle(node, array)  # Its items may refer to it.
        for place, item in enumerate((yield from self._each(node.items))):
            flat[place] = item
        return array.astype("T") if node.facts.get("is_text") else array

    def _object(self, node: Node) -> _Builder:
        own = self._matching.filled.get(node)
        cls = type(own.obj) if own else self._known.type(node.name)
        form = form_of(cls)
        saving = form.saving
        if bool(node.state) != (saving.save is not None):
            raise InexactError(f"a {cls.__name__} was saved in another way than it is now")
        # The state may refer to the object, unless the object is made from it.
        obj = None if saving.create else self._settle(node, own.obj if own else _blank(cls, form))
        (state,) = yield from self._each(node.state or [None])
        if saving.create:
            if own and saving.fits and not saving.fits(own.obj, state):
                own = None
            obj = self._settle(node, own.obj if own else saving.create(state))
        if saving.check:
            saving.check(obj, state)
        present = {k: x for k, x in node.attributes.items() if not self._is_absent(x)}
        attributes = dict(zip(present, (yield from self._each(present.values())), strict=True))
        keys, items = (yield from self._each(node.keys)), (yield from self._each(node.items))
        fill = partial(
            _fill, obj, form, _Contents(attributes, keys, items, node.facts.get("maxlen"))
        )
        if _has_objects_as_keys(node, form):
            self._rehash.append(fill)  # A key's hash may need attributes that it has yet to get.
        if own or saving.may_fail:
            # ``load`` may use the env inside, and may move the attributes, as a replay does.
            self._proposal.writes += partial(_note, obj, form), partial(_load, obj, saving, state)
            self._proposal.writes.append(lambda _: fill())
            self._proposal.may_fail |= saving.may_fail
        else:
            if saving.load:
                saving.load(obj, state)
            fill()
        if saving.after:
            self._proposal.afterwards.append(partial(saving.after, obj))
        return obj

    def _is_absent(self, child: Any) -> bool:
        """Envs ask ``hasattr`` whether they have yet to open their window."""
        return type(child) is Node and child.kind == "kept" and child not in self._values

    def _cell(self, node: Node) -> _Builder:
        own = self._matching.filled.get(node)
        cell = self._settle(node, own.obj if own else types.CellType())
        if any(map(self._is_absent, node.items)):
            raise InexactError(f"it had a file, a lock or a module, {MISSING}")
        for value in (yield from self._each(node.items)):
            if own:
                self._proposal.writes.append(partial(_set_cell, cell, value))
            else:
                cell.cell_contents = value
        return cell

    def _function(self, node: Node) -> _Builder:
        """The code is the pipeline's own. Only what the function holds comes from the snapshot."""
        found = self._known.code.local_code(node.name, node.facts["signature"])
        found = [x for x in found if x[0].co_freevars == tuple(node.attributes)]
        if own := self._matching.partners.get(node):
            found.insert(0, (own.obj.__code__, own.obj.__globals__))
        same = [x for x in found if checksum_of(x[0]) == node.facts["checksum"]]
        if not same and len({code for code, _ in found}) != 1:
            raise InexactError(f"it refers to {node.name}, {MISSING}")
        code, space = (same or found)[0]
        cells = yield from self._each([node.attributes[name] for name in code.co_freevars])
        defaults, keywords = yield from self._each(node.items)
        function = types.FunctionType(code, space, None, defaults, tuple(cells))
        function.__qualname__, function.__kwdefaults__ = node.name.partition(":")[2], keywords
        function.__module__ = node.name.partition(":")[0]
        function = self._settle(node, function)
        vars(function).update(*(yield from self._each(node.state)))
        return function

    def _closure(self, node: Node) -> _Builder:
        """Format 1 left a closure's data to the rebuilt function, which must now hold the new."""
        own = self._matching.partners.get(node)
        function = format_1.closure(node, own, self._known)
        if own is None or function is not own.obj:
            return function
        saved = {x: saved for saved, x in self._matching.partners.items()}
        for cell in own.attributes.values():
            for value in (yield from self._each(saved[x] for x in cell.items if x in saved)):
                self._proposal.writes.append(partial(_set_cell, cell.obj, value))
        return function

    def _call(self, node: Node) -> _Builder:
        own = self._matching.partners.get(node)
        if own and node.name == "builtins:getattr" and own.items[1] == node.items[1]:
            (owner,) = yield from self._each(node.items[:1])
            if type(owner) is type(own.obj.__self__):
                return getattr(owner, node.items[1])
        function = self._known.constructor(node.name, is_new="is_new" in node.facts)
        is_blank_array = node.name.endswith("reconstruct") and not self._known.trust
        arguments = yield from self._each(node.items[:1] if is_blank_array else node.items)
        if node.facts.get("is_new"):
            function = partial(function.__new__, function)
        obj = self._settle(node, function(*arguments))
        for state in (yield from self._each(node.state)):
            if hasattr(obj, "__setstate__"):
                obj.__setstate__(state)
            else:
                vars(obj).update(state)
        for name, more in zip(
            node.attributes, (yield from self._each(node.attributes.values())), strict=True
        ):
            (obj.extend if name == "items" else obj.update)(more)
        return obj


class _Contents(NamedTuple):
    attributes: dict[str, Any]
    keys: list[Any]
    items: list[Any]
    maxlen: int | None


def _has_objects_as_keys(node: Node, form: Form) -> bool:
    keys: Sequence[Any] = node.items if form.container is set else node.keys
    return any(type(key) is Node for key in keys)


def _blank(cls: type, form: Form) -> Any:
    needs_its_constructor = issubclass(cls, Stateful) or (is_ours(cls) and form.saving.unsaved)
    is_never_saved = form.saving.is_kept or form.saving.refusal
    if form.is_layer or needs_its_constructor or is_never_saved or not form.container:
        raise InexactError(f"it had a {cls.__name__}, {MISSING}")
    return (dict if issubclass(cls, dict) else form.container).__new__(cls)


def _protected(array: Any, node: Node) -> Any:
    if node.facts.get("is_read_only"):
        array.flags.writeable = False
    return array


def _fill(obj: Any, form: Form, contents: _Contents) -> None:
    """By the methods of the built-in base, as a subclass's may need its attributes."""
    attributes, keys, items, maxlen = contents
    clocks, base = form.saving.clocks, form.container
    readings = {name: attributes[name] + clocks[name]() for name in clocks.keys() & attributes}
    form.set_attributes(obj, attributes | readings)
    with suppress(AttributeError):  # From a key in a cycle. It is put in again at the end.
        if hasattr(base, "items"):
            base.clear(obj)
            for key, item in zip(keys, items, strict=True):
                base.__setitem__(obj, key, item)
        elif hasattr(base, "__iter__"):
            base.__init__(obj, items, *[maxlen] * hasattr(base, "maxlen"))


def _note(obj: Any, form: Form, changes: Changes) -> None:
    if not changes.may_fail:
        return
    base, attributes = form.container, form.attributes(obj)
    keys = list(base.keys(obj)) if hasattr(base, "items") else []
    items = list(base.values(obj) if keys else base.__iter__(obj)) if hasattr(base, "clear") else []
    unclocked = form._replace(saving=form.saving._replace(clocks={}))
    maxlen = obj.maxlen if hasattr(base, "maxlen") else None
    changes.on_failure(partial(_fill, obj, unclocked, _Contents(attributes, keys, items, maxlen)))


def _load(obj: Any, saving: Saving, state: Any, changes: Changes) -> None:
    if saving.loading:
        changes.enter_context(saving.loading(obj, state))
    elif saving.load and saving.save:
        if changes.may_fail:
            with suppress(Exception):  # One that was never reset may have nothing to go back to.
                changes.on_failure(partial(saving.load, obj, saving.save(obj)))
        try:
            saving.load(obj, state)
        except InexactError:
            raise
        except Exception as error:
            raise InexactError(f"{type(obj).__name__} did not take its state: {error!r}") from error


def _set_cell(cell: Any, value: Any, changes: Changes) -> None:
    with suppress(ValueError):  # It is empty.
        changes.on_failure(partial(setattr, cell, "cell_contents", cell.cell_contents))
    cell.cell_contents = value
