"""From plain data back to objects: proposed first, which changes nothing, and then committed."""

import pickle
import pkgutil
import types
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from fastwrap._checkpoint.snapshots import arrays
from fastwrap._checkpoint.snapshots.classes import Form, form_of, our_definitions
from fastwrap._checkpoint.snapshots.functions import settings_in
from fastwrap._checkpoint.snapshots.identity import difference
from fastwrap._checkpoint.snapshots.matching import NOTHING, Matching
from fastwrap._utils.layers import is_ours
from fastwrap._utils.saving import InexactError, Stateful

_MISSING = "which this pipeline lacks. If a reset makes it, call reset() before restore()"


def propose(node: Any, root: Any) -> tuple[Callable[[], None], list[str]]:
    """The function that gives ``root`` the state in ``node``, and what that leaves different.

    Raises InexactError.
    """
    filling = _Filling(Matching(node, root))
    if filling.value(node) is not root:
        raise InexactError(f"it is not of a {type(root).__name__}")
    return filling.commit, filling.differences


class _Filling:
    """New objects are made whole at once. What would change the pipeline's own is put off."""

    def __init__(self, matching: Matching) -> None:
        self._own, self._globals = matching.objects, matching.globals
        self.differences: list[str] = []
        self._values: dict[int, Any] = {}
        self._writes: list[Callable[[], Any]] = []
        self._afterwards: list[Callable[[], Any]] = []

    def commit(self) -> None:
        for write in self._writes + self._afterwards:
            write()

    def value(self, node: Any) -> Any:
        if type(node) is not list:
            return node
        if id(node) not in self._values:
            self._values[id(node)] = self._build(node, self._own.get(id(node), NOTHING))
        return self._values[id(node)]

    def _build(self, node: list[Any], own: Any) -> Any:
        match node:
            case ["object", parts]:
                return self._object(node, parts, own)
            case ["kept"]:
                return None if own is NOTHING else own
            case ["definition", name, _]:
                return self._definition(name) if own is NOTHING else own
            case ["definition", name, _, settings, copy]:
                return self._function(name, settings, copy, own)
            case ["array", plain, _] if own is NOTHING:
                return arrays.from_plain(*plain)
            case ["array", plain, _]:
                self._writes.append(partial(np.copyto, own, arrays.from_plain(*plain)))
                return own
            case ["view", root, dtype, shape, offset, strides]:
                dtype = arrays.dtype_from_plain(dtype)
                return np.ndarray(shape, dtype, self.value(root), offset, strides)
            case ["objects", shape, items]:
                return np.fromiter(self._each(items), object, len(items)).reshape(shape)
            case ["scalar", plain]:
                return arrays.from_plain(*plain)[()]
            case ["dtype", plain]:
                return arrays.dtype_from_plain(plain)
            case ["member", cls, value]:
                return self.value(cls)(value)
            case ["slice" | "range" as kind, *parts]:
                return (slice if kind == "slice" else range)(*self._each(parts))
            case ["partial", function, arguments, keywords]:
                return partial(self.value(function), *self.value(arguments), **self.value(keywords))
            case ["weak", target]:
                return weakref.ref(self.value(target))
            case ["method", *parts]:
                return types.MethodType(*self._each(parts))
            case ["attribute", owner, name]:
                return getattr(self.value(owner), name)
            case ["tuple", name, items]:
                cls = self._definition(name)
                return form_of(cls).container.__new__(cls, self._each(items))
            case ["pickle", data]:
                return _unpickled(data)
        raise InexactError(f"it has a node of the unknown kind {node[0]!r}")

    def _object(self, node: list[Any], parts: dict[str, Any], own: Any) -> Any:
        cls = self._definition(parts["class"]) if own is NOTHING else type(own)
        form = form_of(cls)
        saving = form.saving
        if ("state" in parts) != (saving.save is not None):
            raise InexactError(f"a {cls.__name__} was saved in another way than it is now")
        # The state may refer to the object, unless the object is made from it.
        obj = self._values[id(node)] = _blank(cls, form) if own is NOTHING else own
        state = self.value(parts.get("state"))
        if obj is NOTHING or (saving.fits and not saving.fits(obj, state)):
            assert saving.create is not None
            obj = self._values[id(node)] = saving.create(state)
        write = self._writes.append if obj is own else _at_once
        try:
            if saving.check:
                saving.check(obj, state)
            if saving.load:
                write(partial(saving.load, obj, state))
            if "items" in parts:
                keys, items = self._each(parts.get("keys", ())), self._each(parts["items"])
                write(partial(_set_items, obj, form.container, keys, items, parts.get("maxlen")))
            attributes = {
                name: self._inside(name, child)
                for name, child in parts["attributes"].items()
                if not self._is_absent(child)
            }
        except InexactError as error:
            raise error.inside(cls.__name__ * form.is_layer, is_start=form.is_layer) from None
        write(partial(_set_attributes, obj, form, attributes))
        if saving.after:
            self._afterwards.append(partial(saving.after, obj))
        return obj

    def _is_absent(self, node: Any) -> bool:
        """Envs ask ``hasattr`` whether they have yet to open their window."""
        return type(node) is list and node[0] == "kept" and id(node) not in self._own

    def _function(self, name: str, settings: dict[str, str], copy: bytes | None, own: Any) -> Any:
        """The pipeline's own if that holds the same values, as others may share it."""
        if own is NOTHING:
            return self._definition(name) if copy is None else pickle.loads(copy)
        if differs := difference(settings, settings_in(own)):
            if copy is not None:
                return pickle.loads(copy)
            self.differences.append(f"in the function {name}, {differs}")
        return own

    def _definition(self, name: str) -> Any:
        if name in self._globals.objects and "<lambda>" not in name:
            return self._globals.objects[name]
        if name.startswith("fastwrap:"):
            return _ours(name)
        try:
            return pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError):
            raise InexactError(f"it refers to {name}, {_MISSING}") from None

    def _each(self, nodes: Iterable[Any]) -> list[Any]:
        return [self.value(node) if type(node) is list else node for node in nodes]

    def _inside(self, name: str, node: Any) -> Any:
        try:
            return self.value(node)
        except InexactError as error:
            raise error.inside(f".{name}") from None


