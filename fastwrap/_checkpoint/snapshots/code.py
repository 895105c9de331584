"""What the code of a pipeline's classes names and does, read from its bytecode.

A snapshot holds no code, so this is where a restore finds the functions that the rebuilt pipeline
has yet to make. It also shows which objects are a module's or a class's, and so not an env's.
"""

import builtins
import dis
import functools
import inspect
import sys
import zlib
from collections.abc import Iterable, Iterator
from itertools import pairwise, starmap
from types import CodeType, FunctionType, ModuleType
from typing import Any

from fastwrap._checkpoint.snapshots.classes import ATOMS, name_of

# They keep no state in their modules or classes.
_FRAMEWORKS = ("fastwrap", "gymnasium", "stable_baselines3", "sb3_contrib")
_STEPPING = ("step", "step_async", "step_wait", "reset", "observation", "action", "reward")
_MUTATORS = {
    "add",
    "append",
    "appendleft",
    "extend",
    "insert",
    "pop",
    "remove",
    "setdefault",
    "update",
}
# How far into a global's lists and dicts objects are named, as in ``MAZES[0]``.
_DEPTH, _MOST_ITEMS = 2, 1000


class Code:
    """An index of the classes that it is shown, and of the user's code that those lead to."""

    def __init__(self) -> None:
        #: By name, the classes and functions.
        self.definitions: dict[str, Any] = {}
        #: By name, the globals and class attributes that hold data, and by id their names.
        self.objects: dict[str, Any] = {}
        self.homes: dict[int, str] = {}
        #: The packages that define the pipeline's layers.
        self.packages: set[str] = set()
        self._functions: dict[FunctionType, None] = {}
        self._classes: dict[type, None] = {}

    def is_users(self, definition: Any) -> bool:
        """Whether it is of the user's own files, or of an installed package of envs."""
        package = package_of(definition)
        return package not in _FRAMEWORKS and (package in self.packages or _is_project(package))

    def add_layer(self, cls: type) -> None:
        if cls not in self._classes:
            self.packages.update({package_of(x) for x in cls.__mro__} - sys.stdlib_module_names)
            self.add(cls)

    def add(self, definition: Any) -> None:
        pending = [definition]
        for each in pending:
            if isinstance(each, type) and each not in self._classes:
                self._classes[each] = None
                pending += self._members(each)
            elif inspect.isfunction(each) and each not in self._functions:
                self._functions[each] = None
                pending += self._named_by(each) if self.is_users(each) else ()
            self.definitions.setdefault(name_of(each), each)

    def local_code(self, name: str, signature: str) -> list[tuple[CodeType, dict[str, Any]]]:
        """Each code, with its globals, that a lambda or an inner function of this name may have."""
        found = {
            code: function.__globals__
            for function in self._functions
            if package_of(function) != "fastwrap" and name.startswith(name_of(function))
            for code in _codes_in(function.__code__)
            if name.endswith(code.co_name) and signature_of(code) == signature
        }
        return list(found.items())

    def is_read_in_steps(self, home: str) -> bool:
        """Whether a step or a reset can reach the object by its own name."""
        name = home.partition("[")[0].replace(":", ".").rpartition(".")[2]
        return any(name in names_in(stepping_code(cls)) for cls in self._classes)

    def _members(self, cls: type) -> Iterator[Any]:
        yield from (x for x in cls.__bases__ if package_of(x) not in sys.stdlib_module_names)
        is_users = self.is_users(cls)
        for name, value in vars(cls).items() if is_users or package_of(cls) in _FRAMEWORKS else ():
            if inspect.isfunction(value):
                yield value
            elif is_users and not name.startswith("_abc_") and not name.endswith("__"):
                yield from self._data(f"{name_of(cls)}.{name}", _function_in(value), _DEPTH)

    def _named_by(self, function: FunctionType) -> Iterator[Any]:
        # Not by its module, as a worker may have been sent a script's classes without the script.
        names = sorted(names_in([function]))
        spaces = {name_of(function).partition(":")[0]: function.__globals__}
        for value in map(function.__globals__.get, names):
            if type(value) is ModuleType and self.is_users(value):
                spaces[value.__name__] = vars(value)
        for module, space in spaces.items():
            for name in filter(space.__contains__, names):
                yield from self._data(f"{module}:{name}", space[name], _DEPTH)

    def _data(self, name: str, value: Any, depth: int) -> Iterator[Any]:
        """Names the objects in ``value``, and yields the user's definitions among them."""
        kind = type(value)
        if issubclass(kind, type) or kind is FunctionType:
            yield from [value] * self.is_users(value)
        elif kind not in ATOMS and name not in self.objects:
            self.objects[name] = value
            self.homes.setdefault(id(value), name)
            if depth and kind in (list, tuple, dict) and len(value) <= _MOST_ITEMS:
                for key, item in value.items() if kind is dict else enumerate(value):
                    yield from self._data(f"{name}[{key!r}]", item, depth - 1)


def package_of(definition: Any) -> str:
    name = "__name__" if type(definition) is ModuleType else "__module__"
    return str(getattr(definition, name, None)).partition(".")[0]


@functools.cache
def _is_project(package: str) -> bool:
    module = sys.modules.get(package)
    where = str(getattr(module, "__file__", None) or getattr(module, "__path__", ""))
    is_installed = "site-packages" in where or "dist-packages" in where
    return not is_installed and package not in sys.stdlib_module_names


