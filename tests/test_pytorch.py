from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.error import ResetNeeded

import fastwrap
from fastwrap.pytorch import VecPyTorch, VecPyTorchFrameStack, make_vec_envs

from envs import Random, Scripted, image_space, vector_space
from support import assert_same


def test_the_torch_stack_equals_the_numpy_one_and_is_the_callers():
    fns = [partial(Random, image_space(2, 5, 6))] * 3
    ours = VecPyTorchFrameStack(VecPyTorch(fastwrap.DummyVecEnv(fns), "cpu"), 3)
    expected = fastwrap.VecFrameStack(fastwrap.DummyVecEnv(fns), 3)
    assert ours.observation_space == expected.observation_space
    for venv in (ours, expected):
        venv.seed(0)
    assert_same(ours.reset().numpy(), np.float32(expected.reset()))
    for _ in range(30):
        stack, rewards, dones, infos = ours.step(torch.zeros((3, 1), dtype=torch.long))
        assert stack.dtype == rewards.dtype == torch.float32
        got = stack.numpy(), rewards[:, 0].numpy(), dones, infos
        assert_same(got, expected.step([0] * 3), dtypes=False)  # Those frames are uint8.
        stack.fill_(-1)


def test_a_last_observation_may_be_a_plain_number():
    lake = partial(gym.make, "FrozenLake-v1", max_episode_steps=1, is_slippery=False)
    venv = VecPyTorch(fastwrap.DummyVecEnv([lake]), "cpu")
    venv.reset()
    last = venv.step([1])[3][0]["terminal_observation"]
    assert (last.dtype, last.item()) == (torch.float32, 4)


def test_frames_cross_as_uint8(monkeypatch):
    crossed, to = [], torch.Tensor.to
    monkeypatch.setattr(torch.Tensor, "to", lambda self, *a: crossed.append(self) or to(self, *a))
    venv = VecPyTorch(fastwrap.DummyVecEnv([partial(Random, image_space(1, 4, 4))]), "meta")
    stack = VecPyTorchFrameStack(venv, 4).reset()
    assert (stack.device.type, stack.shape) == ("meta", (1, 4, 4, 4))
    assert [(t.dtype, t.shape) for t in crossed if t.is_cpu] == [(torch.uint8, (1, 1, 4, 4))]


def test_a_one_dimensional_action_keeps_its_shape():
    venv = VecPyTorch(
        fastwrap.DummyVecEnv([partial(Random, vector_space(), vector_space(1))] * 2), "cpu"
    )
    venv.reset()
    venv.step(torch.ones((2, 1), requires_grad=True))
    assert np.shape(venv.get_attr("last_action")) == (2, 1)


@pytest.mark.parametrize(
    ("env_id", "count", "options", "shape"),
    [
        ("PongNoFrameskip-v4", 2, {}, (4, 84, 84)),
        ("VizdoomBasic-v1", 1, {"grayscale": True}, (4, 84, 84)),
        ("VizdoomBasic-v1", 1, {"num_frame_stack": 2}, (6, 84, 84)),
        ("CartPole-v1", 1, {}, (4,)),
    ],
)
def test_make_vec_envs(env_id, count, options, shape):
    with make_vec_envs(env_id, 0, count, None, "logs", "cpu", False, **options) as venv:
        assert isinstance(venv.action_space, gym.spaces.Discrete)
        venv.reset()
        observations, rewards, _, _ = venv.step(torch.zeros((count, 1), dtype=torch.long))
    assert observations.shape == (count, *shape) == (count, *venv.observation_space.shape)
    paid = {"Pong": 0, "Vizd": -0.05, "Cart": 1}[env_id[:4]]
    assert rewards.tolist() == [[pytest.approx(paid)]] * count
    assert len(fastwrap.get_monitor_files("logs")) == count


def test_images_that_are_channels_first_already_are_only_stacked():
    make = partial(Random, image_space(3, 64, 64))
    plain = make()
    plain.reset(seed=2)
    with make_vec_envs(make, 2, 1, None, None, "cpu", True) as venv:
        assert venv.reset().shape == (1, 12, 64, 64)
        observations, rewards, *_ = venv.step(torch.zeros((1, 1), dtype=torch.long))
    frame, reward, *ends, _ = plain.step(0)
    assert not any(ends)
    assert np.array_equal(observations[0, -3:], frame)
    assert rewards.item() == pytest.approx(reward)


@pytest.mark.parametrize(
    ("options", "kind"), [({}, torch.Tensor), ({"n_workers": 1, "caller_steps": True}, np.ndarray)]
)
def test_a_tensor_that_requires_grad_is_an_action(options, kind):
    fns = [partial(Random, vector_space(), vector_space(2))] * 2
    cls = partial(fastwrap.SubprocVecEnv, start_method="fork") if options else fastwrap.DummyVecEnv
    with cls(fns, **options) as venv:
        venv.reset()
        venv.step(2 * torch.ones((2, 2), requires_grad=True))
        arrived = venv.get_attr("last_action")
    assert [(type(action), action.tolist()) for action in arrived] == [(kind, [2, 2])] * 2


def test_gymnasiums_own_discrete_envs_still_take_tensors():
    venv = fastwrap.make_vec_env("CartPole-v1", 2)
    venv.reset()
    assert venv.step(torch.tensor([0, 1]))[1].tolist() == [1, 1]


def test_a_torch_stack_that_missed_a_step_asks_for_a_reset():
    spoilt = partial(Scripted, [[1.0], [np.nan], [3.0]])
    venv = VecPyTorchFrameStack(
        VecPyTorch(fastwrap.VecNormalize(fastwrap.DummyVecEnv([spoilt])), "cpu"), 2
    )
    venv.reset()
    with pytest.raises(ValueError, match="NaN"):
        venv.step([0])
    with pytest.raises(ResetNeeded):
        venv.step([0])


def test_chosen_entries_are_stacked_and_text_is_left():
    space = gym.spaces.Dict(a=vector_space(2), b=vector_space(3), text=gym.spaces.Text(5))
    plain = partial(fastwrap.DummyVecEnv, [partial(Random, space)] * 2)
    ours = VecPyTorchFrameStack(VecPyTorch(plain(), "cpu"), 3, keys=["a"])
    theirs = fastwrap.VecFrameStack(plain(), 3, keys=["a"])
    ours.seed(0), theirs.seed(0), ours.reset(), theirs.reset()
    for _ in range(20):
        got, expected = (
            [step[0], *(x["terminal_observation"] for x in step[3] if "terminal_observation" in x)]
            for step in (ours.step(np.zeros(2, int)), theirs.step(np.zeros(2, int)))
        )
        for one, other in zip(got, expected, strict=True):
            assert all(np.array_equal(one[key], other[key]) for key in space)
            assert isinstance(one["b"], torch.Tensor)
