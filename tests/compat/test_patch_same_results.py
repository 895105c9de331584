"""Under the patch, the peers' own calls build our classes and give the peers' results, exactly."""

import os
import pickle
from functools import partial

import ale_py
import gymnasium as gym
import numpy as np
import pytest
import supersuit
import torch
from gymnasium import spaces, wrappers
from mpe2 import simple_spread_v4
from stable_baselines3 import PPO
from stable_baselines3.common import atari_wrappers as atari
from stable_baselines3.common import vec_env
from stable_baselines3.common.env_util import is_wrapped, make_atari_env, make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

import fastwrap

from envs import Random
from support import assert_same, run_script

gym.register_envs(ale_py)


def is_ours(instance):
    return type(instance).__module__.startswith("fastwrap.")


def both(build):
    theirs = build()
    with fastwrap.patch():
        ours = build()
    assert (is_ours(ours), is_ours(theirs)) == (True, False)
    assert isinstance(ours, type(theirs))
    assert ours.observation_space == theirs.observation_space
    return ours, theirs


def compare_vec_envs(ours, theirs, steps):
    ends = 0
    theirs.action_space.seed(0)
    for seed in (0, 1):  # The second comes in the middle of a game.
        ours.seed(seed), theirs.seed(seed)
        assert_same(ours.reset(), theirs.reset())
        for _ in range(steps):
            actions = np.array([theirs.action_space.sample() for _ in range(theirs.num_envs)])
            expected = theirs.step(actions)
            assert_same(ours.step(actions), expected, ignore=["t"])
            ends += expected[2].sum()
    assert ends > 1


def game(frames):
    return gym.make("BreakoutNoFrameskip-v4", max_num_frames_per_episode=frames)


def cleanrl(env):
    env = atari.NoopResetEnv(wrappers.RecordEpisodeStatistics(env), noop_max=30)
    env = atari.EpisodicLifeEnv(atari.MaxAndSkipEnv(env, skip=4))
    env = atari.ClipRewardEnv(atari.FireResetEnv(env))
    env = wrappers.GrayscaleObservation(wrappers.ResizeObservation(env, (84, 84)))
    return wrappers.FrameStackObservation(env, 4)


CHAINS = {
    "AtariWrapper": lambda env: atari.AtariWrapper(Monitor(env), action_repeat_probability=0.25),
    "AtariWrapper, skip 2": partial(atari.AtariWrapper, frame_skip=2, screen_size=64),
    "by hand": lambda env: atari.WarpFrame(atari.MaxAndSkipEnv(atari.NoopResetEnv(env), 3)),
    "CleanRL": cleanrl,
    "MaxAndSkipObservation": lambda env: wrappers.MaxAndSkipObservation(atari.NoopResetEnv(env)),
    "AtariPreprocessing": wrappers.AtariPreprocessing,
    "AtariPreprocessing, lives": lambda env: wrappers.AtariPreprocessing(
        env, 30, 2, (60, 70), True, True, True, True
    ),
    "AtariPreprocessing, colour": partial(wrappers.AtariPreprocessing, grayscale_obs=False),
}


@pytest.mark.parametrize(
    ("chain", "fusable"),
    [*((chain, True) for chain in CHAINS), ("AtariWrapper", False), ("AtariPreprocessing", False)],
)
@pytest.mark.sweep
def test_games_that_end_anywhere_in_a_skip(chain, fusable):
    """Random no-ops move the end of a short game through every place in the skip."""
    frames = 200 if "lives" in chain else 50
    ours, theirs = both(lambda: CHAINS[chain](game(frames) if fusable else gym.Wrapper(game(60))))
    assert ("fused" in str(ours).lower()) == fusable
    assert_same(ours.reset(seed=0), theirs.reset(seed=0))
    for step in range(150 if fusable else 50):
        expected = theirs.step(step % 4)
        assert_same(ours.step(step % 4), expected, ignore=["t"])
        if expected[2] or expected[3]:
            assert_same(ours.reset(), theirs.reset())


