"""Which shard holds which envs."""

import multiprocessing.util
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from fastwrap._engine.layout import Layout
from fastwrap._engine.local import LocalShard
from fastwrap._engine.restart import RestartingShard, RestartPolicy
from fastwrap._engine.shard import Shard, close_all
from fastwrap._engine.workers.pool import Pool
from fastwrap._engine.workers.shard import WorkerShard
from fastwrap._types import Env, EnvFactory


class Route(NamedTuple):
    """The part of a list of envs that one request goes to."""

    shard: Shard
    envs: list[int]
    #: Where those envs stand in the list.
    places: slice | list[int]

    def pick(self, values: Any) -> Any:
        """Of a list, an array or a tensor with a value for each env listed, this route's."""
        if type(values) is list and type(self.places) is list:
            return [values[place] for place in self.places]
        return values[self.places]


class Router:
    """Starts the shards that a layout asks for, and sorts envs by shard."""

    def __init__(self, num_envs: int, layout: Layout, *, interleaved: bool) -> None:
        self._layout = layout
        self._worker_shares, self._local_share = layout.shares(num_envs, interleaved=interleaved)
        #: For a request to every env. The local shard is last, as it works when it is polled.
        self.routes: list[Route] = []
        self.pool: Pool | None = None
        self.local_envs: list[Env] = []

    def start(self, env_fns: list[EnvFactory], *, raw_errors: bool) -> None:
        if self._worker_shares:
            self._start_workers(env_fns)
        if self._local_share:
            ids = list(self._local_share)
            local = LocalShard(ids, [env_fns[env] for env in ids], raw_errors=raw_errors)
            self.local_envs = local.runner.envs
            self._add(local, self._local_share)
        self._owners = {env: index for index, route in enumerate(self.routes) for env in route.envs}

    @property
    def workers(self) -> list[WorkerShard]:
        return list(self.pool.workers.values()) if self.pool else []

    def replace_local_envs(self, envs: Iterable[Env]) -> None:
        envs = list(envs)
        if len(envs) != len(self.local_envs):
            raise ValueError(f"expected {len(self.local_envs)} envs; got {len(envs)}")
        self.local_envs[:] = envs

    def split(self, envs: list[int], most: int | None = None) -> Iterator[Route]:
        """Routes that cover these envs, each with at most ``most`` of them."""
        by_owner = defaultdict(list)
        for place, env in enumerate(envs):
            by_owner[self._owners[env]].append(place)
        for index, places in sorted(by_owner.items()):
            for start in range(0, len(places), most or len(places)):
                part = places[start : start + (most or len(places))]
                yield Route(self.routes[index].shard, [envs[place] for place in part], part)

    def describe(self) -> str:
        sizes = [len(share) for share in self._worker_shares]
        each = " or ".join(map(str, sorted(set(sizes))))
        places = [f"{len(sizes)} worker(s) with {each} each"] if sizes else []
        if self._local_share:
            places.append(f"{len(self._local_share)} in this process")
        return ", ".join(places)

    def close(self) -> None:
        # Let go of these first: a closed env must not keep the shared memory mapped.
        routes, self.routes, pool, self.pool = self.routes, [], self.pool, None
        try:
            close_all(route.shard for route in routes)
        finally:
            if pool:
                self._close_pool()

    def __getstate__(self) -> dict[str, Any]:
        if self._worker_shares:
            raise TypeError("envs that run in worker processes cannot be pickled or copied")
        return vars(self)

    def _start_workers(self, env_fns: list[EnvFactory]) -> None:
        pool = self.pool = Pool(self._layout, len(self._worker_shares))
        # This also runs when the env is collected, and at exit before multiprocessing's join.
        self._close_pool = multiprocessing.util.Finalize(self, pool.close, exitpriority=10)
        policy = RestartPolicy(self._layout.restart)
        for index, share in enumerate(self._worker_shares):
            start = partial(pool.start, index, list(share), [env_fns[env] for env in share])
            self._add(
                RestartingShard(list(share), start, policy) if policy.allowed else start(), share
            )

    def _add(self, shard: Shard, share: range) -> None:
        self.routes.append(Route(shard, list(share), slice(share.start, share.stop, share.step)))
