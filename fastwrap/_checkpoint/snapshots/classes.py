"""What the walks need to know of a class."""

import collections
import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, NamedTuple

from fastwrap._checkpoint.snapshots import natives, peers, surfaces
from fastwrap._simulators import SIMULATORS
from fastwrap._utils.layers import is_ours
from fastwrap._utils.saving import Saving, StandIn, Stateful

ATOMS = frozenset({type(None), bool, int, float, str, bytes})

#: The built-in types whose instances hold nothing but items and attributes.
CONTAINERS = (
    *(object, types.SimpleNamespace, list, set, tuple, frozenset, dict),
    *(collections.OrderedDict, collections.defaultdict, collections.deque),
)

_DECLARED: dict[str, Saving] = {**natives.SAVING, **peers.SAVING, **surfaces.SAVING}
for _simulator in SIMULATORS:
    _DECLARED.update(_simulator.saving)

#: It starts the key of a private attribute of ours, which no attribute of a subclass can then have.
KEY_MARK = "@"

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
# What Gymnasium gives every env. One that saves itself need not think of these.
_OF_EVERY_ENV = ("env", "venv", "_np_random", "_np_random_seed", "action_space")


class Form(NamedTuple):
    """What can be told of a class once and for all."""

    name: str
    saving: Saving
    #: The built-in type that it extends. None if its instances hold data that Python cannot see.
    container: Any
    slots: dict[str, Any]
    #: Whether it is an env, a batch or a wrapper, of any API.
    is_layer: bool
    #: Whether it is part of the pipeline's machinery, which a restore fills in place: a layer, an
    #: object of ours, or one that a snapshot holds only in part and so cannot make.
    is_filled: bool

    def attributes(self, obj: Any) -> dict[str, Any]:
        """Those that are saved, by key. The inner env comes first, so it is the first restored."""
        if issubclass(type(obj), Stateful):
            return dict(obj.state())
        if self.container is None or self.saving.only == ():
            return {}
        found = dict(vars(obj)) if type(obj).__dictoffset__ else {}
        for name, slot in self.slots.items():
            try:
                found[name] = slot.__get__(obj)
            except AttributeError:
                continue
        if self.is_layer:
            found = dict.fromkeys(found.keys() & {"env", "venv"}) | found
        unsaved, only = self.saving.unsaved, self.saving.only
        keys = {name: KEY_MARK + key for key, name in self.saving.keys.items()}
        return {
            keys.get(name, name): value
            for name, value in found.items()
            if name not in unsaved and (only is None or name in only)
        }

    def set_attributes(self, obj: Any, attributes: Mapping[str, Any]) -> None:
        """Also removes the others. No code of another's class runs."""
        if issubclass(type(obj), Stateful):
            obj.load(attributes)
            return
        names = {KEY_MARK + key: name for key, name in self.saving.keys.items()}
        for key, value in self.attributes(obj).items():
            if key in attributes or issubclass(type(value), StandIn):
                continue
            if key in self.slots:
                self.slots[key].__delete__(obj)
            elif key not in names or hasattr(type(obj), names[key]):
                del vars(obj)[names.get(key, key)]
        attributes = {names.get(key, key): value for key, value in attributes.items()}
        for name, value in attributes.items():
            if name in self.slots:
                self.slots[name].__set__(obj, value)
            else:
                vars(obj)[name] = value


def _form_of(cls: type) -> Form:
    # From Python 3.12 on Generic is compiled, but it holds nothing.
    built_in = next(x for x in cls.__mro__ if x is not Generic and not _is_written_in_python(x))
    saving = _saving_of(cls)
    container = built_in if built_in in CONTAINERS and not saving.is_pickled else None
    container = object if issubclass(cls, Stateful) else container
    slots = {
        name: member
        for base in cls.__mro__
        if _is_written_in_python(base) or base is collections.defaultdict
        for name, member in vars(base).items()
        if type(member) is types.MemberDescriptorType
    }
    is_layer = hasattr(cls, "unwrapped") and hasattr(cls, "step")
    is_partial = saving.unsaved or saving.only is not None or saving.save
    is_filled = (
        is_layer or (is_ours(cls) and container is object) or (is_partial and not saving.create)
    )
    return Form(name_of(cls), saving, container, slots, is_layer, bool(is_filled))


form_of: Callable[[type], Form] = functools.lru_cache(4096)(_form_of)


def name_of(definition: Any) -> str:
    """The same in every process, and for one of ours in every version, wherever it is defined."""
    if is_ours(definition):
        kind = getattr(getattr(definition, "__dict__", {}).get("_saving"), "kind", None)
        return f"fastwrap:{kind or definition.__qualname__.lstrip('_')}"
    # A spawned process imports the script as __mp_main__.
    module = str(getattr(definition, "__module__", None)).replace("__mp_main__", "__main__")
    return f"{module}:{definition.__qualname__}"


def is_function(value: Any) -> bool:
    """Or a class, or a compiled function. A generator has a name too, but cannot be called."""
    return callable(value) and hasattr(value, "__qualname__")


def our_definitions() -> dict[str, set[Any]]:
    """By name, our classes and functions that have been imported. A few names are used twice."""
    found = collections.defaultdict(set)
    for name, module in list(sys.modules.items()):
        for value in vars(module).values() if name.startswith("fastwrap.") else ():
            if (isinstance(value, type) or inspect.isroutine(value)) and is_ours(value):
                found[name_of(value)].add(value)
    return found


def _is_written_in_python(cls: type) -> bool:
    return (
        cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
        and not inspect.isbuiltin(vars(cls).get("__new__"))
        and bool(cls.__dictoffset__ or "__slots__" in vars(cls))
    )


def _saving_of(cls: type) -> Saving:
    declared = list(_declarations(cls))
    if hasattr(cls, "__snapshot__") or hasattr(cls, "__restore__"):
        declared = [_by_own_methods(cls)]
    fields = {
        name: value
        for saving in reversed(declared)
        for name, value in saving._asdict().items()
        if value != Saving._field_defaults[name]
    }
    if fields.get("refusal") == peers.IN_WORKERS.refusal and any(map(is_ours, cls.__mro__)):
        del fields["refusal"]  # Ours has that base only for the sake of ``isinstance``.
    fields["unsaved"] = tuple(name for saving in declared for name in saving.unsaved)
    fields["keys"] = {key: name for saving in declared for key, name in saving.keys.items()}
    fields["clocks"] = {name: now for saving in declared for name, now in saving.clocks.items()}
    return Saving(**fields)


def _declarations(cls: type) -> Iterable[Saving]:
    """From the nearest base on. A table may name a class, or a package for all its classes."""
    for base in cls.__mro__:
        package = str(base.__module__).partition(".")[0]
        if is_ours(base) and "_saving" in vars(base):
            yield vars(base)["_saving"]
        elif saving := _DECLARED.get(name_of(base)) or _DECLARED.get(package):
            yield saving


def _by_own_methods(cls: Any) -> Saving:
    if not (hasattr(cls, "__snapshot__") and hasattr(cls, "__restore__")):
        return Saving(refusal="it has only one of __snapshot__ and __restore__, and needs both")
    return Saving(only=_OF_EVERY_ENV, save=cls.__snapshot__, load=cls.__restore__, may_fail=True)
