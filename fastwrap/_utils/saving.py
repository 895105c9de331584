"""What a class declares about snapshots, where saving its attributes is not the whole story.

A class of ours has ``_saving``. Tables declare it for other libraries' classes. Each field is
inherited from the nearest base that gives it, and ``keys``, ``unsaved`` and ``clocks`` add up.

A snapshot names no private attribute of ours, so that any of them can be renamed. Each is either
stored under one of the ``keys`` or is ``unsaved``.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, ClassVar, NamedTuple

import numpy as np


class Saving(NamedTuple):
    #: What snapshots call a class of ours, if not by its name. It is not inherited.
    kind: str | None = None
    #: By the key that snapshots know it under, each private attribute that is state. If a snapshot
    #: lacks the key, the attribute goes back to the class's default, or stays if there is none.
    keys: Mapping[str, str] = {}
    #: Attributes that are no state, and keep the values that the rebuilt object has.
    unsaved: tuple[str, ...] = ()
    #: Attributes that hold readings of a clock, with that clock. They are saved as ages.
    clocks: Mapping[str, Callable[[], float]] = {}
    #: If given, these are the only attributes that are saved.
    only: tuple[str, ...] | None = None

    #: ``save(obj)`` gives the state that no attribute shows. It may raise InexactError.
    save: Callable[[Any], Any] | None = None
    #: ``check(obj, state)`` raises ValueError if ``load`` would fail. Nothing has changed by then.
    check: Callable[[Any, Any], None] | None = None
    #: ``load(obj, state)`` takes that state back, before the attributes are filled.
    load: Callable[[Any, Any], None] | None = None
    #: Whether ``load`` can fail for a reason that ``check`` cannot see. Then every ``load`` of that
    #: restore is preceded by a ``save``, so that it can be taken back.
    may_fail: bool = False
    #: ``loading(obj, state)`` takes the place of ``load``, where saving first would cost too much.
    #: The rest of the restore runs in its block, and it takes its changes back if that raises.
    loading: Callable[[Any, Any], AbstractContextManager[None]] | None = None
    #: ``create(state)`` makes an object to load into. A class that has it counts as data.
    create: Callable[[Any], Any] | None = None
    #: ``fits(obj, state)`` is False if the rebuilt pipeline's object cannot take this plain state.
    fits: Callable[[Any, Any], bool] | None = None
    #: ``after(obj)`` is called once the whole pipeline is restored.
    after: Callable[[Any], None] | None = None
    #: ``has_memory(obj, array)`` says whether the array is a view of memory that ``load`` fills.
    has_memory: Callable[[Any, Any], bool] | None = None

    #: Whether the objects in it are its own, and are filled in place, whoever else holds them.
    owns_all: bool = False
    #: Whether it is saved as it tells pickle to, since its attributes hold caches.
    is_pickled: bool = False
    #: Whether it has no bearing on any result, like a window, so that the rebuilt one will do.
    #: If it has ``save`` too, that holds only for those in a layer's own attributes.
    is_kept: bool = False
    #: Why it cannot be saved exactly, if it cannot.
    refusal: str | None = None


KEPT = Saving(is_kept=True)


class StandIn:
    """It takes the place of a method on another object, and stays there through a restore."""

    _saving = Saving(only=())


class Stateful:
    """An object of ours that names its state. Snapshots store that, and none of its attributes."""

    #: The attributes that make up the state. They are keys in stored files, so they stay.
    state_keys: ClassVar[tuple[str, ...]] = ()

    def state(self) -> dict[str, Any]:
        """The values themselves, and not copies of them."""
        return {key: getattr(self, key) for key in self.state_keys}

    def load(self, state: Mapping[str, Any]) -> None:
        """Take over the values in ``state``. What it lacks stays as it is."""
        for key, value in state.items():
            setattr(self, key, value)


class InexactError(ValueError):
    """Something cannot be saved or restored exactly."""

    #: The way to it from a layer, and which of a graph's roots it is under.
    place: str | None = None
    root = 0

    def at(self, place: str) -> "InexactError":
        """The first place that it is given is the one that counts."""
        self.place = place if self.place is None else self.place
        return self

    def __str__(self) -> str:
        return f"{self.place}: {self.args[0]}" if self.place else str(self.args[0])


def bit_generator(state: Mapping[str, Any]) -> Any:
    """The class that a generator's state names. The name is from a file, so it is checked."""
    cls = vars(np.random).get(state["bit_generator"])
    if not (isinstance(cls, type) and issubclass(cls, np.random.BitGenerator)):
        raise InexactError(f"it has a generator of the unknown kind {state['bit_generator']}")
    return cls
