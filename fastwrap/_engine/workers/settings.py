"""Reading the settings in a module, so that they can be compared with another process's.

Of the user's own modules, and of those that define an env, all is read: globals, class attributes,
and the defaults and closures of functions. Of any other library, only public plain data is read,
and whatever of the user's own was put there. The rest is the library's working state, which
would make no sense in a process that has not done the same work.
"""

import argparse
import dataclasses
import enum
import functools
import io
import sys
import types
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from fastwrap._engine.workers.pickling import dumps_among

SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
_CONTAINERS = frozenset({list, tuple, dict, set, frozenset, np.ndarray})
_NUMPYS_MAKERS = ("_reconstruct", "_frombuffer", "scalar")
_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)
_SCRIPT = ("__main__", "__mp_main__")
_NOT_READ = {*sys.stdlib_module_names, *_SCRIPT, "fastwrap"}


class Setting(NamedTuple):
    """A value that is no scalar. A scalar stands for itself."""

    #: The value's ``id``, by which names for one object are told from names for equal ones.
    identity: int
    kind: str
    #: None if it cannot be pickled, or is defined in this very place.
    pickled: bytes | None
    #: By key, the settings in it. If there are any, a value of the same kind is kept and updated.
    parts: dict[Any, Any] | None
    #: The modules and names under which libraries have this very object, as ``os`` has ``environ``.
    aliases: Sequence[tuple[str, str]] = ()


class Reader:
    """Reads the modules that this process has imported."""

    def __init__(self) -> None:
        self.modules = {
            name: module
            for name, module in list(sys.modules.items())
            if issubclass(type(module), types.ModuleType)
            and attributes(module).get("__name__") == name
            and name.partition(".")[0] not in _NOT_READ
        }
        files = {name: attributes(each).get("__file__") for name, each in self.modules.items()}
        own = {name for name, file in files.items() if file and "-packages" not in str(file)}
        #: The names of the modules that are read whole.
        self.own = own | (set(_modules_of_envs(gym.Env)) & self.modules.keys())
        self._users = {*own, *_SCRIPT}
        # Caches, by the id of a definition and of a class.
        self._definitions: dict[int, bytes | None] = {}
        self._roles: dict[int, str] = {}

    def read(self, name: str) -> dict[str, Any]:
        """By name, the settings in a module. Each may refer to objects that come before it."""
        self._name, self._earlier, self._open = name, dict[int, str](), set[int]()
        if name not in self.own:
            return self._public_parts(self.modules[name])
        settings = {}
        for key, value in parts_of(self.modules[name]).items():
            settings[key] = self._setting(key, value)
            note_name(self._earlier, key, value)
        return settings

    def _setting(self, key: Any, value: Any) -> Any:
        cls = type(value)
        if cls in SCALARS:
            return value
        is_definition = bool(function_in(value)) or issubclass(cls, type | types.ModuleType)
        if is_definition and _module_of(value) == self._name:
            is_in_place = getattr(function_in(value) or value, "__name__", None) == key
            pickled = None if is_in_place else self._definition(value)
            return Setting(id(value), kind_of(value), pickled, self._parts(value))
        pickled = (
            self._definition(value) if is_definition else pickled_or_none(value, self._earlier)
        )
        parts: dict[Any, Any] | None = None
        if (is_definition and not function_in(value)) or _is_unseeded(value):
            parts = {}
        elif pickled is None and (cls in (dict, list, tuple, *_NAMESPACES) or self._is_users(cls)):
            parts = self._parts(value)  # One lock in a config object must not hide the rest.
        aliases = () if is_definition else self._aliases.get(id(value), ())
        return Setting(id(value), kind_of(value), pickled, parts, aliases)

    @functools.cached_property
    def _aliases(self) -> dict[int, list[tuple[str, str]]]:
        aliases: dict[int, list[tuple[str, str]]] = {}
        for name in sys.modules.keys() - self.own - self._users:
            for key, value in list(attributes(sys.modules.get(name)).items()):
                if type(value) not in SCALARS and type(value) is not types.FunctionType:
                    aliases.setdefault(id(value), []).append((name, key))
        return aliases

    def _parts(self, holder: Any) -> dict[Any, Any]:
        if id(holder) in self._open:
            return {}
        self._open.add(id(holder))
        parts = {key: self._setting(key, value) for key, value in parts_of(holder).items()}
        self._open.remove(id(holder))
        return parts

    def _definition(self, value: Any) -> bytes | None:
        if id(value) not in self._definitions:
            self._definitions[id(value)] = pickled_or_none(value, {})
        return self._definitions[id(value)]

    def _public_parts(self, holder: Any) -> dict[str, Any]:
        """A library's. This runs on every name in torch and pandas too, so it is kept quick."""
        parts, is_module = {}, holder is self.modules[self._name]
        for key, value in list(attributes(holder).items()):
            cls = type(value)
            if cls is types.FunctionType:
                if value.__globals__.get("__name__") in self._users:
                    parts[key] = self._setting(key, value)
            elif type(key) is not str or key[:1] == "_":
                continue
            elif cls in SCALARS:
                parts[key] = value
            elif (role := self._roles.get(id(cls)) or self._role(cls)) == "user's":
                parts[key] = self._setting(key, value)
            elif role == "plain" and (pickled := pickled_or_none(value, {}, _is_plain)):
                parts[key] = Setting(id(value), kind_of(value), pickled, None)
            elif is_module and self._is_defined_here(value) and (its := self._public_parts(value)):
                parts[key] = Setting(id(value), kind_of(value), None, its)
        return parts

    def _role(self, cls: type) -> str:
        role = "user's" if self._is_users(cls) else "plain" if _is_plain_class(cls) else "other"
        return self._roles.setdefault(id(cls), role)

    def _is_users(self, cls: type) -> bool:
        return _module_of(cls) in self._users and not issubclass(cls, type)

    def _is_defined_here(self, value: Any) -> bool:
        """Whether it is a class of this module's, or an object of one."""
        cls = value if issubclass(type(value), type) else type(value)
        return attributes(cls).get("__module__") == self._name and not issubclass(cls, enum.Enum)


