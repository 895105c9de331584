"""Envs do not mix up what belongs to a process: its environment variables and its GL context."""

import os
import threading
from pathlib import Path

import gymnasium as gym
import pytest

import fastwrap
from fastwrap._engine import layout

from support import run_script

pytestmark = pytest.mark.default_layout

CAMERAS = """
import gc
from functools import partial
import gymnasium as gym, numpy as np, fastwrap

class Camera(gym.ObservationWrapper):
    observation_space = gym.spaces.Box(0, 255, (32, 32, 3), np.uint8)
    def observation(self, _):
        return self.render()

def bare(name):
    return gym.make(name, render_mode="rgb_array", width=32, height=32)

def camera(name):
    return Camera(bare(name))

make = partial(fastwrap.make, pipeline="raw")
NAMES = "Walker2d-v5", "HalfCheetah-v5"
WALKER, CHEETAH = cameras = [partial(camera, name) for name in NAMES]

def frames(venv):
    venv.seed(0)
    return venv.reset()

with make(cameras, n_workers=None) as venv:
    expected = frames(venv)
assert expected.any((1, 2, 3)).all()

mine = WALKER()
assert (mine.reset(seed=0)[0] == expected[0]).all()
for batch in make(cameras, n_workers=1), make(cameras, n_workers=0), fastwrap.DummyVecEnv(cameras):
    with batch:
        assert (frames(batch) == expected).all()
        assert (np.array(batch.get_images()) == expected).all()
    assert (mine.reset(seed=0)[0] == expected[0]).all()

with make(WALKER) as first, make(NAMES[0], env_kwargs={"width": 32, "height": 32}) as plain:
    frames(plain), frames(first), plain.get_images()
    with make(CHEETAH) as second:
        frames(second)
    other = CHEETAH()
    other.reset(), other.close()
    del second, other, batch
    gc.collect()
    assert (frames(first)[0] == expected[0]).all() and (plain.get_images() == expected[0]).all()

existing = [WALKER(), CHEETAH()]
for seed, env in enumerate(existing):
    env.reset(seed=seed)
with make([lambda env=env: env for env in existing]) as venv:
    assert (frames(venv) == expected).all()
print("finished")
"""


@pytest.fixture(autouse=True)
def _one_core(monkeypatch):
    """With more, a small batch could get a process for each env by chance."""
    monkeypatch.setattr(layout, "usable_cores", lambda: 1)
    monkeypatch.setenv("CARD", "0")


def on_card(card, lock=None):
    def make():
        os.environ["CARD"] = card
        env = gym.make("CartPole-v1")
        with open("made", "a") as file:
            file.write("x")
        env.look = lambda: (os.environ["CARD"], os.getpid())
        return env if lock is None else lock and env

    return make


@pytest.mark.parametrize(
    ("cards", "options", "processes"),
    [
        ("111", {}, 1),
        ("01", {}, 2),
        ("1121", {}, 3),
        ("12", {"worker_env": lambda _: {}}, 2),
        ("12", {"start_method": "fork", "restart": 1}, 2),
    ],
)
@pytest.mark.filterwarnings("ignore:replacing a worker")
def test_factories_that_disagree_on_a_variable_get_a_process_each(cards, options, processes):
    before = dict(os.environ)
    with fastwrap.make([on_card(card) for card in cards], **options) as venv:
        venv.reset()
        if "restart" in options:
            os.kill(venv.env_method("look")[1][1], 9)
        venv.step([0] * len(cards))
        seen, pids = zip(*venv.env_method("look"), strict=True)
    assert ("".join(seen), len(set(pids))) == (cards, processes)
    assert len(Path("made").read_text()) == len(cards) + ("restart" in options)
    assert dict(os.environ) == before


@pytest.mark.parametrize(
    ("lock", "options"), [(None, {"n_workers": 0}), (None, {"n_workers": 1}), (threading.Lock, {})]
)
def test_factories_that_disagree_in_one_process_are_refused(lock, options):
    with pytest.raises(ValueError, match=r"env 1 sets CARD to '1'.*n_workers=None"):
        fastwrap.make([on_card(card, lock and lock()) for card in "01"], **options)


def test_a_simulator_that_needs_a_process_gets_one_under_any_factory():
    def game():
        import stable_retro

        return stable_retro.make("Airstriker-Genesis-v0", render_mode="rgb_array")

    with fastwrap.make(game, 2, pipeline="raw") as venv:
        assert "2 worker(s) with 1 each" in str(venv)
        assert venv.reset().any()


@pytest.mark.parametrize("platform", ["egl", pytest.param("osmesa", marks=pytest.mark.sweep)])
def test_an_env_renders_as_if_it_had_its_process_to_itself(egl, monkeypatch, platform):
    monkeypatch.setenv("MUJOCO_GL", platform)
    assert run_script(CAMERAS) == "finished\n"
