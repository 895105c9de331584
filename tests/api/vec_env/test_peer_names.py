"""Attributes, hooks and orders of arguments that programs for SB3 and baselines count on."""

import copy
from functools import partial

import gymnasium as gym
import matplotlib
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv
from stable_baselines3.common import env_util, monitor, running_mean_std
from stable_baselines3.common import vec_env as sb3

import fastwrap
from fastwrap import DummyVecEnv, Monitor, VecMonitor

from envs import Counter, Random, image_space, vector_space
from support import assert_same


def test_sb3s_instances_count_as_ours():
    class Own(Monitor):
        pass

    venv = env_util.make_vec_env(Counter)
    assert (venv.env_is_wrapped(Monitor), venv.env_is_wrapped(Own)) == ([True], [False])
    assert not isinstance(Monitor(Counter()), Own)
    assert not isinstance(Counter(), Monitor)
    assert isinstance(running_mean_std.RunningMeanStd(), fastwrap.RunningMeanStd)


def test_evaluate_finds_sb3s_monitor_under_lives_and_clipping():
    venv = env_util.make_atari_env("ale_py:SpaceInvadersNoFrameskip-v4", seed=0)
    result = fastwrap.evaluate(lambda _: [1], venv, 1)
    game = env_util.unwrap_wrapper(venv.envs[0], monitor.Monitor)
    assert result.returns.tolist() == game.episode_returns
    assert result.mean > 100


def episode(env):
    env.reset()
    return [env.step(0) for _ in range(3)][-1][4]["episode"]


def test_monitors_hooks_and_names():
    class Doubling(Monitor):
        resets = 0

        def reset_state(self):
            super().reset_state()
            self.resets += 1

        def update(self, ob, rew, done, info):
            super().update(ob, 2 * rew, done, info)

    env = Doubling(Counter(), "log")
    assert (episode(env)["r"], env.resets, env.episode_rewards) == (12, 1, [12])
    assert (env.tstart, env.f.closed, Monitor(Counter()).f) == (env.t_start, False, None)
    env.close()
    assert env.f.closed


def test_monitors_baselines_names_hide_nobody_elses():
    class Subclass(Monitor):
        def update(self, level):
            self.episode_rewards = [level]

    env = Subclass(Counter())
    env.update("mine")
    assert (episode(env)["r"], env.episode_rewards, env.episode_returns) == (6, ["mine"], [6])

    inner = Counter()
    inner.update, inner.f = lambda: "the env's", 1
    venv = DummyVecEnv([lambda: gym.Wrapper(Monitor(inner))])
    venv.env_method("set_wrapper_attr", "f", 2)
    assert (venv.env_method("update"), venv.get_attr("f"), inner.f) == (["the env's"], [2], 2)


def test_an_old_gym_env_under_a_monitor():
    import gym as old

    class Old(old.Env):
        observation_space, action_space = old.spaces.Discrete(9), old.spaces.Discrete(2)

        def seed(self, seed=None):
            pass

        def reset(self):
            self.t = 0
            return 0

        def step(self, action):
            self.t += 1
            return self.t, 2.0, self.t == 3, {}

    assert episode(Monitor(Old()))["r"] == 6


def test_a_gym_0_26_env_that_still_has_a_seed_method():
    import gym as old

    class Newer(old.Env):
        observation_space, action_space = old.spaces.Discrete(9), old.spaces.Discrete(2)

        def seed(self, seed=None):
            raise AssertionError("the seed belongs to reset")

        def reset(self, *, seed=None, options=None):
            return seed or 0, {"began": True}

        def step(self, action):
            return 1, 2.0, False, True, {}

    venv = DummyVecEnv([Newer])
    venv.seed(5)
    assert (venv.reset().tolist(), venv.reset_infos) == ([5], [{"began": True}])
    assert venv.step([0])[3] == [{"TimeLimit.truncated": True, "terminal_observation": 1}]


def test_sb3s_type_aliases():
    assert isinstance(3, fastwrap.VecEnvIndices.__args__[0])
    assert fastwrap.VecEnvStepReturn.__args__[0] == fastwrap.VecEnvObs


@pytest.mark.parametrize("caught", [AssertionError, ValueError])
def test_an_unknown_channels_order_is_caught_by_either_type(caught):
    with pytest.raises(caught, match="channels_order"):
        fastwrap.VecFrameStack(DummyVecEnv([Counter]), 2, "middle")


def test_vec_monitor_takes_baselines_order():
    assert VecMonitor(DummyVecEnv([Counter]), None, 100).epret_buf.maxlen == 100
    venv = VecMonitor(DummyVecEnv([partial(Counter, 1)]), None, 2, ("step",))
    venv.reset()
    assert (venv.step([0])[3][0]["episode"]["step"], list(venv.epret_buf)) == (1, [1])
    with pytest.raises(TypeError, match="once each"):
        VecMonitor(DummyVecEnv([Counter]), None, 2, keep_buf=3)


