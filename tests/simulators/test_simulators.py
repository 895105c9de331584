"""Retro, ViZDoom, MuJoCo, football and multi-agent games, each on the real simulator."""

import gc
import zipfile
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from mpe2 import simple_adversary_v3, simple_spread_v4
from pettingzoo import ParallelEnv
from stable_baselines3 import PPO
from stable_baselines3.common import env_util, vec_env

import fastwrap
from fastwrap import baselines, vector

from support import assert_same

RETRO = "Airstriker-Genesis-v0"


@pytest.fixture(autouse=True)
def _release_retros_emulator():
    yield
    gc.collect()


def test_retro_fused_skip_equals_the_general_one():
    def play(between):
        with fastwrap.make_retro(game=RETRO) as env:
            skipper = env.env
            skipper.env = between(skipper.env)
            game, rng = fastwrap.SonicDiscretizer(fastwrap.WarpFrame(env)), np.random.default_rng(0)
            steps = [game.reset(seed=0), *(game.step(rng.integers(7)) for _ in range(400))]
            return steps, "[fused]" in str(env)

    fused, was_fused = play(lambda env: env)
    gc.collect()
    general, also_fused = play(gym.Wrapper)
    assert (was_fused, also_fused) == (True, False)
    assert_same(fused, general)
    assert sum(step[1] for step in fused[1:]) > 0


def test_retro_factories():
    with fastwrap.make_retro(game=RETRO, state="Level1", max_episode_steps=2) as game:
        env = fastwrap.SonicDiscretizer(fastwrap.wrap_deepmind_retro(game))
        assert env.reset()[0] in env.observation_space == gym.spaces.Box(0, 1, (84, 84, 4))
        assert [env.step(0)[3] for _ in "ab"] == [False, True]
        assert list(np.array(env.unwrapped.buttons)[env.action(5) == 1]) == ["B", "DOWN"]
        with pytest.raises(ValueError, match="no button 'JUMP'"):
            fastwrap.Discretizer(game, [["JUMP"]])


def test_retro_keeps_a_movie_of_every_episode():
    with fastwrap.make(RETRO, 2, max_episode_steps=3, env_kwargs={"record": "movies"}) as venv:
        venv.reset()
        for _ in range(7):
            venv.step(np.zeros((2, 12), int))
    movies = [zipfile.Path(path, "Input Log.txt").read_text() for path in Path("movies").iterdir()]
    frames = sorted(movie.count("\n|") for movie in movies)
    assert frames == [frames[0]] * 2 + [frames[0] + 8] * 4


@pytest.mark.default_layout
def test_retro_gets_a_process_per_env():
    with fastwrap.make(RETRO, 3, seed=0, states=["Level1"], combos=[["B"], []]) as venv:
        assert "3 worker(s) with 1 each" in str(venv)
        assert venv.get_attr("statename") == ["Level1.state"] * 3
        venv.reset()
        assert venv.step([0, 1, 0])[0].shape == (3, 4, 84, 84)
    with fastwrap.make(partial(fastwrap.make_retro, game=RETRO), 2) as venv:
        assert venv.reset().shape == (2, 3, 224, 320)
    with baselines.make_vec_env(RETRO, "retro", 2, 0) as venv:
        assert venv.reset().shape == (2, 84, 84, 1)
    recipe = fastwrap._pipelines.recipes.Retro(states=["a", "b"])
    assert [recipe.env_kwargs(None, index)["state"] for index in range(3)] == ["a", "b", "a"]


def test_doom_in_both_apis():
    with fastwrap.make("VizdoomBasic-v1", 2, seed=0, n_workers=2) as venv:
        first = venv.reset()
        assert first.shape == (2, 4, 84, 84)
        assert first[:, -1].std() > 5
        infos = [info for _ in range(76) for info in venv.step([0, 0])[3] if "episode" in info]
        assert [(info["episode"]["r"], info["episode"]["l"]) for info in infos] == [(-300, 75)] * 2
    with vector.make("VizdoomBasic-v1", 1, seed=0) as env:
        assert np.array_equal(env.reset()[0][0, -1], first[0, -1])


def test_mujoco_equals_sb3():
    theirs = vec_env.VecNormalize(env_util.make_vec_env("Hopper-v5", 4, 0))
    with fastwrap.make("Hopper-v5", 4, seed=0, normalize=True) as ours:
        assert_same(ours.reset(), theirs.reset(), 1e-6, 1e-6)
        for actions in np.random.default_rng(0).normal(size=(150, 4, 3)):
            assert_same(ours.step(actions), theirs.step(actions), 1e-6, 1e-6, ignore=["t"])


def test_mujoco_options(monkeypatch):
    def as_dict(env):
        space = gym.spaces.Dict(a=env.observation_space, b=env.observation_space)
        return gym.wrappers.TransformObservation(env, lambda obs: {"a": obs, "b": obs}, space)

    with fastwrap.make("HalfCheetah-v5", wrapper=as_dict, clip_actions=True) as venv:
        assert venv.reset().shape == (1, 34)
        assert venv.step(np.full((1, 6), 9.0))[3][0]["reward_ctrl"] == pytest.approx(-0.6)
    monkeypatch.setenv("OMPI_COMM_WORLD_RANK", "2")
    env, plain = fastwrap.make_mujoco_env("HalfCheetah-v5", 1, 0.5), gym.make("HalfCheetah-v5")
    assert np.array_equal(env.reset()[0], plain.reset(seed=2001)[0])
    assert env.step(np.ones(6))[1] == plain.step(np.ones(6))[1] / 2