def signature_of(code: CodeType) -> str:
    """Tells most lambdas of one scope apart, in any Python and wherever they are in the file."""
    if code.co_name != "<lambda>":
        return "()"
    return repr(
        (code.co_names, tuple(x for x in code.co_consts if type(x) in ATOMS - {type(None)}))
    )


def checksum_of(code: CodeType) -> int:
    """Tells the rest apart, in one version of Python."""
    return zlib.crc32(code.co_code + repr([x for x in code.co_consts if type(x) in ATOMS]).encode())


def names_in(functions: Iterable[FunctionType]) -> set[str]:
    return {
        name for each in functions for code in _codes_in(each.__code__) for name in code.co_names
    }


def globals_used(function: FunctionType) -> Iterator[tuple[Any, bool]]:
    """Each global, followed through modules as in ``np.random.rand``.

    With it comes whether its statement goes on to assign to an attribute.
    """
    space = {**vars(builtins), **function.__globals__}
    for code in _codes_in(function.__code__):
        used, is_dotted = list[Any](), False
        for each in dis.get_instructions(code):
            if each.opname == "LOAD_GLOBAL":
                used.append(space.get(each.argval))
            elif is_dotted and each.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                used.append(getattr(used[-1], each.argval, None))
            else:
                if each.opname.startswith(("STORE", "POP", "RETURN")):
                    yield from ((value, each.opname == "STORE_ATTR") for value in used)
                    used = []
                is_dotted = False
                continue
            is_dotted = type(used[-1]) is ModuleType


def reachable(cls: type, names: Iterable[str]) -> list[FunctionType]:
    """The user's methods of these names, and the methods and functions that they name in turn."""
    spaces = [vars(base) for base in cls.__mro__ if package_of(base) not in _FRAMEWORKS]
    found = [_function_in(space[name]) for name in names for space in spaces if name in space]
    found = list(filter(inspect.isfunction, found))
    for function in found:
        for name in names_in([function]):
            for space in (*spaces, function.__globals__):
                each = _function_in(space.get(name))
                is_near = package_of(each) in (package_of(function), package_of(cls))
                if type(each) is FunctionType and is_near and each not in found:
                    found.append(each)
    return found


@functools.lru_cache(1024)
def stepping_code(cls: type) -> list[FunctionType]:
    return reachable(cls, _STEPPING)


@functools.lru_cache(1024)
def counted_outside(cls: type) -> str | None:
    """A class attribute or a global that a step or a reset updates, as in ``Env.steps += 1``.

    That may also happen in a class of the same package whose name they use, such as an order's.
    """
    functions = stepping_code(cls)
    names = names_in(functions)
    named = (function.__globals__.get(name) for function in functions for name in sorted(names))
    helpers = [x for x in named if isinstance(x, type) and package_of(x) == package_of(cls)]
    each = [
        (cls, functions),
        *((x, reachable(x, ["__init__", *names])) for x in helpers if x not in cls.__mro__),
    ]
    return next(filter(None, starmap(_counted_by, each)), None)


@functools.lru_cache(1024)
def mutated_by_name(cls: type) -> list[str]:
    """The attributes that a step or a reset changes in place, as in ``self.cache[key] = value``."""
    return _mutated_in(stepping_code(cls))


@functools.lru_cache(1024)
def may_change_attributes(cls: type, method: str) -> bool:
    """Whether the method's code, or code that it names, assigns to one or changes one in place."""
    functions = reachable(cls, [method])
    opnames = {x.opname for function in functions for x in dis.get_instructions(function)}
    is_indirect = bool(names_in(functions) & {"setattr", "vars", "__dict__"})
    return "STORE_ATTR" in opnames or is_indirect or bool(_mutated_in(functions))


def _mutated_in(functions: list[FunctionType]) -> list[str]:
    found = []
    for function in functions:
        each = [x for x in dis.get_instructions(function) if x.opname != "EXTENDED_ARG"]
        for load, second, third in zip(each, each[1:], each[2:], strict=False):
            is_call = second.opname in ("LOAD_ATTR", "LOAD_METHOD") and second.argval in _MUTATORS
            is_store = second.opname.startswith("LOAD") and third.opname == "STORE_SUBSCR"
            if load.opname == "LOAD_ATTR" and (
                is_call or (is_store and "ATTR" not in second.opname)
            ):
                found.append(load.argval)
    return found


def _counted_by(cls: type, functions: list[FunctionType]) -> str | None:
    the_class = {"cls", "__class__", *(base.__name__ for base in cls.__mro__)}
    for function in functions:
        each = list(dis.get_instructions(function))
        for first, second in pairwise(each):
            if second.opname == "STORE_GLOBAL" and first.opname.startswith(
                ("BINARY_OP", "INPLACE")
            ):
                return f"the global {second.argval}"
        for owner, copy, load in zip(each, each[1:], each[2:], strict=False):
            is_update = copy.opname in ("COPY", "DUP_TOP") and load.opname == "LOAD_ATTR"
            is_class = owner.opname.startswith("CALL") or str(owner.argval) in the_class
            if is_update and is_class and hasattr(cls, load.argval):
                return f"the class attribute {cls.__name__}.{load.argval}"
    return None


def _function_in(member: Any) -> Any:
    if type(member) in (classmethod, staticmethod):
        return member.__func__
    return member.fget if type(member) is property else member


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_in(constant)
