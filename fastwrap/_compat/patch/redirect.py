"""Making a call of a peer's class return an instance of ours.

The class gets a ``__new__``, and no name is rebound. So it does not matter when or how a program
got hold of the class, and its instances, its subclasses and its pickles stay what they were.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from fastwrap._compat.patch.report import Record

#: Takes a constructor's arguments by name. Returns the class to build, or the reason to keep the
#: peer's own.
Chooser: TypeAlias = Callable[[dict[str, Any]], type | str]


class _Redirection(NamedTuple):
    choose: Chooser
    record: Record


_redirections: dict[type, _Redirection] = {}


def always(choice: type | str) -> Chooser:
    return lambda _: choice


def redirect(choosers: Mapping[type, Chooser], record: Record) -> None:
    """From now on, a call of each class builds what its chooser returns, and tells ``record``."""
    for original, choose in choosers.items():
        if "__new__" not in vars(original):
            original.__new__ = staticmethod(_constructor(original))  # type: ignore[method-assign]
        _redirections[original] = _Redirection(choose, record)


def restore_all() -> None:
    """Each ``__new__`` stays, idle: CPython cannot construct a class that has lost one."""
    _redirections.clear()


def _constructor(original: Any) -> Callable[..., Any]:
    signature = inspect.signature(original)

    @functools.wraps(original.__init__, assigned=())  # So that the class keeps its signature.
    def __new__(cls: type, /, *args: Any, **kwargs: Any) -> Any:
        redirection = _redirections.get(original)  # Read once, as another thread may unpatch.
        if redirection and cls is not original:
            _note_subclass(cls, original, redirection.record)
        elif redirection and (given := _by_name(signature, args, kwargs)):
            choice = _choice(original, redirection.choose, given)
            if isinstance(choice, type):
                return _build(original, choice, redirection.record, args, kwargs)
            redirection.record.note_kept(original, choice)
        inherited = super(original, cls).__new__
        return inherited(cls) if inherited is object.__new__ else inherited(cls, *args, **kwargs)

    return __new__


def _note_subclass(cls: type, original: type, record: Record) -> None:
    has_own_chooser, is_ours = cls in _redirections, "fastwrap" in map(_package, cls.__mro__)
    if not has_own_chooser and not is_ours:
        record.note_kept(cls, f"it is a subclass of {original.__name__}")


def _by_name(signature: inspect.Signature, args: Any, kwargs: Any) -> dict[str, Any] | None:
    if not args and not kwargs:  # A copy or a pickle is being rebuilt.
        return None
    try:
        arguments = signature.bind(*args, **kwargs)
    except TypeError:  # The peer is about to complain.
        return None
    arguments.apply_defaults()
    return arguments.arguments


def _choice(original: type, choose: Chooser, given: dict[str, Any]) -> type | str:
    ours = choose(given)
    if isinstance(ours, type):
        for base in original.__mro__:
            if (base is original or base not in ours.__mro__) and _is_customised(base):
                return f"the program has put a method of its own on {base.__name__}"
    return ours


def _is_customised(cls: type) -> bool:
    """Whether the program has put a method of its own on the class, which ours would not run."""
    packages = {
        str(member.__globals__.get("__name__")).partition(".")[0]
        for member in vars(cls).values()
        if inspect.isfunction(member)
    }
    return bool(packages - {_package(cls)})


def _package(cls: type) -> str:
    return cls.__module__.partition(".")[0]


def _build(original: type, ours: Any, record: Record, args: Any, kwargs: Any) -> Any:
    if original not in ours.__mro__:
        instance: Any = ours(*args, **kwargs)
        record.note_built(instance)
        return instance
    instance = object.__new__(_unfinished(ours))
    instance._record_to_tell = record
    if hasattr(original, "wrapper_spec"):  # env.spec takes this as the place of the class.
        instance.__module__ = original.__module__
    return instance


@functools.cache
def _unfinished(ours: Any) -> type:
    """A class whose ``__init__`` turns the instance into one of ``ours``, and then reports it.

    Python calls ``__init__`` on a subclass's instance only after ``__new__`` has returned it. This
    is how we see the finished object without a change to the class.
    """

    def __init__(self: Any, /, *args: Any, **kwargs: Any) -> None:
        record = vars(self).pop("_record_to_tell")
        self.__class__ = ours
        ours.__init__(self, *args, **kwargs)
        record.note_built(self)

    return type(ours.__name__, (ours,), {"__init__": __init__, "__slots__": ()})
