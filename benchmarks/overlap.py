"""Stepping half of the batch beside the C++ engines, and spare envs beside SB3."""

import itertools
import sys
import time
from contextlib import ExitStack, closing
from functools import partial

import envpool
import gymnasium as gym
import numpy as np

import fastwrap
from fastwrap._cli import peers
from fastwrap._cli.timing import after_learner, settled_rate, stepping
from fastwrap._engine.system import usable_cores
from fastwrap._pipelines.sources import resolve

from atari import GAMES, bare_frames_per_second
from harness import mean_ratios, per_second, publish, times

ROUNDS, WARM_STEPS = 9, 150


def counting_frames(step, frames):
    def counted():
        infos = step()[4]
        frames[infos["env_id"]] = infos["frame_number"]

    return counted


def warm_steps(env_id, count, stack, **others):
    """By name, a function that steps each engine in half batches, or one of the ``others``."""
    source, half = resolve(env_id), count // 2
    built = {
        "ours": fastwrap.vector.make(env_id, count, seed=0, batch_size=half),
        **others,
        "EnvPool": peers.envpool_atari(source, count, batch_size=half, deepmind=False),
        "ALE": peers.ale_vector(source, count, batch_size=half, deepmind=False),
    }
    steps = {name: stepping(stack.enter_context(closing(env))) for name, env in built.items()}
    for step, _ in itertools.product(steps.values(), range(WARM_STEPS)):
        step()
    return steps


def with_learner():
    """A quick look at the column of ``atari_table`` that matters most, on two of its games."""
    pairs_by_row = []
    for count, game in itertools.product([16, 32], GAMES[:2]):
        with ExitStack() as stack:
            steps = list(
                map(after_learner, warm_steps(f"{game}NoFrameskip-v4", count, stack).values())
            )
            ours, *theirs = np.transpose([list(map(settled_rate, steps)) for _ in range(ROUNDS)])
        pairs_by_row.append([(ours, max(theirs, key=np.median))])
        print(f"{game} x{count}, against the faster C++ engine:", times(*pairs_by_row[-1][0]))
    print("Geometric mean:", *mean_ratios(pairs_by_row))


def atari(game, count):
    """By round: steps per second for each contender, and frames per second for ours and bare."""
    env_id, half, frames = f"{game}NoFrameskip-v4", count // 2, np.zeros(count, int)
    with ExitStack() as stack:
        others = {"lock step": fastwrap.vector.make(env_id, count, seed=0)}
        steps = warm_steps(env_id, count, stack, **others)
        steps["ours"] = counting_frames(steps["ours"], frames)
        bare, rates = bare_frames_per_second(env_id, stack), {"frames": [], "bare": []}
        for _ in range(ROUNDS):
            rates["bare"].append(bare())
            rates["frames"].append(settled_rate(steps["ours"], frames.sum))
            for (name, step), learns in itertools.product(steps.items(), (False, True)):
                if learns or name != "lock step":
                    rate = settled_rate(after_learner(step) if learns else step)
                    size = count if name == "lock step" else half
                    rates.setdefault((name, learns), []).append(size * rate)
    return rates


def atari_table():
    rows, pairs_by_row = [], []
    for count, game in itertools.product([16, 32], GAMES):
        rates = atari(game, count)
        best = [
            max([(name, learns) for name in ("EnvPool", "ALE")], key=lambda k: np.median(rates[k]))
            for learns in (False, True)
        ]
        pairs = [
            (rates["ours", False], rates[best[0]]),
            (rates["ours", True], rates[best[1]]),
            (rates["ours", True], rates["lock step", True]),
            (rates["frames"], rates["bare"]),
        ]
        cells = list(itertools.starmap(times, pairs))
        cells[:2] = [f"{cell}, {name}" for cell, (name, _) in zip(cells, best, strict=False)]
        rows.append([f"{game} x{count}", per_second(rates["ours", False], 1), *cells])
        pairs_by_row.append(pairs)
        print(*rows[-1], flush=True)
    header = [
        "Game",
        "Steps/s",
        "Against the faster C++ engine",
        "The same, with a learner",
        "With a learner, against our lock step",
        "Of bare frames/s",
    ]
    publish("partial", header, [*rows, ["Geometric mean", "", *mean_ratios(pairs_by_row)]])


def cheetah_table(count=32):
    half = count // 2
    ours = fastwrap.vector.make("HalfCheetah-v5", count, pipeline="raw", batch_size=half)
    theirs = envpool.make(
        "HalfCheetah-v5", "gymnasium", num_envs=count, num_threads=usable_cores(), batch_size=half
    )
    with ours, closing(theirs):
        steps = [stepping(ours), stepping(theirs)]
        rates = np.array([list(map(settled_rate, steps)) for _ in range(ROUNDS)]).T.tolist()
    row = ["Half at a time", *(per_second(each, half) for each in rates), times(*rates)]
    publish("cheetah", [f"HalfCheetah-v5 x{count}", "Steps/s", "EnvPool", "Ratio"], [row])


class Sleepy(gym.Env):
    """2 ms a step and 200 ms a reset, in episodes of 200 steps. The first is shorter."""

    observation_space, action_space = gym.spaces.Box(0, 200, (1,)), gym.spaces.Discrete(2)

    def __init__(self, head_start):
        self.head_start = head_start

    def reset(self, *, seed=None, options=None):
        time.sleep(0.2)
        self.age, self.head_start = self.head_start, 0
        return np.float32([self.age]), {}

    def step(self, action):
        time.sleep(0.002)
        self.age += 1
        return np.float32([self.age]), 0.0, self.age == 200, False, {}


def against_sb3(name, env_fns, spares, steps):
    """Rounds last a whole episode, so that each has its share of the resets."""
    from stable_baselines3.common.vec_env import SubprocVecEnv

    ours = fastwrap.SubprocVecEnv(env_fns, "fork", spares=spares)
    with ours, closing(SubprocVecEnv(env_fns[:-spares], "fork")) as theirs:
        contenders, rates = [stepping(ours), stepping(theirs)], ([], [])
        for _ in range(6):
            for step, each in zip(contenders, rates, strict=True):
                began = time.perf_counter()
                for _ in range(steps):
                    step()
                each.append(steps / (time.perf_counter() - began))
    rates = [each[1:] for each in rates]  # In the first round, all spares are ready.
    return [name, *(per_second(each, ours.num_envs) for each in rates), times(*rates)]


def spares_table():
    sleepy = [partial(Sleepy, head_start) for head_start in [*range(0, 192, 12), *[0] * 16]]
    racing = partial(gym.make, "CarRacing-v3", max_episode_steps=50)
    rows = [
        against_sb3("Sleeping envs, 16 and 16 spares", sleepy, 16, 200),
        against_sb3("CarRacing-v3, 1 and 1 spare", [racing] * 2, 1, 50),
        against_sb3("CarRacing-v3, 4 and 4 spares", [racing] * 8, 4, 50),
    ]
    publish("spares", ["Envs", "Steps/s", "SB3 subprocess", "Ratio"], rows)


if __name__ == "__main__":
    tables = {"atari": atari_table, "cheetah": cheetah_table, "spares": spares_table}
    for name in sys.argv[1:] or tables:
        {**tables, "learner": with_learner}[name]()
