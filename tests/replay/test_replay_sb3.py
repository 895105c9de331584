"""The replay buffers against SB3's own, and under its algorithms."""

import pickle
from contextlib import closing

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, SAC
from stable_baselines3.common import buffers, vec_env

import fastwrap
from fastwrap.replay import DictReplayBuffer, ReplayBuffer

from histories import STACKINGS, Stream, history

ACTIONS = spaces.Discrete(5)


def assert_identical(ours, theirs):
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        ours, theirs = tuple(ours.values()), tuple(theirs.values())
    if isinstance(theirs, tuple):
        for a, b in zip(ours, theirs, strict=True):
            assert_identical(a, b)
    elif theirs is None:
        assert ours is None
    else:
        assert (ours.dtype, ours.stride()) == (theirs.dtype, theirs.stride())
        assert torch.equal(ours, theirs)


def samples(pair, seed, env=None):
    """A batch from each buffer. Both must leave NumPy's generator in the same state."""
    batches, draws = [], set()
    for buffer in pair:
        np.random.seed(seed)
        batches.append(buffer.sample(24, env))
        draws.add(np.random.random())
    assert len(draws) == 1
    assert batches[0]._fields == batches[1]._fields
    return batches


def compare(pair, steps, env=None):
    for count, step in enumerate(steps):
        for buffer in pair:
            buffer.add(*step)
        assert len({(each.pos, each.full, each.size(), each.buffer_size) for each in pair}) == 1
        if count % 3 == 0:
            assert_identical(*samples(pair, count, env))


def pair_for(*arguments, n_steps=1, **options):
    ours = ReplayBuffer(*arguments, n_steps=n_steps, gamma=0.9, **options)
    if n_steps == 1:
        return ours, buffers.ReplayBuffer(*arguments, **options)
    return ours, buffers.NStepReplayBuffer(*arguments, n_steps=n_steps, gamma=0.9, **options)


@pytest.mark.parametrize("stacking", STACKINGS)
@pytest.mark.parametrize("n_steps", [1, 3, 10])
def test_random_histories(stacking, n_steps):
    rng = np.random.default_rng([n_steps, list(STACKINGS).index(stacking)])
    for size in (1, 8, 25, 200):
        envs, padding = int(rng.integers(1, 4)), rng.choice(["zeros", "first"])
        dtype = [np.uint8, np.uint8, np.float32][rng.integers(3)]
        streams = [Stream(rng, stacking, 4, padding, dtype) for _ in range(envs)]
        space = spaces.Box(0, 255, streams[0].shape, dtype)
        options = {"n_steps": n_steps, "handle_timeout_termination": rng.random() < 0.7}
        pair = pair_for(size, space, ACTIONS, "cpu", envs, **options)
        compare(pair, history(rng, streams, 50, surprises=rng.choice([0, 0.2])))


def random_steps(observations, actions, envs, count=30):
    def draw(space):
        if isinstance(space, spaces.Dict):
            return {key: draw(part) for key, part in space.items()}
        return np.array([space.sample() for _ in range(envs)])

    rng = np.random.default_rng(0)
    observations.seed(0)
    actions.seed(0)
    for _ in range(count):
        done = rng.random(envs) < 0.2
        infos = [{"TimeLimit.truncated": rng.random() < 0.2} for _ in done]
        reward = rng.normal(size=envs)
        yield draw(observations), draw(observations), draw(actions), reward, done, infos


SPACES = {
    "vector": spaces.Box(-1, 1, (3,)),
    "doubles": spaces.Box(-1, 1, (2, 3), np.float64),
    "discrete": spaces.Discrete(7),
    "multi-discrete": spaces.MultiDiscrete([3, 4]),
    "multi-binary": spaces.MultiBinary(4),
    "noise": spaces.Box(0, 255, (3, 20, 20), np.uint8),
}


@pytest.mark.parametrize("name", SPACES)
@pytest.mark.parametrize("n_steps", [1, 2])
def test_every_kind_of_space(name, n_steps):
    pair = pair_for(33, SPACES[name], SPACES[name], "auto", 3, n_steps=n_steps)
    compare(pair, random_steps(SPACES[name], SPACES[name], 3))
    for attribute in ("obs_shape", "action_dim", "device", "actions", "rewards", "timeouts"):
        assert np.array_equal(*(getattr(buffer, attribute) for buffer in pair))


