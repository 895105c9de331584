"""What a run needs of ``make`` and ``make_vector``: logs, statistics, shaping and curricula."""

import json
import os
import pydoc
import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import fastwrap
from fastwrap import vector
from fastwrap._utils.layers import layers

from envs import Counter
from support import normalizing, run_python, write_script

pytestmark = pytest.mark.light

make_vec, make_vector = map(normalizing, (fastwrap.make, fastwrap.vector.make))
both = pytest.mark.parametrize("make", [make_vec, make_vector], ids=["vec_env", "vector"])
SHAPES = [{}, {"frame_stack": 2}, {"norm_reward": False}, {"pipeline": "raw"}]


def play(env, steps=8):
    """The observations and the rewards of each step. The env is closed afterwards."""
    with env:
        env.reset()
        count = getattr(env, "batch_size", None) or env.num_envs
        results = [env.step(np.zeros(count, int))[:2] for _ in range(steps)]
    return [np.array(each) for each in zip(*results, strict=True)]


def rows(folder):
    logs = (Path(log).read_text() for log in fastwrap.get_monitor_files(folder))
    return [line.split(",") for log in logs for line in log.splitlines()[2:]]


def trained(make, **options):
    env = make(Counter, 2, n_workers=0, **options)
    play(env)
    return json.loads(json.dumps(env.state_dict()))


@pytest.mark.parametrize("make", [fastwrap.make, vector.make], ids=["vec_env", "vector"])
def test_logs_are_resumed_with_any_number_of_envs_or_else_set_aside(make):
    play(make(Counter, 3, log_dir="logs", resume=True), 3)
    first = rows("logs")
    play(make(Counter, 2, log_dir="logs", resume=True, n_workers=1, env_kwargs={"length": 2}), 2)
    assert sorted(row[0] for row in rows("logs")) == ["3.0"] * 2 + ["6.0"] * 3
    assert all(row in rows("logs") for row in first)
    with pytest.raises(TypeError, match="no option"):
        make(Counter, log_dir="logs", typo=1)
    assert len(rows("logs")) == 5
    with pytest.warns(UserWarning, match="resume=True") as caught:
        play(make(Counter, 1, log_dir="logs"), 3)
    assert caught[0].filename == __file__
    assert (len(rows("logs")), len(rows("logs/earlier-logs-1"))) == (1, 5)


