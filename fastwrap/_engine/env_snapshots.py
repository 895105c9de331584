"""A runner's side of a snapshot. Its envs make one graph, so what they share stays shared."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from fastwrap._checkpoint.snapshots import packing, tables
from fastwrap._checkpoint.snapshots.filling import Changes, Proposal
from fastwrap._checkpoint.snapshots.given import given_to_envs
from fastwrap._engine.calls import CHECK, FETCH, FINISH, GIVEN, LOCATE, RESTORE, SAVE
from fastwrap._engine.messages import Call
from fastwrap._utils.saving import InexactError
from fastwrap._utils.types import Info

_Arguments = list[tuple[Any, ...]]


class EnvSnapshots:
    """It keeps what one command of a snapshot or a restore leaves for the next.

    A snapshot is SAVE and then FETCH. A restore is LOCATE, CHECK, RESTORE and FINISH, which either
    keeps the changes or takes them back. Each is asked of all envs, and refuses with text.
    """

    def __init__(self) -> None:
        self._forget()

    def run(self, call: Call, root_of: Callable[[int], Info]) -> list[Any]:
        """``root_of(env_id)`` makes an env the current one, and gives a dict of what is saved."""
        ids, command, arguments, self._root_of = call.envs, call.command, call.arguments, root_of
        step = {
            SAVE: self._save,
            FETCH: self._fetch,
            GIVEN: self._given,
            LOCATE: self._locate,
            CHECK: self._check,
            RESTORE: self._restore,
            FINISH: self._finish,
        }[command]
        try:
            return step(ids, arguments)
        except InexactError as error:  # The env has done nothing wrong.
            return [f"in env {ids[error.root]}, {error}"] * len(ids)
        finally:
            del self._root_of  # It refers to the runner, which may be copied or dropped.

    def _forget(self) -> None:
        self._large: Info = {}
        self._proposals: dict[int, tuple[Info, Proposal]] = {}
        self._changes = Changes(may_fail=False)

    def _save(self, ids: list[int], _: _Arguments) -> list[Any]:
        """The first env answers for all. Large values wait here, as others may have the same."""
        self._forget()
        table, self._large = packing.pack(list(map(self._root_of, ids)))
        return [(ids, table, list(self._large)), *[None] * (len(ids) - 1)]

    def _fetch(self, _: list[int], arguments: _Arguments) -> list[Any]:
        large, self._large = self._large, {}
        if not large.keys() >= {digest for digests in arguments for digest in digests}:
            raise InexactError("its worker was replaced during the snapshot; take another")
        return [{digest: tables.compress(large[digest]) for digest in each} for each in arguments]

    def _locate(self, ids: list[int], _: _Arguments) -> list[Any]:
        return [ids[0]] * len(ids)

    def _check(self, ids: list[int], arguments: _Arguments) -> list[Any]:
        """Each env is given its place in a graph. The first of each graph is given that too."""
        self._forget()
        by_graph, differences = defaultdict(list), list[str]()
        for number, (_, place, _) in enumerate(arguments):  # By the first env of each.
            by_graph[ids[number] - place].append(number)
        for numbers in by_graph.values():
            roots = {arguments[number][1]: self._root_of(ids[number]) for number in numbers}
            part, _, limits = arguments[numbers[0]]
            try:
                proposals, differences = packing.prepare(part, roots, limits)
            except InexactError as error:
                error.root = numbers[error.root]
                raise
            for number, root, proposal in zip(numbers, roots.values(), proposals, strict=True):
                self._proposals[ids[number]] = root, proposal
        return [(differences, self._proposals[env_id][1].may_fail) for env_id in ids]

    def _restore(self, ids: list[int], arguments: _Arguments) -> list[Any]:
        (self._changes.may_fail,) = arguments[0]
        for number, env_id in enumerate(ids):
            try:
                if env_id not in self._proposals:
                    raise InexactError("its worker was replaced during the restore; try again")
                self._root_of(env_id)
                self._proposals[env_id][1].commit(self._changes)
                self._changes.callback(self._root_of, env_id)
            except InexactError as error:
                error.root = number
                raise
        return [None] * len(ids)

    def _finish(self, ids: list[int], arguments: _Arguments) -> list[Any]:
        """With no arguments it takes the changes back. Otherwise it gives the restored roots."""
        proposals, changes = self._proposals, self._changes
        self._forget()
        if not arguments[0]:
            changes.__exit__(InexactError, InexactError("taken back"), None)
            return [None] * len(ids)
        changes.close()
        return [proposals[env_id][0] for env_id in ids]

    def _given(self, ids: list[int], arguments: _Arguments) -> list[Any]:
        return given_to_envs([self._root_of(env_id)["env"] for env_id in ids], *arguments[0])
