"""Showing a worker that is not forked the program as it stood when the envs were asked for.

The main process packs its env registry and the settings in its modules. A worker imports modules
anew, and as each import ends, it replaces the values that differ. So the worker loads only what its
envs use, and a replacement or a late import sees what the first worker saw.
"""

import dataclasses
import importlib.util
import json
import os
import pickle
import subprocess
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator, parse_env_id

from fastwrap._engine.imports import ImportHook
from fastwrap._engine.workers import settings
from fastwrap._engine.workers.pickling import dumps_among, loads_among
from fastwrap._engine.workers.settings import Setting, kind_of

_ABSENT = object()
_REFERENCE = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    f"from {__name__} import report_changes; report_changes(sys.argv[1])"
)


class _Module(NamedTuple):
    #: Where its settings lie, counted back from the end of the program's bytes.
    start: int
    size: int
    is_own: bool
    file: str | None


def pack(*, with_settings: bool = True) -> bytes:
    """Each spec and each module is pickled apart, as loading one may import much."""
    specs, reader = {}, settings.Reader()
    for env_id, spec in list(gym.registry.items()):
        with suppress(Exception):  # The worker then has only what its own imports register.
            specs[env_id] = dumps_among(portable_spec(spec), {})
    modules, bodies, start = {}, [], 0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Reading a library's names may touch deprecated ones.
        for name, module in reader.modules.items():
            bodies.append(pickle.dumps(reader.read(name)) if with_settings else b"")
            start, is_own = start + len(bodies[-1]), name in reader.own
            file = settings.attributes(module).get("__file__") if is_own else None
            modules[name] = start, len(bodies[-1]), is_own, file
    return b"".join([pickle.dumps((specs, modules)), *reversed(bodies)])


def portable_spec(spec: EnvSpec) -> EnvSpec:
    """Workers may not have the script, so a spec that points into it gets the class itself."""
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        creator: Any = load_env_creator(spec.entry_point)
        return dataclasses.replace(spec, entry_point=creator)
    return spec


class _UnloadedSpec(EnvSpec):
    """It becomes the real spec when it is asked for more than its id."""

    def __init__(self, env_id: str, pickled: bytes) -> None:
        self.id, self._pickled = env_id, pickled
        self.namespace, self.name, self.version = parse_env_id(env_id)

    def __getattribute__(self, name: str) -> Any:
        if name not in ("id", "namespace", "name", "version"):
            loaded = loads_among(object.__getattribute__(self, "_pickled"), {})
            self.__class__, self.__dict__ = type(loaded), vars(loaded)
        return object.__getattribute__(self, name)


