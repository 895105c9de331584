"""Each source of envs, under each chain of wrappers and each reporter: the score, or the cure.

A reporter refuses, and a monitor, which only sums what it is given, warns. A plain and correct
pipeline does neither. Atari's lives are in test_atari_scores.py.
"""

import re
import warnings
from functools import partial

import ale_py
import envpool
import gymnasium as gym
import numpy as np
import pytest
import supersuit
from pettingzoo import ParallelEnv
from stable_baselines3.common import atari_wrappers, monitor
from stable_baselines3.common import vec_env as sb3
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fastwrap
from fastwrap import vector
from fastwrap._cli.main import main

import envs

SCORE, CURE = "the game's score", "the cure"


class Counter(envs.Counter):
    """SB3's DummyVecEnv loses the record in an info that the env reuses."""

    def step(self, action):
        *values, info = super().step(action)
        return *values, dict(info)


class Signs(fastwrap.ClipRewardEnv):
    pass


class Halves(gym.RewardWrapper):
    def reward(self, reward):
        return reward / 2


class Tenfold(gym.Wrapper):
    """Nothing tells that it changes rewards. It needs the bare env's attributes."""

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward * 10 + getattr(self.env, "t", 0), *rest


class Numbered(gym.Wrapper):
    """Has an "episode" of its own in every info."""

    def step(self, action):
        *values, info = self.env.step(action)
        return *values, {**info, "episode": 3}


class ClipReward(gym.Wrapper):
    """It only has the name."""


def around(*wrappers):
    def wrap(env):
        for each in wrappers:
            env = each(env)
        return env

    return wrap


#: Each env's wrappers, inside out. With each, what its own monitor gives, and what a sum gives.
CHAINS = {
    "plain": (around(), SCORE, SCORE),
    "a name alone": (ClipReward, SCORE, SCORE),
    "an episode number": (Numbered, SCORE, SCORE),
    "our subclass": (Signs, CURE, CURE),
    "a user's": (Halves, CURE, CURE),
    "SB3's": (atari_wrappers.ClipRewardEnv, CURE, CURE),
    "Gymnasium's": (partial(gym.wrappers.ClipReward, min_reward=0, max_reward=1), CURE, CURE),
    "a normaliser": (gym.wrappers.NormalizeReward, CURE, CURE),
    "SuperSuit's": (supersuit.clip_reward_v0, CURE, CURE),
    "our monitor inside": (around(fastwrap.Monitor, Halves), SCORE, CURE),
    "SB3's monitor inside": (around(monitor.Monitor, Signs), SCORE, CURE),
    "a recorder inside": (around(gym.wrappers.RecordEpisodeStatistics, Signs), SCORE, CURE),
    "SB3's monitor outside": (around(Signs, monitor.Monitor), CURE, CURE),
}


def of(cls, **options):
    return lambda wrap: cls([lambda: wrap(Counter())], **options)


SOURCES = {
    "DummyVecEnv": of(fastwrap.DummyVecEnv),
    "SubprocVecEnv": of(fastwrap.SubprocVecEnv, start_method="fork"),
    "SyncVectorEnv": of(vector.SyncVectorEnv),
    "AsyncVectorEnv": of(vector.AsyncVectorEnv, context="fork", autoreset_mode="SameStep"),
    "SB3's DummyVecEnv": of(sb3.DummyVecEnv),
    "SB3's SubprocVecEnv": of(sb3.SubprocVecEnv, start_method="fork"),
    "Gymnasium's SyncVectorEnv": of(gym.vector.SyncVectorEnv, autoreset_mode="Disabled"),
    "Gymnasium's AsyncVectorEnv": of(gym.vector.AsyncVectorEnv, context="fork"),
}
# Gymnasium's workers tell neither the order of their wrappers nor all of their classes.
UNSEEN = {
    "Gymnasium's AsyncVectorEnv": {
        *("SB3's monitor outside", "SuperSuit's", "our subclass", "a user's", "SB3's"),
        *("our monitor inside", "SB3's monitor inside", "a recorder inside"),
    },
}


