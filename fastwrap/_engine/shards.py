"""Starting and closing the shards that a layout asks for."""

import multiprocessing.util
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from fastwrap import _core
from fastwrap._engine.layout import Layout
from fastwrap._engine.local import LocalShard
from fastwrap._engine.restart import RestartingShard, RestartPolicy
from fastwrap._engine.shard import Shard, close_all
from fastwrap._engine.workers.memory import SharedFile
from fastwrap._engine.workers.pool import Pool, Share
from fastwrap._engine.workers.shard import WorkerShard
from fastwrap._types import Array, Env, EnvFactory


class Shards:
    """The only code that knows which kinds of shard there are."""

    def __init__(self, num_envs: int, layout: Layout, *, interleaved: bool) -> None:
        self._layout = layout
        self._worker_shares, self._local_share = layout.shares(num_envs, interleaved=interleaved)
        #: Each shard and its env ids. The local one is last, as it works when it is polled.
        self.shares: list[tuple[Shard, range]] = []
        self._pool: Pool | None = None
        self.local_envs: list[Env] = []

    def start(self, env_fns: list[EnvFactory], *, raw_errors: bool) -> None:
        if self._worker_shares:
            self._start_workers(env_fns)
        if self._local_share:
            ids = list(self._local_share)
            local = LocalShard(ids, [env_fns[env] for env in ids], raw_errors=raw_errors)
            self.local_envs = local.runner.envs
            self.shares.append((local, self._local_share))

    @property
    def bell(self) -> _core.Bell | None:
        """What the engine sleeps on. None if every shard does its work when it is polled."""
        return self._pool.bell if self._pool else None

    @property
    def gong(self) -> _core.Gong | None:
        """What wakes the workers that have been sent a step, if they are not woken one by one."""
        return self._pool.gong if self._pool else None

    @property
    def lendable_file(self) -> SharedFile | None:
        """Memory that every shard can write to, and that can be handed out without a copy."""
        return self._pool.file if self._pool and self._pool.file.can_lend else None

    @property
    def allocate(self) -> Callable[[int], Array] | None:
        """Where the buffers' bytes come from, if they must be shared with other processes."""
        return self._pool.allocate if self._pool else None

    @property
    def may_miss_settings(self) -> bool:
        """Whether envs could lack a setting of the script's, in a way that no peer's envs would."""
        method = self._pool.start_method if self._pool else "fork"
        return method == "fresh" or (method != "fork" and bool(self._local_share))

    def check_sendable(self, values: list[Any]) -> None:
        """Refuse a bad value before any env has been sent its own."""
        if self._pool:
            self._pool.check_sendable(values)

    @property
    def workers(self) -> list[WorkerShard]:
        return list(self._pool.workers.values()) if self._pool else []

    def replace_local_envs(self, envs: Iterable[Env]) -> None:
        envs = list(envs)
        if len(envs) != len(self.local_envs):
            raise ValueError(f"expected {len(self.local_envs)} envs; got {len(envs)}")
        self.local_envs[:] = envs

    def describe(self) -> str:
        sizes = [len(share) for share in self._worker_shares]
        each = " or ".join(map(str, sorted(set(sizes))))
        places = [f"{len(sizes)} worker(s) with {each} each"] if sizes else []
        if self._local_share:
            places.append(f"{len(self._local_share)} in this process")
        return ", ".join(places)

    def close(self) -> None:
        # Let go of these first: a closed env must not keep the shared memory mapped.
        shares, self.shares, pool, self._pool = self.shares, [], self._pool, None
        try:
            close_all(shard for shard, _ in shares)
        finally:
            if pool:
                self._close_pool()

    def __getstate__(self) -> dict[str, Any]:
        if self._worker_shares:
            raise TypeError("envs that run in worker processes cannot be pickled or copied")
        return vars(self)

    def _start_workers(self, env_fns: list[EnvFactory]) -> None:
        shares = [Share(index, ids, env_fns) for index, ids in enumerate(self._worker_shares)]
        pool = self._pool = Pool(self._layout, shares)
        # This also runs when the env is collected, and at exit before multiprocessing's join.
        self._close_pool = multiprocessing.util.Finalize(self, pool.close, exitpriority=10)
        policy = RestartPolicy(self._layout.restart)
        for share, ids in zip(shares, self._worker_shares, strict=True):
            start = partial(pool.start, share)
            shard = RestartingShard(share.ids, start, policy) if policy.allowed else start()
            self.shares.append((shard, ids))
