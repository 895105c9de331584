"""An env gets a render mode from ``make`` only if that is free, or if pictures were asked for."""

import os

import gymnasium as gym
import pytest

import fastwrap
from fastwrap._cli.main import main

OTHERS = "minigrid:MiniGrid-Empty-5x5-v0"


@pytest.mark.parametrize("env_id", ["LunarLander-v3", OTHERS])
def test_an_env_that_may_pay_for_it_gets_none(env_id):
    options = {
        "pipeline": "raw",
        "wrapper": lambda env: gym.wrappers.TransformObservation(
            env, lambda _: 0, gym.spaces.Discrete(1)
        ),
    }
    with fastwrap.make(env_id, **options) as venv:
        assert venv.get_attr("render_mode") == [None]
        with pytest.raises(ValueError, match="pass it to make in env_kwargs"):
            fastwrap.VecVideoRecorder(venv, "videos", lambda _: True)
    with fastwrap.make(env_id, env_kwargs={"render_mode": "rgb_array"}, **options) as venv:
        venv.reset()
        assert venv.get_images()[0].ndim == 3


@pytest.mark.parametrize("env_id", ["CartPole-v1", "BipedalWalker-v3", "ALE/Pong-v5"])
def test_where_it_is_free_pictures_need_no_asking(env_id):
    with fastwrap.make(env_id) as venv:
        venv.reset()
        assert venv.get_images()[0].ndim == 3


def test_whatever_shows_pictures_asks_for_them():
    with fastwrap.make("LunarLander-v3", pipeline="pixels", render=True) as venv:
        assert venv.reset()["pixels"].any()
    with fastwrap.make_vec_env("LunarLander-v3") as venv:
        assert venv.render_mode == "rgb_array"
    main(["run", "LunarLander-v3", "--steps", "2", "--video", "lander.mp4"])
    assert os.path.getsize("lander.mp4")