def test_football_through_envpool():
    game = "gfootball/academy_empty_goal_close-v1"
    with fastwrap.make(
        game, 2, seed=0, log_dir="logs", env_kwargs={"max_episode_steps": 5}
    ) as venv:
        assert venv.reset()[0] in venv.observation_space
        for _ in range(12):
            venv.step(np.zeros(2, int))
    assert fastwrap.load_results("logs")["l"].tolist() == [6] * 4  # It ends one past the limit.
    with pytest.raises(ValueError, match="autoreset_mode"):
        vector.make("envpool:CartPole-v1", 2, autoreset_mode="SameStep")
    with pytest.raises(ValueError, match="steps its own envs"):
        fastwrap.make(game, 2, restart=1)


SPREAD = partial(simple_spread_v4.parallel_env, max_cycles=4)


@pytest.mark.parametrize(
    "cls", [fastwrap.DummyVecMultiEnv, partial(fastwrap.SubprocVecMultiEnv, n_workers=1)]
)
def test_multi_agent_equals_pettingzoo(cls):
    make = partial(simple_adversary_v3.parallel_env, max_cycles=4)
    game, rng, margins = make(), np.random.default_rng(0), [0]
    with fastwrap.VecGameOutcome(cls([make] * 2), 0) as venv:
        assert venv.num_agents == 3
        venv.seed(0)
        assert_same([batch[1] for batch in venv.reset()], list(game.reset(seed=1)[0].values()))
        for actions in rng.integers(5, size=(12, 3, 2)):
            observations, rewards, dones, infos = venv.step(actions)
            expected, paid, *_ = game.step(dict(zip(game.agents, actions[:, 1], strict=True)))
            seen = infos[1]["terminal_observation"] if dones[1] else [b[1] for b in observations]
            assert_same(list(seen), list(expected.values()))
            assert_same(rewards[:, 1], np.float32(list(paid.values())), 1e-6)
            assert dones[1] == infos[1]["TimeLimit.truncated"] == (not game.agents)
            margins[-1] += rewards[0] - rewards[1]  # Agents 1 and 2 are paid alike.
            if dones[1]:
                game.reset()
                margins.append(0)
        wins = int((np.array(margins[:-1]) > 0).sum())
        assert (venv.num_games, venv.outcomes) == (6, {"win": wins, "loss": 6 - wins, "draw": 0})
        with pytest.raises(ValueError, match="same space"):
            fastwrap.VecAgentsAsEnvs(venv)


class Duel(ParallelEnv):
    """Agent a dies at once, and b plays until the limit."""

    possible_agents, limit = ("a", "b"), 9

    def observation_space(self, agent):
        return gym.spaces.Box(0, 9, (1,))

    def action_space(self, agent):
        return gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.t = ["a", "b"], 0
        return {agent: [1] for agent in self.agents}, {}

    def step(self, actions):
        self.t += 1
        self.agents = ["b"] if self.t < self.limit else []
        ends = {agent: agent == "a" for agent in actions}, dict.fromkeys(actions, not self.agents)
        return {agent: [1] for agent in actions}, dict.fromkeys(actions, 1), *ends, {}


def test_an_agent_that_left_is_not_truncated():
    venv = fastwrap.VecAgentsAsEnvs(fastwrap.DummyVecMultiEnv([Duel]))
    venv.set_attr("limit", 2)
    venv.reset()
    _, rewards, dones, infos = [venv.step([0, 0]) for _ in range(2)][-1]
    assert (rewards.tolist(), dones.tolist()) == ([0, 1], [True, True])
    assert [info["TimeLimit.truncated"] for info in infos] == [False, True]


def test_agents_as_envs():
    flat, games = (fastwrap.DummyVecMultiEnv([SPREAD] * 2) for _ in "ab")
    flat = fastwrap.VecAgentsAsEnvs(fastwrap.VecMultiWrapper(flat))
    assert isinstance(flat.venv, fastwrap.VecMultiEnv)
    for venv in (flat, games):
        venv.seed(0)
        venv.reset()
    for actions in np.random.default_rng(0).integers(5, size=(4, 2, 3)):
        got, expected = flat.step(actions.ravel()), games.step(actions.T)
        assert_same(
            [got[0][5], got[1][5], got[2][5]],
            [expected[0][2][1], expected[1][2, 1], expected[2][1]],
        )
    assert_same(got[3][5]["terminal_observation"], expected[3][1]["terminal_observation"][2])
    assert flat.get_attr("max_cycles", [0, 5]) == [4, 4]
    model = PPO(
        "MlpPolicy", fastwrap.VecNormalize(fastwrap.VecMonitor(flat)), n_steps=32, n_epochs=1
    )
    assert {episode["l"] for episode in model.learn(192).ep_info_buffer} == {4}
