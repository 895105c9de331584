"""What a file may name. Nothing else is imported, made or called, unless the file is trusted.

A name is used in one of three ways, and each has its list. An object of a known *type* is made
blank and given attributes, so none of its code runs. A *constructor* is called, with arguments from
the file. A *value* is a class or a function that the pipeline will hold, and may call later.
"""

import enum
import functools
import importlib
import inspect
import pickle
import pkgutil
import random
import sys
import types
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import IO, Any

import numpy as np

from fastwrap._checkpoint.snapshots.classes import CONTAINERS, form_of, name_of, our_definitions
from fastwrap._checkpoint.snapshots.code import Code, package_of
from fastwrap._checkpoint.snapshots.nodes import Node
from fastwrap._utils.layers import is_ours
from fastwrap._utils.saving import InexactError

MISSING = "which this pipeline lacks. If a reset makes it, call reset() before restore()"
TRUST = (
    "Pass trust=True to open the file all the same, if you trust its source: it can then run code"
)

#: They are the process's, so a snapshot only names them.
GLOBAL_GENERATORS = {
    "random:_inst": random.random.__self__,  # type: ignore[attr-defined]
    "numpy.random.mtrand:_rand": np.random.mtrand._rand,
}
_GENERATORS = random.Random, np.random.Generator, np.random.RandomState


def _names(module: str, names: str) -> list[str]:
    return [f"{module}:{name}" for name in names.split()]


_MODULES_OF_VALUES = ("gymnasium.spaces", "torch.distributions", "torch.nn.modules", "torch.optim")
_MODULES_OF_TYPES = (
    *("collections", "fractions", "pathlib", "queue", "uuid", "weakref", "_weakrefset"),
    *("argparse", "networkx.classes", "pygame.sprite", "scipy.sparse", "scipy.stats"),
    "stable_baselines3.common.noise",
    *_MODULES_OF_VALUES,
)
_CONSTRUCTORS = {
    *_names("builtins", "complex enumerate range reversed slice zip"),
    *_names("array", "array _array_reconstructor"),
    *_names("_io", "BytesIO StringIO"),
    *_names("collections", "OrderedDict deque"),
    *_names("datetime", "date datetime time timedelta timezone"),
    *_names("decimal", "Decimal"),
    *_names("itertools", "chain count cycle islice repeat"),
    *_names("operator", "itemgetter"),
    *_names("re", "_compile"),
    *_names("zoneinfo", "ZoneInfo._unpickle"),
    *_names("numpy", "dtype matrix recarray"),
    *_names("numpy.rec", "recarray"),
    *_names("numpy.ma", "MaskedArray"),
    *_names("numpy.ma.core", "MaskedArray"),
    *_names("numpy._core.multiarray", "scalar"),
    *_names("numpy._core.numeric", "_frombuffer"),
    *_names("numpy.core.multiarray", "scalar"),
    *_names("numpy.core.numeric", "_frombuffer"),
    *_names("numpy.random._pickle", "__bit_generator_ctor __generator_ctor __randomstate_ctor"),
    *_names("numpy.random.bit_generator", "SeedSequence __pyx_unpickle_SeedSequence"),
    *_names("pyarrow.lib", "_restore_array chunked_array py_buffer type_for_alias"),
    *_names("pygame", "__color_constructor __rect_constructor"),
    *_names("pygame.math", "Vector2 Vector3"),
    *_names("ale_py._ale_py", "ALEState"),
    *_names("torch", "Size device"),
}
_PANDAS_BASES = {
    *("NDFrame", "Index", "BaseBlockManager", "ExtensionArray", "ExtensionDtype"),
    *("BaseOffset", "Interval", "Period"),
}
_VALUES = {
    *_names("builtins", "Ellipsis abs bool bytes float int len max min round sorted str sum"),
    *_names("_operator", "add eq ge gt le lt mul ne neg sub truediv"),
    *_names("collections", "Counter"),
    *_names("numpy", "argmax argmin array asarray clip max mean median min ones std sum zeros"),
    *_names("pandas", "NA NaT"),
}
_IMPORTABLE = {x.partition(":")[0] for x in (*_CONSTRUCTORS, *_VALUES)} | {*_MODULES_OF_TYPES}


def _bound_method(owner: Any, name: str) -> Any:
    """Only of a container or a generator, whose methods touch nothing else."""
    form = form_of(type(owner))
    if name.startswith("_") or not (
        isinstance(owner, _GENERATORS) or hasattr(form.container, name)
    ):
        raise InexactError(f"it refers to the method {form.name}.{name}. {TRUST}")
    return getattr(owner, name)


def _blank_array(cls: Any, *_: Any) -> Any:
    return np.ndarray.__new__(np.ndarray if cls is _blank_array else cls, (0,), "b")


# The real ones could be made to reach anything, or to take bytes for pointers.
_STAND_INS: dict[str, Any] = {
    "builtins:getattr": _bound_method,
    "builtins:iter": lambda items: iter(items),  # With a second argument it would call the first.
    "builtins:bytearray": lambda data=b"": bytearray(memoryview(data)),
    "numpy.ma.core:_mareconstruct": lambda *_: np.ma.MaskedArray([], np.empty(0, bool)),
    "numpy:ndarray": _blank_array,
    "numpy._core.multiarray:_reconstruct": _blank_array,
    "numpy.core.multiarray:_reconstruct": _blank_array,
}
_DICT_VIEWS: dict[str, Any] = {"keys": dict.keys, "values": dict.values, "items": dict.items}
_BINDERS: dict[str, Any] = {
    **{name_of(x): x for x in (types.MethodType, types.MappingProxyType, functools.partial)},
    name_of(weakref.ref): weakref.ref,
    "builtins:dict_view": lambda mapping, name: _DICT_VIEWS[name](mapping),
}


