"""Choosing entries of a nested observation, so that a wrapper can pass the others through."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar

from gymnasium import spaces

from fastwrap._utils.spaces import Tree
from fastwrap._utils.types import Space

_T = TypeVar("_T")
Path: TypeAlias = tuple[Any, ...]
#: One name, or a list in which each key is a name or a path of names.
Keys: TypeAlias = str | Iterable[Any] | None


class Entries:
    """The leaves of ``space`` that ``keys`` name. A key that names a Dict covers all under it.

    Without keys they are those that pass ``default``, or the space itself if it is not nested.
    ``option`` is what the user called the keys.
    """

    def __init__(
        self,
        space: Space,
        keys: Keys = None,
        default: Callable[[Space], bool] = lambda _: True,
        option: str = "keys",
    ) -> None:
        tree = self.tree = Tree(space)
        if keys is None:
            chosen = [tree.is_leaf or default(leaf) for leaf in tree.leaves]
        else:
            starts = _paths(keys, tree, option)
            chosen = [any(_is_under(path, start) for start in starts) for path in tree.paths]
        self._places = [place for place, is_chosen in enumerate(chosen) if is_chosen]
        self.paths = [tree.paths[place] for place in self._places]
        self.leaves = [tree.leaves[place] for place in self._places]

    def plan(self, build: Callable[[Space], _T]) -> list[_T]:
        """``build(leaf)`` for each. If that refuses one, the error names it."""
        built = []
        for path, leaf in zip(self.paths, self.leaves, strict=True):
            with naming(path):
                built.append(build(leaf))
        return built

    def take(self, value: Any) -> list[Any]:
        """Their parts of an observation, or of a batch."""
        parts = self.tree.flatten(value)
        return [parts[place] for place in self._places]

    def put(self, value: Any, parts: Iterable[Any]) -> Any:
        """A new nesting with these ``parts`` in their places, and the rest from ``value``."""
        return self.tree.build(self._merged(self.tree.flatten(value), parts))

    def map(self, change: Callable[[Any], Any], value: Any) -> Any:
        return self.put(value, map(change, self.take(value)))

    def space_with(self, leaves: Iterable[Space]) -> Space:
        return self.tree.build_space(self._merged(self.tree.leaves, leaves))

    def _merged(self, every: list[Any], chosen: Iterable[Any]) -> list[Any]:
        merged = list(every)
        for place, part in zip(self._places, chosen, strict=True):
            merged[place] = part
        return merged


def as_path(key: Any, space: Any) -> Path:
    """A tuple or a list is a path, unless ``space`` has an entry of that very name."""
    is_name = isinstance(key, tuple) and key in getattr(space, "keys", tuple)()
    return tuple(key) if isinstance(key, tuple | list) and not is_name else (key,)


def as_key(path: Path) -> Any:
    """The inverse of ``as_path``."""
    return path[0] if len(path) == 1 else path


def look_up(value: Any, key: Any) -> Any:
    """The part of an observation, or of a space, that a name or a path leads to."""
    for name in as_path(key, value):
        value = value[name]
    return value


def subscripts(path: Path) -> str:
    return "".join(f"[{name!r}]" for name in path)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        if path and error.args:
            error.args = (f"observations{subscripts(path)}: {error.args[0]}", *error.args[1:])
        raise


def _paths(keys: Keys, tree: Tree, option: str) -> list[Path]:
    if not isinstance(keys, Iterable):
        raise TypeError(f"{option} must be a list of names or paths; got {keys!r}")
    if not isinstance(tree.space, spaces.Dict | spaces.Tuple):
        raise ValueError(f"{option} needs a Dict space; got {tree.space}")
    paths = [as_path(key, tree.space) for key in ([keys] if isinstance(keys, str) else keys)]
    for start in paths:
        if not start or not any(_is_under(path, start) for path in tree.paths):
            known = ", ".join(repr(as_key(path)) for path in tree.paths)
            raise ValueError(
                f"{option} names {as_key(start)!r}, which is absent; the observations have {known}"
            )
    return paths


def _is_under(path: Path, start: Path) -> bool:
    return path[: len(start)] == start
