"""Stepping through TensorEnv and inside a JAX scan, beside our NumPy loop and EnvPool's scan."""

import sys
from contextlib import ExitStack, closing
from functools import partial

import envpool
import jax
import numpy as np
import torch

import fastwrap.jax
import fastwrap.vector
from fastwrap._cli import peers
from fastwrap._cli.timing import random_actions
from fastwrap._engine.system import usable_cores
from fastwrap._pipelines.sources import resolve
from fastwrap.pytorch import TensorEnv

from harness import per_second, publish, timed, times

HORIZON = 32
ROUNDS = int(sys.argv[1]) if len(sys.argv) > 1 else 15


def loop(env, actions):
    """A rollout as a learner keeps it: each step's observations, rewards and flags."""
    return lambda: [env.step(each)[:4] for each in actions]


def scan(functions, actions):
    handle, _, _, step = functions

    def keep(handle, each):
        handle, results = step(handle, each)
        return handle, results[:4]

    rollout, actions = jax.jit(lambda *both: jax.lax.scan(keep, *both)), jax.device_put(actions)

    def work():
        nonlocal handle
        handle, _ = jax.block_until_ready(rollout(handle, actions))

    return work


def scan_of_pool(pool, actions):
    """EnvPool's MuJoCo takes and gives only float64."""
    in_x64 = partial(jax.enable_x64, actions.dtype.kind == "f")
    with in_x64():
        work = scan(pool.xla(), actions.astype(float) if actions.dtype.kind == "f" else actions)

    def run():
        with in_x64():
            work()

    return run


def pool_of(env_id, count):
    if "NoFrameskip" in env_id:
        return peers.envpool_atari(resolve(env_id), count)
    return envpool.make(env_id, "gymnasium", num_envs=count, num_threads=usable_cores())


def row(env_id, count, mode):
    with ExitStack() as stack:
        env = stack.enter_context(fastwrap.vector.make(env_id, count, seed=0, autoreset_mode=mode))
        pool = stack.enter_context(closing(pool_of(env_id, count)))
        draw = random_actions(env.single_action_space, count, 0)
        actions = np.array([draw() for _ in range(HORIZON)])
        env.reset(), pool.reset()
        contenders = {  # All of ours step the same envs, so that they play the same games.
            "numpy": loop(env, list(actions)),
            "torch": loop(TensorEnv(env, "cpu"), list(torch.from_numpy(actions))),
            "jax": scan(fastwrap.jax.xla(env), actions),
            "envpool": scan_of_pool(pool, actions),
        }
        rates = timed(contenders, ROUNDS)
    return [
        f"{env_id} x{count}, {mode}",
        per_second(rates["numpy"], HORIZON * count),
        times(rates["torch"], rates["numpy"]),
        times(rates["jax"], rates["numpy"]),
        times(rates["jax"], rates["envpool"]),
    ]


if __name__ == "__main__":
    torch.set_num_threads(1)
    header = ["Envs", "NumPy loop, steps/s", "`TensorEnv`", "`xla` scan", "Against EnvPool's scan"]
    cases = [("BreakoutNoFrameskip-v4", 16), ("HalfCheetah-v5", 32)]
    publish("learners", header, [row(*x, mode) for x in cases for mode in ("NextStep", "SameStep")])
