"""Joining a job, and what its ranks tell each other of their machines."""

import os
import socket
import sys
import warnings
from typing import Any, NamedTuple

from fastwrap._engine.system import cgroup_quota, usable_cores
from fastwrap._utils.checks import require

_SRUN_ADVICE = (
    "the tasks that srun started cannot find each other. Pass srun `--mpi=pmi2` for MPICH, or "
    "`--mpi=pmix` for Open MPI; `srun --mpi=list` shows what your cluster has"
)


class Host(NamedTuple):
    rank: int
    name: str
    cores: int
    #: Whether it may run on only one core, of a machine that offers more.
    is_bound: bool
    #: These must match on all ranks, as pickled functions and the wire format depend on them.
    versions: str

    def __str__(self) -> str:
        return f"{self.name} (rank {self.rank})"


def duplicate_communicator(comm: Any) -> Any:
    """A copy of ``comm``, or of the world, which keeps the program's messages apart from ours."""
    require("lz4.block", "mpi")
    is_under_srun = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1
    has_pmi = any("PMI" in name for name in os.environ)
    if is_under_srun and not has_pmi and "mpi4py.MPI" not in sys.modules:
        raise RuntimeError(_SRUN_ADVICE)  # Before the import, in which Open MPI 4 would abort.
    try:
        mpi = require("mpi4py.MPI", "mpi")
    except RuntimeError as error:
        raise ImportError(
            "mpi4py found no MPI library. Load your cluster's, or run pip install mpich"
        ) from error
    comm = mpi.COMM_WORLD if comm is None else comm
    if not isinstance(comm, mpi.Intracomm):
        raise TypeError(f"comm must be an mpi4py intracommunicator; got {comm!r}")
    if is_under_srun and mpi.COMM_WORLD.size < 2:
        raise RuntimeError(_SRUN_ADVICE)
    if comm.size < 2:
        raise RuntimeError(
            "a cluster needs two or more MPI ranks, and this is the only one. Start the program "
            "with a launcher, as in `mpiexec -n 5 fastwrap exec --mpi train.py` or `mpiexec -n 5 "
            "python train.py`. If you did, that launcher is not of the MPI that mpi4py has loaded"
        )
    return comm.Dup()


def gather(comm: Any) -> list[Host]:
    """Every rank's host. It is a collective call, and raises on all ranks if versions differ."""
    cores, python = usable_cores(), "{}.{}".format(*sys.version_info)
    is_bound = cores == 1 and min(os.cpu_count() or 1, cgroup_quota()) >= 2
    versions = f"fastwrap {sys.modules['fastwrap'].__version__} on Python {python}"
    hosts: list[Host] = comm.allgather(
        Host(comm.rank, socket.gethostname(), cores, is_bound, versions)
    )
    if odd := next((host for host in hosts if host.versions != hosts[0].versions), None):
        raise RuntimeError(
            f"{odd} has {odd.versions}, and {hosts[0]} has {hosts[0].versions}. "
            "Install the same on every machine"
        )
    return hosts


def warn_of_binding(hosts: list[Host]) -> None:
    if bound := [str(host) for host in hosts if host.is_bound]:
        warnings.warn(
            f"the launcher has bound {', '.join(bound)} to one core, which all the workers there "
            "must share. Pass `--bind-to none` to mpiexec, or `--cpus-per-task` to srun",
            RuntimeWarning,
            stacklevel=3,
        )


def abort_at_exit() -> None:
    """End the whole job when this process exits, as an orderly end would wait for every rank."""
    require("mpi4py.run", "mpi").set_abort_status(1)