class Game(ParallelEnv):
    """A Counter for one agent."""

    metadata, possible_agents, render_mode = {"name": "game"}, ["agent"], None

    def __init__(self):
        self.env = Counter()

    def observation_space(self, agent):
        return self.env.observation_space

    def action_space(self, agent):
        return self.env.action_space

    def reset(self, seed=None, options=None):
        self.agents = ["agent"]
        return [{"agent": value} for value in self.env.reset()]

    def step(self, actions):
        step = self.env.step(0)
        self.agents = [] if step[2] else self.agents
        return [{"agent": value} for value in step]


def suited(game):
    rows = supersuit.pettingzoo_env_to_vec_env_v1(game)
    return supersuit.concat_vec_envs_v1(rows, 1, base_class="stable_baselines3")


def counters(mode="NextStep"):
    return gym.vector.SyncVectorEnv([Counter], autoreset_mode=mode)


def dummy():
    return sb3.DummyVecEnv([Counter])


theirs = gym.wrappers.vector
#: Whole batches, with the same two outcomes.
BATCHES = {
    "SuperSuit": (lambda: suited(Game()), SCORE, SCORE),
    "SuperSuit, clipped": (lambda: suited(supersuit.clip_reward_v0(Game())), CURE, CURE),
    "VecNormalize": (lambda: fastwrap.VecNormalize(dummy(), norm_obs=False), SCORE, CURE),
    "SB3's VecNormalize": (lambda: sb3.VecNormalize(dummy(), norm_obs=False), SCORE, CURE),
    "SB3's VecMonitor outside it": (
        lambda: sb3.VecMonitor(sb3.VecNormalize(dummy(), norm_obs=False)),
        SCORE,
        CURE,
    ),
    "a reward model": (lambda: fastwrap.VecRewardModel(dummy(), lambda *_: [1]), CURE, CURE),
    "our vector clip": (lambda: vector.ClipReward(counters(), 0, 1), CURE, CURE),
    "Gymnasium's vector clip": (lambda: theirs.ClipReward(counters(), 0, 1), CURE, CURE),
    "Gymnasium's recorder inside": (
        lambda: theirs.NormalizeReward(theirs.RecordEpisodeStatistics(counters("SameStep"))),
        SCORE,
        CURE,
    ),
}


def zeros(observations):
    return np.zeros(len(observations), int)


def as_vec_env(env):
    return vector.to_vec_env(env) if isinstance(env, gym.vector.VectorEnv) else env


def by_evaluate(env):
    return fastwrap.evaluate(zeros, env, 1).mean


def play(env, steps):
    observations = env.reset()
    for _ in range(steps):
        env.step(zeros(observations[0] if isinstance(observations, tuple) else observations))


def by_tensorboard(env, steps=3):
    board = fastwrap.VecTensorboardMonitor(as_vec_env(env), "board")
    play(board, steps)
    board.writer.close()
    return EventAccumulator("board").Reload().Scalars("episode/return")[0].value


def by_log(env, steps=3):
    cls = vector.Monitor if isinstance(env, gym.vector.VectorEnv) else fastwrap.VecMonitor
    play(cls(env, "logs/"), steps)
    return fastwrap.load_results("logs")["r"][0]


