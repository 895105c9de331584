"""The ranks of an MPI job as a place for envs."""

import itertools
import os
import time
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from fastwrap import _core
from fastwrap._engine.layout import Layout
from fastwrap._engine.machines import Machines, defaults
from fastwrap._engine.mpi import hosts
from fastwrap._engine.mpi.link import MAX_SLEEP, Link, SilenceTimer
from fastwrap._engine.mpi.protocol import SHUTDOWN_TAG
from fastwrap._engine.mpi.server import serve
from fastwrap._engine.mpi.shard import Batch, RemoteShard
from fastwrap._engine.restart import RestartPolicy
from fastwrap._engine.shard import Remote, close_all
from fastwrap._engine.workers import program
from fastwrap._utils.checks import one_of
from fastwrap._utils.types import EnvFactory

# How long the ranks may be silent at shutdown. One that is still closing envs sends heartbeats.
_SHUTDOWN_SECONDS = 10.0


class Cluster(Machines):
    """Lets rank 0 of an MPI job run envs on the other ranks, one rank to a machine.

    Every rank enters it as a context manager. Rank 0 gets the cluster, to pass as the ``cluster``
    of ``make`` or of another batch. The others serve envs until rank 0 leaves the block, and then
    get None. Leaving closes the remote envs that are still open.

    Parameters
    ----------
    comm : mpi4py.MPI.Intracomm, optional
        The ranks. By default they are all of the job's. The cluster talks over a copy of it.
    local_envs : bool
        Whether rank 0's machine takes its share of the envs.
    default : bool
        Whether batches that name no cluster use this one, as under ``fastwrap exec --mpi``.

    Raises
    ------
    RuntimeError
        On entry, if there is only one rank, or if the ranks' versions differ.
    TimeoutError
        On leaving, if a rank no longer answers.

    Examples
    --------
    >>> with Cluster() as cluster:  # doctest: +SKIP
    ...     if cluster is not None:
    ...         venv = fastwrap.make("CartPole-v1", 64, cluster=cluster)
    """

    def __init__(self, comm: Any = None, *, local_envs: bool = True, default: bool = False) -> None:
        self._given = comm
        self._has_local_envs = one_of("local_envs", local_envs, True, False)
        self._is_default = one_of("default", default, True, False)
        self._owner: int | None = None  # The main process's id, while it is in the block.
        self._tags = itertools.count(SHUTDOWN_TAG + 1)
        # A shard whose close was interrupted stays here, as MPI may still use its buffers.
        self._shards: list[RemoteShard] = []

    def __enter__(self) -> "Cluster | None":
        if self._owner is not None:
            raise RuntimeError("the cluster is open already")
        self._comm = hosts.duplicate_communicator(self._given)
        self._hosts = hosts.gather(self._comm)
        if self._comm.rank:
            self._serve()
            return None
        self._owner, self._variables = os.getpid(), dict(os.environ)
        self._folder = os.getcwd()
        if self._is_default:
            defaults.append(self)
        with ExitStack() as on_error:  # A filter may turn the warning into one.
            on_error.push(self)
            hosts.warn_of_binding(self._hosts)
            on_error.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        if self._owner != os.getpid():
            return
        self._owner = None
        if self in defaults:
            defaults.remove(self)
        try:
            close_all(self._shards)
        finally:
            self._shut_down()

    @property
    def cores(self) -> list[int]:
        """By rank, how many cores there are for envs."""
        if self._owner != os.getpid():
            raise ValueError(
                "the cluster is not open in this process; use it on rank 0, inside "
                "`with Cluster() as cluster:`"
            )
        return [host.cores if host.rank or self._has_local_envs else 0 for host in self._hosts]

    def _start(
        self,
        shares: Mapping[int, range],
        env_fns: Mapping[int, EnvFactory],
        layout: Layout,
        counter: _core.CompletionCounter,
        policy: RestartPolicy,
    ) -> list[Remote]:
        variables = dict(os.environ.items() - self._variables.items())
        inherited = program.pack(), variables, os.path.relpath(os.getcwd(), self._folder)
        batch = Batch(next(self._tags), env_fns, layout, counter, policy, *inherited)
        new = [RemoteShard(self._hosts[r], self._comm, ids, batch) for r, ids in shares.items()]
        self._shards = [shard for shard in self._shards if not shard.has_closed] + new
        return list(new)

    def _serve(self) -> None:
        try:
            serve(self._comm)
        except BaseException:
            hosts.abort_at_exit()
            raise
        self._comm.Free()

    def _shut_down(self) -> None:
        self._links = {host: Link(self._comm, host.rank, None) for host in self._hosts[1:]}
        waiting = dict(self._links)
        try:
            _stop_servers(waiting)
        finally:
            if waiting:
                hosts.abort_at_exit()
        if waiting:
            names = ", ".join(map(str, waiting))
            raise TimeoutError(f"{names} did not answer, so the job aborts as this process exits")
        self._comm.Free()


def _stop_servers(links: dict[hosts.Host, Link]) -> None:
    """Ask each rank to stop, and remove it from ``links`` when it confirms."""
    for link in links.values():
        link.send(SHUTDOWN_TAG, b"")
    silence = SilenceTimer()
    while links and silence.read() < _SHUTDOWN_SECONDS:
        time.sleep(MAX_SLEEP)
        for host, link in list(links.items()):
            while message := link.peek():
                link.pop()
                silence = SilenceTimer()
                if message[0] == SHUTDOWN_TAG:
                    del links[host]