def _is_in(definition: Any, modules: Iterable[str]) -> bool:
    return f"{getattr(definition, '__module__', '')}.".startswith(tuple(f"{x}." for x in modules))


def _is_constructor(name: str, found: Any) -> bool:
    if name in _CONSTRUCTORS or isinstance(found, enum.EnumMeta):
        return True
    if not isinstance(found, type):
        is_pandas = callable(found) and package_of(found) == "pandas"
        return is_pandas and ("unpickle" in found.__name__ or found.__name__.startswith("_new_"))
    bases = {base.__name__ for base in found.__mro__ if package_of(base) == "pandas"}
    is_bits = issubclass(found, np.random.BitGenerator) and package_of(found) == "numpy"
    return is_bits or bool(bases & _PANDAS_BASES)


def _is_value(name: str, found: Any) -> bool:
    if name in _VALUES or type(found) is np.ufunc or name_of(type(found)) == "torch:dtype":
        return True
    if isinstance(found, type):
        is_of_data = found in CONTAINERS or issubclass(found, np.number | np.bool_)
        return is_of_data or _is_in(found, _MODULES_OF_VALUES) or _is_constructor(name, found)
    return inspect.isroutine(found) and _is_in(found, ["math", "torch.nn.functional"])


def _imported(name: str) -> Any:
    """None if it is not to be had without running code that is on no list."""
    module, _, path = name.partition(":")
    if module == "fastwrap":
        owner, _, member = path.partition(".")
        ours = our_definitions()[f"fastwrap:{owner}"]
        found = ours.pop() if len(ours) == 1 else None
        return getattr(found, member, None) if member else found
    if module in _IMPORTABLE:
        with suppress(ImportError):
            importlib.import_module(module)
    first, *rest = path.split(".")
    found = getattr(sys.modules.get(module), "__dict__", {}).get(first)
    for part in rest:
        found = getattr(found, part, None) if isinstance(found, type) else None
    return found


class Known:
    """The lists, together with what a rebuilt pipeline holds and what its code names."""

    def __init__(self, code: Code, rebuilt: Iterable[Node], trust: bool) -> None:
        self.code, self.trust = code, trust
        self._types: dict[str, Any] = {}
        self._values: dict[str, Any] = {**GLOBAL_GENERATORS}
        self._constructors: dict[str, Any] = {}
        for node in rebuilt:
            if node.kind == "definition":
                self._values.setdefault(node.name, node.obj)
            elif node.name == form_of(type(node.obj)).name and node.name not in _STAND_INS:
                held = self._constructors if node.kind == "call" else self._types
                held.setdefault(node.name, type(node.obj))

    def type(self, name: str) -> Any:
        if name not in self._types:
            self._types[name] = self._find(name, self._is_type)
        return self._types[name]

    def constructor(self, name: str, *, is_new: bool) -> Any:
        """With ``is_new`` only its ``__new__`` is called, so any class of the user's will do."""
        if is_new and isinstance(cls := _imported(name), type) and self.code.is_users(cls):
            return cls
        if name not in self._constructors:
            found = _BINDERS.get(name) or (None if self.trust else _STAND_INS.get(name))
            self._constructors[name] = found or self._find(name, _is_constructor)
        return self._constructors[name]

    def value(self, name: str) -> Any:
        if name not in self._values:
            found = self.code.definitions.get(name)
            self._values[name] = self._find(name, _is_value) if found is None else found
        return self._values[name]

    def _is_type(self, _name: str, cls: Any) -> bool:
        if not isinstance(cls, type):
            return False
        is_listed = (
            cls in CONTAINERS or _is_in(cls, _MODULES_OF_TYPES) or form_of(cls).saving.create
        )
        is_of_pipeline = package_of(cls) in self.code.packages or self.code.is_users(cls)
        is_plain = is_ours(cls) and not {"__call__", "__del__"} & set(dir(cls))
        return bool(is_listed or is_plain or (is_of_pipeline and not is_ours(cls)))

    def _find(self, name: str, is_allowed: Callable[[str, Any], bool]) -> Any:
        found = self.code.definitions.get(name) or _imported(name)
        if found is not None and (self.trust or is_allowed(name, found)):
            return found
        if self.trust and not name.startswith("fastwrap:"):
            with suppress(ImportError, AttributeError, ValueError):
                return pkgutil.resolve_name(name)
        raise InexactError(f"it refers to {name}, {MISSING}" + f". {TRUST}" * (not self.trust))


def unpickle(file: IO[bytes], trust: bool, is_allowed: Callable[[Any], bool] | None = None) -> Any:
    """A pickle may call whatever it names, so it gets the constructors and what ``is_allowed``."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, path: str) -> Any:
            if trust:
                return super().find_class(module, path)
            name = f"{module}:{path}"
            found = _imported(name)
            if name == "builtins:Ellipsis" or name_of(type(found)) == "torch:dtype":
                return found
            if name == "copyreg:_reconstructor":  # The real one would also call a base class.
                return lambda cls, *_: object.__new__(cls)
            if name in _STAND_INS:
                return _STAND_INS[name]
            if found and (_is_constructor(name, found) or (is_allowed and is_allowed(found))):
                return found
            raise InexactError(f"a pickle in it names {name}, which is no known type. {TRUST}")

    try:
        return Unpickler(file).load()
    except InexactError:
        raise
    except Exception as error:  # It may be that of any constructor.
        raise InexactError(f"a pickle in it cannot be loaded here ({error!r})") from None
