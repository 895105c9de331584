"""Keeping the modules that fastwrap imports apart from a program's own of the same names.

A script may have a ``statistics.py`` beside it. The script must get that one, and fastwrap the
standard library's, whichever of the two imports it first.

A new process runs this file by its path, before it can import fastwrap. So the file imports only
what ``multiprocessing`` has loaded by then.
"""

import importlib
import os
import runpy
import sys
from collections.abc import Iterable
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

#: Objects of these packages pass between fastwrap and the program, so both need the same copy.
SHARED = ("cloudpickle", "fastwrap", "gymnasium", "numpy")

_IN_A_NEW_PROCESS = "__import_fastwrap__"


def is_shadowed(name: str) -> bool:
    """Whether ``sys.path`` now leads to another file than the loaded top-level module's."""
    loaded: ModuleSpec | None = getattr(sys.modules.get(name), "__spec__", None)
    if loaded is None or loaded.origin is None or not loaded.has_location:
        return False  # No file can shadow a built-in module.
    found = PathFinder.find_spec(name)
    if found is None or found.origin is None:
        return False
    return os.path.realpath(found.origin) != os.path.realpath(loaded.origin)


def forget_shadowed(names: Iterable[str]) -> dict[str, ModuleType]:
    """Take those of these modules that are shadowed out of ``sys.modules``, and return them.

    Whoever has imported one keeps it, and the next import searches ``sys.path``.
    """
    tops = {name for name in names if "." not in name and name not in SHARED and is_shadowed(name)}
    inside = [name for name in list(sys.modules) if name.partition(".")[0] in tops]
    return {name: sys.modules.pop(name) for name in inside}


def imported_since_startup() -> list[str]:
    """The loaded modules, except those that Python has before it runs any program."""
    # A module moves to the end of sys.modules once it has run, and site is the last to do so.
    names = list(sys.modules)
    return names[names.index("__main__" if sys.flags.no_site else "site") + 1 :]


class ImportOnUnpickle:
    """Unpickling this imports fastwrap with ``path`` in place of the program's ``sys.path``."""

    def __init__(self, path: list[str]) -> None:
        self._path = path

    def __reduce__(self) -> tuple[object, ...]:
        return runpy.run_path, (__file__, {"path": self._path}, _IN_A_NEW_PROCESS)


def _import_fastwrap(path: list[str]) -> None:
    programs_path, loaded = sys.path, set(sys.modules)
    sys.path = path
    programs_own = forget_shadowed(imported_since_startup())
    try:
        importlib.import_module("fastwrap")
        importlib.import_module("wrapt")  # The patch is about to.
    finally:
        sys.path = programs_path
        forget_shadowed((sys.modules.keys() - loaded) | programs_own.keys())
        sys.modules.update(programs_own)


if __name__ == _IN_A_NEW_PROCESS and "fastwrap" not in sys.modules:
    _import_fastwrap(globals()["path"])
