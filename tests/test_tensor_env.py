"""A vector env gives the same results in torch's tensors as in NumPy's arrays."""

from functools import partial

import gymnasium as gym
import ml_dtypes
import numpy as np
import pytest
import torch
from gymnasium import spaces

import fastwrap
from fastwrap import vector
from fastwrap._utils.tensors import to_numpy
from fastwrap.pytorch import TensorEnv, VecPyTorch

from envs import Counter, Random, image_space, vector_space
from support import assert_same

MIXED = spaces.Dict(image=image_space(), joints=vector_space(dtype=np.float64), word=spaces.Text(5))
ACTIONS = spaces.Dict(move=spaces.Discrete(3), force=vector_space(2))


def as_float32(observations):
    return {**observations, "joints": np.float32(observations["joints"])}


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize(
    "batch",
    [vector.SyncVectorEnv, partial(gym.vector.SyncVectorEnv, copy=False)],
    ids=["ours", "Gymnasium's without copies"],
)
def test_results_are_the_envs_and_the_users_to_keep(batch, mode):
    fns = [partial(Random, MIXED, ACTIONS)] * 3
    ours = TensorEnv(batch(fns, autoreset_mode=mode), "cpu")
    plain = gym.vector.SyncVectorEnv(fns, autoreset_mode=mode)
    assert ours.single_observation_space["joints"] == vector_space()
    got, expected = [ours.reset(seed=0)[0]], [as_float32(plain.reset(seed=0)[0])]
    for _ in range(30):
        actions = plain.action_space.sample()
        step = ours.step({key: torch.from_numpy(part) for key, part in actions.items()})
        observations, rewards, terminated, truncated, infos = plain.step(actions)
        assert all(map(torch.is_tensor, (step[0]["image"], step[0]["joints"], *step[1:4])))
        got += step[:4]
        expected += as_float32(observations), np.float32(rewards), terminated, truncated
        ended = terminated | truncated
        if mode == "SameStep":
            for row in range(3):
                final = {key: part[row] for key, part in step[4]["final_obs"].items()}
                own = {key: part[row] for key, part in observations.items()}
                got.append(final)
                expected.append(as_float32(infos["final_obs"][row] if ended[row] else own))
        elif mode == "Disabled" and ended.any():
            got.append(ours.reset(options={"reset_mask": step[2] | step[3]})[0])
            expected.append(as_float32(plain.reset(options={"reset_mask": ended})[0]))
    assert_same(to_numpy(got), expected)
    assert_same(ours.unwrapped.get_attr("last_action"), plain.get_attr("last_action"))


def test_nothing_is_copied_on_the_cpu_and_final_obs_is_apart():
    class Spy(gym.vector.VectorWrapper):
        def step(self, actions):
            self.last = self.env.step(actions)
            return self.last

    inner = Spy(vector.SyncVectorEnv([Counter] * 2, autoreset_mode="SameStep"))
    env = TensorEnv(inner)
    env.reset()
    step = env.step(torch.zeros(2, dtype=torch.long))
    assert all(np.shares_memory(step[place].numpy(), inner.last[place]) for place in (0, 2, 3))
    step[0].zero_()
    assert step[4]["final_obs"].tolist() == [[0, 1]] * 2


def test_on_another_device_and_with_part_of_the_batch():
    options = {"batch_size": 2, "ordered": True, "autoreset_mode": "SameStep", "n_workers": 1}
    with vector.AsyncVectorEnv([partial(Counter, 1, tag) for tag in range(4)], **options) as inner:
        *results, infos = TensorEnv(inner, "meta").reset()
        assert [x.device.type for x in (*results, infos["final_obs"])] == ["meta"] * 2
        env = TensorEnv(inner)
        env.async_reset()
        for _ in range(2):
            env.send(torch.zeros(2, dtype=torch.long), torch.from_numpy(env.recv()[4]["env_id"]))
        observations, rewards, *_, infos = env.recv()
    assert (observations.tolist(), rewards.tolist()) == ([[0, 0], [1, 0]], [1, 1])
    assert infos["final_obs"].tolist() == [[0, 1], [1, 1]]


def test_a_snapshot_restores_with_tensors():
    make = partial(vector.make, "CartPole-v1", 2, seed=0, n_workers=0)
    with TensorEnv(make()) as first, TensorEnv(make()) as second:
        first.reset()
        latest = first.step(torch.tensor([0, 1]))[0]
        assert torch.equal(fastwrap.restore(second, fastwrap.snapshot(first)), latest)
        assert torch.equal(*(env.step(torch.tensor([1, 1]))[0] for env in (first, second)))


def lean(observations):
    return (observations[..., 2] + observations[..., 3] > 0) * 1


@pytest.mark.parametrize("monitored", [False, True])
@pytest.mark.parametrize(
    ("wrapper", "mode"),  # NumpyToTorch cannot convert the final_obs of same-step mode.
    [
        (TensorEnv, "NextStep"),
        (TensorEnv, "SameStep"),
        (gym.wrappers.vector.NumpyToTorch, "NextStep"),
    ],
)
def test_evaluate_gives_the_policy_tensors(wrapper, monitored, mode):
    def scores(wrap, kind):
        def policy(observations):
            assert type(observations) is kind
            return lean(observations) * (observations[:, 0] < 0.05)

        env = vector.SyncVectorEnv([partial(gym.make, "CartPole-v1")] * 2, autoreset_mode=mode)
        env = wrap(vector.RecordEpisodeStatistics(env) if monitored else env)
        return list(fastwrap.evaluate(policy, env, seeds=range(4)))

    assert_same(scores(wrapper, torch.Tensor), scores(lambda env: env, np.ndarray))


def test_evaluate_on_one_env_in_tensors():
    def policy(observation):
        return lean(observation) * (observation[0] < 0.05).long()

    ours = fastwrap.evaluate(policy, gym.wrappers.NumpyToTorch(gym.make("CartPole-v1")), seeds=[1])
    plain = fastwrap.evaluate(lambda x: policy(torch.tensor(x)), gym.make("CartPole-v1"), seeds=[1])
    assert_same(list(ours), list(plain))


def test_evaluate_on_dicts_of_tensors():
    def scores(wrap):
        fns = [partial(Random, MIXED, ACTIONS)] * 2
        env = wrap(vector.SyncVectorEnv(fns, autoreset_mode="SameStep"))
        return list(fastwrap.evaluate(lambda _: env.action_space.sample(), env, seeds=range(4)))

    assert_same(scores(TensorEnv), scores(lambda env: env))


@pytest.mark.parametrize(
    "make",
    [
        fastwrap.DummyVecEnv,
        partial(fastwrap.SubprocVecEnv, start_method="fresh", n_workers=1),
        lambda fns: VecPyTorch(fastwrap.DummyVecEnv(fns), "cpu"),
        lambda fns: vector.to_vec_env(vector.SyncVectorEnv(fns)),
        vector.SyncVectorEnv,
        lambda fns: TensorEnv(gym.vector.SyncVectorEnv(fns)),
    ],
)
def test_actions_in_bfloat16_arrive_as_float32(make):
    env = make([partial(Random, vector_space(), vector_space(2))] * 2)
    tensor = torch.full((2, 2), 1.5, dtype=torch.bfloat16)
    for actions in (tensor, list(tensor), np.full((2, 2), 1.5, ml_dtypes.bfloat16)):
        env.reset()
        env.step(actions)
        for action in map(np.asarray, env.unwrapped.get_attr("last_action")):
            assert_same(action, np.float32([1.5, 1.5]))
    env.close()