@pytest.mark.parametrize("env_id", ["BreakoutNoFrameskip-v4", "ALE/Breakout-v5"])
def test_sb3s_atari_pipeline(env_id):
    def build():
        venv = make_atari_env(env_id, env_kwargs={"max_num_frames_per_episode": 401})
        return vec_env.VecTransposeImage(vec_env.VecFrameStack(venv, 4))

    ours, theirs = both(build)
    for name in ("AtariWrapper", "MaxAndSkipEnv", "WarpFrame", "NoopResetEnv", "FireResetEnv"):
        assert is_wrapped(ours.envs[0], getattr(atari, name))
    compare_vec_envs(ours, theirs, 70)


SPACES = [
    spaces.Box(-5, 5, (3,), np.float32),
    spaces.Box(-5, 5, (3,), np.float64),
    spaces.Box(0, 9, (3,), np.int64),
    spaces.Dict(a=spaces.Box(0, 255, (6, 6, 1), np.uint8), b=spaces.Box(-1, 1, (2,))),
]


@pytest.mark.parametrize("space", SPACES, ids=["float32", "float64", "int64", "Dict"])
def test_normalising_saving_and_loading(space):
    def base():
        return vec_env.VecMonitor(DummyVecEnv([partial(Random, pickle.loads(dumped))] * 3))

    dumped = pickle.dumps(space)
    ours, theirs = both(lambda: VecNormalize(base(), True, True, True, 1.5, 2.0, 0.9, 1e-3))
    compare_vec_envs(ours, theirs, 40)
    ours.note = ["added"]
    ours.save("ours.pkl")
    theirs.save("theirs.pkl")
    with fastwrap.patch():
        resumed = VecNormalize.load("theirs.pkl", base())
    assert is_ours(resumed)
    plain = VecNormalize.load("ours.pkl", base())
    assert (type(plain), plain.note) == (VecNormalize, ["added"])
    assert_same(plain.get_original_obs(), resumed.get_original_obs())
    compare_vec_envs(resumed, plain, 40)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_observations_that_workers_round_are_warned_of(dtype, recwarn):
    def make():
        env = Random(spaces.Box(-1, 1, (3,), dtype))
        env.observation_space = spaces.Box(-1, 1, (3,), np.float32)
        return env

    with fastwrap.patch(), SubprocVecEnv([make], "fork") as venv:
        venv.seed(0)
        venv.reset()
        for _ in range(50):
            venv.step([0])
    assert sum("more precise" in str(each.message) for each in recwarn) == (dtype is np.float64)


def test_the_listed_difference_for_an_env_that_reuses_its_array():
    def reusing():
        array = np.zeros(4, np.float32)
        fill = lambda observation: np.copyto(array, observation) or array  # noqa: E731
        return wrappers.TransformObservation(gym.make("CartPole-v1", 1), fill, None)

    def is_overwritten(venv):
        venv.reset()
        observations, _, _, [info] = venv.step([0])
        return np.array_equal(info["terminal_observation"], observations[0])

    def is_repeated(env):
        env.reset()
        return np.array_equal(*env.step(0)[0])

    assert list(map(is_overwritten, both(lambda: DummyVecEnv([reusing])))) == [False, True]
    stacks = both(lambda: wrappers.FrameStackObservation(reusing(), 2))
    assert list(map(is_repeated, stacks)) == [False, True]


def test_the_listed_difference_for_supersuits_dones():
    def build():
        game = supersuit.pettingzoo_env_to_vec_env_v1(simple_spread_v4.parallel_env())
        return VecNormalize(supersuit.concat_vec_envs_v1(game, 1, base_class="stable_baselines3"))

    def cleared_returns(venv):
        venv.reset()
        venv.step(np.zeros(3, int))
        return list(venv.returns == 0)

    assert list(map(cleared_returns, both(build))) == [[False] * 3, [True, False, False]]