@pytest.mark.parametrize("space", [vector_space(), image_space(2, 5, 6), image_space(5, 6, 3)])
def test_stacks_have_sb3s_axes_and_can_be_assigned(space):
    ours, theirs = (
        m.VecFrameStack(DummyVecEnv([partial(Random, space)] * 2), 3) for m in (fastwrap, sb3)
    )
    for name in ("channels_first", "stack_dimension", "stacked_shape", "repeat_axis"):
        assert getattr(ours.stacked_obs, name) == getattr(theirs.stacked_obs, name)
    for venv in (ours, theirs):
        venv.seed(0)
        venv.reset()
    stacks = np.random.default_rng(0).integers(0, 9, ours.stackedobs.shape).astype(space.dtype)
    ours.stackedobs, theirs.stacked_obs.stacked_obs = stacks, stacks.copy()
    assert_same(ours.stackedobs, stacks)
    assert_same(ours.step([0, 0])[0], theirs.step([0, 0])[0])


def test_check_array_value_is_sb3s_and_can_be_overridden():
    value = np.array([np.nan, np.inf])
    for check_inf in (True, False):
        ours, theirs = (
            m.VecCheckNan(DummyVecEnv([Counter]), check_inf=check_inf) for m in (fastwrap, sb3)
        )
        assert ours.check_array_value("x", value) == theirs.check_array_value("x", value)

    class Strict(fastwrap.VecCheckNan):
        def check_array_value(self, name, value):
            return [(name, "a 7")] if np.any(value == 7) else []

    with pytest.raises(ValueError, match="a 7 in observations of env 1"):
        Strict(DummyVecEnv([Counter, partial(Counter, tag=7)]), raise_exception=True).reset()


def test_the_viewer_shows_frames_and_closes_with_the_env():
    matplotlib.use("Agg")
    with DummyVecEnv([partial(Counter, render_mode="rgb_array")]) as venv:
        assert venv.viewer is None
        venv.reset()
        venv.render(mode="human")
        assert venv.get_viewer().isopen
    assert not venv.viewer.isopen


class Duel(gym.Env):
    observation_space = action_space = spaces.Tuple([spaces.Discrete(3)] * 2)

    def reset(self, *, seed=None, options=None):
        return (0, 0), {}

    def step(self, action):
        return action, action, True, False, {}


def test_games_with_tuple_spaces():
    venv = fastwrap.VecGameOutcome(fastwrap.DummyVecMultiEnv([Duel] * 3), 0)
    venv.reset()
    venv.num_games = 10
    rewards = venv.step(([2, 0, 1], [1, 1, 1]))[1]
    assert rewards.tolist() == [[2, 0, 1], [1, 1, 1]]
    assert (venv.num_games, venv.outcomes) == (13, {"win": 1, "loss": 1, "draw": 1})


@pytest.mark.parametrize("agents", [(), (2,)])
def test_a_batch_of_games_may_name_its_number_of_agents(agents):
    class Batch(fastwrap.VecMultiEnv):
        reset = step_async = step_wait = copy.copy

    batch = Batch(4, *agents, Duel.observation_space, Duel.action_space)
    assert (batch.num_envs, batch.num_agents, batch.action_space) == (4, 2, Duel.action_space)
    batch.num_agents = 1
    assert batch.num_agents == 1


class Relay(ParallelEnv):
    """A parallel env whose first agent leaves after one step, and its second after three."""

    possible_agents = ("short", "long")

    def observation_space(self, agent):
        return spaces.Discrete(9)

    action_space = observation_space

    def reset(self, seed=None, options=None):
        self.agents, self.t = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, 0), {agent: {"name": agent} for agent in self.agents}

    def step(self, actions):
        self.t += 1
        ended = {agent: self.t == {"short": 1, "long": 3}[agent] for agent in actions}
        self.agents = [agent for agent in actions if not ended[agent]]
        ones = dict.fromkeys(actions, 1)
        return ones, ones, ended, {}, {}


def test_an_agent_that_has_left_says_so_and_agents_convert_to_a_vector_env():
    venv = VecMonitor(fastwrap.VecAgentsAsEnvs(fastwrap.DummyVecMultiEnv([Relay] * 2)))
    env = fastwrap.vector.from_vec_env(venv)
    assert env.reset()[1]["name"].tolist() == ["short", "long"] * 2
    first, second, last = (env.step(np.zeros(4, int))[4] for _ in range(3))
    for infos in (first, second, last["final_info"]):
        assert infos["agent_done"].tolist() == [True, False] * 2
    assert last["name"].tolist() == [info["name"] for info in venv.reset_infos]


def test_a_method_runs_once_in_each_game_and_answers_for_each_agent():
    class Counting(Counter):
        def count(self):
            self.tag += 1
            return self.tag

    games = fastwrap.DummyVecMultiEnv([Relay] * 2)
    games.set_attr("count", Counting(tag=10).count, 0)
    games.set_attr("count", Counting(tag=20).count, 1)
    venv = fastwrap.VecAgentsAsEnvs(games)
    assert venv.env_method("count") == [11, 11, 21, 21]
    assert venv.env_method("count", indices=[3, 0]) == [22, 12]
