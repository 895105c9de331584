"""Which object of a rebuilt pipeline stands where each node of a snapshot stood."""

import functools
import itertools
import types
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fastwrap._checkpoint.snapshots import arrays
from fastwrap._checkpoint.snapshots.classes import ATOMS, form_of, name_of
from fastwrap._checkpoint.snapshots.functions import held_by, is_function, signature_of
from fastwrap._checkpoint.snapshots.identity import difference, identity_of
from fastwrap._checkpoint.snapshots.module_globals import ModuleGlobals
from fastwrap._utils.layers import is_ours
from fastwrap._utils.saving import InexactError

#: Stands where the rebuilt pipeline has nothing.
NOTHING: Any = object()


class Matching:
    """Walks both, and changes neither.

    An object is filled in place, so that whoever shares it sees the restored state. That is safe
    only if it meets one node, and that node meets no other object. Otherwise a new one is made.
    An array may be one that the caller was given, so it is filled only if a simulator owns its
    memory or a closure holds it.
    """

    def __init__(self, node: Any, root: Any) -> None:
        #: By the id of a node, the object that is to be filled or used in its place.
        self.objects: dict[int, Any] = {}
        self.globals = ModuleGlobals()
        # By the ids of a node and of an object.
        self._met: dict[tuple[int, int], Any] = {}
        self._fillable: list[tuple[int, int]] = []
        self._arrays: list[tuple[int, int]] = []
        self._functions: list[tuple[int, int]] = []
        self._enclosed: set[int] = set()
        self._match(node, root, False)
        self._fillable += (pair for pair in self._arrays if pair[1] in self._enclosed)
        partners = Counter(itertools.chain.from_iterable(self._fillable + self._functions))
        # Closures of one function look alike. Each node gets the one that the fewest others met.
        for pair in sorted(self._functions, key=lambda pair: partners[pair[1]]):
            self.objects.setdefault(pair[0], self._met[pair])
        for pair in self._fillable:
            if partners[pair[0]] == partners[pair[1]] == 1:
                self.objects[pair[0]] = self._met[pair]

    def _match(self, node: Any, own: Any, is_in_ours: bool) -> None:
        if type(node) is not list or id(node) in self.objects or (id(node), id(own)) in self._met:
            return
        self._met[id(node), id(own)], cls = own, type(own)
        match node:
            case ["object", parts]:
                self._match_object(node, parts, own, is_in_ours)
            case ["kept"] if own is not NOTHING:
                self.objects[id(node)] = own
            case ["definition", name, signature, *_] if is_function(own):
                if (name_of(own), signature_of(own)) == (name, signature):
                    self._functions.append((id(node), id(own)))
                    self._enclosed.update(map(id, _enclosed_in(own)))
            case ["array", (dtype, shape, *_), was_foreign] if cls is np.ndarray:
                if (own.dtype, own.shape) == (arrays.dtype_from_plain(dtype), shape):
                    is_foreign = was_foreign and arrays.is_in_foreign_memory(own)
                    (self._fillable if is_foreign else self._arrays).append((id(node), id(own)))
            case ["view", root, *_] if cls is np.ndarray:
                self._match(root, arrays.root_of(own), is_in_ours)
            case ["objects", _, items]:
                self._match_each(items, own.flat if cls is np.ndarray else (), is_in_ours)
            case ["member", definition, _]:
                self._match(definition, cls, is_in_ours)
            case ["partial", *parts] if cls is functools.partial:
                self._match_each(parts, [own.func, own.args, own.keywords], True)
            case ["weak", target] if cls is weakref.ref:
                self._match(target, own(), False)
            case ["method", *parts] if cls is types.MethodType:
                self._match_each(parts, [own.__func__, own.__self__], is_in_ours)
            case ["attribute", owner, _] if cls is types.BuiltinMethodType:
                self._match(owner, own.__self__, is_in_ours)
            case ["tuple", _, items]:
                self._note(cls)
                self._match_each(items, own if issubclass(cls, tuple) else (), is_in_ours)

    def _match_object(self, node: Any, parts: dict[str, Any], own: Any, is_in_ours: bool) -> None:
        cls = type(own)
        if (named := self.globals.objects.get(parts.get("home", ""), own)) is not own:
            self._match(node, named, is_in_ours)
            return
        if "identity" in parts and form_of(cls).is_layer:
            _check_same_layer(parts, own)
            self.globals.visit(cls)
            self.objects[id(node)] = own
        elif own is NOTHING or form_of(cls).name != parts["class"]:
            own = NOTHING
        # A list or a dict in one of our own layers may be one that the caller was given.
        elif self.globals.name_of(own) == parts.get("home") and not (
            is_in_ours and "items" in parts
        ):
            self._fillable.append((id(node), id(own)))
        self._note(cls)
        is_in_ours = is_ours(cls) or (is_in_ours and "items" in parts)
        self._match_items(parts, own, is_in_ours)
        attributes = {} if own is NOTHING else form_of(cls).attributes(own)
        for name, child in parts["attributes"].items():
            self._match(child, attributes.get(name, NOTHING), is_in_ours)

    def _match_items(self, parts: dict[str, Any], own: Any, is_in_ours: bool) -> None:
        items: Iterable[Any] = ()
        if own is not NOTHING and "keys" in parts:
            items = [
                dict.get(own, key, NOTHING) if type(key) in ATOMS else at_its_place
                for key, at_its_place in zip(parts["keys"], _padded(dict.values(own)), strict=False)
            ]
        elif own is not NOTHING and "items" in parts and not issubclass(type(own), set):
            items = form_of(type(own)).container.__iter__(own)
        self._match_each(parts.get("items", ()), items, is_in_ours)

    def _match_each(self, nodes: Iterable[Any], own: Iterable[Any], is_in_ours: bool) -> None:
        for node, item in zip(nodes, _padded(own), strict=False):
            if type(node) is list:
                self._match(node, item, is_in_ours)

    def _note(self, cls: type) -> None:
        """A class that is defined in a function can be found only through its instances."""
        self.globals.objects.setdefault(form_of(cls).name, cls)


def _enclosed_in(function: Any) -> Iterator[Any]:
    held = held_by(function).values()
    return (arrays.root_of(x) for x in held if type(x) is np.ndarray and x.flags.writeable)


def _padded(items: Iterable[Any]) -> Iterable[Any]:
    return itertools.chain(items, itertools.repeat(NOTHING))


def _check_same_layer(parts: dict[str, Any], own: Any) -> None:
    was, name = parts["class"], form_of(type(own)).name
    if was != name:
        raise InexactError(f"it is of another pipeline, which had {was} in place of {name}")
    if differs := difference(parts["identity"], identity_of(own)):
        raise InexactError(f"it is of another {type(own).__name__}: {differs}")
