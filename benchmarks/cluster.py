"""Envs on another rank, over TCP on loopback, beside local workers.

This starts its own jobs, in a network namespace that has nothing but a loopback. So it needs
Linux, root, iproute2, and MPICH's mpiexec.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

import fastwrap
from fastwrap._cli.timing import main_process_seconds, rate, stepping
from fastwrap.distributed import Cluster

from harness import per_second, publish, times

GAME, ENVS, ROUNDS, WARM_STEPS, IDLE_SECONDS = "BreakoutNoFrameskip-v4", 16, 15, 200, 4
TCP = {
    "MPIR_CVAR_NOLOCAL": "1",
    "MPIR_CVAR_CH4_NETMOD": "ofi",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
}
SLOW_LINK = "root tbf rate 100mbit burst 16kb latency 50ms"


def loopback_bytes():
    """Those of both directions, with their headers."""
    lines = Path("/proc/self/net/dev").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.split()[0] == "lo:")


def warm(stack, count=ENVS, **options):
    step = stepping(stack.enter_context(closing(fastwrap.make(GAME, count, seed=0, **options))))
    for _ in range(WARM_STEPS):
        step()
    return step


def beside_local(local, remote):
    """Calls per second, by contender and round. The link is slowed and freed in turn."""
    rates = {"local": [], "fast": [], "slow": []}
    for _ in range(ROUNDS):
        rates["local"].append(rate(local))
        rates["fast"].append(rate(remote))
        subprocess.run(["tc", "qdisc", "add", "dev", "lo", *SLOW_LINK.split()], check=True)
        rates["slow"].append(rate(remote))
        subprocess.run(["tc", "qdisc", "del", "dev", "lo", "root"], check=True)
    return rates


def costs(step, count):
    """For one env's step: the bytes on the link, and the learner's microseconds."""
    before = loopback_bytes()
    for _ in range(WARM_STEPS):
        step()
    size = (loopback_bytes() - before) / WARM_STEPS / count
    return size, 1e6 * statistics.median(main_process_seconds(step) for _ in range(5)) / count


def idle_share(pid):
    import psutil

    process = psutil.Process(pid)
    process.cpu_percent()
    time.sleep(IDLE_SECONDS)
    return process.cpu_percent()


def on_each_rank():
    from mpi4py import MPI

    pids, cores, found = MPI.COMM_WORLD.allgather(os.getpid()), os.sched_getaffinity(0), {}
    half = set(sorted(cores)[MPI.COMM_WORLD.rank :: 2])
    with ExitStack() as stack:
        local = None if MPI.COMM_WORLD.rank else warm(stack, cluster=False)

        def with_cores(allowed, step):
            os.sched_setaffinity(0, allowed)
            return step()

        os.sched_setaffinity(0, half)  # Each rank stands for a machine with half of the cores.
        with Cluster() as cluster, ExitStack() as inner:
            if cluster:
                remote = warm(inner, cluster=cluster)
                found["half"] = beside_local(
                    lambda: with_cores(cores, local), lambda: with_cores(half, remote)
                )
        os.sched_setaffinity(0, cores)
        with Cluster(local_envs=False) as cluster, ExitStack() as inner:
            if cluster:
                remote = warm(inner, cluster=cluster)
                found["all"] = beside_local(local, remote)
                found["costs"] = {ENVS: costs(remote, ENVS)}
                found["idle"] = idle_share(pids[1])
                found["costs"][64] = costs(warm(inner, 64, cluster=cluster), 64)
                print(json.dumps(found))


def main():
    mpiexec = Path(sys.executable).with_name("mpiexec")
    job = [mpiexec, "-hosts", "127.0.0.1", "-iface", "lo", "-n", "2", sys.executable]
    in_namespace = ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    command = [*in_namespace, *job, "-W", "ignore:the launcher", __file__, "rank"]
    found = json.loads(subprocess.check_output(command, env=os.environ | TCP).splitlines()[-1])
    rows = []
    for key, work in {"half": "Half of 16 envs remote", "all": "All 16 remote"}.items():
        local, fast, slow = (found[key][name] for name in ("local", "fast", "slow"))
        rows += [
            [f"{work}: steps/s", per_second(fast, ENVS), f"{times(fast, local)} of local workers"],
            ["The same at 100 Mbit/s", per_second(slow, ENVS), f"{times(slow, fast)} of that"],
        ]
    for count, (size, micros) in found["costs"].items():
        cap = f"caps at {1e6 / micros:,.0f} steps/s"
        rows += [
            [f"{count} remote envs: bytes for an env's step", f"{size:,.0f}", "a stack is 28,224"],
            [f"{count} remote envs: the learner's µs for an env's step", f"{micros:.1f}", cap],
        ]
    rows.append(["An idle rank's share of a core", f"{found['idle']:.1f}%", ""])
    publish("cluster", ["Breakout, through `make`", "Figure", "Beside"], rows)


if __name__ == "__main__":
    on_each_rank() if sys.argv[1:] == ["rank"] else main()
