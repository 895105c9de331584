"""Buffers of images: their memory, their saved state, and threads."""

import copy
import pickle
import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
from gymnasium import spaces

import fastwrap
from fastwrap._replay import state
from fastwrap.replay import DictReplayBuffer, ReplayBuffer

from histories import Stream, history
from support import TESTS, assert_same, mutated

FIXTURE = TESTS / "fixtures" / "replay-1.pkl"


def buffer_and_steps(size, steps, envs=2, **options):
    rng = np.random.default_rng(0)
    streams = [Stream(rng, "gray last") for _ in range(envs)]
    space = spaces.Box(0, 255, streams[0].shape, np.uint8)
    buffer = ReplayBuffer(size, space, spaces.Discrete(5), n_envs=envs, **options)
    return buffer, list(history(rng, streams, steps))


def seeded_sample(buffer, size=64):
    np.random.seed(0)
    return buffer.sample_arrays(size)


def test_real_play_is_small_and_stays_flat():
    with fastwrap.make("PongNoFrameskip-v4", 1, seed=0) as venv:
        observations = [venv.reset(), *(venv.step([step % 6])[0] for step in range(500))]
    tracemalloc.start()
    try:
        buffer, sizes = ReplayBuffer(2000, venv.observation_space, venv.action_space), []
        for _ in range(24):
            for obs, next_obs in pairwise(observations):
                buffer.add(obs, next_obs, 0, 0, False, [{}])
            sizes.append((buffer.nbytes, tracemalloc.get_traced_memory()[0]))
    finally:
        tracemalloc.stop()
    counted, traced = np.transpose(sizes)
    assert counted[0] < counted[1] < counted[2] < counted[3] < 2000 * 250
    assert np.ptp(counted[4:]) < 5000
    assert np.ptp(traced[4:]) < 15000
    assert 0 < traced[-1] - counted[-1] < 250_000  # Scratch for a few observations.
    assert len(pickle.dumps(buffer)) < counted[-1] + 2 * observations[0].nbytes  # Its bounds.
    buffer.reset()
    assert buffer.nbytes == 0


@pytest.mark.parametrize("shape", [(32, 32), (25, 41), (84, 84)], ids=str)
def test_noise_stays_within_the_documented_bound(shape):
    rng, rows = np.random.default_rng(0), 1000
    buffer = ReplayBuffer(rows, spaces.Box(0, 255, shape, np.uint8), spaces.Discrete(2))
    columns = sum(getattr(buffer, n).nbytes for n in ("actions", "rewards", "dones", "timeouts"))
    for _ in range(2 * rows):
        buffer.add(*rng.integers(0, 256, (2, *shape), np.uint8), 0, 0, False, [{}])
    assert buffer.nbytes - columns <= (2 * rows + 40) * (1.02 * np.prod(shape) + 60)


def test_the_caller_owns_inputs_and_samples():
    buffer, steps = buffer_and_steps(20, 30)
    untouched = copy.deepcopy(buffer)
    for step in steps:
        untouched.add(*step)
        arguments = copy.deepcopy(step)
        buffer.add(*arguments)
        assert_same(arguments, step)
        for array in (*arguments[:5], *buffer.sample_arrays(4)[:5]):
            array[...] = 1
    batch = seeded_sample(buffer)
    buffer.extend(*zip(*steps[:15], strict=True))
    buffer.sample_arrays(64)
    assert_same(batch, seeded_sample(untouched))


@pytest.mark.parametrize("saved_after", [0, 1, 9, 10, 47])
def test_a_loaded_buffer_goes_on_as_the_saved_one(saved_after):
    buffer, steps = buffer_and_steps(20, 70, n_steps=2, gamma=0.5, optimize_memory_usage=True)
    for step in steps[:saved_after]:
        buffer.add(*step)
    loaded = pickle.loads(pickle.dumps(buffer))
    for step in steps[saved_after:]:
        buffer.add(*step)
        loaded.add(*step)
        assert_same(seeded_sample(loaded, 16), seeded_sample(buffer, 16))


