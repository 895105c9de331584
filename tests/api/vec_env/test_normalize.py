"""VecNormalize, and its saved statistics."""

import copy
import json
import os
import pickle
import pickletools
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import fastwrap
from fastwrap import DummyVecEnv, VecNormalize

from envs import Counter, Random, Scripted, image_space, vector_space
from support import TESTS, assert_same

pytestmark = pytest.mark.light


def dict_env():
    return Random(spaces.Dict(a=vector_space(2), b=image_space(2, 3, 1), c=spaces.Discrete(3)))


def trained(make=Counter, **options):
    venv = VecNormalize(DummyVecEnv([make] * 2), **options)
    venv.seed(0)
    venv.reset()
    for _ in range(9):
        venv.step([0, 0])
    return venv


def test_baselines_spellings():
    venv = trained(ob=False, cliprew=0.5)
    assert (venv.ob_rms, hasattr(venv, "obs_rms"), venv.clip_reward) == (None, False, 0.5)
    assert venv.ret is venv.returns
    venv.eval()
    assert not venv.training
    with pytest.raises(TypeError, match="norm_obs and ob"):
        trained(norm_obs=True, ob=True)
    with pytest.raises(TypeError, match="positional"):
        VecNormalize(DummyVecEnv([Counter]), False)
    with pytest.warns(UserWarning, match="state_dict"):
        trained(use_tf=True)

    class Doubled(VecNormalize):
        def _obfilt(self, obs):
            return 2 * obs

    venv = Doubled(DummyVecEnv([Counter]))
    venv.reset()
    assert venv.step([0])[0].tolist() == [[0, 2]]


def test_integer_boxes_become_float_and_the_inner_space_is_untouched():
    assert trained(partial(Random, vector_space(2, np.int32))).observation_space.dtype == np.float32
    venv = trained(dict_env, norm_obs_keys=["a", "b"])
    assert venv.observation_space["b"] == spaces.Box(-10, 10, (2, 3, 1))
    assert venv.venv.observation_space == dict_env().observation_space
    with pytest.raises(ValueError, match=r"observations\['c'\].*norm_obs_keys"):
        trained(dict_env)


@pytest.mark.parametrize("field", ["observation", "reward"])
def test_a_bad_value_is_refused_or_skipped(field):
    bad = {
        "observation": ([[1.0], [np.nan], [3], [0]], None),
        "reward": ([[1.0]] * 4, [np.inf, 1, 1]),
    }
    fns = [partial(Scripted, [[1.0], [2], [3], [0]], [1, 1, 1]), partial(Scripted, *bad[field])]
    venv = VecNormalize(DummyVecEnv(fns))
    venv.reset()
    before = venv.state_dict()
    with pytest.raises(ValueError, match=f"{field} of env 1"):
        venv.step([0, 0])
    assert venv.state_dict() == before

    venv = VecNormalize(DummyVecEnv(fns), on_nonfinite="skip")
    venv.reset()
    venv.step([0, 0])
    assert np.isfinite(venv.step([0, 0])[1]).all()
    counts = round(venv.obs_rms.count), round(venv.ret_rms.count)
    assert counts == ((5, 4) if field == "observation" else (6, 3))


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (Counter, {"gamma": 0.5}),
        (Counter, {"norm_obs": False}),
        (dict_env, {"norm_obs_keys": ["b", "a"]}),
    ],
)
def test_every_way_of_saving_round_trips(make, options):
    venv = trained(make, **options)
    state = venv.state_dict()
    venv.save("saved.pkl")
    Path("dumped.pkl").write_bytes(pickle.dumps(venv))
    copies = [pickle.loads(Path("saved.pkl").read_bytes()), copy.deepcopy(venv)]
    for each in copies:
        each.set_venv(DummyVecEnv([make]))
    copies += [VecNormalize.load(name, DummyVecEnv([make])) for name in ("saved.pkl", "dumped.pkl")]
    copies.append(VecNormalize(DummyVecEnv([make]), norm_obs=False))
    copies[-1].load_state_dict(json.loads(json.dumps(state)))
    for each in copies:
        assert each.state_dict() == state
        assert each.observation_space == venv.observation_space
        assert_same(each.normalize_obs(venv.old_obs), venv.normalize_obs(venv.old_obs))
        each.reset()
        assert each.step([0])[1].shape == (1,)


