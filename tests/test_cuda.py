"""On a GPU, every tensor equals the one that the CPU gets."""

from functools import partial

import numpy as np
import pytest
import torch

import fastwrap
import fastwrap.vector
from fastwrap.pytorch import TensorEnv, VecPyTorch, VecPyTorchFrameStack
from fastwrap.replay import ReplayBuffer

from envs import Random, image_space, vector_space

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

SPACES = [image_space(3, 40, 40), vector_space(dtype=np.float64)]


def assert_moved(on_gpu, on_cpu):
    for ours, expected in zip(on_gpu, on_cpu, strict=True):
        assert (ours.device.type, ours.dtype) == ("cuda", expected.dtype)
        assert torch.equal(ours.cpu(), expected)


@pytest.mark.parametrize("space", SPACES)
def test_steps_and_stacks(space):
    def play(device):
        base = fastwrap.DummyVecEnv([partial(Random, space)] * 3)
        with VecPyTorchFrameStack(VecPyTorch(base, device), 3) as venv:
            venv.seed(0)
            tensors = [venv.reset()]
            for _ in range(30):
                stack, rewards, dones, infos = venv.step(torch.ones((3, 1), device=device).long())
                finals = [infos[row]["terminal_observation"] for row in np.flatnonzero(dones)]
                tensors += [stack, rewards, *finals]
        return tensors

    assert_moved(play("cuda"), play("cpu"))


@pytest.mark.parametrize("space", SPACES)
def test_a_tensor_env(space):
    def play(device):
        base = fastwrap.vector.SyncVectorEnv(
            [partial(Random, space)] * 3, autoreset_mode="SameStep"
        )
        with TensorEnv(base, device) as env:
            tensors = [env.reset(seed=0)[0]]
            for _ in range(30):
                *results, infos = env.step(torch.ones(3, device=device).long())
                tensors += [*results, infos["final_obs"]]
        return tensors

    assert_moved(play("cuda"), play("cpu"))


@pytest.mark.parametrize("device", ["auto", "cuda:0"])
@pytest.mark.parametrize("space", SPACES)
def test_replay_samples(space, device):
    def samples(device):
        with fastwrap.DummyVecEnv([partial(Random, space)] * 2) as venv:
            buffer = ReplayBuffer(40, space, venv.action_space, device, n_envs=2)
            venv.seed(0)
            before = venv.reset()
            for actions in np.random.default_rng(0).integers(3, size=(30, 2)):
                after, rewards, dones, infos = venv.step(actions)
                buffer.add(before, after, actions, rewards, dones, infos)
                before = after
        np.random.seed(0)
        return [part for _ in range(3) for part in buffer.sample(16) if part is not None]

    assert_moved(samples(device), samples("cpu"))