def _ours(name: str) -> Any:
    owner, _, member = name.partition(".")
    if len(found := our_definitions()[owner]) != 1:
        raise InexactError(f"it refers to {name}, {_MISSING}")
    return attrgetter(member)(*found) if member else found.pop()


def _blank(cls: type, form: Form) -> Any:
    """NOTHING for a class whose objects are made from their state."""
    if form.saving.create:
        return NOTHING
    needs_its_constructor = issubclass(cls, Stateful) or (is_ours(cls) and form.saving.unsaved)
    if form.is_layer or needs_its_constructor or not form.container:
        raise InexactError(f"it had a {cls.__name__}, {_MISSING}")
    return (dict if issubclass(cls, dict) else form.container).__new__(cls)


def _unpickled(data: bytes) -> Any:
    try:
        return pickle.loads(data)
    except Exception as error:
        raise InexactError(f"a value in it cannot be loaded here ({error!r})") from None


def _at_once(write: Callable[[], Any]) -> None:
    write()


def _set_items(obj: Any, base: Any, keys: list[Any], items: list[Any], maxlen: int | None) -> None:
    """By the methods of the built-in ``base``, as a subclass's may need its attributes."""
    if issubclass(base, dict):
        base.clear(obj)
        for key, item in zip(keys, items, strict=True):
            base.__setitem__(obj, key, item)
    else:
        base.__init__(obj, items, *[maxlen] * hasattr(base, "maxlen"))


def _set_attributes(obj: Any, form: Form, attributes: dict[str, Any]) -> None:
    for name in form.saving.clocks.keys() & attributes.keys():
        attributes[name] = attributes[name] + form.saving.clocks[name]()
    form.set_attributes(obj, attributes)
