"""The replay buffer's memory and speed, on random play. Usage: python replay.py [memory|timing]"""

import itertools
import multiprocessing
import statistics
import sys
import time
from functools import partial

import numpy as np
import psutil

import fastwrap
from fastwrap.replay import ReplayBuffer

from harness import micros, publish, race, times

GAMES = ["Breakout", "Pong", "MsPacman", "SpaceInvaders", "Enduro", "Seaquest", "Riverraid"]
HARDEST = "BattleZone"  # Its frames change the most, so it takes the most memory and time.
SMALL, MILLION = 50_000, 1_000_000
ROUNDS, SECONDS = 9, 0.1


def make(game):
    return fastwrap.make(f"{game}NoFrameskip-v4", 1, seed=0)


def play(venv):
    """Endless arguments for ``add``, as SB3 gives them."""
    rng, obs = np.random.default_rng(0), venv.reset()
    while True:
        action = rng.integers(venv.action_space.n, size=1)
        new, reward, done, infos = venv.step(action)
        next_obs = infos[0]["terminal_observation"][None] if done[0] else new
        yield obs, next_obs, action, reward, done, infos
        obs = new


def growth(game, size):
    """The bytes by which this process grows as it fills a buffer, and the buffer's own count."""

    def filled(size):
        buffer = ReplayBuffer(size, venv.observation_space, venv.action_space)
        for count, step in enumerate(itertools.islice(steps, size)):
            buffer.add(*step)
            if count % 100 == 0:  # Batches come and go between the frames, as in training.
                buffer.sample_arrays(32)
        return buffer

    with make(game) as venv:
        steps, process = play(venv), psutil.Process()
        warm_up = filled(1000)  # It is kept, so that the next cannot take over its memory.
        before = process.memory_info().rss
        buffer = filled(size)
        assert warm_up.full and buffer.full
        return process.memory_info().rss - before, buffer.nbytes


def memory():
    rows, sizes = [], []
    for game, size in [*((game, SMALL) for game in GAMES), (HARDEST, MILLION)]:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            grown, counted = np.array(pool.apply(growth, (game, size))) * MILLION / size / 1e9
        sizes.append(grown)
        rows.append([game, f"{size:,}", f"**{grown:.2f}**", f"{counted:.2f}"])
        print(*rows[-1], flush=True)
    rows.append(["Geometric mean", "", f"**{statistics.geometric_mean(sizes):.2f}**", ""])
    header = ["Game", "Transitions stored", "GB for a million, by RSS", "By `nbytes`"]
    publish("replay_memory", header, rows)


def adding(buffer, steps):
    steps = itertools.cycle(steps)
    return lambda: buffer.add(*next(steps))


def time_calls(game):
    from stable_baselines3.common import buffers

    with make(game) as venv:
        views = list(itertools.islice(play(venv), 2000))
        spaces = venv.observation_space, venv.action_space
    contiguous = [(obs.copy(), next_obs.copy(), *rest) for obs, next_obs, *rest in views]
    contenders = {
        "SB3": buffers.ReplayBuffer(SMALL, *spaces, "cpu"),
        SMALL: ReplayBuffer(SMALL, *spaces, "cpu"),
        MILLION: ReplayBuffer(MILLION, *spaces, "cpu"),
    }
    batches = []
    for buffer in contenders.values():
        for step in itertools.islice(itertools.cycle(contiguous), buffer.buffer_size):
            buffer.add(*step)
        np.random.seed(0)
        batches.append(buffer.sample(256))
    assert all(map(np.array_equal, batches[0], batches[1]))

    for work, start in {
        "`sample(32)`": lambda buffer: partial(buffer.sample, 32),
        "`sample(256)`": lambda buffer: partial(buffer.sample, 256),
        "`add`, contiguous": partial(adding, steps=contiguous),
        "`add`, transposed": partial(adding, steps=views),
    }.items():
        rates = race({name: start(buffer) for name, buffer in contenders.items()}, ROUNDS, SECONDS)
        ratios = [times(rates["SB3"], rates[size]) for size in (SMALL, MILLION)]
        yield [f"{work}, {game}", micros(rates[MILLION]), micros(rates["SB3"]), *ratios]


def time_dqn(steps=128):
    from stable_baselines3 import DQN

    options = {"buffer_size": SMALL, "learning_starts": 1000, "seed": 0, "device": "cpu"}
    with make(HARDEST) as ours, make(HARDEST) as theirs:
        models = [
            DQN("CnnPolicy", venv, replay_buffer_class=cls, **options).learn(1000 + steps)
            for venv, cls in [(ours, ReplayBuffer), (theirs, None)]
        ]
        rates = [], []
        for _ in range(ROUNDS):
            for model, each in zip(models, rates, strict=True):
                began = time.perf_counter()
                model.learn(steps, reset_num_timesteps=False)
                each.append(steps / (time.perf_counter() - began))
    row = [HARDEST, *map(micros, rates), times(rates[1], rates[0])]
    header = ["DQN on the CPU", "µs a step on our buffer", "On SB3's", "Time against SB3's"]
    publish("replay_dqn", header, [row])


def timing():
    header = ["Work", "µs at a million", "SB3, µs", "Time against SB3's at 50,000", "At a million"]
    publish("replay_calls", header, [*time_calls("Breakout"), *time_calls(HARDEST)])
    time_dqn()


if __name__ == "__main__":
    for part in sys.argv[1:] or ["memory", "timing"]:
        {"memory": memory, "timing": timing}[part]()
