"""From objects to nodes. It changes nothing. An object that is reached twice has one node."""

import copyreg
import enum
import functools
import gc
import inspect
import mmap
import sys
import types
import weakref
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from random import Random
from typing import Any

import gymnasium as gym
import numpy as np

from fastwrap._checkpoint.snapshots import arrays
from fastwrap._checkpoint.snapshots.classes import (
    ATOMS,
    CONTAINERS,
    Form,
    form_of,
    is_function,
    name_of,
)
from fastwrap._checkpoint.snapshots.code import (
    Code,
    checksum_of,
    counted_outside,
    mutated_by_name,
    names_in,
    signature_of,
    stepping_code,
)
from fastwrap._checkpoint.snapshots.identity import identity_of
from fastwrap._checkpoint.snapshots.known import GLOBAL_GENERATORS
from fastwrap._checkpoint.snapshots.nodes import Node, digest_of, outline, placed, walk
from fastwrap._utils.layers import is_ours
from fastwrap._utils.saving import InexactError
from fastwrap._utils.types import Array

_WAY_OUT = "Give the class that holds it __snapshot__ and __restore__ methods"
_KEEP_IT = "Keep that in self, or give the class __snapshot__ and __restore__ methods"
_GENERATOR_NAMES = {id(generator): name for name, generator in GLOBAL_GENERATORS.items()}
# Nothing can tell two equal ones apart, so whether they are shared is not noted.
_NEVER_SHARED = (np.generic, np.dtype, type)
_DICT_VIEWS = {type(getattr({}, name)()): name for name in ("keys", "values", "items")}


