"""What programs written for SB3's or baselines' VecNormalize pass, override, save and load."""

import pickle
from collections import deque
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common import running_mean_std
from stable_baselines3.common import vec_env as sb3

import fastwrap
from fastwrap import DummyVecEnv, VecNormalize
from fastwrap._checkpoint.statistics import file

from envs import Counter, Random, image_space, vector_space
from support import assert_same, run_script


def played(venv):
    venv.seed(0)
    venv.reset()
    return [venv.step(np.zeros(2, int))[1] for _ in range(8)]


def envs(make=Counter):
    return DummyVecEnv([make] * 2)


@pytest.mark.parametrize(
    ("shape", "batch"), [((1,), [1.0, 3.0]), ((), [[1.0, 2], [3, 5]]), ((2, 3), [[1.0, 2, 3]] * 2)]
)
def test_running_statistics_broadcast(shape, batch):
    ours, theirs = (
        fastwrap.RunningMeanStd(shape=shape),
        running_mean_std.RunningMeanStd(shape=shape),
    )
    for rms in (ours, theirs, ours, theirs):
        rms.update(np.array(batch))
    assert_same([ours.mean, ours.var, ours.count], [theirs.mean, theirs.var, theirs.count], 1e-12)


def test_a_subclass_of_the_statistics_sees_each_update():
    class Halved(fastwrap.RunningMeanStd):
        def update_from_moments(self, mean, var, count):
            super().update_from_moments(mean, var, count / 2)

    venv = VecNormalize(envs())
    venv.ret_rms = Halved(0)
    played(venv)
    assert venv.ret_rms.count == 8


@pytest.mark.parametrize(("norm_reward", "clip"), [(False, None), (False, 0), (True, 0)])
def test_a_reward_limit_of_none_or_zero(norm_reward, clip):
    ours, theirs = (
        cls(envs(), norm_reward=norm_reward, clip_reward=clip)
        for cls in (VecNormalize, sb3.VecNormalize)
    )
    expected = played(theirs)
    assert_same(played(ours), expected)
    for saver in (ours, theirs):
        saver.save("saved.pkl")
        assert_same(played(VecNormalize.load("saved.pkl", envs())), expected)


@pytest.mark.parametrize("name", ["epsilon", "clip_obs", "clip_reward", "gamma"])
def test_a_bad_setting_is_named(name):
    with pytest.raises(ValueError, match=name):
        VecNormalize(envs(), **{name: -1})
    with pytest.raises(TypeError, match=name):
        VecNormalize(envs(), **{name: "1"})


def test_the_reward_hook_is_called():
    def subclass(base):
        class Clipped(base):
            def __init__(self, venv):
                self.gamma = 0.5  # Before the base class has run.
                super().__init__(venv)

            def _update_reward(self, reward):
                super()._update_reward(np.sign(reward))

        return Clipped(envs())

    assert_same(played(subclass(VecNormalize)), played(subclass(sb3.VecNormalize)), 1e-6)
    assert not np.allclose(played(subclass(VecNormalize)), played(VecNormalize(envs())))


def test_no_return_statistics_means_no_scaling():
    raw, venv = played(envs()), VecNormalize(envs(), ret=False)
    assert venv.ret_rms is None
    venv.save("saved.pkl")
    sb3.sync_envs_normalization(VecNormalize(envs()), venv)
    assert_same(played(venv), raw)
    venv = VecNormalize(envs())
    kept, venv.ret_rms = venv.ret_rms, None
    assert_same(played(venv), raw)
    venv.ret_rms = kept
    assert not np.allclose(played(venv), raw)


def test_a_model_that_sb3_trained_on_an_integer_box_loads():
    make = partial(Random, vector_space(2, np.int32))
    theirs = sb3.VecNormalize(sb3.DummyVecEnv([make]))
    PPO("MlpPolicy", theirs).save("model")
    theirs.save("saved.pkl")
    with pytest.raises(ValueError, match="spaces do not match"):
        PPO.load("model", VecNormalize.load("saved.pkl", envs(make)))
    loaded = VecNormalize.load("saved.pkl", envs(make), keep_integer_space=True)
    loaded.save("again.pkl")
    for venv in (
        loaded,
        VecNormalize.load("again.pkl", envs(make)),
        VecNormalize(envs(make), keep_integer_space=True),
    ):
        assert PPO.load("model", venv).observation_space == theirs.observation_space
    images = VecNormalize(envs(partial(Random, image_space())), keep_integer_space=True)
    assert images.observation_space.dtype == np.float32


