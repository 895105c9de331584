"""Pickles as data. Nothing that it names is imported, and nothing is called.

``pickle.Unpickler`` with a strict ``find_class`` would still let a small file allocate gigabytes or
hash without end. So the opcodes are interpreted here, and each does a bounded amount of work.
"""

import math
import pickle
import pickletools
import re
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastwrap._utils.types import Array

# Opcodes whose argument is the value to push.
_LITERAL = re.compile(r"(SHORT_)?(BIN)?(INT|LONG|FLOAT|STRING|UNICODE|BYTES|BYTEARRAY)[1248]?")
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_KEY_TYPES = (str, int, float, bytes, type(None))


@dataclass(eq=False, repr=False)
class Instance:
    """What the pickle would have built: ``name(*arguments)``, given ``state`` and ``items``."""

    name: str
    arguments: Any = ()
    state: Any = None
    items: dict[Any, Any] = field(default_factory=dict)


def load(data: bytes) -> Any:
    """The pickle's value, with an Instance for each object. Raises ValueError."""
    machine = _Machine()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of odd escapes in text that is no pickle at all.
            for opcode, argument, _ in pickletools.genops(data):
                machine.run(opcode.name, argument)
        return machine.stack.pop()
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise ValueError(f"it is cut short, damaged, or not a pickle ({error!s:.200})") from None


def dump(top: Instance) -> bytes:
    """A pickle that builds ``top``: an object of the class that it names, given its ``state``."""
    return pickle.PROTO + b"\x02" + _opcodes(top) + pickle.STOP


def _opcodes(value: Any) -> bytes:
    if type(value) is Instance:
        module, _, name = value.name.rpartition(".")
        new = pickle.GLOBAL + f"{module}\n{name}\n".encode() + pickle.EMPTY_TUPLE + pickle.NEWOBJ
        return new + _opcodes(value.state) + pickle.BUILD
    if type(value) is dict:  # It may hold an Instance.
        items = b"".join(_opcodes(key) + _opcodes(member) for key, member in value.items())
        return pickle.EMPTY_DICT + pickle.MARK + items + pickle.SETITEMS
    return pickle.dumps(value, 2)[2:-1]  # Without its own protocol mark and stop.


class _Machine:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self._outer: list[list[Any]] = []
        self._memo: dict[int, Any] = {}

    def run(self, name: str, argument: Any) -> None:
        stack = self.stack
        match name:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "MARK":
                self._outer.append(stack)
                self.stack = []
            case "POP":
                stack.pop()
            case "POP_MARK":
                self._marked()
            case "MEMOIZE":
                self._memo[len(self._memo)] = stack[-1]
            case "PUT" | "BINPUT" | "LONG_BINPUT":
                self._memo[argument] = stack[-1]
            case "APPEND" | "APPENDS" | "ADDITEMS":
                members = self._popped(1) if name == "APPEND" else self._marked()
                if isinstance(self.stack[-1], list):
                    self.stack[-1] += members
            case "SETITEM" | "SETITEMS":
                pairs = self._popped(2) if name == "SETITEM" else self._marked()
                target = self.stack[-1]
                _fill(target.items if isinstance(target, Instance) else target, pairs)
            case "BUILD":
                state = stack.pop()
                stack[-1].state = state
            case _:
                value = self._value(name, argument)
                self.stack.append(value)

    def _value(self, name: str, argument: Any) -> Any:
        if _LITERAL.fullmatch(name):
            return argument
        match name:
            case "GET" | "BINGET" | "LONG_BINGET":
                return self._memo[argument]
            case "EMPTY_LIST" | "EMPTY_SET":  # Sets are kept as lists, so nothing is hashed.
                return []
            case "LIST" | "FROZENSET":
                return self._marked()
            case "EMPTY_DICT" | "DICT":
                return _fill({}, self._marked() if name == "DICT" else [])
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._marked() if name == "TUPLE" else self._popped(int(name[-1])))
            case "GLOBAL":
                return Instance(argument.replace(" ", "."))
            case "STACK_GLOBAL":
                return Instance(".".join(part[:200] for part in self._popped(2)))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                callee, arguments, *_ = self._popped(3 if name == "NEWOBJ_EX" else 2)
                return Instance(callee.name, arguments)
        if name not in _CONSTANTS:
            raise ValueError(f"it uses the opcode {name}, which saved statistics never do")
        return _CONSTANTS[name]

    def _popped(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _marked(self) -> list[Any]:
        values, self.stack = self.stack, self._outer.pop()
        return values


def _fill(mapping: Any, pairs: list[Any]) -> Any:
    if not isinstance(mapping, dict):
        raise TypeError("items are set on something that is no dict")
    for key, value in zip(pairs[::2], pairs[1::2], strict=True):
        if isinstance(key, _KEY_TYPES):
            mapping[key] = value
    return mapping


def as_mapping(value: Any) -> dict[Any, Any] | None:
    """The items of a dict or an OrderedDict; None for anything else."""
    if isinstance(value, Instance) and value.name == "collections.OrderedDict":
        return value.items
    return value if isinstance(value, dict) else None


def as_number(value: Any) -> Any:
    """A NumPy scalar as Python's. Anything else is returned as it is."""
    return as_array(value).item() if isinstance(value, Instance) else value


def as_array(value: Any) -> Array:
    """A number, or a pickled NumPy scalar or numeric array, as an array. Raises ValueError."""
    try:
        if isinstance(value, float):
            return np.array(value)
        order, shape = "C", list[Any]()
        match value.name.rpartition(".")[2]:
            case "scalar":
                dtype, data = value.arguments
            case "_frombuffer":
                data, dtype, shape, order = value.arguments
            case _:
                _, shape, dtype, is_fortran, data = value.state
                order = "F" if is_fortran is True else "C"
        if isinstance(data, Instance):  # Protocol 2 writes bytes as text and a call to encode it.
            data = data.arguments[0].encode("latin-1")
        code = dtype.state[1] + dtype.arguments[0]
        if not re.fullmatch(r"[<>|=][biuf][1248]", code):
            raise ValueError(f"the type {code!r:.20} is not a number's")
        sides = [side for side in shape if type(side) is int and 0 <= side < 2**63]
        if not len(sides) == len(shape) <= 32 or order not in ("C", "F"):
            raise ValueError("its shape is damaged")
        if math.prod(sides) * np.dtype(code).itemsize != len(data):
            raise ValueError(f"shape {tuple(sides)} does not fit the {len(data)} bytes in the file")
        return np.frombuffer(data, code).reshape(sides, order="F" if order == "F" else "C")
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"an array in it is damaged: {error}") from None