class Capture:
    """The graph of a pipeline, for a snapshot."""

    _refuses_counters = True

    def __init__(self) -> None:
        self.code = Code()
        self.nodes: list[Node] = []
        self._by_id: dict[int, Node] = {}
        #: How many references to each node's object the pipeline itself has.
        self._references: Counter[Node] = Counter()
        self._class_states: dict[type, dict[str, str]] = {}

    def add(self, values: Sequence[Any]) -> list[Node]:
        """The nodes of ``values``, which must be no numbers or text. Raises InexactError."""
        start, roots = len(self.nodes), self._each(values)
        done = start
        while done < len(self.nodes):
            node, done = self.nodes[done], done + 1
            try:
                self._describe(node, node.obj)
            except InexactError as error:
                self._refuse(error, roots, node)
        self._find_owners(self.nodes[start:])
        return roots

    def _refuse(self, error: InexactError, roots: list[Node], node: Node) -> None:
        raise placed(error, roots, node) from None

    def _find_owners(self, nodes: list[Node]) -> None:
        """Data is the pipeline's own if nothing else refers to it, or to anything that holds it.

        The rest was *given* to it: by the caller, a module or a class, or another pipeline. Python
        counts every reference to an object, so those that the walk has not met are the others'.
        """
        simulators = [x.obj for x in self.nodes if form_of(type(x.obj)).saving.has_memory]
        held, unheld = [], _count_references(Node("", obj=[]))
        for node in nodes:
            if node.kind == "definition" or form_of(type(node.obj)).is_filled:
                continue
            node.home = self.code.homes.get(id(node.obj), "")
            if _count_references(node) - unheld > self._references[node]:
                held.append(node)
            if node.kind == "array" and not isinstance(node.obj.base, np.ndarray | bytes | None):
                each = (form_of(type(x)).saving.has_memory(x, node.obj) for x in simulators)  # type: ignore[misc]
                node.facts.update({"is_simulators": True} if any(each) else {})
        for node in walk(held, is_leaf=_is_filled):
            node.given = node.kind != "definition" and not _is_filled(node)

    def _node(self, value: Any, *, is_a_layers: bool = False) -> Any:
        if type(value) in ATOMS:
            return value
        node = self._by_id.get(id(value))
        if (node is None or is_a_layers) and _is_kept(value, is_a_layers):
            return Node("kept", obj=value)
        if node is None:
            self.nodes.append(node := Node("", obj=value))
            if not isinstance(value, _NEVER_SHARED):
                self._by_id[id(value)] = node
        self._references[node] += 1
        return node

    def _each(self, values: Iterable[Any]) -> list[Any]:
        return [value if type(value) in ATOMS else self._node(value) for value in values]

    def _describe(self, node: Node, value: Any) -> None:
        cls = type(value)
        form = form_of(cls)
        node.kind, node.name = "object", form.name
        if cls in CONTAINERS and form.container not in (tuple, frozenset):
            self._object(node, value, form)
            return
        if form.is_layer:
            self.code.add_layer(cls)
            node.facts["identity"] = {} if form.saving.refusal else identity_of(value)
        elif form.container and self.code.is_users(cls):
            self.code.add(cls)
        if form.saving.refusal:
            raise InexactError(f"{cls.__name__} cannot be saved, as {form.saving.refusal}")
        if id(value) in _GENERATOR_NAMES:
            node.kind, node.name = "definition", _GENERATOR_NAMES[id(value)]
        elif cls in (np.ndarray, np.memmap):
            self._array(node, value)
        elif cls is np.void and value.base is not None:
            raise InexactError("a record of a structured array is a view of it; keep its index")
        elif issubclass(cls, np.generic):
            node.kind, node.name = "scalar", ""
            node.facts, *node.items = arrays.to_plain(np.asarray(value))
        elif issubclass(cls, np.dtype):
            node.kind, node.name, node.items = "dtype", "", [arrays.dtype_to_text(value)]
        elif issubclass(cls, enum.Enum):
            self._call(node, cls, [value.value])
        elif cls is weakref.ref and value.__callback__ is None and value() is not None:
            self._call(node, cls, [value()])
            self._references.subtract(node.children())
        elif cls is types.MethodType and inspect.isfunction(value.__func__):
            self._call(node, cls, [value.__func__, value.__self__])
        elif callable(value) and _is_bound_routine(value):
            self._call(node, getattr, [value.__self__, value.__name__])
        elif cls is types.MappingProxyType:
            self._call(node, cls, gc.get_referents(value))
        elif cls in _DICT_VIEWS:
            node.kind, node.name = "call", "builtins:dict_view"
            node.items = self._each([*gc.get_referents(value), _DICT_VIEWS[cls]])
        elif cls is types.CellType:
            node.kind = "cell"
            with suppress(ValueError):  # It is empty.
                node.items = self._each([value.cell_contents])
        elif issubclass(cls, type) or (not form.container and is_function(value)):
            self._definition(node, value)
        elif form.container in (tuple, frozenset):
            node.kind, node.items = "tuple", self._each(value)
        elif form.container or form.saving.save:
            self._object(node, value, form)
        else:
            self._reduce(node, value)

    def _array(self, node: Node, array: Array) -> None:
        node.name, root = "", self._root_of(array)
        if array.dtype.hasobject:
            node.kind, node.facts = "objects", {"shape": array.shape}
            node.facts |= {"is_text": True} if array.dtype.kind == "T" else {}
            node.items = self._each(array.flat)
        elif root is not array and array.size and not root.dtype.hasobject:
            node.kind, node.items = "view", self._each([root])
            node.facts = {"dtype": arrays.dtype_to_text(array.dtype), "shape": array.shape}
            node.facts |= {"offset": arrays.offset_in(root, array), "strides": array.strides}
        else:
            node.kind = "array"
            node.facts, *node.items = arrays.to_plain(np.asarray(array))
            if type(array) is np.memmap and isinstance(array.base, mmap.mmap):
                node.kind, node.items = "memmap", [digest_of(node.items[0])]
            self._references[node] += _count_views(node)
        node.facts.update({} if array.flags.writeable else {"is_read_only": True})

    _root_of = staticmethod(arrays.root_of)

    def _definition(self, node: Node, value: Any) -> None:
        node.kind, node.name = "definition", name_of(value)
        if self.code.is_users(value):
            self.code.add(value)
        if inspect.isfunction(value) and "<" in value.__qualname__:
            node.facts["signature"] = signature_of(value.__code__)
            if not is_ours(value):  # Ours hold only what their constructors gave them.
                self.code.add(value)
                node.kind, node.facts["checksum"] = "function", checksum_of(value.__code__)
                node.state = self._each([vars(value)] if vars(value) else [])
                node.items = self._each([value.__defaults__, value.__kwdefaults__])
                cells = self._each(value.__closure__ or ())
                node.attributes = dict(zip(value.__code__.co_freevars, cells, strict=True))

    def _object(self, node: Node, obj: Any, form: Form) -> None:
        if form.is_layer and not hasattr(type(obj), "__snapshot__"):
            self._outside_state(node, type(obj))
        if form.saving.save:
            self._state(node, obj, form)
        if hasattr(form.container, "items"):
            node.keys = self._each(form.container.keys(obj))
            node.items = self._each(form.container.values(obj))
        elif hasattr(form.container, "__iter__"):
            node.items = self._each(form.container.__iter__(obj))
        if hasattr(form.container, "maxlen"):
            node.facts["maxlen"] = obj.maxlen
        attributes = form.attributes(obj)
        for name in form.saving.clocks.keys() & attributes.keys():
            attributes[name] = attributes[name] - form.saving.clocks[name]()
        node.attributes = {
            name: x if type(x) in ATOMS else self._node(x, is_a_layers=form.is_layer)
            for name, x in attributes.items()
        }

    def _state(self, node: Node, obj: Any, form: Form) -> None:
        assert form.saving.save is not None
        node.state = self._each([form.saving.save(obj)])

    def _outside_state(self, node: Node, cls: type) -> None:
        """A restore never writes to a class. So it notes what its steps read there, to compare."""
        if self._refuses_counters and (counted := counted_outside(cls)):
            raise InexactError(f"it changes {counted}, which no env owns. {_KEEP_IT}")
        for name in _changing_class_attributes(cls) if self._refuses_counters else ():
            if inspect.getattr_static(node.obj, name) is inspect.getattr_static(cls, name):
                what = f"the class attribute {cls.__name__}.{name}"
                raise InexactError(f"it changes {what}, which no env owns. {_KEEP_IT}")
        if cls not in self._class_states:
            each = {name: inspect.getattr_static(cls, name, len) for name in _read_in_steps(cls)}
            values = {name: x for name, x in each.items() if _is_data(x)}
            self._class_states[cls] = dict(zip(values, fingerprints(values.values()), strict=True))
        node.facts.update({"class": self._class_states[cls]} if self._class_states[cls] else {})

    def _call(self, node: Node, function: Any, arguments: Iterable[Any]) -> None:
        node.kind, node.name, node.items = "call", name_of(function), self._each(arguments)

    def _reduce(self, node: Node, value: Any) -> None:
        """A compiled object says how it is made, as it does for pickle."""
        cls = type(value)
        try:
            reduced = copyreg.dispatch_table.get(cls, lambda x: x.__reduce_ex__(4))(value)
            if isinstance(reduced, str):
                module = "numpy" if cls is np.ufunc else cls.__module__
                node.kind, node.name = "definition", f"{module}:{reduced}"
                return
            function, arguments, *rest = reduced
            state, items, pairs = [*rest, None, None, None][:3]
            if function is copyreg.__newobj__:  # type: ignore[attr-defined]
                node.facts["is_new"], (function, *arguments) = True, arguments
            self._call(node, function, arguments)
        except Exception as error:
            raise InexactError(f"a {cls.__name__} cannot be saved ({error}). {_WAY_OUT}") from None
        node.state = self._each([] if state is None else [state])
        for name, more in [("items", items), ("pairs", pairs)]:
            node.attributes.update({name: self._node(list(more))} if more else {})