class Shifted(VecNormalize):
    def __init__(self, venv):
        super().__init__(venv)
        self.shift = np.float32(0.5)
        self.cost_rms = fastwrap.RunningMeanStd(7.0, (2,))
        self.seen = {("a", 1): [np.arange(3), deque([1.5], 2), {None}]}

    def normalize_reward(self, reward):
        return super().normalize_reward(reward) + self.shift


@pytest.mark.parametrize("portable", [False, True])
def test_a_subclass_gets_its_attributes_back(portable, recwarn):
    venv = Shifted(envs())
    played(venv)
    venv.save("saved.pkl", portable=portable)
    loaded = Shifted.load("saved.pkl", envs())
    assert not recwarn
    assert (type(loaded), loaded.cost_rms.count) == (Shifted, 7)
    assert repr((loaded.shift, loaded.seen)) == repr((venv.shift, venv.seen))
    assert_same(played(loaded), played(venv))
    with pytest.raises(ValueError, match=r"Shifted\.load"):
        assert not hasattr(VecNormalize.load("saved.pkl", envs()), "shift")


class TheirSubclass(sb3.VecNormalize):
    pass


def test_attributes_that_cannot_be_loaded_are_named():
    ours, theirs = Shifted(envs()), TheirSubclass(envs())
    for venv in (ours, theirs):
        venv.bonus, venv.function = 3, np.sign
        venv.save("saved.pkl")
        with pytest.warns(UserWarning, match="not loaded: function"):
            assert Shifted.load("saved.pkl", envs()).bonus == 3
    Path("dumped.pkl").write_bytes(pickle.dumps(ours))
    with pytest.warns(UserWarning, match="not loaded: .*function"):
        Shifted.load("dumped.pkl", envs())


def test_attributes_that_stand_for_more_than_the_file_holds_are_refused():
    value = 0
    for _ in range(60):
        value = {"type": "list", "items": [value, value]}
    entry = {"name": "Shifted", "attributes": {"big": value}, "unsaved": []}
    file.write({**VecNormalize(envs()).state_dict(), "subclass": entry}, "saved.pkl")
    with pytest.raises(ValueError, match="damaged"):
        Shifted.load("saved.pkl", envs())


def test_plain_sb3_loads_a_portable_file():
    cases = {}
    for name, space, options in [
        ("box", vector_space(), {"gamma": 0.5, "clip_reward": None, "on_nonfinite": "skip"}),
        ("raw", vector_space(), {"norm_obs": False}),
        ("dict", spaces.Dict(a=vector_space(), b=image_space(2, 3, 1)), {"norm_obs_keys": ["b"]}),
    ]:
        make = partial(Random, space)
        venv = VecNormalize(envs(make), **options)
        played(venv)
        venv.save(name, portable=True)
        assert VecNormalize.load(name, envs(make)).state_dict() == venv.state_dict()
        cases[name] = make, played(venv), venv.observation_space
    Path("cases").write_bytes(pickle.dumps(cases))
    run_script("""
        import pickle, sys
        sys.modules["fastwrap"] = None
        import numpy as np
        from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
        for name, (make, rewards, space) in pickle.load(open("cases", "rb")).items():
            venv = VecNormalize.load(name, DummyVecEnv([make] * 2))
            venv.seed(0)
            venv.reset()
            assert venv.observation_space == space
            assert np.allclose([venv.step([0, 0])[1] for _ in rewards], rewards, atol=1e-5)
            venv.save("again")
    """)


@pytest.mark.parametrize("hook", ["_update_reward", "_obfilt", "normalize_obs", "_normalize_obs"])
def test_a_hook_that_is_patched_onto_one_wrapper_sees_each_step(hook):
    venv = VecNormalize(envs(partial(Counter, 99)))
    with mock.patch.object(venv, hook, wraps=getattr(venv, hook)) as spy:
        venv.reset()
        spy.reset_mock()
        ours = venv.step([0, 0])
    plain = VecNormalize(envs(partial(Counter, 99)))
    plain.reset()
    assert spy.call_count == 1
    assert_same(ours, plain.step([0, 0]))
