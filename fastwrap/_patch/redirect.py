"""Making a call of a peer's class return an instance of ours.

The class gets a ``__new__``, and no name is rebound. So it does not matter when or how a program
got hold of the class, and its instances, its subclasses and its pickles stay what they were.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

#: Takes a constructor's arguments by name. Returns the class to build, or None for the peer's own.
Chooser: TypeAlias = Callable[[dict[str, Any]], type | None]

_choosers: dict[type, Chooser] = {}


def always(ours: type) -> Chooser:
    return lambda _: ours


def redirect(original: type, choose: Chooser) -> None:
    """From now on, ``original(...)`` builds the class that ``choose`` returns."""
    if "__new__" not in vars(original):
        original.__new__ = staticmethod(_constructor(original))  # type: ignore[method-assign]
    _choosers[original] = choose


def restore_all() -> None:
    """Each ``__new__`` stays, idle: CPython cannot construct a class that has lost one."""
    _choosers.clear()


def _constructor(original: Any) -> Callable[..., Any]:
    signature = inspect.signature(original)

    @functools.wraps(original.__init__, assigned=())  # So that the class keeps its signature.
    def __new__(cls: type, /, *args: Any, **kwargs: Any) -> Any:
        ours = _choice(cls, signature, args, kwargs) if cls is original else None
        if ours is None:
            inherited = super(original, cls).__new__
            return (
                inherited(cls) if inherited is object.__new__ else inherited(cls, *args, **kwargs)
            )
        if original not in ours.__mro__:
            return ours(*args, **kwargs)
        instance: Any = object.__new__(ours)  # Python calls __init__ on a subclass's instance.
        if hasattr(original, "wrapper_spec"):  # env.spec takes this as the place of the class.
            instance.__module__ = original.__module__
        return instance

    return __new__


def _choice(cls: type, signature: inspect.Signature, args: Any, kwargs: Any) -> type | None:
    choose = _choosers.get(cls)  # Read once, as another thread may undo the patch.
    if choose is None:
        return None
    try:
        arguments = signature.bind(*args, **kwargs)
    except TypeError:  # A copy or a pickle is being rebuilt, or the peer is about to complain.
        return None
    arguments.apply_defaults()
    ours = choose(arguments.arguments)
    if ours is None:
        return None
    unshared = (base for base in cls.__mro__ if base is cls or base not in ours.__mro__)
    return None if any(map(_is_customised, unshared)) else ours


def _is_customised(cls: type) -> bool:
    """Whether the program has put a method of its own on the class, which ours would not run."""
    homes = {
        str(member.__globals__.get("__name__")).partition(".")[0]
        for member in vars(cls).values()
        if inspect.isfunction(member)
    }
    return bool(homes - {cls.__module__.partition(".")[0]})
