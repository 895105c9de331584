"""Whole pipelines for cheap envs, with a monitor and a normaliser on every side."""

import statistics
import subprocess
import sys
from contextlib import ExitStack, closing
from functools import partial

import gymnasium as gym
import numpy as np
import psutil

import fastwrap
from fastwrap._cli import peers
from fastwrap._cli.bench import bare_simulator
from fastwrap._cli.timing import stepping
from fastwrap._pipelines.sources import resolve

from harness import per_second, publish, timed, times, tree_memory


def assert_alike(ours, theirs):
    for venv in (ours, theirs):
        venv.seed(0)
    assert np.allclose(ours.reset(), theirs.reset(), atol=1e-3)
    actions = np.array([ours.action_space.sample() for _ in range(ours.num_envs)])
    assert np.allclose(ours.step(actions)[0], theirs.step(actions)[0], atol=1e-3)


def against_sb3(env_id, count, with_default_layout):
    source = resolve(env_id)
    with ExitStack() as stack:
        built = {"`make`": fastwrap.make(env_id, count, normalize=True)}
        if with_default_layout:
            base = fastwrap.make_vec_env(env_id, count, vec_env_cls=fastwrap.SubprocVecEnv)
            built["`SubprocVecEnv`"] = fastwrap.VecNormalize(base)
        ours = list(built)
        built |= {name: peers.sb3(source, count, f"{name}VecEnv") for name in ("Subproc", "Dummy")}
        for venv in built.values():
            stack.callback(venv.close)
        assert_alike(built["`make`"], built["Dummy"])
        contenders = {name: stepping(venv) for name, venv in built.items()}
        rates = timed({**contenders, "bare": bare_simulator(source, stack)})
    for name in ours:
        against = [times(rates[name], rates[peer]) for peer in ("Subproc", "Dummy")]
        speeds = per_second(rates[name], count), per_second(rates["bare"], 1)
        yield [f"{name}, {env_id} x{count}", *speeds, *against]


def against_gymnasium(env_id, count):
    source = resolve(env_id)
    with ExitStack() as stack:
        built = {"ours": fastwrap.vector.make(env_id, count, normalize=True)}
        for name in ("Sync", "Async"):
            built[name] = peers.gymnasium(source, count, getattr(gym.vector, f"{name}VectorEnv"))
        firsts = [stack.enter_context(closing(env)).reset(seed=0)[0] for env in built.values()]
        assert np.allclose(firsts[0], firsts[1], atol=1e-2)
        rates = timed({name: stepping(env) for name, env in built.items()})
    against = [times(rates["ours"], rates[name]) for name in ("Sync", "Async")]
    return [f"{env_id} x{count}", per_second(rates["ours"], count), *against]


def on_a_busy_host(count):
    """Beside four processes that never sleep."""
    fns = [partial(gym.make, "CartPole-v1")] * count
    with ExitStack() as stack:
        built = [module.vector.AsyncVectorEnv(fns) for module in (fastwrap, gym)]
        contenders = {i: stepping(stack.enter_context(closing(env))) for i, env in enumerate(built)}
        for _ in range(4):
            hog = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(hog.kill)
        rates = timed(contenders).values()
    return [f"CartPole-v1 x{count}", *(per_second(each, count) for each in rates), times(*rates)]


def scaling(env_id):
    contenders, memory = {}, {}
    with ExitStack() as stack:
        for count in (64, 640):
            before = tree_memory(psutil.Process())
            contenders[count] = stepping(
                stack.enter_context(fastwrap.make(env_id, count, normalize=True))
            )
            memory[count] = tree_memory(psutil.Process()) - before
        contenders["bare"] = bare_simulator(resolve(env_id), stack)
        rates = timed(contenders)
    for count in memory:
        micros = 1e6 / statistics.median(rates[count]) / count
        yield [f"{env_id} x{count}", f"{micros:.1f}", f"{memory[count] / count / 1e3:,.0f}"]


if __name__ == "__main__":
    rows = [row for env_id in ("CartPole-v1", "HalfCheetah-v5") for row in scaling(env_id)]
    publish("scaling", ["`make`", "µs per env step", "Added memory per env, kB"], rows)
    cases = [("HalfCheetah-v5", 16, True), ("CartPole-v1", 64, False), ("CartPole-v1", 8, True)]
    results = [result for case in cases for result in against_sb3(*case)]
    header = [
        "Pipeline",
        "Steps/s",
        "One bare env",
        "Against SB3 subprocess",
        "Against SB3 in-process",
    ]
    publish("engine", header, results)
    rows = [against_gymnasium("HalfCheetah-v5", 16), against_gymnasium("BreakoutNoFrameskip-v4", 8)]
    publish("vector", ["`vector.make`", "Steps/s", "Against Sync", "Against Async"], rows)
    header = ["`AsyncVectorEnv`", "Steps/s", "Gymnasium's", "Ratio"]
    publish("busy", header, [on_a_busy_host(1), on_a_busy_host(8)])
