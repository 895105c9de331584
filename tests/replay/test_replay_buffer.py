"""What the replay buffers do without SB3, torch or lz4."""

import copy
import pickle

import numpy as np
import pytest
from gymnasium import spaces

from fastwrap.replay import DictReplayBuffer, ReplayBuffer

from support import assert_same, run_script

pytestmark = pytest.mark.light

BOX, ACTIONS = spaces.Box(-9, 9, (3,)), spaces.Discrete(4)


def step(value, envs=2, **changes):
    obs = np.full((envs, 3), value, np.float32)
    arguments = {"obs": obs, "next_obs": obs + 1, "action": np.full(envs, value)}
    rest = {"reward": np.full(envs, value), "done": np.zeros(envs, bool), "infos": [{}] * envs}
    return {**arguments, **rest, **changes}


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"obs": np.zeros(3)}, ValueError, r"obs must have shape \(2, 3\).*got \(3,\)"),
        ({"next_obs": np.zeros((3, 2))}, ValueError, "next_obs must have shape"),
        ({"action": [1]}, ValueError, "action must have shape"),
        ({"reward": [1, 2, 3]}, ValueError, "reward must have shape"),
        ({"reward": None}, TypeError, "reward must be numbers"),
        ({"done": []}, ValueError, "done must have shape"),
        ({"infos": [{}] * 3}, ValueError, "infos must have shape"),
        ({"infos": {}}, TypeError, "handle_timeout_termination=False"),
    ],
)
def test_a_refused_add_changes_nothing(change, error, message):
    buffer = ReplayBuffer(4, BOX, ACTIONS, n_envs=2)
    for value in range(3):
        buffer.add(**step(value))
    before = pickle.dumps(buffer)
    with pytest.raises(error, match=message):
        buffer.add(**step(7, **change))
    assert pickle.dumps(buffer) == before


