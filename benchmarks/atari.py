"""Atari in lock step on all cores, beside the C++ engines, SB3, and the bare emulator."""

import itertools
import multiprocessing
import statistics
import sys
import time
from contextlib import ExitStack, closing

import numpy as np

import fastwrap
from fastwrap._cli import peers
from fastwrap._cli.timing import ROUND_SECONDS, rate, stepping
from fastwrap._engine.system import usable_cores
from fastwrap._pipelines.sources import resolve

from harness import ROUNDS, mean_ratios, per_second, publish, times

GAMES = ["Breakout", "Pong", "SpaceInvaders", "MsPacman"]
# Envs begin in step with each other. Playing this long first spreads their deaths and resets.
WARM_STEPS = 250


def bare_loop(env_id, connection):
    """Plays random actions on one emulator, with no screen and no waiting, whenever asked."""
    game = resolve(env_id).make().unwrapped
    ale, rng = game.ale, np.random.default_rng(0)
    actions = itertools.cycle(
        np.repeat(rng.choice([a.value for a in game._action_set], 997), 4).tolist()
    )
    while connection.recv():
        frames, began = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - began) < ROUND_SECONDS:
            for action in itertools.islice(actions, 16):
                ale.act(action)
            frames += 16
            if ale.game_over():
                ale.reset_game()
        connection.send(frames / elapsed)


def bare_frames_per_second(env_id, stack):
    """A function that runs a bare loop on every core for one round."""
    context, connections = multiprocessing.get_context("spawn"), []
    for _ in range(usable_cores()):
        ours, theirs = context.Pipe()
        process = context.Process(target=bare_loop, args=(env_id, theirs))
        process.start()
        stack.callback(process.join)
        stack.callback(ours.send, False)
        connections.append(ours)

    def measure():
        for connection in connections:
            connection.send(True)
        return sum(connection.recv() for connection in connections)

    measure()
    return measure


def compare(game, count):
    env_id = f"{game}NoFrameskip-v4"
    source = resolve(env_id)
    with ExitStack() as stack:
        built = {
            "fastwrap": fastwrap.make(env_id, count, seed=0),
            "SB3": peers.sb3(source, count, "SubprocVecEnv"),
            "EnvPool": peers.envpool_atari(source, count),
            "ALE": peers.ale_vector(source, count),
        }
        steps = {name: stepping(stack.enter_context(closing(env))) for name, env in built.items()}
        for _ in range(10):
            assert np.array_equal(steps["fastwrap"]()[0], steps["SB3"]()[0])
        for step, _ in itertools.product(steps.values(), range(WARM_STEPS)):
            step()
        bare, rates = bare_frames_per_second(env_id, stack), {name: [] for name in [*steps, "bare"]}
        frames = []
        for _ in range(ROUNDS):
            before, began = sum(built["fastwrap"].get_attr("total_steps")), time.perf_counter()
            rates["fastwrap"].append(rate(steps["fastwrap"]))
            seconds = time.perf_counter() - began
            frames.append((sum(built["fastwrap"].get_attr("total_steps")) - before) / seconds)
            rates["bare"].append(bare())
            for name in ("EnvPool", "ALE", "SB3"):
                rates[name].append(rate(steps[name]))
    return rates, frames


if __name__ == "__main__":
    multiprocessing.set_forkserver_preload(["stable_baselines3"])  # Only to start SB3's sooner.
    rows, speeds, ratios = [], {}, []
    for count, game in itertools.product([8, 32], sys.argv[1:] or GAMES):
        rates, frames = compare(game, count)
        medians = {
            name: count * statistics.median(each) for name, each in rates.items() if name != "bare"
        }
        best = max(("EnvPool", "ALE"), key=medians.get)
        pairs = [
            (rates["fastwrap"], rates[best]),
            (rates["fastwrap"], rates["SB3"]),
            (frames, rates["bare"]),
        ]
        against = [times(*pair) for pair in pairs]
        rows.append(
            [
                f"{game} x{count}",
                per_second(rates["fastwrap"], count),
                f"{against[0]}, {best}",
                *against[1:],
            ]
        )
        print(*rows[-1], flush=True)
        speeds[rows[-1][0]] = medians
        ratios.append(pairs)
    header = [
        "Game",
        "Steps/s",
        "Against the faster C++ engine",
        "Against SB3 subprocess",
        "Of bare frames/s",
    ]
    publish("atari", header, [*rows, ["Geometric mean", "", *mean_ratios(ratios)]], speeds)
