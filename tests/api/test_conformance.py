"""One contract for both APIs, both backends and all autoreset modes.

Each batch is reduced to the episodes that its envs played, which must be those that single envs
play. So wrapping and then batching must equal batching and then wrapping.
"""

import multiprocessing
from contextlib import closing
from copy import deepcopy
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import ClipReward

import fastwrap
from fastwrap import vector, wrappers
from fastwrap._utils.spaces import Tree

from envs import Counter, Random, image_space, vector_space
from support import assert_same

pytestmark = pytest.mark.light

ENVS, STEPS = 3, 40
WORKERS = {"n_workers": 1, "caller_steps": True}
QUICKEST_START = "fork" if "fork" in multiprocessing.get_all_start_methods() else "spawn"
MODES = ["NextStep", "SameStep", "Disabled"]


def next_action(index, events):
    """What env ``index`` does next. It varies with the env and with how far that has come."""
    return (index + len(events) ** 2 // 7) % 3


def next_actions(events):
    return np.array([next_action(*pair) for pair in enumerate(events)])


def play_alone(env, index):
    """The events of one env: ("reset", obs) and ("step", obs, reward, done, truncated)."""
    events = [("reset", env.reset(seed=7 + index)[0])]
    while len(events) < 2 * STEPS + 2:
        observation, reward, terminated, truncated, _ = env.step(next_action(index, events))
        done = terminated or truncated
        events.append(("step", observation, reward, done, truncated and not terminated))
        if done:
            events.append(("reset", env.reset()[0]))
    return events


def play_vec_env(venv):
    row = Tree(venv.observation_space).row
    venv.seed(7)
    observations = venv.reset()
    events = [[("reset", row(observations, i))] for i in range(ENVS)]
    for _ in range(STEPS):
        observations, rewards, dones, infos = venv.step(next_actions(events))
        for i, info in enumerate(infos):
            seen = info["terminal_observation"] if dones[i] else row(observations, i)
            events[i].append(
                ("step", seen, float(rewards[i]), dones[i], info["TimeLimit.truncated"])
            )
            events[i] += [("reset", row(observations, i))] * int(dones[i])
    return events


def play_vector(env):
    row, mode = Tree(env.single_observation_space).row, env.metadata["autoreset_mode"].value
    observations, _ = env.reset(seed=7)
    events, ended = [[("reset", row(observations, i))] for i in range(ENVS)], np.zeros(ENVS, bool)
    for _ in range(STEPS):
        observations, rewards, terminated, truncated, infos = env.step(next_actions(events))
        dones = terminated | truncated
        for i in range(ENVS):
            if mode == "NextStep" and ended[i]:
                assert (rewards[i], dones[i]) == (0, False)
                events[i].append(("reset", row(observations, i)))
                continue
            restarted = mode == "SameStep" and dones[i]
            seen = infos["final_obs"][i] if restarted else row(observations, i)
            events[i].append(
                ("step", seen, rewards[i], dones[i], truncated[i] and not terminated[i])
            )
            events[i] += [("reset", row(observations, i))] * int(restarted)
        ended = dones
        if mode == "Disabled" and dones.any():
            after, _ = env.reset(options={"reset_mask": dones})
            if not isinstance(env, vector.NormalizeObservation):  # Its statistics have moved.
                assert_same(row(after, ~dones), row(observations, ~dones))
            for i in np.flatnonzero(dones):
                events[i].append(("reset", row(after, i)))
    return events


def check(batch, play, make_single):
    with closing(batch):
        played = play(batch)
    for index, events in enumerate(played):
        assert sum(event[0] == "reset" for event in events) > 2
        assert_same(events, play_alone(make_single(), index)[: len(events)], rtol=1e-6)


class Steered(Random):
    """Its observations, rewards and ends all depend on the actions that it was given."""

    def step(self, action):
        self.np_random.random(int(action))
        return super().step(action)


def pixels():
    return Steered(image_space())


def nested():
    inner = spaces.Tuple([vector_space(), spaces.Discrete(4)])
    return Steered(spaces.Dict(screen=image_space(4, 5, 3), rest=inner))


VECTOR_PAIRS = {
    "bare": (nested, lambda env: env, lambda env: env),
    "stack": (
        nested,
        *[partial(m.FrameStackObservation, stack_size=3) for m in (wrappers, vector)],
    ),
    "zeros": (
        pixels,
        *[
            partial(m.FrameStackObservation, stack_size=2, padding_type="zero")
            for m in (wrappers, vector)
        ],
    ),
    "gray": (pixels, wrappers.GrayscaleObservation, vector.GrayscaleObservation),
    "warp": (pixels, *[partial(m.WarpFrame, width=9, height=7) for m in (wrappers, vector)]),
    "gray, resize": (
        pixels,
        lambda env: wrappers.ResizeObservation(wrappers.GrayscaleObservation(env), (6, 8)),
        lambda env: vector.ResizeObservation(vector.GrayscaleObservation(env), (6, 8)),
    ),
    "clip": (
        pixels,
        *[partial(c, min_reward=-1, max_reward=2) for c in (ClipReward, vector.ClipReward)],
    ),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("in_workers", [False, True])
@pytest.mark.parametrize("pair", VECTOR_PAIRS)
def test_vector_envs(pair, in_workers, mode):
    make, wrap_single, wrap_batch = VECTOR_PAIRS[pair]
    cls = partial(vector.AsyncVectorEnv, **WORKERS) if in_workers else vector.SyncVectorEnv
    batch = wrap_batch(cls([make] * ENVS, autoreset_mode=mode))
    assert batch.single_observation_space == wrap_single(make()).observation_space
    check(batch, play_vector, lambda: wrap_single(make()))


class ZeroPaddedStack(wrappers.FrameStackObservation):
    def __init__(self, env):
        super().__init__(env, 3, padding_type="zero")

    def _push(self, observation, starts):
        return np.concatenate(list(super()._push(observation, starts)), axis=-1)


VEC_ENV_PAIRS = {
    "bare": (nested, lambda env: env, lambda env: env),
    "stack": (pixels, ZeroPaddedStack, partial(fastwrap.VecFrameStack, n_stack=3)),
    "warp": (pixels, fastwrap.WarpFrame, fastwrap.VecWarpFrame),
    "scale": (pixels, fastwrap.ScaledFloatFrame, fastwrap.VecScaledFloatFrame),
    "transpose": (pixels, fastwrap.TransposeImage, fastwrap.VecTransposeImage),
    "entry": (
        nested,
        *[partial(c, key="screen") for c in (fastwrap.ExtractDictObs, fastwrap.VecExtractDictObs)],
    ),
}


@pytest.mark.parametrize("in_workers", [False, True])
@pytest.mark.parametrize("pair", VEC_ENV_PAIRS)
def test_vec_envs(pair, in_workers):
    make, wrap_single, wrap_batch = VEC_ENV_PAIRS[pair]
    cls = partial(fastwrap.SubprocVecEnv, **WORKERS) if in_workers else fastwrap.DummyVecEnv
    check(wrap_batch(cls([make] * ENVS)), play_vec_env, lambda: wrap_single(make()))


@pytest.mark.parametrize("mode", MODES)
def test_to_vec_env(mode):
    batch = vector.FrameStackObservation(
        vector.SyncVectorEnv([nested] * ENVS, autoreset_mode=mode), 2
    )
    check(
        vector.to_vec_env(batch), play_vec_env, lambda: wrappers.FrameStackObservation(nested(), 2)
    )


def test_from_vec_env():
    check(vector.from_vec_env(fastwrap.DummyVecEnv([nested] * ENVS)), play_vector, nested)


@pytest.mark.parametrize("mode", MODES)
def test_statistics_count_each_observation_and_episode_once(mode):
    make = partial(Steered, vector_space())
    recorder = vector.RecordEpisodeStatistics(
        vector.SyncVectorEnv([make] * ENVS, autoreset_mode=mode)
    )
    normalizer = vector.NormalizeObservation(recorder)
    counts = [len(events) for events in play_vector(normalizer)]
    raw = [play_alone(make(), index)[:count] for index, count in enumerate(counts)]
    seen = np.array([event[1] for events in raw for event in events], float)
    assert normalizer.obs_rms.count == pytest.approx(len(seen), abs=1e-3)
    assert np.allclose(normalizer.obs_rms.mean, seen.mean(0), atol=1e-4)
    returns, total = [], 0
    for events in raw:
        for event in events:
            total = 0 if event[0] == "reset" else total + event[2]
            returns += [total] * bool(event[0] == "step" and event[3])
    assert np.allclose(sorted(recorder.return_queue), sorted(returns))


def assert_owned(batch, twin, start):
    """Nothing returned may change later, and writing into it may change nothing that follows."""
    with closing(batch), closing(twin):
        kept, copies = [start(batch)], [deepcopy(start(twin))]
        for step in range(STEPS):
            actions = np.full(ENVS, step % 3)
            kept.append(batch.step(actions))
            result = twin.step(actions)
            copies.append(deepcopy(result))
            scribble_on(result)
        batch.reset()
    assert_same(kept, copies)


def scribble_on(value):
    if isinstance(value, np.ndarray) and value.dtype != object:
        value[...] = 1
    elif isinstance(value, dict | list | tuple | np.ndarray):
        for part in value.values() if isinstance(value, dict) else value:
            scribble_on(part)


def start_vec_env(venv):
    venv.seed(7)
    return venv.reset()


@pytest.mark.parametrize("in_workers", [False, True])
@pytest.mark.parametrize("pair", [*VEC_ENV_PAIRS, "reused"])
def test_the_caller_owns_what_a_vec_env_returns(pair, in_workers):
    make, _, wrap = VEC_ENV_PAIRS.get(pair, (Counter, None, lambda env: env))
    cls = partial(fastwrap.SubprocVecEnv, start_method=QUICKEST_START, **WORKERS)
    cls = cls if in_workers else fastwrap.DummyVecEnv
    assert_owned(*(wrap(cls([make] * ENVS)) for _ in "ab"), start_vec_env)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("in_workers", [False, True])
@pytest.mark.parametrize("pair", [*VECTOR_PAIRS, "reused"])
def test_the_caller_owns_what_a_vector_env_returns(pair, in_workers, mode):
    make, _, wrap = VECTOR_PAIRS.get(pair, (Counter, None, lambda env: env))
    cls = partial(vector.AsyncVectorEnv, **WORKERS) if in_workers else vector.SyncVectorEnv
    batches = (wrap(cls([make] * ENVS, autoreset_mode=mode)) for _ in "ab")
    assert_owned(*batches, lambda env: env.reset(seed=7))