def test_one_thread_adds_while_another_samples():
    buffer = ReplayBuffer(8, spaces.Box(0, 255, (4, 32, 32), np.uint8), spaces.Discrete(256))
    counts = np.uint8(np.arange(3000) % 256).repeat(32 * 32).reshape(-1, 32, 32)

    def add(start, stop):
        for i in range(start, stop):
            buffer.add(counts[i : i + 4], counts[i + 1 : i + 5], i % 256, 0, False, [{}])

    add(0, 1)
    with ThreadPoolExecutor(1) as pool:
        adding = pool.submit(add, 1, 2990)
        while not adding.done():
            batch = buffer.sample_arrays(8)
            assert np.array_equal(batch.observations[:, 0, 0, :1], batch.actions)
        adding.result()


def fixture_step(i):
    """Step ``i`` of the 23 that the fixture was given. A dot moves, and every 7th step ends."""

    def observe(time):
        frames = np.zeros((2, 16, 16, 4), np.uint8)
        for k in range(4):
            frames[0, (time + k) % 16, 3, k] = frames[1, 5, (time + k) % 16, k] = time + k
        return {"image": frames, "count": np.array([time, 99 - time])}

    ends, time = i % 7 == 6, i + i // 7 * 10
    infos = [{"TimeLimit.truncated": ends}, {}]
    return observe(time), observe(time + 1), [[i], [-i]], [i / 4, 1], [ends, ends], infos


def fixture_buffer():
    image, count = spaces.Box(0, 255, (16, 16, 4), np.uint8), spaces.Discrete(100)
    observations, actions = spaces.Dict(image=image, count=count), spaces.Box(-30, 30, (1,))
    buffer = DictReplayBuffer(20, observations, actions, "cpu", 2, n_steps=2, gamma=0.5)
    for i in range(23):
        buffer.add(*fixture_step(i))
    return buffer


def test_format_1_opens():
    loaded, expected = pickle.loads(FIXTURE.read_bytes()), fixture_buffer()
    assert loaded.observation_space == expected.observation_space
    assert (loaded.action_space, loaded.pos, loaded.full) == (expected.action_space, 3, True)
    for i in range(23, 30):
        assert_same(seeded_sample(loaded, 200), seeded_sample(expected, 200))
        loaded.add(*fixture_step(i))
        expected.add(*fixture_step(i))


def load(saved):
    buffer = object.__new__(DictReplayBuffer)
    buffer.__setstate__(saved)
    return buffer


def test_a_newer_format_asks_for_an_upgrade():
    with pytest.raises(ValueError, match=r"has format 2.*upgrade"):
        load({**fixture_buffer().__getstate__(), "format": 2})


def damaged(value, dice):
    """A copy of ``value`` in which one part, at any depth, is changed or missing."""
    if isinstance(value, dict | list) and value and dice.random() < 0.9:
        value = value.copy()
        key = dice.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if dice.random() < 0.1:
            del value[key]
        else:
            value[key] = damaged(value[key], dice)
        return value
    while True:
        wrong = dice.choice([None, -1, 0, 3, 10, "Box", b"", []])
        wrong = mutated(value, dice) if isinstance(value, bytes) else wrong
        if wrong != value:
            return wrong


def test_any_damage_is_reported_on_loading():
    dice, saved = random.Random(0), fixture_buffer().__getstate__()
    for wrong in (None, {}, {**saved, "checksum": 0}, {**saved, "format": "1"}):
        with pytest.raises(ValueError, match="saved replay buffer is damaged"):
            load(wrong)
    for _ in range(300):
        with pytest.raises(ValueError, match="checksum does not match"):
            load({**saved, "contents": damaged(saved["contents"], dice)})


@pytest.mark.filterwarnings("ignore")
def test_damage_under_a_true_checksum_is_reported_or_harmless():
    dice, saved, reports = random.Random(1), fixture_buffer().__getstate__(), []
    for _ in range(1000):
        try:
            buffer = load({**saved, **state.with_checksum(damaged(saved["contents"], dice))})
            buffer.sample_arrays(40)
        except ValueError as error:
            reports.append(str(error))
    assert len(reports) > 500
    assert [report for report in reports if "damaged" not in report] == []