def test_dict_observations():
    arguments = 20, spaces.Dict(SPACES), SPACES["doubles"], "cpu", 2
    pair = DictReplayBuffer(*arguments), buffers.DictReplayBuffer(*arguments)
    assert isinstance(pair[0], buffers.DictReplayBuffer)
    assert pair[0].obs_shape == pair[1].obs_shape
    compare(pair, random_steps(*arguments[1:3], 2))


@pytest.mark.parametrize("cls", [fastwrap.VecNormalize, vec_env.VecNormalize])
@pytest.mark.parametrize("n_steps", [1, 3])
def test_under_vec_normalize(cls, n_steps):
    with closing(cls(fastwrap.make_vec_env("Pendulum-v1", 2, seed=0))) as venv:
        venv.reset()
        for _ in range(20):
            venv.step(np.ones((2, 1), np.float32))
        both = venv.observation_space, venv.action_space
        compare(pair_for(20, *both, "cpu", 2, n_steps=n_steps), random_steps(*both, 2), venv)


def test_optimize_memory_usage_draws_sb3s_rows_and_keeps_last_observations():
    rng = np.random.default_rng(0)
    streams = [Stream(rng, "gray new", padding="first") for _ in range(2)]
    arguments = 30, spaces.Box(0, 255, streams[0].shape, np.uint8), ACTIONS, "cpu", 2
    pair = pair_for(*arguments, optimize_memory_usage=True, handle_timeout_termination=False)
    truth, overwritten = {}, 0
    for count, step in enumerate(history(rng, streams, 50)):
        truth.update(zip(np.float32(step[3]).tolist(), step[1], strict=True))  # By reward.
        for buffer in pair:
            buffer.add(*step[:5], {})
        ours, theirs = samples(pair, count)
        true = torch.tensor(np.array([truth[reward.item()] for reward in ours.rewards]))
        assert_identical(ours, theirs._replace(next_observations=true))
        overwritten += not torch.equal(true, theirs.next_observations)
    assert overwritten


def test_a_subclass_chooses_its_own_rows():
    pair = pair_for(9, SPACES["noise"], ACTIONS, "cpu")
    compare(pair, random_steps(SPACES["noise"], ACTIONS, 1, count=4))
    assert_identical(*(buffer._get_samples(np.array([3, 0, 3])) for buffer in pair))
    with pytest.raises(IndexError, match="from 0 to 3"):
        pair[0]._get_samples(np.array([4]))
    for unfilled_or_no_rows in ([-1], [-10], [0.0], [True]):
        with pytest.raises(IndexError, match="rows must be"):
            pair[0]._get_samples(unfilled_or_no_rows)
    assert_identical(*(buffer._get_samples(np.array([-9, -6])) for buffer in pair))


@pytest.mark.parametrize("name", ["vector", "noise"])
@pytest.mark.parametrize("n_steps", [1, 3])
def test_negative_rows_count_from_the_end(name, n_steps):
    pair = pair_for(9, SPACES[name], ACTIONS, "cpu", n_steps=n_steps)
    compare(pair, random_steps(SPACES[name], ACTIONS, 1, count=11))
    assert_identical(*(buffer._get_samples(np.arange(-9, 9)) for buffer in pair))
    assert pair[0]._get_samples(np.arange(0)).observations.shape == (0, *SPACES[name].shape)


@pytest.mark.parametrize("n_steps", [1, 3])
def test_a_subclass_may_call_and_override_how_samples_are_normalised(n_steps):
    class Shifted:
        def _normalize_obs(self, obs, env=None):
            return super()._normalize_obs(obs, env) + 1

        def _normalize_reward(self, reward, env=None):
            return super()._normalize_reward(reward, env) - 1

    with closing(fastwrap.VecNormalize(fastwrap.make_vec_env("Pendulum-v1", 1, seed=0))) as venv:
        venv.reset()
        venv.step(np.ones((1, 1), np.float32))
        both = venv.observation_space, venv.action_space
        options = {"n_steps": n_steps, "gamma": 0.9} if n_steps > 1 else {}
        pair = [
            type("Subclass", (Shifted, base), {})(20, *both, "cpu", **options)
            for base in (
                ReplayBuffer,
                buffers.NStepReplayBuffer if options else buffers.ReplayBuffer,
            )
        ]
        for env in (None, venv):
            compare(pair, random_steps(*both, 1), env)


