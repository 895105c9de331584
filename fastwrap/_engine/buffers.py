"""The arrays in which envs leave their results, one row for each env or agent."""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fastwrap import _core
from fastwrap._utils.spaces import Tree, is_array, shape_of
from fastwrap._utils.types import Array, Space

_CACHE_LINE = 64


class Buffers:
    """Rewards, flags and observations, the last with one array per leaf of the space.

    The numeric arrays lie in the bytes that ``allocate(size)`` gives, by default private ones. A
    leaf that is no array, such as Text, has an object array, which is private to each process.
    With ``has_backup``, there is room for a worker to keep each row as it was before a request.
    If the envs are games, each has a run of ``num_agents`` rows. For any other env that is 0.
    """

    rewards: Array
    terminated: Array
    truncated: Array
    observations: list[Array]

    def __init__(
        self,
        space: Space,
        num_envs: int,
        allocate: Callable[[int], Array] | None = None,
        *,
        num_agents: int = 0,
        has_backup: bool = False,
    ) -> None:
        self.tree, self.num_envs, self.num_agents = Tree(space), num_envs, num_agents
        self.rows_per_env = num_agents or 1
        rows: list[tuple[tuple[int, ...], Any]] = [((), np.float64), ((), np.bool_), ((), np.bool_)]
        rows += [(shape_of(x), x.dtype) if is_array(x) else ((), object) for x in self.tree.leaves]
        leading = num_envs, self.rows_per_env
        forms = [((*leading, *shape), np.dtype(dtype).newbyteorder("=")) for shape, dtype in rows]
        count = len(forms)
        if has_backup:
            forms += [form for form in forms if not form[1].hasobject]
            forms.append(((num_envs,), np.dtype(np.int64)))
        arrays: list[Array] = (
            _carve(forms, allocate) if allocate else [np.zeros(*form) for form in forms]
        )
        columns, spare = arrays[:count], arrays[count:]
        numeric = [column for column in columns if not column.dtype.hasobject]
        self.backup = _core.Backup(numeric, spare[:-1], spare[-1]) if has_backup else None
        flat = [x.reshape(math.prod(leading), *x.shape[2:]) for x in columns]
        self.rewards, self.terminated, self.truncated, *self.observations = self._columns = flat
        self._objects = [column for column in self.observations if column.dtype == object]
        self.has_objects = bool(self._objects)

    def rows_of(self, env: int) -> range:
        return range(env * self.rows_per_env, (env + 1) * self.rows_per_env)

    def rows(self, env: int) -> list[Array]:
        """A copy of an env's latest result. ``set_rows`` takes it back."""
        return [column[self.rows_of(env)] for column in self._columns]

    def set_rows(self, env: int, rows: list[Array]) -> None:
        for column, values in zip(self._columns, rows, strict=True):
            column[self.rows_of(env)] = values

    def ended(self, envs: list[int]) -> Iterable[int]:
        """Those of these envs whose episodes ended on their latest step."""
        firsts = ((env, env * self.rows_per_env) for env in envs)
        return (env for env, row in firsts if self.terminated[row] or self.truncated[row])

    def objects(self, envs: list[int]) -> list[list[Any]]:
        """The values in the rows of these envs that other processes cannot see, by env."""
        return [[column[row] for column, row in self._object_cells(env)] for env in envs]

    def set_objects(self, envs: list[int], objects: list[list[Any]]) -> None:
        for env, values in zip(envs, objects, strict=True):
            for (column, row), value in zip(self._object_cells(env), values, strict=True):
                column[row] = value

    def _object_cells(self, env: int) -> Iterable[tuple[Array, int]]:
        return itertools.product(self._objects, self.rows_of(env))


def _carve(
    forms: list[tuple[tuple[int, ...], np.dtype[Any]]], allocate: Callable[[int], Array]
) -> list[Array]:
    offsets = [0]
    for shape, dtype in forms:
        size = math.prod(shape) * dtype.itemsize
        offsets.append(offsets[-1] + -(-size // _CACHE_LINE) * _CACHE_LINE)
    memory = allocate(offsets.pop())
    return [
        np.zeros(shape, dtype) if dtype.hasobject else np.ndarray(shape, dtype, memory, offset)
        for (shape, dtype), offset in zip(forms, offsets, strict=True)
    ]
