"""Running code around the execution of imported modules."""

import inspect
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_Around = Callable[[str], AbstractContextManager[object]]


class ImportHook:
    """A module whose name ``is_wanted`` runs inside the context manager ``around(name)``."""

    def __init__(self, is_wanted: Callable[[str], bool], around: _Around) -> None:
        self._is_wanted, self._around = is_wanted, around
        self._searches: set[tuple[int, str]] = set()  # Other hooks search through this one too.

    def install(self) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if not self._is_wanted(name) or (search := (threading.get_ident(), name)) in self._searches:
            return None
        self._searches.add(search)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (x.find_spec(name, path, target) for x in finders)), None)
        finally:
            self._searches.remove(search)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec, self._around)  # type: ignore[assignment]
        return spec


class _Loader:
    """Stands in for the loader of ``spec`` until the module runs."""

    def __init__(self, spec: ModuleSpec, around: _Around) -> None:
        self._spec, self._around = spec, around
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        with self._around(self._spec.name):
            self._loader.exec_module(module)


def imports_under_way() -> int:
    """How many this thread is in. Those of the process that it was forked from do not count."""
    frame, count = inspect.currentframe(), 0
    while frame and frame.f_code.co_name != "_bootstrap":
        count += frame.f_code.co_name == "_find_and_load"
        frame = frame.f_back
    return count
