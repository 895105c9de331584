"""Atari in one process: ``make`` beside the bare emulator, and hand-built chains beside it."""

import itertools
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial

import gymnasium as gym
import numpy as np

import fastwrap
from fastwrap import wrappers
from fastwrap._cli.bench import bare_simulator
from fastwrap._cli.timing import rate, stepping
from fastwrap._pipelines.sources import resolve

from atari import GAMES
from harness import ROUNDS, mean_ratios, per_second, publish, times

NUM_ENVS, SKIP, WARM_STEPS, SECONDS = 8, 4, 100, 0.2


def baselines_chain(env_id, path):
    return fastwrap.wrap_deepmind(fastwrap.Monitor(fastwrap.make_atari(env_id), path))


def cleanrl_chain(env_id):
    env = wrappers.NoopResetEnv(wrappers.RecordEpisodeStatistics(gym.make(env_id)), 30)
    env = wrappers.EpisodicLifeEnv(wrappers.MaxAndSkipEnv(env, 4))
    if "FIRE" in env.unwrapped.get_action_meanings():
        env = wrappers.FireResetEnv(env)
    env = wrappers.ResizeObservation(wrappers.ClipRewardEnv(env), (84, 84))
    return wrappers.FrameStackObservation(wrappers.GrayscaleObservation(env), 4)


def compare(env_id):
    """By round: each pipeline's batches per second, and frames per second with and without ours."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        logged = [partial(baselines_chain, env_id, f"{folder}/{i}") for i in range(NUM_ENVS)]
        built = {
            "make": fastwrap.make(env_id, NUM_ENVS, n_workers=0),
            "baselines": fastwrap.VecFrameStack(fastwrap.DummyVecEnv(logged), 4),
            "CleanRL": fastwrap.DummyVecEnv([partial(cleanrl_chain, env_id)] * NUM_ENVS),
        }
        for venv in built.values():
            stack.enter_context(venv).seed(0)
        steps = {name: stepping(venv) for name, venv in built.items()}
        for _ in range(WARM_STEPS):
            results = {name: step() for name, step in steps.items()}
            # CleanRL's gray is another, so only its games are compared.
            assert np.array_equal(results["make"][0], results["baselines"][0].transpose(0, 3, 1, 2))
            assert np.array_equal(results["make"][1:3], results["CleanRL"][1:3])

        bare = bare_simulator(resolve(env_id), stack)
        rates = {name: [] for name in [*steps, "frames", "bare frames"]}
        for _ in range(ROUNDS):
            rates["bare frames"].append(SKIP * rate(bare, SECONDS))
            before, began = sum(built["make"].get_attr("total_steps")), time.perf_counter()
            rates["make"].append(rate(steps["make"], SECONDS))
            frames = sum(built["make"].get_attr("total_steps")) - before
            rates["frames"].append(frames / (time.perf_counter() - began))
            for name in ("baselines", "CleanRL"):
                rates[name].append(rate(steps[name], SECONDS))
    return rates


if __name__ == "__main__":
    rows, ratios = [], []
    for game in sys.argv[1:] or GAMES:
        rates = compare(f"{game}NoFrameskip-v4")
        pairs = [
            (rates["frames"], rates["bare frames"]),
            (rates["baselines"], rates["make"]),
            (rates["CleanRL"], rates["make"]),
        ]
        speed = per_second(rates["make"], NUM_ENVS)
        rows.append([f"{game} x{NUM_ENVS}", speed, *itertools.starmap(times, pairs)])
        ratios.append(pairs)
    header = [
        "Game",
        "`make`, steps/s",
        "Of bare frames/s",
        "baselines' chain, of `make`",
        "CleanRL's chain, of `make`",
    ]
    publish("chains", header, [*rows, ["Geometric mean", "", *mean_ratios(ratios)]])
