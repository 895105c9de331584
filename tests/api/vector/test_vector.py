"""fastwrap.vector beside Gymnasium's own classes."""

import inspect
import multiprocessing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

import fastwrap
from fastwrap import vector

from envs import Counter, Faulty, Gated, Random, image_space, vector_space
from support import assert_same, side_by_side

pytestmark = pytest.mark.light

CLASSES = [vector.SyncVectorEnv, partial(vector.AsyncVectorEnv, n_workers=2)]


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("cls", CLASSES)
def test_results_and_infos_equal_gymnasiums(cls, mode):
    def make():
        return Random(spaces.Dict(a=vector_space(), b=spaces.Discrete(3), c=spaces.Text(4)))

    with cls([make] * 3, autoreset_mode=mode) as ours:
        side_by_side(ours, gym.vector.SyncVectorEnv([make] * 3, autoreset_mode=mode))


@pytest.mark.parametrize("name", ["SyncVectorEnv", "AsyncVectorEnv"])
def test_classes_extend_gymnasiums(name):
    ours, theirs = getattr(vector, name), getattr(gym.vector, name)
    assert issubclass(ours, theirs)
    expected = list(inspect.signature(theirs.__init__).parameters)
    assert list(inspect.signature(ours.__init__).parameters)[: len(expected)] == expected


@pytest.mark.parametrize("cls", CLASSES)
def test_calls_seeds_and_masks(cls):
    fns = [
        lambda tag=tag: gym.Wrapper(Counter(tag=tag, render_mode="rgb_array")) for tag in range(3)
    ]
    with cls(fns) as env:
        env.reset(seed=[5, None, 7], options={"level": 2})
        assert env.get_attr("last_reset") == tuple((s, {"level": 2}) for s in (5, None, 7))
        assert env.call("add", 1, b=10) == (11, 12, 13)
        env.set_attr("length", [9, 8, 7])
        assert [inner.length for inner in env.get_attr("unwrapped")] == [9, 8, 7]
        env.step(np.zeros(3, int))
        options = {"reset_mask": np.array([False, True, False])}
        observations, infos = env.reset(options=options)
        assert (observations[:, 1].tolist(), list(options)) == ([1, 0, 1], ["reset_mask"])
        assert infos["_step"].tolist() == [False, True, False]
        assert [frame[0, 0, 0] for frame in env.render()] == [20, 1, 22]
        for bad, error in [([True] * 3, TypeError), (np.zeros(3, bool), ValueError)]:
            with pytest.raises(error, match="reset_mask"):
                env.reset(options={"reset_mask": bad})
        with pytest.raises(AttributeError, match="absent"):
            env.get_attr("absent")
        assert env.step(np.zeros(3, int))[1].tolist() == [2, 1, 2]


def test_async_calls_raise_gymnasiums_errors():
    with vector.AsyncVectorEnv([partial(Faulty, "slow")] * 2) as env:
        env.reset_async()
        with pytest.raises(gym.error.NoAsyncCallError):
            env.step_wait()
        env.reset_wait(timeout=60)
        env.step_async([3, 0])
        with pytest.raises(gym.error.AlreadyPendingCallError):
            env.call_async("pid")
        with pytest.raises(multiprocessing.TimeoutError):
            env.step_wait(timeout=0.01)
        assert env.step_wait()[1].tolist() == [1, 1]
    with pytest.raises(gym.error.ClosedEnvironmentError):
        env.step([0, 0])


def test_without_autoreset_an_ended_env_cannot_step():
    env = vector.SyncVectorEnv(
        [partial(Counter, 5), partial(Counter, 1)], autoreset_mode="Disabled"
    )
    env.reset()
    env.step([0, 0])
    with pytest.raises(gym.error.ResetNeeded, match=r"\[1\]"):
        env.step([0, 0])
    assert env.get_attr("t") == (1, 1)


def test_copy_false_reuses_a_buffer():
    env = vector.SyncVectorEnv([Counter], copy=False)
    assert env.reset()[0] is env.step([0])[0]


def test_differing_spaces():
    fns = [partial(Random, spaces.Box(0, high, (2,))) for high in (1, 2)]
    with pytest.raises(RuntimeError, match="different"):
        vector.SyncVectorEnv(fns)
    env = vector.SyncVectorEnv(fns, observation_mode="different")
    assert env.observation_space.high.tolist() == [[1, 1], [2, 2]]


def test_a_partial_reset_leaves_the_other_env_alone():
    env = vector.RecordEpisodeStatistics(gym.vector.SyncVectorEnv([partial(Counter, 9)] * 2))
    env = vector.FrameStackObservation(vector.NormalizeReward(env, gamma=1), 3)
    env.reset()
    env.step([0, 0])
    env.step([0, 0])
    stacks, _ = env.reset(options={"reset_mask": np.array([True, False])})
    assert stacks[..., 1].tolist() == [[0, 0, 0], [0, 1, 2]]
    assert env.env.accumulated_reward.tolist() == env.env.env.episode_returns.tolist() == [0, 3]