def outcome(report, score=6):
    """What the user is told. A refusal or a warning must say what to do."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            figure, said = report(), []
        except ValueError as error:
            figure, said = None, [str(error)]
    said += [str(x.message) for x in caught if re.search("fastwrap|test_scores", x.filename)]
    if not said:
        return SCORE if figure == score else f"{figure}, in silence"
    cures = "Put a monitor inside|will overwrite the records|reward_clipping=False|logs whole games"
    assert all(re.search(cures, text) for text in said), said
    return CURE


CELLS = {
    **{
        f"{source}, {name}": (partial(build, wrap), *outcomes)
        for source, build in SOURCES.items()
        for name, (wrap, *outcomes) in CHAINS.items()
        if name not in UNSEEN.get(source, ())
    },
    **BATCHES,
}


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("reporter", [by_evaluate, by_tensorboard, by_log])
@pytest.mark.sweep
def test_a_batch_built_by_hand(cell, reporter):
    build, recorded, summed = CELLS[cell]
    env = build()
    try:
        assert outcome(partial(reporter, env)) == (summed if reporter is by_log else recorded)
    finally:
        env.close()


@pytest.mark.parametrize("chain", CHAINS)
def test_a_single_env(chain):
    wrap, recorded, _ = CHAINS[chain]
    assert outcome(lambda: fastwrap.evaluate(lambda _: 0, wrap(Counter()), 1).mean) == recorded


def by_own_log(env):
    play(env, 3)
    return fastwrap.load_results("logs")["r"][0]


@pytest.mark.parametrize("make", [fastwrap.make, vector.make], ids=["vec_env", "vector"])
@pytest.mark.parametrize("reporter", [by_evaluate, by_tensorboard, by_own_log])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, SCORE),
        ({"clip_reward": 1}, SCORE),
        ({"outer_wrapper": Halves}, SCORE),
        ({"wrapper": Numbered}, SCORE),
        ({"wrapper": Halves}, SCORE),
        ({"wrapper": Tenfold}, SCORE),
        ({"wrapper": Tenfold, "outer_wrapper": Tenfold}, SCORE),
        (
            {"wrapper": Halves, "outer_wrapper": Signs, "n_workers": 1, "start_method": "fork"},
            SCORE,
        ),
    ],
    ids=str,
)
def test_a_recipe(make, reporter, options, expected):
    def report():
        with make(Counter, norm_reward=True, log_dir="logs", **options) as env:
            return reporter(env)

    assert outcome(report) == expected


@pytest.mark.parametrize("make", [fastwrap.make, vector.make])
def test_a_recipe_without_its_monitor(make):
    options = {"monitor": False, "norm_obs": False, "norm_reward": False}
    assert outcome(lambda: by_evaluate(make(Counter, **options))) == SCORE
    for name in ("wrapper", "outer_wrapper"):
        assert outcome(partial(by_evaluate, make(Counter, **{name: Tenfold}, **options))) == SCORE
    assert outcome(lambda: by_evaluate(make(Counter, clip_reward=1, **options))) == CURE


gym.register("ScoresPlain-v0", Counter)
gym.register("ScoresNumbered-v0", lambda: Numbered(Counter()))
gym.register("ScoresHalved-v0", lambda: Halves(Counter()))


@pytest.mark.parametrize("more", [[], ["--batch-size", "1", "--workers", "0"]], ids=str)
@pytest.mark.parametrize("name", ["Plain", "Numbered", "Halved"])
def test_the_command(name, more, capsys):
    arguments = ["--num-envs", "1", "--steps", "9", "--pipeline", "raw", *more]
    assert main(["run", f"Scores{name}-v0", *arguments]) == 0
    out, err = capsys.readouterr()
    assert f"mean return:      {3 if name == 'Halved' else 6}.00" in out  # What the id gives.
    assert "score" not in err


@pytest.mark.parametrize("reporter", [by_evaluate, partial(by_tensorboard, steps=200)])
def test_envpool_and_ale(reporter):
    cars = envpool.make("MountainCar-v0", "gymnasium", num_envs=1)
    assert outcome(partial(reporter, cars), -200) == SCORE
    game = ale_py.AtariVectorEnv("pong", 1, max_num_frames_per_episode=100)
    assert outcome(partial(reporter, game)) == CURE


def test_gymnasiums_recorder_is_passed_over_where_it_loses_count():
    fns = [partial(Counter, length) for length in (3, 5, 20)]
    env = theirs.RecordEpisodeStatistics(gym.vector.SyncVectorEnv(fns, autoreset_mode="Disabled"))
    assert fastwrap.evaluate(zeros, env, 3).lengths.tolist() == [3, 5, 20]


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("log_dir", [None, "logs"])
def test_an_outer_wrapper_leaves_the_queues_and_the_totals(mode, log_dir):
    options = {"pipeline": "raw", "autoreset_mode": mode, "log_dir": log_dir}
    env = vector.make(Counter, 2, outer_wrapper=Halves, **options)
    play(env, 2)
    assert (env.episode_returns.tolist(), env.episode_lengths.tolist()) == ([3, 3], [2, 2])
    infos = env.step([0, 0])[4]
    assert (list(env.return_queue), list(env.length_queue)) == ([6, 6], [3, 3])
    assert (env.episode_count, infos["episode"]["r"].tolist()) == (2, [6, 6])
    assert isinstance(env, theirs.RecordEpisodeStatistics)
