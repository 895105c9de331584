"""A seeded ``make`` loads each ROM once, and gives the frames of an env that loads it twice."""

from functools import partial

import ale_py
import gymnasium as gym
import numpy as np
import pytest

import fastwrap
from fastwrap import vector

from support import assert_same

OPTIONS = {"pipeline": "raw", "monitor": False, "n_workers": 0}


@pytest.fixture
def loads(monkeypatch):
    """Gains an entry whenever a ROM is loaded."""
    found, load = [], ale_py.AtariEnv.load_game
    monkeypatch.setattr(ale_py.AtariEnv, "load_game", lambda game: found.append(load(game)))
    return found


def assert_same_game(ours, theirs, seed, reset):
    assert_same(reset(ours)[0][0], theirs.reset(seed=seed)[0])
    for action in np.random.default_rng(0).integers(theirs.action_space.n, size=150):
        assert_same(ours.step(np.array([action]))[0][0], theirs.step(action)[0])
    states = (x.unwrapped.ale.cloneState(include_rng=True) for x in (ours.envs[0], theirs))
    assert next(states) == next(states)


def make(env_id, **env_kwargs):
    env = vector.make(env_id, 1, seed=5, env_kwargs=env_kwargs, **OPTIONS)
    env.envs = env._engine.shards.local_envs
    return env


@pytest.mark.parametrize(
    ("env_id", "kwargs"),
    [("ALE/Pong-v5", {}), ("Seaquest-v0", {}), ("ALE/Breakout-v5", {"mode": 4, "difficulty": 1})],
)
def test_one_load_gives_the_same_game(env_id, kwargs, loads):
    with gym.make(env_id, **kwargs) as theirs:
        loads.clear()
        with make(env_id, **kwargs) as ours:
            assert_same_game(ours, theirs, 5, lambda env: env.reset())
            assert len(loads) == 2  # One is of their reset.
            assert ours.envs[0].spec.entry_point == theirs.spec.entry_point
            assert vars(ours.envs[0].unwrapped).keys() == vars(theirs.unwrapped).keys()


@pytest.mark.parametrize(
    ("seed", "meddle"),
    [
        (6, lambda ale: None),
        (5, lambda ale: ale.act(1)),
        (5, lambda ale: ale.setFloat("repeat_action_probability", 0.9)),
    ],
    ids=["other seed", "played", "other setting"],
)
def test_anything_unexpected_gets_its_load(seed, meddle):
    with gym.make("ALE/Pong-v5") as theirs, make("ALE/Pong-v5") as ours:
        for env in (theirs, ours.envs[0]):
            meddle(env.unwrapped.ale)
        assert_same_game(ours, theirs, seed, partial(type(ours).reset, seed=seed))


def test_the_atari_recipe_loads_each_rom_once(loads):
    with fastwrap.make("BreakoutNoFrameskip-v4", 2, seed=0, n_workers=0) as venv:
        venv.reset()
    assert len(loads) == 2