def attributes(holder: Any) -> Any:
    """Those that ``holder`` stores. A lazy module or a proxy is not woken."""
    reader: Any = type if issubclass(type(holder), type) else object
    try:
        return reader.__getattribute__(holder, "__dict__")
    except (AttributeError, TypeError):
        return {}


def parts_of(holder: Any) -> dict[Any, Any]:
    """By key, the values in ``holder`` that ``assign`` can replace."""
    cls = type(holder)
    if cls in (dict, list, tuple):
        pairs = holder.items() if cls is dict else enumerate(holder)
        return {key: value for key, value in pairs if type(key) in SCALARS}
    if function := function_in(holder):
        parts: dict[Any, Any] = dict(enumerate(function.__defaults__ or ()))
        parts.update(function.__kwdefaults__ or {})
        for name, cell in _cells(function).items():
            with suppress(ValueError):  # It is empty.
                parts[name] = cell.cell_contents
        return parts
    if issubclass(cls, enum.EnumMeta):
        return {}
    return {
        key: value
        for key, value in list(attributes(holder).items())
        if str(key).isidentifier()
        and (not key.startswith("__") or function_in(value))
        and not key.startswith("__annotate")  # From Python 3.14 on, it works out the annotations.
        and not (issubclass(type(value), types.ModuleType) and _is_submodule(value, holder, key))
    }


def assign(holder: Any, key: Any, value: Any) -> None:
    if type(holder) in (dict, list, tuple):
        holder[key] = value
    elif not (function := function_in(holder)):
        (setattr if issubclass(type(holder), type) else object.__setattr__)(holder, key, value)
    elif type(key) is int:
        defaults = function.__defaults__ or ()
        function.__defaults__ = (*defaults[:key], value, *defaults[key + 1 :])
    elif key in _cells(function):
        _cells(function)[key].cell_contents = value
    else:
        function.__kwdefaults__ = {**(function.__kwdefaults__ or {}), key: value}


def function_in(value: Any) -> types.FunctionType | None:
    """``value`` if it is a function, or the one in a property or in a static or class method."""
    cls = type(value)
    if cls in (staticmethod, classmethod):
        value = value.__func__
    elif cls in (property, functools.cached_property):
        value = value.fget if cls is property else value.func
    return value if type(value) is types.FunctionType else None