def test_a_subclass_finds_every_member_of_sb3s_buffer():
    ours, theirs = pair_for(9, SPACES["vector"], ACTIONS, "cpu")
    # Once SB3 is imported, dir() of our buffer lists the members of SB3's class.
    assert set(dir(theirs)) <= {*vars(ours), *dir(ReplayBuffer), "__annotations__"}
    for shape in [(2, 3), (2, 3, 4), (2, 3, 1, 2), (0, 3, 2)]:
        array = np.arange(np.prod(shape)).reshape(shape)
        assert np.array_equal(ours.swap_and_flatten(array), theirs.swap_and_flatten(array))


@pytest.mark.parametrize("n_steps", [1, 3])
@pytest.mark.parametrize(
    ("added", "moved"), [(35, -5), (50, -5), (42, -5), (30, -30), (50, 9), (20, 3)]
)
def test_pos_may_be_moved(added, moved, n_steps):
    rng = np.random.default_rng(0)
    streams = [Stream(rng, "gray first") for _ in range(2)]
    space = spaces.Box(0, 255, streams[0].shape, np.uint8)
    pair = ours, theirs = pair_for(80, space, ACTIONS, "cpu", 2, n_steps=n_steps)
    compare(pair, history(rng, streams, added))
    for buffer in pair:
        buffer.pos += moved
    loaded = pickle.loads(pickle.dumps(ours))
    compare(pair, steps := list(history(rng, streams, 45)))
    loaded.extend(*zip(*steps, strict=True))
    assert_identical(*samples((loaded, theirs), 0))


@pytest.mark.filterwarnings("error")
def test_n_steps_without_gamma_is_refused():
    def buffer_of(**kwargs):
        options = {"replay_buffer_class": ReplayBuffer, "replay_buffer_kwargs": kwargs}
        return SAC("MlpPolicy", "Pendulum-v1", buffer_size=9, gamma=0.9, **options).replay_buffer

    with pytest.raises(ValueError, match=r"n_steps=3 needs the algorithm's gamma"):
        buffer_of(n_steps=3)
    assert pickle.loads(pickle.dumps(buffer_of(n_steps=3, gamma=0.9))).gamma == 0.9
    buffer_of(n_steps=1)


def trained(algorithm, policy, venv, **options):
    """A model that has wrapped its buffer, saved and loaded it, and gone on after a reset."""
    options = {"buffer_size": 100, "learning_starts": 20, "batch_size": 8, **options}
    with closing(venv):
        model = algorithm(policy, venv, seed=0, device="cpu", **options).learn(140)
        model.save_replay_buffer("buffer.pkl")
        model.load_replay_buffer("buffer.pkl")
        return model.learn(60)


def assert_same_weights(ours, theirs):
    assert type(ours.replay_buffer) is ReplayBuffer
    assert ours._n_updates == theirs._n_updates > 0
    assert_identical(ours.policy.state_dict(), theirs.policy.state_dict())


@pytest.mark.sweep
@pytest.mark.parametrize("n_steps", [1, 3])
def test_dqn_on_breakout_ends_with_identical_weights(n_steps):
    kwargs = {"n_steps": n_steps, "gamma": 0.99}
    ours, theirs = (
        trained(DQN, "CnnPolicy", fastwrap.make("BreakoutNoFrameskip-v4", 2, seed=0), **options)
        for options in (
            {"replay_buffer_class": ReplayBuffer, "replay_buffer_kwargs": kwargs},
            kwargs,
        )
    )
    assert ours.replay_buffer.dones.any()
    assert_same_weights(ours, theirs)
    ours.save("model")
    assert type(DQN.load("model").replay_buffer) is ReplayBuffer


def test_sac_with_timeouts_and_normalisation_ends_with_identical_weights():
    def make():
        limit = {"max_episode_steps": 15}
        return fastwrap.VecNormalize(fastwrap.make_vec_env("Pendulum-v1", 4, 0, env_kwargs=limit))

    ours = trained(SAC, "MlpPolicy", make(), replay_buffer_class=ReplayBuffer)
    assert ours.replay_buffer.timeouts.any()
    assert_same_weights(ours, trained(SAC, "MlpPolicy", make()))