def test_the_file_names_one_public_class():
    trained().save("saved.pkl")
    operations = pickletools.genops(Path("saved.pkl").read_bytes())
    assert [arg for op, arg, _ in operations if "GLOBAL" in op.name] == ["fastwrap VecNormalize"]


def test_format_1_still_opens():
    venv = VecNormalize.load(TESTS / "fixtures/statistics-1.pkl", DummyVecEnv([Counter]))
    assert (venv.obs_rms.mean.tolist(), venv.obs_rms.var.tolist()) == ([1.5, -2], [4, 0.25])
    assert (venv.obs_rms.count, venv.ret_rms.var, venv.gamma, venv.clip_obs) == (100, 9, 0.9, 5)


def test_a_failed_save_leaves_the_old_file(monkeypatch):
    trained().save("saved.pkl")
    before = Path("saved.pkl").read_bytes()

    def no_room(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", no_room)
    with pytest.raises(OSError, match=r"saved\.pkl"):
        trained(gamma=0.1).save("saved.pkl")
    assert (os.listdir(), Path("saved.pkl").read_bytes()) == (["saved.pkl"], before)


def saved_with(**changes):
    fastwrap._checkpoint.statistics.file.write({**trained().state_dict(), **changes}, "changed.pkl")
    return Path("changed.pkl").read_bytes()


def moments(**changes):
    return {"shape": [2], "mean": [0.0, 0.0], "var": [1.0, 1.0], "count": 1.0, **changes}


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (lambda: b"", "cut short"),
        (lambda: saved_with()[:-9], "cut short"),
        (lambda: b"PK\x03\x04 a zip", "not a pickle"),
        (lambda: pickle.dumps({"a": 1}), "not of a VecNormalize"),
        (lambda: pickle.dumps(MakesAFolder()), "not of a VecNormalize"),
        (lambda: saved_with(format=3), "format 3.*upgrade"),
        (lambda: saved_with(gamma="x"), "gamma"),
        (lambda: saved_with(obs_rms=moments(shape=[1, 2])), r"\(1, 2\).*\(2,\)"),
        (lambda: saved_with(obs_rms=moments(shape=[10**12])), "damaged"),
        (lambda: saved_with(obs_rms=moments(var=[1.0, -1.0])), "negative"),
        (lambda: saved_with(obs_rms=None, obs_rms_by_key={"a": moments()}), "keys"),
        (lambda: b"\x80\x04\x8e" + (2**62).to_bytes(8, "little"), "cut short"),
        (lambda: b"\x80\x02Nr\xff\xff\xff\x7f.", "not of a VecNormalize"),
    ],
)
def test_a_bad_file_is_refused_and_never_run(content, says):
    Path("bad.pkl").write_bytes(content())
    with pytest.raises(ValueError, match=rf"bad\.pkl.*{says}"):
        VecNormalize.load("bad.pkl", DummyVecEnv([Counter]))
    assert not os.path.exists("ran")


def test_a_state_that_does_not_fit_changes_nothing():
    venv = trained()
    before = venv.state_dict()
    with pytest.raises(ValueError, match="shape"):
        venv.load_state_dict(trained(partial(Random, vector_space()), gamma=0.1).state_dict())
    assert venv.state_dict() == before


def test_a_state_by_key_is_loaded_into_the_statistics_that_are_shared():
    source, target = (trained(dict_env, norm_obs_keys=["a"]) for _ in "ab")
    source.step([0, 0])
    shared = target.obs_rms["a"]
    target.load_state_dict(source.state_dict())
    assert target.obs_rms["a"] is shared
    assert target.state_dict() == source.state_dict()


def test_assigning_ob_rms_switches_the_scaling():
    source, target = trained(), trained(ob=False, training=False)
    target.ob_rms = source.ob_rms
    assert_same(target.reset(), source.normalize_obs(np.zeros((2, 2), np.float32)))
    target.ob_rms = None
    assert target.step([0, 0])[0].tolist() == [[0, 1]] * 2