def test_vec_monitor_sums_as_sb3_does():
    build = lambda: vec_env.VecMonitor(DummyVecEnv([lambda: gym.make("Pendulum-v1")]))  # noqa: E731
    compare_vec_envs(*both(build), 200)


@pytest.mark.parametrize("cls", [gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv])
def test_a_dict_actions_keys_come_in_gymnasiums_order(cls):
    pedals = spaces.Dict(gas=spaces.Discrete(9), brake=spaces.Discrete(9))
    controls = spaces.Dict(steer=spaces.Discrete(9), feet=spaces.Tuple([pedals]))
    fns = [partial(Random, spaces.Discrete(2), controls)]

    def keys(envs):
        envs.reset()
        envs.step(envs.action_space.sample())
        (action,) = envs.get_attr("last_action")
        envs.close()
        return [*action, *action["feet"][0]]

    ours, theirs = both(lambda: cls(fns))
    assert keys(ours) == keys(theirs) == ["feet", "steer", "brake", "gas"]
    assert keys(getattr(fastwrap.vector, cls.__name__)(fns)) == ["steer", "feet", "gas", "brake"]


def test_training_on_a_single_env_and_on_normalised_ones():
    def train(env):
        model = PPO("MlpPolicy", env(), n_steps=64, n_epochs=2, seed=0).learn(256)
        return is_ours(model.env), torch.nn.utils.parameters_to_vector(model.policy.parameters())

    for env in (lambda: "CartPole-v1", lambda: VecNormalize(make_vec_env("Pendulum-v1", 2))):
        _, expected = train(env)
        with fastwrap.patch():
            ours, weights = train(env)
        assert ours
        assert torch.equal(weights, expected)


def test_a_method_put_on_a_base_class_still_runs(monkeypatch):
    monkeypatch.setattr(vec_env.VecEnv, "step", lambda self, actions: "mine")
    with fastwrap.patch():
        assert make_vec_env("CartPole-v1").step([0]) == "mine"


def test_a_subclass_keeps_sb3s_code_and_its_workers_are_patched():
    def make():
        env = Monitor(gym.make("CartPole-v1"))
        env.report = is_ours(env), os.getpid()
        return env

    with fastwrap.patch():

        class Mine(SubprocVecEnv):
            pass

        venv = Mine([make])
    assert isinstance(venv, SubprocVecEnv)
    venv.remotes[0].send(("get_attr", "report"))
    assert venv.remotes[0].recv() == (True, venv.processes[0].pid)
    venv.close()


@pytest.mark.sweep
def test_files_load_without_fastwrap_and_sb3_may_be_imported_later():
    with fastwrap.patch():
        venv = VecNormalize(make_vec_env("CartPole-v1"))
        venv.reset()
        venv.save("saved.pkl")
        with open("pickled.pkl", "wb") as file:
            pickle.dump(venv, file)
        PPO("MlpPolicy", venv).save("model")
        with open("env.pkl", "wb") as file:
            pickle.dump(atari.ClipRewardEnv(gym.make("CartPole-v1")), file)
    output = run_script(
        """
        import pickle, sys
        import fastwrap
        fastwrap.patch()
        assert not sys.modules.keys() & {"torch", "stable_baselines3"}
        pickle.load(open("env.pkl", "rb"))  # As a worker may. This is what imports SB3.
        from stable_baselines3 import PPO
        from stable_baselines3.common.env_util import make_vec_env
        from stable_baselines3.common.vec_env import VecNormalize
        assert isinstance(make_vec_env("CartPole-v1"), fastwrap.DummyVecEnv)
        fastwrap.unpatch()

        for name in [name for name in sys.modules if name.startswith("fastwrap")]:
            sys.modules[name] = None  # Importing it now fails.
        for path in ("saved.pkl", "pickled.pkl"):
            venv = VecNormalize.load(path, make_vec_env("CartPole-v1"))
            print(venv.obs_rms.mean.tolist())
            PPO.load("model", venv).predict(venv.reset())
            venv.step([0])
        """
    )
    assert output.splitlines() == [str(venv.obs_rms.mean.tolist())] * 2
