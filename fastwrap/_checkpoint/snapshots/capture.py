"""From objects to plain data. docs/reference/file-formats.md lists the nodes.

Numbers, text and None stand for themselves, and anything else is a list that starts with its
kind. An object that is reached twice has one node, so sharing and cycles are kept.
"""

import enum
import functools
import inspect
import io
import types
import weakref
from collections.abc import Iterable
from typing import Any

import cloudpickle
import numpy as np

from fastwrap._checkpoint.snapshots import arrays
from fastwrap._checkpoint.snapshots.classes import ATOMS, Form, form_of, name_of
from fastwrap._checkpoint.snapshots.functions import (
    copy_of,
    is_function,
    is_local,
    settings_in,
    signature_of,
)
from fastwrap._checkpoint.snapshots.identity import identity_of
from fastwrap._checkpoint.snapshots.module_globals import ModuleGlobals
from fastwrap._utils.saving import InexactError
from fastwrap._utils.types import Array

_WAY_OUT = "Give the class that holds it __snapshot__ and __restore__ methods"


def capture(root: Any) -> Any:
    """Changes nothing. Raises InexactError."""
    try:
        return _Capture().node(root)
    except RecursionError:
        raise InexactError(f"the state is nested too deeply. {_WAY_OUT}") from None


class _Capture:
    def __init__(self) -> None:
        # By id. The value is held too, or a temporary one's id would be used again.
        self._seen: dict[int, tuple[Any, list[Any]]] = {}
        self._globals = ModuleGlobals()

    def node(self, value: Any) -> Any:
        if type(value) in ATOMS:
            return value
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        if _is_kept(value, is_a_layers=False):
            return ["kept"]
        node: list[Any] = []
        self._seen[id(value)] = value, node
        node += self._describe(value)
        return node

    def _describe(self, value: Any) -> tuple[Any, ...]:
        cls = type(value)
        form = form_of(cls)
        if form.saving.refusal:
            error = InexactError(f"{cls.__name__} cannot be saved, as {form.saving.refusal}")
            raise error.inside("", is_start=form.is_layer)
        if cls is np.ndarray:
            return self._array(value)
        if issubclass(cls, np.generic):
            return "scalar", arrays.to_plain(np.asarray(value))
        if issubclass(cls, np.dtype):
            return "dtype", arrays.dtype_to_plain(value)
        if issubclass(cls, enum.Enum) and type(value.value) in ATOMS:
            return "member", self.node(cls), value.value
        if cls in (slice, range):
            return cls.__name__, *self._each([value.start, value.stop, value.step])
        if cls is functools.partial:
            return "partial", *self._each([value.func, value.args, value.keywords])
        if cls is weakref.ref and value.__callback__ is None and value() is not None:
            return "weak", self.node(value())
        if cls is types.MethodType:
            return "method", *self._each([value.__func__, value.__self__])
        if inspect.isbuiltin(value) and not isinstance(value.__self__, types.ModuleType | None):
            return "attribute", self.node(value.__self__), value.__name__
        if issubclass(cls, type) or (not form.container and is_function(value)):
            held = (settings_in(value), copy_of(value)) if is_local(value) else ()
            return "definition", name_of(value), signature_of(value), *held
        if form.container in (tuple, frozenset):
            return "tuple", form.name, self._each(value)
        if form.container or form.saving.save:
            return "object", self._object(value, form)
        return "pickle", _pickled(value)

    def _array(self, array: Array) -> tuple[Any, ...]:
        if array.dtype.hasobject:
            return "objects", array.shape, self._each(array.flat)
        if (root := arrays.root_of(array)) is array or not array.size:
            return "array", arrays.to_plain(array), arrays.is_in_foreign_memory(array)
        where = arrays.offset_in(root, array), array.strides
        return "view", self.node(root), arrays.dtype_to_plain(array.dtype), array.shape, *where

    def _object(self, obj: Any, form: Form) -> dict[str, Any]:
        parts: dict[str, Any] = {"class": form.name}
        try:
            if form.is_layer:
                self._globals.visit(type(obj))
                parts["identity"] = identity_of(obj)
            elif name := self._globals.name_of(obj):
                parts["home"] = name
            if form.saving.save:
                parts["state"] = self.node(form.saving.save(obj))
            if hasattr(form.container, "items"):
                pairs = list(form.container.items(obj))
                parts["keys"] = self._each(key for key, _ in pairs)
                parts["items"] = [self._inside("[{!r}]", key, item) for key, item in pairs]
            elif hasattr(form.container, "__iter__"):
                parts["items"] = self._each(form.container.__iter__(obj))
            if hasattr(form.container, "maxlen"):
                parts["maxlen"] = obj.maxlen
            attributes = form.attributes(obj)
            for name in form.saving.clocks.keys() & attributes.keys():
                attributes[name] = attributes[name] - form.saving.clocks[name]()
            parts["attributes"] = {
                name: ["kept"]
                if form.is_layer and _is_kept(x, True)
                else self._inside(".{}", name, x)
                for name, x in attributes.items()
            }
        except InexactError as error:
            raise error.inside(type(obj).__name__ * form.is_layer, is_start=form.is_layer) from None
        return parts

    def _each(self, values: Iterable[Any]) -> list[Any]:
        return [
            value if type(value) in ATOMS else self._inside("[{}]", place, value)
            for place, value in enumerate(values)
        ]

    def _inside(self, step: str, key: Any, value: Any) -> Any:
        try:
            return self.node(value)
        except InexactError as error:
            raise error.inside(step.format(key)) from None


def _is_kept(value: Any, is_a_layers: bool) -> bool:
    """So is a collection of nothing else, such as the pictures that an env loads to render."""
    items: Iterable[Any] = [value]
    if type(value) in (list, tuple, dict) and value:
        items = value.values() if type(value) is dict else value
    each = (form_of(type(item)).saving for item in items)
    return all(saving.is_kept and (is_a_layers or not saving.save) for saving in each)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def persistent_id(self, obj: Any) -> None:
        if form_of(type(obj)).is_layer:
            raise TypeError("it refers to an env, which would be copied")


def _pickled(value: Any) -> bytes:
    file = io.BytesIO()
    try:
        _Pickler(file, 4).dump(value)
    except Exception as error:
        reason = f"a {type(value).__name__} cannot be saved ({error}). {_WAY_OUT}"
        raise InexactError(reason) from None
    return file.getvalue()