class Survey(Capture):
    """The graph of a rebuilt pipeline, to match a snapshot with. It leaves out simulators."""

    _refuses_counters = False  # Format 1 took such envs.

    def _refuse(self, error: InexactError, roots: list[Node], node: Node) -> None:
        node.kind = "refused"

    def _state(self, node: Node, obj: Any, form: Form) -> None:
        if form.saving.create:
            super()._state(node, obj, form)


class _Values(Survey):
    """The graph of mere values, which is the same in any process, however they came there."""

    def _describe(self, node: Node, value: Any) -> None:
        if form_of(type(value)).is_filled or isinstance(value, gym.Space):
            node.kind = "kept"
            return
        super()._describe(node, value)
        node.facts.pop("is_read_only", None)
        node.facts.pop("checksum", None)

    def _array(self, node: Node, array: Array) -> None:
        super()._array(node, np.asarray(array, order="C"))

    def _find_owners(self, nodes: list[Node]) -> None:
        pass

    _root_of = staticmethod(lambda array: array)


def fingerprints(values: Iterable[Any]) -> list[str]:
    """For each, text that is equal for equal values: a short one itself, or else a digest."""
    texts: dict[int, str] = {}
    values = list(values)
    for value in values:
        if type(value) in ATOMS and len(text := repr(value)) <= 40:
            texts[id(value)] = text
        elif id(value) not in texts:
            lines = (line for _, line in outline(_Values().add([[value]])[0]))
            texts[id(value)] = f"data with the digest {digest_of(''.join(lines).encode())[:12]}"
    return [texts[id(value)] for value in values]


@functools.lru_cache(1024)
def _changing_class_attributes(cls: type) -> list[str]:
    """Those that are sure to differ at a restore, so that the refusal need not wait until then."""
    each = {name: inspect.getattr_static(cls, name, None) for name in _read_in_steps(cls)}
    return [
        name
        for name, value in each.items()
        if isinstance(value, Iterator | np.random.Generator | np.random.RandomState | Random)
        or (
            isinstance(value, list | dict | set | deque | np.ndarray)
            and name in mutated_by_name(cls)
        )
    ]


def _read_in_steps(cls: type) -> list[str]:
    names = names_in(stepping_code(cls)) - {*form_of(cls).saving.unsaved, "_np_random"}
    return sorted(name for name in names if not name.endswith("__"))


def _is_data(member: Any) -> bool:
    return not (callable(member) or hasattr(member, "__get__") or isinstance(member, gym.Space))


def _is_bound_routine(value: Any) -> bool:
    owner = getattr(value, "__self__", None) if inspect.isroutine(value) else None
    return not isinstance(owner, types.ModuleType | type | None)


def _is_filled(node: Node) -> bool:
    return form_of(type(node.obj)).is_filled


def _count_references(node: Node) -> int:
    return sys.getrefcount(node.obj)


def _count_views(node: Node) -> int:
    """The bytes in an array's node are a view of it, which is no holder outside the pipeline."""
    return int(node.kind == "array" and node.items[0].obj.base is node.obj)


def _is_kept(value: Any, is_a_layers: bool) -> bool:
    """So is a collection of nothing else, such as the pictures that an env loads to render."""
    items: Iterable[Any] = [value]
    if type(value) in (list, tuple, dict) and value:
        items = value.values() if type(value) is dict else value
    for item in items:
        saving = form_of(type(item)).saving
        if not saving.is_kept or (saving.save and not is_a_layers):
            return False
    return True