@pytest.mark.parametrize("cls", [vector.NormalizeObservation, vector.NormalizeReward])
def test_normalisers_clip_freeze_and_save(cls):
    env, other = (cls(vector.SyncVectorEnv([partial(Counter, 9)] * 2), clip=0.5) for _ in "ab")
    env.reset()
    steps = [env.step([0, 0]) for _ in range(5)]
    assert steps[-1][0 if cls is vector.NormalizeObservation else 1].max() == 0.5
    state, env.update_running_mean = env.state_dict(), False
    env.step([0, 0])
    assert state != other.state_dict()
    other.load_state_dict(state)
    assert env.state_dict() == other.state_dict() == state
    with pytest.raises(ValueError, match="format"):
        other.load_state_dict({})


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_monitor_logs_the_last_steps_info(mode):
    with vector.Monitor(
        vector.SyncVectorEnv([Counter], autoreset_mode=mode), "run", ["step"]
    ) as env:
        env.reset()
        infos = [env.step([0])[4] for _ in range(7)]
    assert infos[2]["episode"]["r"].tolist() == [6]
    with open("run.monitor.csv") as log:
        rows = [line.strip().split(",") for line in log][2:]
    assert [(r, length, step) for r, length, _, step in rows] == [("6.0", "3", "3")] * 2


def test_gymnasiums_stateful_wrappers_get_no_partial_resets():
    inner = gym.wrappers.vector.RecordEpisodeStatistics(vector.SyncVectorEnv([partial(Counter, 2)]))
    with pytest.raises(ValueError, match="cannot be reset in part"):
        vector.to_vec_env(inner)
    assert fastwrap.evaluate(lambda _: [0], inner, 2).returns.tolist() == [3, 3]


def test_to_vec_env_calls_gymnasiums_workers_only_all_together():
    fns = [partial(Counter, tag=tag, render_mode="rgb_array") for tag in (1, 2)]
    with vector.to_vec_env(gym.vector.AsyncVectorEnv(fns)) as venv:
        venv.reset()
        assert (venv.env_method("add", 1), venv.get_attr("tag", [1, 0])) == ([2, 3], [2, 1])
        assert [image.max() for image in venv.get_images()] == [1, 2]
        with pytest.raises(NotImplementedError, match=r"in envs \[1\]"):
            venv.set_attr("tag", 7, indices=1)
        assert venv.get_attr("tag") == [1, 2]


@pytest.mark.parametrize(
    ("space", "rows", "batch"),
    [
        (spaces.Dict(a=spaces.Discrete(9)), [{"a": 3}, {"a": 4}], {"a": np.array([3, 4])}),
        (spaces.Tuple([spaces.Discrete(9)] * 2), [(1, 2), (3, 4)], np.array([[1, 3], [2, 4]])),
    ],
)
def test_nested_actions_reach_their_own_envs_through_either_adapter(space, rows, batch):
    fns = [partial(Random, vector_space(), space)] * 2
    ours, theirs = fastwrap.DummyVecEnv(fns), gym.vector.SyncVectorEnv(fns)
    with vector.from_vec_env(ours) as as_vector, vector.to_vec_env(theirs) as as_vec_env:
        for env, actions in (as_vector, batch), (as_vec_env, rows):
            env.reset()
            env.step(actions)
        assert ours.get_attr("last_action") == list(theirs.get_attr("last_action")) == rows


def test_from_vec_env_takes_consecutive_seeds_and_options():
    venv = fastwrap.DummyVecEnv([Counter] * 2)
    env = vector.from_vec_env(venv)
    env.reset(seed=[4, 5], options={"goal": 1})
    assert venv.get_attr("last_reset") == [(4, {"goal": 1}), (5, {"goal": 1})]
    env.reset(seed=[None, None])
    assert venv.get_attr("last_reset") == [(None, None)] * 2
    with pytest.raises(ValueError, match="one seed"):
        env.reset(seed=[4, 6])
    with pytest.raises(ValueError, match="only some"):
        env.reset(options={"reset_mask": np.array([True, False])})


@pytest.mark.parametrize("cls", CLASSES)
def test_set_attr_takes_one_value_or_one_for_each_env(cls):
    with cls([Counter] * 2) as env:
        env.set_attr("tag", 7)
        with pytest.raises(ValueError, match="one value, or 2; got 3"):
            env.set_attr("tag", [1, 2, 3])
        assert env.get_attr("tag") == (7, 7)


def test_a_call_that_times_out_can_be_waited_for_again(tmp_path):
    with vector.AsyncVectorEnv([partial(Gated, tmp_path / "open", "call")]) as env:
        env.call_async("wait", "call")
        with pytest.raises(multiprocessing.TimeoutError):
            env.call_wait(0.01)
        (tmp_path / "open").touch()
        assert env.call_wait() == (None,)


@pytest.mark.parametrize("actions", [{"b": [0, 0]}, {"a": ["x"]}, 3])
def test_nested_actions_that_do_not_fit_move_no_env(actions):
    space = spaces.Dict(a=spaces.Text(2))
    env = vector.SyncVectorEnv([partial(Random, vector_space(), space)] * 2)
    env.reset()
    with pytest.raises(ValueError, match=r"not a batch of|expected 2 actions"):
        env.step(actions)
    assert not any(hasattr(each, "last_action") for each in env.envs)


def test_an_env_that_ignores_masks_is_given_none():
    twin = gym.make_vec("CartPole-v1", 4, "vector_entry_point")
    with pytest.raises(ValueError, match="cannot be reset in part"):
        vector.to_vec_env(twin)
    with pytest.raises(ValueError, match="ignores a reset_mask"):
        vector.RecordEpisodeStatistics(twin).reset(options={"reset_mask": np.arange(4) == 0})


def test_make_seeds_the_first_reset():
    first, second = (vector.make(partial(Random, image_space()), 2, seed=s) for s in (4, None))
    assert_same(first.reset(), second.reset(seed=4))
    assert_same(first.reset(), second.reset())
    with pytest.raises(TypeError, match="from_vec_env"):
        vector.ClipReward(fastwrap.DummyVecEnv([Counter]), 0, 1)
