"""The calling thread's CPU time for each env's step, which sets the limit on many cores."""

import statistics
import sys
from contextlib import ExitStack, closing

import envpool

import fastwrap
from fastwrap._cli.timing import main_process_seconds, stepping, without_spinning

from harness import ROUNDS, publish, times

WARM_STEPS = 100
# Our id and EnvPool's, the envs, and the workers or threads.
WORK = {
    "Atari": ("BreakoutNoFrameskip-v4", "Breakout-v5", 64, 16),
    "MuJoCo": ("HalfCheetah-v5", "HalfCheetah-v5", 256, 32),
}


def measure(env_id, their_id, count, workers):
    """By contender and round, the main process's microseconds for one env's step."""

    def ours(make, **options):
        return without_spinning(
            make(env_id, count, seed=0, n_workers=workers, normalize=True, **options)
        )

    builders = {
        "EnvPool": lambda: envpool.make(their_id, "gymnasium", num_envs=count, num_threads=workers),
        "vector": lambda: ours(fastwrap.vector.make),
        "make": lambda: ours(fastwrap.make),
        "restart": lambda: ours(fastwrap.make, restart=1),
        "half": lambda: ours(fastwrap.vector.make, batch_size=count // 2),
    }
    with ExitStack() as stack:
        steps = {
            name: stepping(stack.enter_context(closing(build())))
            for name, build in builders.items()
        }
        for step in steps.values():
            for _ in range(WARM_STEPS):
                step()
        micros = {name: [] for name in steps}
        for _ in range(ROUNDS):
            for name, step in steps.items():
                envs = count // 2 if name == "half" else count
                micros[name].append(1e6 * main_process_seconds(step) / envs)
    return micros


def main(names):
    lines = [
        ("`vector.make`", "vector", "EnvPool's", "EnvPool"),
        ("`make`", "make", "EnvPool's", "EnvPool"),
        ("`make`, with `restart`", "restart", "without", "make"),
        ("`vector.make`, half batches", "half", "lock step", "vector"),
    ]
    rows = []
    for name in names:
        *_, count, workers = WORK[name]
        micros = measure(*WORK[name])
        for label, ours, peer, theirs in lines:
            medians = [f"{statistics.median(micros[each]):.2f}" for each in (ours, theirs)]
            work = f"{name} x{count}, {workers} workers"
            rows.append([work, label, medians[0], peer, medians[1]])
            rows[-1].append(times(micros[ours], micros[theirs]))
    publish(
        "main_process", ["Work", "Pipeline", "Main process's µs", "Beside", "Its µs", "Ratio"], rows
    )


if __name__ == "__main__":
    main(sys.argv[1:] or WORK)
