"""Real MPI jobs over TCP on loopback, with each rank in a folder of its own.

As a script, this is a rank. Rank 0 runs the tests in a file, with the cluster as a fixture.
"""

import os
import subprocess
import sys
import sysconfig
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest

from support import TESTS, script_environment, wait_for, write_script


class Mpi(NamedTuple):
    launcher: list
    #: They choose the library, and make ranks on one machine use TCP in place of shared memory.
    variables: dict


OPEN_MPI_5 = TESTS.parent / "build/cluster/openmpi5"
OPEN_MPI_OPTIONS = ["--allow-run-as-root", "--oversubscribe"]
OPEN_MPI_TCP = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "lo",
}
LIBRARIES = {
    "mpich": Mpi(
        [Path(sys.executable).with_name("mpiexec"), "-hosts", "127.0.0.1", "-iface", "lo"],
        {
            "MPIR_CVAR_NOLOCAL": "1",
            "MPIR_CVAR_CH4_NETMOD": "ofi",
            "FI_PROVIDER": "tcp",
            "FI_TCP_IFACE": "lo",
        },
    ),
    # .ci/cluster provides these two.
    "openmpi5": Mpi(
        [OPEN_MPI_5 / "bin/mpiexec", *OPEN_MPI_OPTIONS],
        OPEN_MPI_TCP | {"MPI4PY_LIBMPI": str(OPEN_MPI_5 / "lib/libmpi.so.40")},
    ),
    "openmpi4": Mpi(
        ["mpiexec.openmpi", *OPEN_MPI_OPTIONS],
        OPEN_MPI_TCP
        | {"MPI4PY_LIBMPI": f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}/libmpi.so.40"},
    ),
}
LIBRARY = os.environ.get("FASTWRAP_TEST_MPI", "mpich")
EXEC = ["-m", "fastwrap", "exec", "--mpi"]


@contextmanager
def job(*arguments, ranks=2, bind_to="none"):
    """Start Python on each rank. When the block ends, nothing of the job may be left."""
    command = [*LIBRARIES[LIBRARY].launcher, "--bind-to", bind_to]
    for rank in range(ranks):
        folder = Path(f"rank{rank}").absolute()
        folder.mkdir(exist_ok=True)
        command += [*[":"][:rank], "-n", "1", "-wdir", folder, sys.executable, *arguments]
    Path("tmp").mkdir(exist_ok=True)
    mark = str(Path("tmp").absolute())
    environment = script_environment() | LIBRARIES[LIBRARY].variables | {"TMPDIR": mark}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=environment, text=True, **pipes) as launcher:
        try:
            yield launcher
            wait_for(lambda: not _processes_with(mark))
        finally:
            for process in _processes_with(mark):
                process.kill()


def run(*arguments, **options):
    """The exit status of a job, and all that it printed."""
    with job(*arguments, **options) as launcher:
        output, _ = launcher.communicate(timeout=280)
    return launcher.returncode, output


def script(source):
    """Only rank 0 has the script."""

    Path("rank0").mkdir(exist_ok=True)
    return Path(write_script(source, "rank0/train.py")).name


def _processes_with(mark):
    """The job's. A worker that has lost its parent is no descendant, but has the variables."""
    found = psutil.process_iter(["environ"])
    return [each for each in found if (each.info["environ"] or {}).get("TMPDIR") == mark]


class _Fixtures:
    def __init__(self, cluster):
        self._cluster = cluster

    @pytest.fixture
    def cluster(self):
        self._cluster._folder = os.getcwd()  # Each test has a folder, and begins as a script there.
        return self._cluster


if __name__ == "__main__":
    from mpi4py import MPI

    from fastwrap.distributed import Cluster

    # A message of the program's own, which a server that listened to the world would take.
    sent = MPI.COMM_WORLD.isend("hello", 1, tag=1) if MPI.COMM_WORLD.rank == 0 else None
    with Cluster(local_envs=sys.argv[1] == "local_envs") as cluster:
        if cluster is not None:
            quiet = ["-q", "-p", "no:cacheprovider", "--basetemp", "scratch"]
            sys.exit(pytest.main([*quiet, *sys.argv[2:]], [_Fixtures(cluster)]))
    assert MPI.COMM_WORLD.rank != 1 or MPI.COMM_WORLD.recv(source=0, tag=1) == "hello"
