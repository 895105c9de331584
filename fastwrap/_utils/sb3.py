"""Being recognised by Stable-Baselines3 (SB3), without importing it.

SB3 finds wrappers with ``isinstance``, and most misses silently spoil training. We cannot inherit
from its classes, because importing them imports torch. But ``isinstance`` consults an object's
``__class__`` when its type does not match, and by then whoever is asking has imported SB3. So
``__class__`` is a property here, and that works in any import order.
"""

import copyreg
import sys
from abc import ABC
from typing import Any

from fastwrap._utils.layers import layers, stored_in

_SB3 = "stable_baselines3."


class VecEnvTwin:
    """Makes each fastwrap class a virtual subclass of the SB3 vec env class of the same name.

    A class may give another name as ``_sb3_name``.
    """

    @property  # type: ignore[misc]
    def __class__(self) -> type[Any]:
        theirs = sys.modules.get(_SB3 + "common.vec_env")
        if theirs is not None:
            for ours in type(self).__mro__:
                twin = getattr(theirs, vars(ours).get("_sb3_name", ours.__name__), None)
                if twin is not None and ours.__module__.startswith("fastwrap."):
                    twin.register(ours)
        return type(self)


class Twin(ABC):
    """For SB3 classes that are no ABCs: once SB3 is imported, ``__class__`` reports theirs.

    In the other direction, SB3's class counts as a subclass of the one that names it.
    """

    _sb3_class: tuple[str, str]

    @property  # type: ignore[misc]
    def __class__(self) -> type[Any]:
        module, name = self._sb3_class
        return getattr(sys.modules.get(_SB3 + module), name, type(self))

    @classmethod
    def __subclasshook__(cls, other: type) -> Any:
        module, name = vars(cls).get("_sb3_class", ("", ""))
        names = ((base.__module__, base.__qualname__) for base in other.__mro__)
        return (_SB3 + module, name) in names or NotImplemented

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        # The usual recipe insists that __class__ is the type being pickled.
        state = super().__reduce_ex__(2)[2:]
        return (copyreg._reconstructor, (type(self), object, None), *state)  # type: ignore[attr-defined]


def class_key(cls: type) -> str:
    """A name for ``cls`` that its twin shares. Workers get this: the class may import torch."""
    if cls.__module__.startswith((_SB3, "fastwrap.")):
        return cls.__qualname__
    # A script's own classes live in __mp_main__ when a worker imports it again.
    return f"{cls.__module__.replace('__mp_main__', '__main__')}:{cls.__qualname__}"


def has_key(layer: object, key: str) -> bool:
    """Whether ``layer`` is an instance of a class that has this key."""
    return any(class_key(cls) == key for cls in type(layer).__mro__)


def find_layer(env: Any, key: str, inner: str) -> Any:
    """The outermost wrapper of ``env`` whose class has this key, or None.

    ``inner`` is the attribute that leads inwards: "env" or "venv".
    """
    for layer in layers(env, inner):
        if stored_in(layer, inner) is not None and has_key(layer, key):
            return layer
    return None