def test_a_dict_must_have_every_key_in_its_shape():
    buffer = DictReplayBuffer(4, spaces.Dict(a=BOX, b=ACTIONS), ACTIONS)
    good = {"a": np.ones((1, 3)), "b": [1]}
    for wrong, message in [
        ({"a": good["a"]}, r"keys \['a', 'b'\]; got \['a'\]"),
        (good["a"], "must be a dict"),
        ({**good, "b": [1, 2]}, r"next_obs\['b'\] must have shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            buffer.add(good, wrong, [0], [0], [0], [{}])
    assert buffer.size() == 0


@pytest.mark.parametrize(
    "option", [{"buffer_size": 0}, {"n_envs": 0}, {"n_steps": 0}, {"gamma": 1.5}]
)
def test_bad_options_are_named(option):
    arguments = {"buffer_size": 5, "observation_space": BOX, "action_space": ACTIONS, **option}
    with pytest.raises(ValueError, match=f"{next(iter(option))} must be"):
        ReplayBuffer(**arguments)


@pytest.mark.parametrize(
    ("cls", "space", "message"),
    [
        (ReplayBuffer, spaces.Dict(a=BOX), "use DictReplayBuffer"),
        (DictReplayBuffer, BOX, "use ReplayBuffer"),
        (ReplayBuffer, spaces.Tuple([BOX]), "expected a Box"),
        (DictReplayBuffer, spaces.Dict(a=spaces.Tuple([BOX])), r"space\['a'\]: expected a Box"),
    ],
)
def test_spaces_that_do_not_fit_are_refused(cls, space, message):
    with pytest.raises(TypeError, match=message):
        cls(5, space, ACTIONS)


def test_a_refused_sample_draws_no_random_number():
    buffer = ReplayBuffer(4, BOX, ACTIONS, n_envs=2)
    before = np.random.get_state()
    with pytest.raises(ValueError, match="empty"):
        buffer.sample(1)
    buffer.add(**step(1))
    with pytest.raises(ValueError, match="batch_size must be at least 1"):
        buffer.sample(0)
    buffer.reset()
    with pytest.raises(ValueError, match="empty"):
        buffer.sample_arrays(1)
    assert_same(np.random.get_state(), before)


def test_one_env_needs_no_batch_axis():
    buffer = ReplayBuffer(1, BOX, ACTIONS, optimize_memory_usage=True)
    buffer.extend([[1, 2, 3]], [[4, 5, 6]], [2], [0.5], [True], [[{}]])
    assert np.hstack(buffer.sample_arrays(1)[:5]).tolist() == [[1, 2, 3, 2, 4, 5, 6, 1, 0.5]]


def test_a_space_whose_dtype_was_assigned_as_cleanrl_does_it():
    space = spaces.Box(-9, 9, (1, 3), np.float64)
    space.dtype = np.float32
    buffer = ReplayBuffer(4, space, ACTIONS, handle_timeout_termination=False)
    buffer.add(**step(1, 1, obs=np.ones((1, 1, 3)), infos={}))
    assert pickle.loads(pickle.dumps(buffer)).sample_arrays(1).observations.dtype == np.float32


def test_a_reward_after_the_end_stays_out_of_the_return():
    buffer = ReplayBuffer(9, BOX, ACTIONS, n_steps=3, gamma=0.5)
    for value, reward, done in [(0, 2, False), (1, 4, True), (2, np.inf, False)]:
        buffer.add(**step(value, 1, reward=reward, done=done))
    np.random.seed(0)
    batch = buffer.sample_arrays(30)
    found = np.hstack([batch.actions, batch.rewards, batch.discounts, batch.dones])
    assert np.unique(found, axis=0).tolist() == [
        [0, 4, 0.25, 1],
        [1, 4, 0.5, 1],
        [2, np.inf, 0.5, 0],
    ]


def test_the_arrays_of_observations_are_not_offered():
    buffer = ReplayBuffer(4, BOX, ACTIONS)
    for name in ("observations", "next_observations"):
        with pytest.raises(AttributeError, match="use sample"):
            getattr(buffer, name)


class Prioritised(ReplayBuffer):
    def __init__(self, alpha):
        super().__init__(4, BOX, ACTIONS, n_envs=2)
        self.alpha = alpha


def test_a_subclass_is_saved_with_its_attributes():
    buffer = Prioritised(0.6)
    buffer.add(**step(1))
    assert buffer.__getstate__()["attributes"] == {"alpha": 0.6}
    for twin in (pickle.loads(pickle.dumps(buffer)), copy.deepcopy(buffer)):
        assert (type(twin), twin.alpha, twin.size()) == (Prioritised, 0.6, 1)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(np.float64([-np.inf, 0]), np.float64([1, np.inf]), dtype=np.float64),
        spaces.Box(0, 1, (), np.int8),
        spaces.Box(0, 1, (2,), np.bool_),
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([2, 3], np.int32, start=[1, 0]),
        spaces.MultiBinary(3),
        spaces.MultiBinary([2, 3]),
    ],
    ids=str,
)
def test_spaces_are_saved(space):
    observations = spaces.Dict([("z", space), ("a", BOX)])
    loaded = pickle.loads(pickle.dumps(DictReplayBuffer(3, observations, space)))
    assert list(loaded.observation_space.items()) == list(observations.items())
    assert (loaded.action_space, loaded.action_space.dtype) == (space, space.dtype)


def test_only_what_is_used_is_imported():
    printed = run_script(
        """
        import pickle, sys
        from gymnasium import spaces
        sys.modules.update({"torch": None, "stable_baselines3": None, "lz4": None})
        from fastwrap.replay import ReplayBuffer

        buffer = ReplayBuffer(5, spaces.Discrete(3), spaces.Discrete(2))
        buffer.add([1], [2], [0], [0], [0], [{}])
        print(pickle.loads(pickle.dumps(buffer)).sample_arrays(1).next_observations)
        image = spaces.Box(0, 1, (4, 84, 84))
        for needs_more in (lambda: buffer.sample(1), lambda: ReplayBuffer(5, image, image)):
            try:
                needs_more()
            except ImportError as error:
                print(str(error).split()[-1])
        """
    )
    assert printed.split() == ["[[2]]", '".[torch]"', '".[replay]"']
