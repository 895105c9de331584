"""Every wrapper of ours, and the peers' that hold state, go on bit for bit from a snapshot."""

import inspect
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium import wrappers as theirs
from stable_baselines3.common import monitor as sb3_monitor
from stable_baselines3.common import vec_env as sb3

import fastwrap
from fastwrap import RecordForSnapshots, pytorch, vector, wrappers

from twins import assert_restores


class Noise(gym.Env):
    """Every result depends on its generator and on the actions so far."""

    def __init__(self, observation_space=None, action_space=None):
        self.observation_space = observation_space or spaces.Box(0, 255, (42, 42, 3), np.uint8)
        self.action_space = action_space or spaces.Discrete(4)
        self.render_mode, self.metadata = "rgb_array", {"render_modes": ["rgb_array"]}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(999)))
        self.total = 0.0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.total += np.sum(action) * 0.1 + self.np_random.normal()
        over = self.np_random.random() < 0.15
        return self.observation_space.sample(), float(self.total), over, False, {}

    def render(self):
        return np.zeros((16, 16, 3), np.uint8)


def vectors():
    return Noise(spaces.Box(-5, 5, (3,)), spaces.Box(-1, 1, (2,)))


def entries():
    return Noise(spaces.Dict(image=Noise().observation_space, state=spaces.Box(-5, 5, (3,))))


def screens():
    return Noise(spaces.Box(0, 255, (210, 160, 3), np.uint8))


def buttons():
    env = Noise(action_space=spaces.MultiBinary(12))
    env.buttons = ["B", "A", "MODE", "START", "UP", "DOWN", "LEFT", "RIGHT", "C", "Y", "X", "Z"]
    return env


def on(make, *arguments, **keywords):
    return lambda cls: cls(make(), *arguments, **keywords)


#: How to build those that need more than a Noise.
SINGLE = {
    "ActionChunk": on(vectors, 2),
    "ActionSubset": on(Noise, [1, 3]),
    "ClipActionsWrapper": on(vectors),
    "Discretizer": on(buttons, [["A"], ["B", "UP"]]),
    "Downsample": on(Noise, 2),
    "ExtraTimeLimit": on(Noise, 4),
    "ExtractDictObs": on(entries, "state"),
    "FrameStack": lambda cls: theirs.TransformObservation(cls(Noise(), 3), np.asarray, None),
    "FrameStackObservation": on(entries, 3),
    "MarloWrapper": on(partial(Noise, action_space=spaces.Discrete(9))),
    "NormalizeObservation": on(vectors),
    "PartialFrameStack": on(Noise, 3),
    "ProcessFrame84": on(screens),
    "ResizeObservation": on(Noise, (9, 9)),
    "SonicDiscretizer": on(buttons),
    "StochasticFrameSkip": on(Noise, 3, 0.5),
    "WrapPyTorch": on(Noise),
}
# These are over Atari games in test_snapshot_simulators.py, or are no wrappers.
ELSEWHERE = {"AtariPreprocessing", "AtariWrapper", "EpisodicLifeEnv", "FireResetEnv", "LazyFrames"}
ELSEWHERE |= {"MontezumaInfoWrapper", "NoopResetEnv", "StickyActionEnv", "AddRandomStateToInfo"}


@pytest.mark.parametrize("name", sorted(set(wrappers.__all__) - ELSEWHERE))
def test_our_single_env_wrappers(name):
    build = SINGLE.get(name, on(Noise))
    assert_restores(lambda: RecordForSnapshots(build(getattr(wrappers, name))), after=20)


def test_the_peers_single_env_wrappers():
    def make():
        env = theirs.RecordEpisodeStatistics(theirs.TimeLimit(vectors(), 6))
        env = theirs.StickyAction(theirs.RescaleAction(env, -2, 2), 0.4)
        env = theirs.DelayObservation(theirs.MaxAndSkipObservation(env, 2), 2)
        env = theirs.NormalizeReward(theirs.NormalizeObservation(theirs.TimeAwareObservation(env)))
        env = theirs.FrameStackObservation(theirs.TransformReward(env, lambda x: 2 * x), 3)
        return RecordForSnapshots(sb3_monitor.Monitor(env, "log"))

    assert_restores(make)


def batch(make=Noise, cls=fastwrap.DummyVecEnv):
    return lambda: cls([make] * 2)


def with_tensors(cls):
    return cls(pytorch.VecPyTorch(batch()(), "cpu"), 3)


VEC_ENV = {
    "VecExtractDictObs": on(batch(entries), "state"),
    "VecFrameStack": on(batch(entries), 3, keys=["image"]),
    "VecNormalize": on(batch(entries), norm_obs_keys=["state"]),
    "VecRewardModel": on(batch(vectors), lambda before, _, after: (after - before).sum(1)),
    "VecTensorboardMonitor": on(batch(), "board"),
    "VecVideoRecorder": on(batch(), "videos", lambda step: step == 10, 5),
}
# The bases, and the wrappers of games, which are in test_snapshot_simulators.py.
NOT_ALONE = {"VecEnvObservationWrapper", "VecEnvWrapper"}
NOT_ALONE |= {"VecAgentsAsEnvs", "VecGameOutcome", "VecMultiWrapper"}


def wrappers_in(module, base):
    each = inspect.getmembers(module, inspect.isclass)
    return [name for name, cls in each if issubclass(cls, base) and name not in NOT_ALONE]


@pytest.mark.parametrize("name", wrappers_in(fastwrap, fastwrap.VecEnvWrapper))
def test_our_vec_env_wrappers(name):
    assert_restores(partial(VEC_ENV.get(name, on(batch())), getattr(fastwrap, name)))


def test_tensors():
    assert_restores(partial(with_tensors, pytorch.VecPyTorchFrameStack))


VECTOR = {
    "ClipReward": ((-1, 1), Noise),
    "FrameStackObservation": ((3,), entries),
    "NormalizeObservation": ((), vectors),
    "ResizeObservation": (((9, 9),), Noise),
}


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize("name", wrappers_in(vector, gym.vector.VectorWrapper))
def test_our_vector_wrappers(name, mode):
    arguments, make = VECTOR.get(name, ((), Noise))
    inner = batch(make, partial(vector.SyncVectorEnv, autoreset_mode=mode))
    assert_restores(lambda: getattr(vector, name)(inner(), *arguments), after=20)


def test_the_adapters():
    inner = batch(vectors, vector.SyncVectorEnv)
    assert_restores(lambda: vector.to_vec_env(vector.FrameStackObservation(inner(), 2)))
    assert_restores(lambda: vector.from_vec_env(fastwrap.VecNormalize(batch(vectors)())))


@pytest.mark.parametrize("base", [fastwrap.DummyVecEnv, sb3.DummyVecEnv])
def test_sb3s_batch_wrappers(base):
    def make():
        venv = sb3.VecFrameStack(sb3.VecMonitor(batch(entries, base)()), 2)
        return sb3.VecTransposeImage(sb3.VecNormalize(venv, norm_obs_keys=["state"]))

    assert_restores(make)


@pytest.mark.parametrize("base", [vector.SyncVectorEnv, gym.vector.SyncVectorEnv])
def test_gymnasiums_batch_wrappers(base):
    def make():
        env = theirs.vector.RecordEpisodeStatistics(batch(vectors, base)())
        return theirs.vector.NormalizeReward(theirs.vector.ClipAction(env))

    assert_restores(make)
    assert_restores(lambda: theirs.vector.NormalizeObservation(make()), shows=False)
