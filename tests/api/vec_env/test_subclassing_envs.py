"""Programs that read DummyVecEnv's buffers, or subclass the VecEnvs that run envs."""

import copy
from functools import partial

import pytest
from gymnasium import spaces
from stable_baselines3.common import vec_env as sb3

import fastwrap

from envs import Counter, Random, vector_space
from support import assert_same

SPACES = [
    vector_space(),
    spaces.Dict(a=vector_space(), b=spaces.Discrete(3)),
    spaces.Tuple([vector_space(), spaces.Discrete(3)]),
]


def buffers(venv):
    return [venv.keys, venv.buf_obs, venv.buf_rews, venv.buf_dones, venv.buf_infos]


def play(cls, space):
    venv = cls([partial(Random, space)] * 2)
    venv.seed(0)
    seen = [copy.deepcopy(buffers(venv))]
    for step in range(30):
        result = venv.step([0, 1]) if step % 7 else venv.reset()
        if step % 3:
            seen.append(copy.deepcopy([result, buffers(venv), venv.get_attr("np_random_seed")]))
    return seen


@pytest.mark.parametrize("space", SPACES)
def test_the_buffers_are_sb3s(space):
    assert_same(play(fastwrap.DummyVecEnv, space), play(sb3.DummyVecEnv, space))


class StepsItself:
    """Never resets an env that has ended."""

    def step_wait(self):
        for i, env in enumerate(self._get_target_envs(None)):
            obs, self.buf_rews[i], self.buf_dones[i], _, self.buf_infos[i] = env.step(
                self.actions[i]
            )
            self._save_obs(i, obs)
        return self._obs_from_buf(), self.buf_rews.copy(), self.buf_dones.copy(), self.buf_infos[:]


class Extends:
    def step_wait(self):
        observations, _, dones, infos = super().step_wait()
        return observations, self.buf_rews * self.actions, dones, infos


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize("mixin", [StepsItself, Extends])
def test_a_subclass_with_its_own_step_wait(mixin, space):
    classes = (type("Own", (mixin, module.DummyVecEnv), {}) for module in (fastwrap, sb3))
    assert_same(*(play(cls, space) for cls in classes))


@pytest.mark.parametrize("base", [fastwrap.DummyVecEnv, fastwrap.SubprocVecEnv])
def test_a_second_base_is_set_up_as_in_sb3_or_as_in_baselines(base):
    class Marked(fastwrap.VecEnv):
        def __init__(self, num_envs, observation_space, action_space):
            super().__init__(num_envs, observation_space, action_space)
            self.mark = num_envs

    class Teams(fastwrap.VecEnv):
        def __init__(self, num_envs, teams, observation_space, action_space):
            fastwrap.VecEnv.__init__(self, num_envs, observation_space, action_space)
            self.mark = teams

    class AsInSB3(base, Marked):
        pass

    class AsInBaselines(base, Teams):
        def __init__(self, env_fns):
            base.__init__(self, env_fns)
            Teams.__init__(self, self.num_envs, 1, self.observation_space, self.action_space)

    for cls in (AsInSB3, AsInBaselines):
        with cls([Counter]) as venv:
            assert (venv.mark, venv.reset().shape) == (1, (1, 2))
