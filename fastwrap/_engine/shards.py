"""Starting and closing the shards that a layout asks for."""

import multiprocessing.util
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fastwrap import _core
from fastwrap._engine.layout import Layout
from fastwrap._engine.local import LocalShard
from fastwrap._engine.restart import RestartingShard, RestartPolicy
from fastwrap._engine.shard import Remote, Shard, close_all
from fastwrap._engine.workers.mailbox import Assignment
from fastwrap._engine.workers.memory import SharedFile
from fastwrap._engine.workers.pool import Pool, Share
from fastwrap._engine.workers.shard import WorkerShard
from fastwrap._utils.types import Array, Env, EnvFactory


class Shards:
    """The only code that knows which kinds of shard there are.

    ``by_rank`` has the ids of this machine's envs, and then those of each other rank's.
    """

    def __init__(self, by_rank: list[range], layout: Layout) -> None:
        if any(by_rank[1:]) and layout.start_method != "fork":
            # Other methods import the script again, and miss what it set under its main guard.
            # Remote workers do not, and one batch must not mix the two.
            layout = replace(layout, start_method="fresh")
        self._layout, self.policy = layout, RestartPolicy(layout.restart)
        self._worker_shares, self._local_share = layout.shares_of(by_rank[0])
        self._remote_shares = {rank: ids for rank, ids in enumerate(by_rank) if rank and ids}
        #: Each shard and its env ids. The local one is last, as it works when it is polled.
        self.shares: list[tuple[Shard, range]] = []
        #: What the engine sleeps on. None if every shard does its work when it is polled.
        self.counter: _core.CompletionCounter | None = None
        self._pool: Pool | None = None
        self._assignments: list[Assignment] = []
        self._remotes: list[Remote] = []
        self._finalizers: list[Callable[[], object]] = []
        self.local_envs: list[Env] = []

    def start(
        self, env_fns: Mapping[int, EnvFactory], *, raw_errors: bool, program: bytes | None = None
    ) -> None:
        """``program`` is what the workers are to see, packed, if it is not this process's."""
        if self._worker_shares:
            variables = list(map(self._layout.variables_of, range(len(self._worker_shares))))
            self._pool = Pool(self._layout, variables, env_fns, program)
            self.counter = self._pool.counter
            self._at_the_end(self._pool.close)
            self._start_workers(self._worker_shares, variables, env_fns)
        if self._remote_shares:
            self._start_remotes(env_fns)
        if self._local_share:
            ids = list(self._local_share)
            own, seed = [env_fns[env] for env in ids], self._layout.batch_seed
            local = LocalShard(ids, own, seed, raw_errors=raw_errors)
            self.local_envs = local.runner.envs
            self.shares.append((local, self._local_share))

    def separate(self, reasons: Mapping[int, str], env_fns: Mapping[int, EnvFactory]) -> None:
        """Start a worker for each of these envs, which their shards have given up for a reason."""
        movable = {env: each for each in self._assignments for env in each.ids}
        for env, reason in reasons.items():
            if self._layout.n_workers != "auto" or env not in movable:
                raise ValueError(
                    f"env {env} cannot share a process with other envs, as {reason}. Give each env "
                    "a process, with n_workers=None and factories that can be pickled"
                )
        first = len(self._remotes)
        for place, (_, ids, _, _) in enumerate(self._assignments):
            ids[:] = [env for env in ids if env not in reasons]  # Its shard has this very list.
            self._worker_shares[place] = kept = self._worker_shares[place][: len(ids)]
            self.shares[first + place] = self.shares[first + place][0], kept
        new = [range(env, env + 1) for env in reasons]
        self._worker_shares += new
        self._start_workers(new, [movable[env].variables for env in reasons], env_fns)

    @property
    def by_process(self) -> list[range]:
        """The ids in each process that has envs, on any machine."""
        remote = (ids for shard in self._remotes for ids in shard.worker_shares)
        return [*self._worker_shares, *remote, *filter(None, [self._local_share])]

    @property
    def broadcast(self) -> _core.BroadcastFutex | None:
        """What wakes the workers that have been sent a step, if they are not woken one by one."""
        return self._pool.broadcast if self._pool else None

    @property
    def leasable_file(self) -> SharedFile | None:
        """Memory that every shard can write to, and that can be handed out without a copy."""
        pool = None if self._remotes else self._pool
        return pool.file if pool and pool.file.can_lease else None

    @property
    def allocate(self) -> Callable[[int], Array] | None:
        """Where the buffers' bytes come from, if other processes have results to put there."""
        return self._pool.allocate if self._pool else _private_bytes if self._remotes else None

    def check_sendable(self, values: list[Any]) -> None:
        """Refuse a bad value before any env has been sent its own."""
        if self._pool:
            self._pool.check_sendable(values)
        if self._remotes:
            self._remotes[0].check_sendable(values)

    @property
    def workers(self) -> list[WorkerShard]:
        """Those on this machine."""
        return list(self._pool.workers.values()) if self._pool else []

    def replace_local_envs(self, envs: Iterable[Env]) -> None:
        envs = list(envs)
        if len(envs) != len(self.local_envs):
            raise ValueError(f"expected {len(self.local_envs)} envs; got {len(envs)}")
        self.local_envs[:] = envs

    def describe(self) -> str:
        places = [_describe_workers(self._worker_shares)] if self._worker_shares else []
        if self._local_share:
            places.append(f"{len(self._local_share)} in this process")
        for shard in self._remotes:
            places.append(f"{_describe_workers(shard.worker_shares)} on {shard.describe()}")
        return ", ".join(places)

    def close(self) -> None:
        # Let go of these first: a closed env must not keep the shared memory mapped.
        shares, self.shares, self._pool, self.counter = self.shares, [], None, None
        try:
            close_all(shard for shard, _ in shares)
        finally:
            for finalizer in self._finalizers:
                finalizer()

    def __getstate__(self) -> dict[str, Any]:
        if self._worker_shares or self._remote_shares:
            raise TypeError("envs that run in worker processes cannot be pickled or copied")
        return vars(self)

    def _start_workers(
        self,
        shares: list[range],
        variables: list[dict[str, str]],
        env_fns: Mapping[int, EnvFactory],
    ) -> None:
        assert self._pool is not None
        for assignment, ids in zip(self._pool.assign(shares, variables), shares, strict=True):
            start, policy = partial(self._pool.start, Share(assignment, env_fns)), self.policy
            shard = RestartingShard(assignment.ids, start, policy) if policy.allowed else start()
            self.shares.insert(len(self._remotes) + len(self._assignments), (shard, ids))
            self._assignments.append(assignment)

    def _start_remotes(self, env_fns: Mapping[int, EnvFactory]) -> None:
        """They come first, as their requests have the farthest to go."""
        layout, shares = self._layout, self._remote_shares
        assert layout.cluster
        self.counter = self.counter or _core.CompletionCounter(_private_bytes(_core.COUNTER_BYTES))
        self._remotes = layout.cluster._start(shares, env_fns, layout, self.counter, self.policy)
        self._at_the_end(partial(close_all, self._remotes))
        self.shares[:0] = zip(self._remotes, shares.values(), strict=True)

    def _at_the_end(self, close: Callable[[], None]) -> None:
        """This also runs when the env is collected, and at exit before multiprocessing's join."""
        self._finalizers.append(multiprocessing.util.Finalize(self, close, exitpriority=10))


def _private_bytes(size: int) -> Array:
    return np.zeros(size, np.uint8)


def _describe_workers(shares: list[range]) -> str:
    each = " or ".join(map(str, sorted(set(map(len, shares)))))
    return f"{len(shares)} worker(s) with {each} each"
