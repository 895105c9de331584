"""Envs do not mix up what belongs to a process: its environment variables and its GL context."""

import os
import sys
import threading
import warnings
from functools import partial

import gymnasium as gym
import pytest

import fastwrap
from fastwrap._engine import layout
from fastwrap._pipelines import planning

from support import run_script

CAMERAS = """
import os, threading, warnings
import gymnasium as gym, numpy as np, fastwrap
warnings.simplefilter("error", RuntimeWarning)

class Camera(gym.ObservationWrapper):
    observation_space = gym.spaces.Box(0, 255, (32, 32, 3), np.uint8)
    def observation(self, _):
        return self.render()

def bare(name="InvertedPendulum-v5"):
    return gym.make(name, render_mode="rgb_array", width=32, height=32)

def camera(name="InvertedPendulum-v5"):
    return Camera(bare(name))

def places(venv):
    return next(line for line in str(venv).splitlines() if "env(s): " in line).split(": ")[1]

def make(*arguments, **options):
    return fastwrap.make(*arguments, pipeline="raw", seed=0, **options)
"""


@pytest.fixture(autouse=True)
def _one_core(monkeypatch):
    """With more, a small batch could get a process for each env by chance."""
    monkeypatch.setattr(planning, "usable_cores", lambda: 1)
    monkeypatch.setattr(layout, "usable_cores", lambda: 1)
    monkeypatch.setenv("CARD", "0")


@pytest.fixture
def with_cameras(egl):
    return lambda script: run_script(CAMERAS + script).splitlines()


def on_card(card, lock=None):
    def make():
        os.environ["CARD"] = card
        env = gym.make("CartPole-v1")
        env.look = lambda: (os.environ["CARD"], os.getpid())
        return env if lock is None else lock and env

    return make


@pytest.mark.parametrize(
    ("cards", "options"),
    [("01", {}), ("121", {}), ("12", {"worker_env": lambda _: {}})],
)
def test_factories_that_disagree_on_a_variable_get_a_process_each(cards, options):
    before = dict(os.environ)
    with fastwrap.make([on_card(card) for card in cards], **options) as venv:
        assert [card for card, _ in venv.env_method("look")] == list(cards)
    assert dict(os.environ) == before


def test_nothing_in_the_caller_acts_on_a_variable_that_is_in_dispute():
    seen = []

    def make(card):
        os.environ["CARD"] = card
        seen.append(card)  # This stands for a driver, which reads the variable only once.
        return gym.make("CartPole-v1")

    tracer = sys.gettrace()
    fastwrap.vector.make(make, env_kwargs=[{"card": "1"}, {"card": "2"}], batch_size=1).close()
    assert (seen, sys.gettrace()) == ([], tracer)


def test_factories_that_agree_stay_in_the_caller():
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        with fastwrap.make([on_card("1") for _ in range(3)]) as venv:
            assert venv.env_method("look") == [("1", os.getpid())] * 3


@pytest.mark.parametrize(
    ("lock", "options"), [(None, {"n_workers": 0}), (None, {"n_workers": 1}), (threading.Lock, {})]
)
def test_factories_that_disagree_in_one_process_give_a_warning(lock, options):
    with pytest.warns(RuntimeWarning, match="envs 0 and 1 .* CARD to '0' and '1'"):
        fastwrap.make([on_card(card, lock and lock()) for card in "01"], **options).close()


def test_an_env_that_crashes_is_not_tried_out_in_a_caller_that_asked_for_restarts():
    class Crashing(gym.Wrapper):
        def step(self, action):
            os._exit(1)

    with fastwrap.make(partial(gym.make, "CartPole-v1"), 2, wrapper=Crashing, restart=1) as venv:
        assert venv.reset().shape == (2, 4)


def test_envs_that_draw_get_their_own_frames_and_leave_the_caller_its_own(with_cameras):
    script = """
mine = camera("Walker2d-v5")
frame, _ = mine.reset(seed=0)
with make([lambda: camera("Walker2d-v5"), lambda: camera("HalfCheetah-v5")]) as venv:
    print(places(venv), (venv.reset()[0] == frame).all(), frame.any())
print((mine.reset(seed=0)[0] == frame).all())
"""
    assert with_cameras(script) == ["2 worker(s) with 1 each True True", "True"]


def test_every_way_of_drawing_is_found_and_leaves_no_trace(with_cameras):
    script = """
import gc, mujoco
from functools import partial
from fastwrap._engine.layout import Layout
from fastwrap._pipelines import planning
planning.usable_cores = lambda: 1

def plan(factory, **options):
    layout = planning.plan_layout(None, [factory], 2, Layout("auto", False, "fresh", **options))
    print(layout.n_workers, "swrast" in open("/proc/self/maps").read())

class OwnRenderer(gym.Wrapper):
    def step(self, action):
        mujoco.Renderer(self.unwrapped.model, 32, 32).render()

class Late(gym.Wrapper):
    steps = 0
    def step(self, action):
        self.steps += 1
        if self.steps == planning.probe.WATCHED_STEPS + 1:
            self.render()
        return self.env.step(action)

plan(bare)
plan(camera)
plan(lambda: gym.wrappers.AddRenderObservation(bare()))
plan(lambda: OwnRenderer(bare()))
plan(camera, restart=1)
mine = camera()
frame, _ = mine.reset(seed=0)
planning.probe._SECONDS = 60
plan(lambda: Late(bare()))
gc.collect()
print((mine.reset(seed=0)[0] == frame).all())
"""
    assert with_cameras(script) == ["0 False", *["None False"] * 4, "None True", "True"]


def test_envs_that_draw_in_one_process_give_a_warning(with_cameras):
    script = """
def run(*arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with make(*arguments, **options) as venv:
            is_lit = venv.reset().any()
            print(places(venv), is_lit, any("OpenGL" in str(each.message) for each in caught))

run(camera)
run(camera, 2, n_workers=1)
lock = threading.Lock()
run(lambda: lock and camera(), 2)
existing = [camera(), camera()]
existing[0].reset()
run([lambda env=env: env for env in existing])
import sys, types
module = sys.modules["kept"] = types.ModuleType("kept")
module.ENVS = [camera(), camera()]
exec("def get(index): return ENVS[index]", vars(module))
run(module.get, env_kwargs=[{"index": 0}, {"index": 1}])
with make(camera) as first:
    first.reset()
    run(camera)
"""
    assert with_cameras(script) == [
        "1 in this process True False",
        "1 worker(s) with 2 each True True",
        *["2 in this process True True"] * 3,
        "1 in this process True True",
    ]
