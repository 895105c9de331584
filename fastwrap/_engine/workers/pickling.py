"""Pickling that keeps a value's class, and never changes a class that exists.

cloudpickle sends a class of the script's by its definition. Loading that makes a second class, or
else overwrites the first one's attributes and methods with those of the sender's copy.
"""

import io
import pickle
import pkgutil
import sys
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle

# After ``from random import gauss``, a function of the script's refers to the generator itself. A
# copy of that would give every worker the same numbers, whatever the seed.
GLOBAL_GENERATORS = {
    id(pkgutil.resolve_name(name)): name for name in ("random:_inst", "numpy.random.mtrand:_rand")
}
# The classes that this process has sent by definition, or has made from one.
_defined: "weakref.WeakValueDictionary[int, type]" = weakref.WeakValueDictionary()


class CloudpickleWrapper:
    """Carries a value to another process by cloudpickle, which handles lambdas and closures.

    Parameters
    ----------
    var : object
        The value.
    x : object
        baselines' name for ``var``.
    """

    def __init__(self, var: Any = None, *, x: Any = None) -> None:
        self.var = var if x is None else x

    @property
    def x(self) -> Any:
        """baselines' name for ``var``."""
        return self.var

    def __getstate__(self) -> bytes:
        pickled: bytes = cloudpickle.dumps(self.var)
        return pickled

    def __setstate__(self, pickled: bytes) -> None:
        self.var = pickle.loads(pickled)


class Pickling:
    """For one end of a connection. A class that both ends are known to have travels as a number."""

    def __init__(self) -> None:
        self._classes: dict[int, type] = {}
        self._numbers: dict[int, int] = {}  # By the class's id in this process.

    @classmethod
    def before_fork(cls) -> "Pickling":
        """For both ends of workers that are about to be forked, which will have every class."""
        pickling, waiting = cls(), [object]
        while waiting:
            found = type.__subclasses__(waiting.pop())
            new = {id(each): each for each in found if id(each) not in pickling._classes}
            pickling._share(new)
            waiting += new.values()
        return pickling

    def dumps(self, value: Any) -> bytes:
        file = io.BytesIO()
        _Pickler(file, self._numbers).dump(value)
        return file.getvalue()

    def loads(self, data: bytes) -> Any:
        return _Unpickler(io.BytesIO(data), {_shared_class: self._classes.__getitem__}).load()

    def dumps_first(self, value: Any) -> bytes:
        """For the first value sent. Its classes are shared from now on."""
        file = io.BytesIO()
        pickler = _Pickler(file, self._numbers)
        pickler.dump(value)
        pickler.dump(dict(pickler.defined))
        self._share(pickler.defined)
        return file.getvalue()

    def loads_first(self, data: bytes) -> Any:
        """Classes that the worker has from importing the script become as in the main process."""
        unpickler = _Unpickler(io.BytesIO(data), {_fill_if_new: _fill})
        value = unpickler.load()
        self._share(unpickler.load())
        return value

    def _share(self, classes: dict[int, type]) -> None:
        self._classes.update(classes)
        self._numbers.update((id(cls), number) for number, cls in classes.items())


def dumps_among(
    value: Any, names: dict[int, str], accepts: Callable[[Any], bool] | None = None
) -> bytes:
    """An object whose id is in ``names`` travels as its name. ``accepts`` may refuse any other."""
    file = io.BytesIO()
    _Pickler(file, names, accepts).dump(value)
    return file.getvalue()


def loads_among(data: bytes, objects: Mapping[str, Any]) -> Any:
    """The inverse of ``dumps_among``. It treats the script's classes as ``loads_first`` does."""
    stand_ins = {_shared_class: objects.__getitem__, _fill_if_new: _fill}
    return _Unpickler(io.BytesIO(data), stand_ins).load()


class _Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    def __init__(
        self,
        file: io.BytesIO,
        numbers: Mapping[int, object],
        accepts: Callable[[Any], bool] | None = None,
    ) -> None:
        super().__init__(file)
        self._numbers, self._accepts = numbers, accepts
        #: By id, the classes written out by their definition.
        self.defined: dict[int, type] = {}

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self._numbers:
            return _shared_class, (self._numbers[id(value)],)
        if id(value) in GLOBAL_GENERATORS:
            return pkgutil.resolve_name, (GLOBAL_GENERATORS[id(value)],)
        if self._accepts and not self._accepts(value):
            raise pickle.PicklingError(f"a {type(value).__name__} is not accepted")
        if getattr(type(value), "__reduce__", None) is BaseException.__reduce__:
            # Pickle would call its constructor, which may not take what ``args`` holds.
            return _exception, (type(value), value.args), vars(value)
        recipe = super().reducer_override(value)
        if not issubclass(type(value), type) or recipe is NotImplemented or len(recipe) < 6:
            return recipe
        make, arguments, state, _, _, set_state = recipe
        _defined[id(value)] = self.defined[id(value)] = value
        found = value.__module__, value.__qualname__, make, arguments
        return _find_or_make, found, (set_state, state), None, None, _fill_if_new


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, stand_ins: dict[Any, Any]) -> None:
        super().__init__(file)
        self._stand_ins = stand_ins

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._stand_ins.get(found, found) if module == __name__ else found


def _exception(cls: type[BaseException], args: tuple[Any, ...]) -> BaseException:
    """Built-in exceptions take their fields from their arguments, and so are still constructed."""
    error = cls.__new__(cls, *args)
    next(x for x in cls.__mro__ if x.__module__ == "builtins").__init__(error, *args)  # type: ignore[misc]
    return error


def _shared_class(number: int) -> type:
    raise pickle.UnpicklingError("this pickle is only for the process that it was sent to")


def _find_or_make(module: str, name: str, make: Callable[..., type], arguments: Any) -> type:
    """In a worker that has imported the script again, the script's class is there already."""
    found = _named(module, name)
    is_imported_again = issubclass(type(found), type) and found.__module__ == "__mp_main__"
    return found if is_imported_again else make(*arguments)


def _fill_if_new(cls: type, content: tuple[Any, Any]) -> None:
    if id(cls) not in _defined and _named(cls.__module__, cls.__qualname__) is not cls:
        _fill(cls, content)


def _fill(cls: type, content: tuple[Any, Any]) -> None:
    set_state, state = content
    set_state(cls, state)
    _defined[id(cls)] = cls


def _named(module: str, name: str) -> Any:
    found = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found
