"""What the engine needs to know of the machine, and of the process's environment."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# Slurm's other variables describe the job, and envs may well read them.
_SLURM_RANK_NAMES = "PROCID LOCALID NODEID GTIDS NTASKS NPROCS STEPID STEP_ID STEP_NUM_ SRUN_ PMI"
_MPI_PREFIXES = ("OMPI_", "PMI_", "PMIX_", *(f"SLURM_{name}" for name in _SLURM_RANK_NAMES.split()))


def portable_only() -> bool:
    """Whether to do without Linux's futex and memfd, as other systems must."""
    return os.environ.get("FASTWRAP_PORTABLE_IPC") == "1"


def usable_cores() -> int:
    """How many cores this process may keep busy, given its affinity and its cgroup's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, int(min(cores or 1, cgroup_quota())))


def cgroup_quota(root: Path = Path("/")) -> float:
    """The tightest CPU quota on this process's cgroup or those above it, in cores."""
    groups = [Path()]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group = Path(path.lstrip("/"))
                groups += [group, *group.parents]
    mount, quota = root / "sys/fs/cgroup", math.inf
    for group in groups:
        version_1 = [mount / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in ([mount / group / "cpu.max"], version_1):
            with suppress(OSError, ValueError):  # No such file, or the word "max".
                allowed, period = map(int, " ".join(file.read_text() for file in files).split())
                quota = min(quota, allowed / period) if allowed > 0 else quota
    return quota


def process_status(pid: int, field: str) -> str:
    """One field of Linux's ``/proc/<pid>/status``. Empty if there is no such file."""
    with suppress(OSError), open(f"/proc/{pid}/status", "rb", 0) as file:
        rest = file.read().partition(f"\n{field}:\t".encode())[2]
        return rest.partition(b"\n")[0].decode()
    return ""


@contextmanager
def clear_mpi_env_vars() -> Iterator[None]:
    """Hide the variables of MPI and Slurm by which a child would take itself for a rank."""
    hidden = {
        name: os.environ.pop(name) for name in list(os.environ) if name.startswith(_MPI_PREFIXES)
    }
    try:
        yield
    finally:
        os.environ.update(hidden)