KILLED = """
import os, signal, fastwrap
from envs import Counter
env = fastwrap.{make}(Counter, 3, log_dir="logs", n_workers=1, pipeline="raw")
env.reset()
print(sum(env.step([0] * 3)[2].sum() for _ in range(15)), flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="there is no SIGKILL")
@pytest.mark.parametrize("name", ["make", "vector.make"])
def test_sigkill_loses_not_even_the_episodes_of_the_last_step(name):
    finished = int(run_python(write_script(KILLED.format(make=name))).stdout)
    play(make_vec(Counter, 2, log_dir="logs", resume=True), 3)
    assert len(rows("logs")) == finished + 2 > 10


@both
@pytest.mark.parametrize("options", SHAPES, ids=str)
def test_statistics_make_a_frozen_twin(make, options):
    env = make(Counter, 2, n_workers=0, **options)
    env.reset()
    env.step([0, 0])
    state = json.loads(json.dumps(env.state_dict()))
    Path("state.json").write_text(json.dumps(state))
    env.training = False
    expected, after = play(env), env.state_dict()
    assert not env.training
    for statistics in (state, "state.json"):
        twin = make(Counter, 2, n_workers=0, statistics=statistics, training=False, **options)
        np.testing.assert_equal(play(twin), expected)
        assert twin.state_dict() == after
    resumed = make(Counter, 2, n_workers=0, **options)
    resumed.load_state_dict(state)
    assert resumed.training
    assert resumed.state_dict() == env.state_dict() | {k: state[k] for k in {"training"} & {*state}}


@pytest.mark.parametrize("options", SHAPES[:3], ids=str)
def test_gymnasiums_switch_freezes_all_that_make_returns(options):
    env = make_vector(Counter, 2, **options)
    env.reset()
    before, env.update_running_mean = env.state_dict(), False
    play(env)
    assert env.state_dict() == before
    assert "obs_rms" in before


def test_a_chain_built_by_hand_keeps_gymnasiums_switches_and_saves_every_layer():
    inner = gym.wrappers.vector.NormalizeObservation(vector.SyncVectorEnv([Counter]))
    env = vector.NormalizeReward(vector.NormalizeObservation(inner))
    env.update_running_mean = False
    assert env.env.update_running_mean
    state = env.state_dict()
    assert [key for key in state if "rms" in key] == ["obs_rms", "obs_rms_2", "ret_rms"]
    env.reset()
    env.load_state_dict(state)
    assert env.state_dict() == state


def test_a_state_with_only_the_outer_statistics_loads_where_it_is_enough():
    state, env = trained(make_vector), make_vector(Counter, 2)
    before = env.state_dict()
    with pytest.raises(ValueError, match="statistics"):
        env.load_state_dict({**state, "obs_rms": state["ret_rms"]})
    assert env.state_dict() == before
    outer = {"format": 1, "return_rms": state["ret_rms"]}
    with pytest.raises(ValueError, match="no obs_rms"):
        env.load_state_dict(outer)
    assert env.state_dict() == before
    assert make_vector(Counter, statistics=outer).state_dict()["ret_rms"] == state["ret_rms"]


@both
def test_a_saved_file_brings_its_settings_unless_options_are_given(make):
    venv = make_vec(Counter, 2, clip_obs=0.5, clip_reward=0.25)
    play(venv)
    venv.save("saved.pkl")
    observations, rewards = play(make(Counter, statistics="saved.pkl", training=False), 2)
    assert np.allclose(observations[:, 0], venv.normalize_obs(np.array([[0, 1], [0, 2]])))
    assert (observations.max(), rewards.max()) == (0.5, 0.25)
    options = {"norm_reward": False, "clip_obs": 0.75}
    observations, rewards = play(make(Counter, statistics="saved.pkl", **options), 2)
    assert (observations.max(), rewards.max()) == (0.75, 2)


def test_a_wrapper_written_for_sb3_keeps_its_own_switch_and_state():
    class Mine(fastwrap.VecEnvObservationWrapper):
        def process(self, obs):
            return obs

        def state_dict(self):
            return {"mine": 1}

    inner = make_vec(Counter)
    mine = Mine(inner)
    mine.training = False
    assert (mine.training, inner.training) == (False, True)
    assert fastwrap.VecFrameStack(mine, 2).state_dict() == {"mine": 1}


def test_a_batch_whose_envs_cannot_be_asked_is_still_monitored():
    class Stubbed(fastwrap.DummyVecEnv):
        def has_attr(self, attr_name):
            raise NotImplementedError

    venv = fastwrap.VecMonitor(Stubbed([Counter]))
    play(venv, 3)
    assert venv.episode_count == 1


def test_normalising_twice_is_refused():
    make_vec(Counter).save("saved.pkl")
    with pytest.raises(ValueError, match=r"twice.*statistics="):
        fastwrap.VecNormalize.load("saved.pkl", make_vec(Counter))
    with pytest.raises(ValueError, match="twice"):
        fastwrap.VecNormalize(make_vec(Counter))


@both
@pytest.mark.parametrize("outer_wrapper", [None, gym.Wrapper])
def test_rewards_are_clipped_without_normalising_and_logged_raw(make, outer_wrapper):
    options = {"log_dir": "logs", "info_keywords": ["step"], "outer_wrapper": outer_wrapper}
    _, rewards = play(make(Counter, norm_reward=False, clip_reward=1.5, **options), 3)
    assert rewards.ravel().tolist() == [1, 1.5, 1.5]
    assert [(row[0], row[3]) for row in rows("logs")] == [("6.0", "3")]


@pytest.mark.parametrize(
    "make",
    [
        make_vec,
        make_vector,
        partial(make_vector, autoreset_mode="SameStep"),
        partial(make_vector, autoreset_mode="SameStep", batch_size=1),
    ],
)
def test_the_outer_wrapper_shapes_clipped_rewards_and_not_the_score(make):
    shape = partial(gym.wrappers.TransformReward, func=lambda reward: reward + 10)
    with make(Counter, norm_reward=False, clip_reward=1, outer_wrapper=shape) as env:
        env.reset()
        *_, last = steps = [env.step([0]) for _ in range(3)]
    assert [step[1][0] for step in steps] == [11] * 3
    assert (last[3][0] if len(last) == 4 else last[4])["episode"]["r"] == 6
    if not getattr(env, "batch_size", None):
        assert (
            fastwrap.evaluate(
                lambda _: [0], make(Counter, norm_obs=False, outer_wrapper=shape), 2
            ).mean
            == 6
        )


@both
def test_lists_give_each_env_its_own(make):
    factories = [partial(Counter, length=2), Counter]
    env = make(factories, env_kwargs=[{"tag": 4}, {"tag": 5}], pipeline="raw", n_workers=1)
    assert play(env, 1)[0].tolist() == [[[4, 1], [5, 1]]]
    env = make(Counter, env_kwargs=[{"tag": 4}, {"tag": 5}], pipeline="raw", spares=1)
    assert set(play(env)[0][:, :, 0].ravel()) == {4, 5}


@both
@pytest.mark.parametrize("options", SHAPES, ids=str)
def test_default_options_reach_automatic_resets(make, options):
    with make(Counter, 1, **options) as env:
        env.reset()
        env.set_default_options({"level": 2})
        for _ in range(4):
            env.step([0])
        *_, base = layers(env)
        assert base.get_attr("last_reset")[0] == (None, {"level": 2})


@both
@pytest.mark.parametrize(
    ("arguments", "error", "says"),
    [
        ({"resume": True}, ValueError, "log_dir"),
        ({"training": "False"}, ValueError, "training"),
        ({"info_keywords": "step"}, TypeError, "sequence"),
        ({"info_keywords": ["step"], "monitor": False}, ValueError, "monitor"),
        ({"outer_wrapper": 3}, TypeError, "outer_wrapper"),
        ({"env_kwargs": [{}] * 2, "num_envs": 3}, ValueError, "env_kwargs lists 2"),
        ({"env_kwargs": [{}] * 2, "num_envs": 2, "spares": 1}, ValueError, "3, with the 1 spare"),
        ({"env_kwargs": [3]}, TypeError, "list of dicts"),
        ({"env_id": []}, ValueError, "env_id lists 0"),
        ({"clip_reward": -1}, ValueError, "clip_reward"),
        ({"statistics": 3}, TypeError, "statistics"),
        ({"statistics": {}}, ValueError, "state_dict"),
        ({"statistics": "absent.pkl"}, FileNotFoundError, "absent.pkl"),
        ({"statistics": __file__}, ValueError, "cannot load"),
    ],
)
def test_bad_arguments_of_a_run(make, arguments, error, says):
    with pytest.raises(error, match=says):
        make(**{"env_id": Counter, **arguments})
    assert os.listdir() == []


@both
def test_statistics_that_would_go_unused_are_refused(make):
    state = trained(make)
    with pytest.raises(ValueError, match="no normaliser"):
        make(Counter, pipeline="raw", statistics=state)
    with pytest.raises(ValueError, match="no normaliser"):
        make(Counter, pipeline="raw").load_state_dict(state)
    with pytest.raises(ValueError, match="shape"):
        make("CartPole-v1", statistics=state)


def test_help_lists_the_recipes_and_an_unknown_id_gets_a_hint():
    assert '"atari": monitor=True, frame_stack=4' in pydoc.render_doc(fastwrap.make)
    assert "cleanrl_atari" in vector.make.__doc__
    assert "cleanrl_atari" not in fastwrap.make.__doc__
    with pytest.raises(ValueError, match="module:id"):
        make_vec("MiniGrid-Nowhere-v0")


def test_what_save_wrote_loads_under_any_name():
    with make_vec("Pendulum-v1") as venv:
        venv.reset()
        venv.save("saved.json")
        assert make_vec("Pendulum-v1", statistics="saved.json").state_dict() == venv.state_dict()