class Program:
    """A worker's side of what ``pack`` gave.

    A worker that has environment variables of its own is given the ``usual_environ`` too. What its
    modules derive from those is no change of the script's, and stays as it is.
    """

    def __init__(self, packed: Any, usual_environ: Mapping[str, str] | None = None) -> None:
        self._packed, self._usual_environ = memoryview(packed), usual_environ
        self._specs, modules = pickle.loads(self._packed)
        self._modules = {name: _Module(*each) for name, each in modules.items()}
        self._importing: list[str] = []
        self._waiting: list[str] = []
        self._objects: dict[int, Any] = {}  # By their identity in the main process.
        #: By module, the dotted names that have been found to differ.
        self.changes: dict[str, list[str]] = {}
        self._usual_changes: dict[str, list[str]] = {}

    def install(self) -> None:
        gym.registry.update({name: _UnloadedSpec(name, x) for name, x in self._specs.items()})
        ImportHook(self._modules.__contains__, self._around_import).install()
        sys.meta_path.append(self)
        self._waiting += [name for name in list(sys.modules) if name in self._modules]
        self._update_waiting()

    def find_spec(self, name: str, _path: Any, _target: Any = None) -> ModuleSpec | None:
        """For a module that the script has loaded by the path of its file."""
        file = self._modules[name].file if name in self._modules else None
        return importlib.util.spec_from_file_location(name, file) if file else None

    @contextmanager
    def _around_import(self, name: str) -> Iterator[None]:
        specs = {} if self._importing else dict(gym.registry)
        if specs:  # The main process has had this import's ids, and may have changed them since.
            warnings.filterwarnings("ignore", ".*Overriding environment")
        self._importing.append(name)
        try:
            yield
        finally:
            self._importing.remove(name)
            gym.registry.update(specs)
        self._waiting.append(name)
        self._update_waiting()

    def _update_waiting(self) -> None:
        """A library waits until its package is whole, but own modules may use a value at once."""
        busy = {name.partition(".")[0] for name in self._importing}
        for name in list(self._waiting):
            is_ready = self._modules[name].is_own or name.partition(".")[0] not in busy
            if is_ready and name in self._waiting:
                self._waiting.remove(name)
                try:
                    self._update_module(name)
                except RuntimeError:
                    if not self._importing:
                        raise
                    self._waiting.append(name)  # It may need a module that is half imported.

    def _update_module(self, name: str) -> None:
        start, size, is_own, _ = self._modules[name]
        self.changes[name] = []
        if size and (module := sys.modules.get(name)):
            parts = pickle.loads(self._packed[-start:][:size])
            self._update(_Place(name, is_own, {}), module, name, parts)

    def _update(self, place: "_Place", holder: Any, path: str, parts: dict[Any, Any]) -> None:
        module = sys.modules[place.module]
        own = settings.parts_of(holder) if place.is_own else settings.attributes(holder)
        for key, setting in parts.items():
            value, name = own.get(key, _ABSENT), f"{path}.{key}"
            if type(setting) is not Setting:
                is_same = type(value) is type(setting) and (
                    value == setting or _is_nan(value, setting)
                )
            elif setting.parts is not None and kind_of(value) == setting.kind:
                if setting.parts:
                    self._update(place, value, name, setting.parts)
                is_same = True
            else:
                is_same = self._is_same(place, value, setting)
            if not is_same and self._is_a_change(place.module, name):
                old, value = value, self._replace(place, holder, key, name, setting)
                if holder is module and not place.is_own and _has_grown(old, value):
                    settings.assign(holder, key, old)  # Its plug-ins add themselves to this one.
                    self._complete_package(place.module)
                    settings.assign(holder, key, value)
            if holder is module and place.is_own:
                settings.note_name(place.earlier, key, value)
        if place.is_own and (holder is module or isinstance(holder, type)):
            for key in own.keys() - parts.keys():
                if self._is_a_change(place.module, f"{path}.{key}"):
                    delattr(holder, key)

    def _is_same(self, place: "_Place", value: Any, setting: Setting) -> bool:
        if setting.identity in self._objects:
            return self._objects[setting.identity] is value
        libraries = ((settings.attributes(sys.modules.get(x)), key) for x, key in setting.aliases)
        if any(key in library and library[key] is value for library, key in libraries):
            return True
        if kind_of(value) != setting.kind:
            return setting.pickled is None and not place.is_own and setting.parts is not None
        if setting.pickled and setting.pickled != settings.pickled_or_none(value, place.earlier):
            is_comparable = not place.is_own or type(value) in (set, frozenset)
            if not (is_comparable and _is_equal(value, setting.pickled)):
                return False
        self._objects[setting.identity] = value
        return True

    def _replace(self, place: "_Place", holder: Any, key: Any, name: str, setting: Any) -> Any:
        try:
            value = self._value_of(place, setting) if type(setting) is Setting else setting
            settings.assign(holder, key, value)
        except Exception as error:
            what = setting.kind if type(setting) is Setting else f"{setting!r:.40}"
            raise RuntimeError(
                f"{name} is {what} in the script, and a worker that imports {place.module} cannot "
                f"be given that ({error}). Create it in the env's constructor or pass it in "
                "env_kwargs; or pass n_workers=0, or start_method='fork'"
            ) from error
        return value

    def _value_of(self, place: "_Place", setting: Setting) -> Any:
        if setting.identity not in self._objects:
            if setting.pickled is None:
                raise TypeError("it cannot be pickled, and the import does not make it")
            value = loads_among(setting.pickled, vars(sys.modules[place.module]))
            if settings.function_in(value) and kind_of(value) != setting.kind:
                raise TypeError(f"its name leads to {kind_of(value)}")
            self._objects[setting.identity] = value
        return self._objects[setting.identity]

    def _complete_package(self, name: str) -> None:
        """A library's table may list its plug-ins, and is then of no use without them."""
        for other in self._modules:
            if other.partition(".")[0] == name.partition(".")[0]:
                with suppress(Exception):
                    importlib.import_module(other)

    def _is_a_change(self, module: str, name: str) -> bool:
        """For a name that differs. With variables of our own, ask a process that has none."""
        self.changes[module].append(name)
        if self._usual_environ is None:
            return True
        if module not in self._usual_changes:
            command = [sys.executable, "-c", _REFERENCE, module, *sys.path]
            output = subprocess.check_output(command, input=self._packed, env=self._usual_environ)
            self._usual_changes |= json.loads(output.rpartition(b"\n")[2])
        return module not in self._usual_changes or name in self._usual_changes[module]


class _Place(NamedTuple):
    """The module that is being updated."""

    module: str
    is_own: bool
    #: By id, the name of each object that it has been found or given so far.
    earlier: dict[int, str]


def _is_nan(*values: Any) -> bool:
    return all(value != value for value in values)


def _is_equal(value: Any, pickled: bytes) -> bool:
    """Equal values may be pickled in different ways, as each process has its own order of sets."""
    with suppress(Exception):
        return (loads_among(pickled, {}) == value) is True
    return False


def _has_grown(old: Any, new: Any) -> bool:
    return type(old) is type(new) and type(old) in (list, dict, set) and len(new) > len(old)


def report_changes(module: str) -> None:
    """In a process with the usual variables: print what differs, once ``module`` is imported."""
    program = Program(sys.stdin.buffer.read())
    with suppress(Exception):  # The worker will meet the same error.
        program.install()
        importlib.import_module(module)
    print(f"\n{json.dumps(program.changes)}", end="", flush=True)
    os._exit(0)