def kind_of(value: Any) -> str:
    """What ``value`` is, in words that are the same in any process."""
    cls = type(value)
    if function := function_in(value):
        code = function.__code__
        return (
            f"the {cls.__name__} {_module_of(value)}.{code.co_name} of line {code.co_firstlineno}"
        )
    if issubclass(cls, type):
        return f"the class {_module_of(value)}.{value.__qualname__}"
    if issubclass(cls, types.ModuleType):
        return f"the module {attributes(value).get('__name__')}"
    if issubclass(cls, io.IOBase):
        return f"the open file {getattr(value, 'name', '')}"
    if _module_of(cls).startswith("multiprocessing."):  # A worker's own would share nothing.
        return f"the shared {cls.__name__} at {id(value):#x}"
    return f"a{'n unseeded' * _is_unseeded(value)} {_module_of(cls)}.{cls.__qualname__}"


def pickled_or_none(value: Any, earlier: dict[int, str], accepts: Any = None) -> bytes | None:
    """An env that exists counts as one that cannot be pickled: a MuJoCo env would be built anew."""
    if type(value) is types.FunctionType and _module_of(value) == "__main__":
        # Under functools.wraps it has the name of what it replaces, and would be sent as that name.
        code, original = value.__code__, value
        value = types.FunctionType(code, value.__globals__, None, None, value.__closure__)
        value.__defaults__, value.__kwdefaults__ = original.__defaults__, original.__kwdefaults__
    with suppress(Exception):
        return dumps_among(value, earlier, accepts or (lambda x: not issubclass(type(x), gym.Env)))
    return None


def note_name(earlier: dict[int, str], name: str, value: Any) -> None:
    """Later settings refer to this object by name, so that ``LEVELS[0] is EASY`` still holds."""
    if not callable(value) and not issubclass(type(value), types.ModuleType):
        earlier.setdefault(id(value), name)


def own_settings() -> dict[str, int]:
    """By dotted name, a checksum of each setting in the modules that are read whole."""

    def leaves(path: str, parts: dict[Any, Any]) -> Iterator[tuple[str, int]]:
        for key, setting in parts.items():
            if type(setting) is Setting and setting.parts is not None:
                yield from leaves(f"{path}.{key}", setting.parts)
            else:
                value = setting.pickled if type(setting) is Setting else setting
                yield f"{path}.{key}", zlib.crc32(repr(value).encode())

    reader = Reader()
    return {path: x for name in reader.own for path, x in leaves(name, reader.read(name))}


def _module_of(definition: Any) -> str:
    function = function_in(definition)
    where = function.__globals__ if function else attributes(definition)
    name = str(where.get("__name__" if function else "__module__", "builtins"))
    return "__main__" if name in _SCRIPT else name


def _modules_of_envs(base: type) -> Iterator[str]:
    subclasses: list[type] = base.__subclasses__()
    for cls in subclasses:
        if cls is not gym.Wrapper:
            yield cls.__module__
            yield from _modules_of_envs(cls)


def _cells(function: types.FunctionType) -> dict[str, Any]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def _is_submodule(module: Any, holder: Any, key: str) -> bool:
    return bool(attributes(module).get("__name__") == f"{attributes(holder).get('__name__')}.{key}")


def _is_unseeded(value: Any) -> bool:
    """A worker keeps its own such generator, as copies of one would make the envs twins."""
    if type(value) not in (np.random.Generator, np.random.RandomState):
        return False
    entropy = getattr(value._bit_generator._seed_seq, "entropy", None)
    return type(entropy) is int and entropy >= 2**64


def _is_plain_class(cls: type) -> bool:
    is_record = cls in _NAMESPACES or dataclasses.is_dataclass(cls)
    return cls in _CONTAINERS or is_record or issubclass(cls, np.generic | np.dtype | enum.Enum)


def _is_plain(value: Any) -> bool:
    """For each object inside a library's container, and for what pickle needs to rebuild it."""
    if issubclass(type(value), type):
        return _is_plain_class(value)
    return _is_plain_class(type(value)) or getattr(value, "__name__", "") in _NUMPYS_MAKERS
