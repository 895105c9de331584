"""The ``video=`` and ``tensorboard=`` of ``make``, read back with other people's readers."""

import os
from functools import partial
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
from stable_baselines3 import A2C
from stable_baselines3.common.callbacks import ConvertCallback, EvalCallback
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fastwrap
from fastwrap import vector
from fastwrap.sb3 import learn

from envs import Counter
from support import assert_same

MAKERS = {
    "VecEnv": fastwrap.make,
    "next step": vector.make,
    "same step": partial(vector.make, autoreset_mode="SameStep"),
    "monitors in the envs": partial(
        vector.make, autoreset_mode="SameStep", outer_wrapper=lambda env: env
    ),
}


def videos(folder="films"):
    """By name, the step that each frame shows: a Counter's frame is 20 times its step."""
    each = {x.name: list(imageio_ffmpeg.read_frames(str(x)))[1:] for x in Path(folder).iterdir()}
    return {name: [round(frame[0] / 20) for frame in frames] for name, frames in each.items()}


def scalars(tag, folder="board"):
    events = EventAccumulator(folder, purge_orphaned_data=False).Reload()
    return [(each.step, each.value) for each in events.Scalars(f"episode/{tag}")]


def play(env, steps):
    try:
        return [env.reset(), *(env.step(np.zeros(2, int)) for _ in range(steps))]
    finally:
        env.close()


@pytest.mark.parametrize("name", MAKERS)
def test_both_folders_get_their_files_and_no_result_changes(name):
    make = partial(
        MAKERS[name], Counter, 2, seed=0, normalize=True, n_workers=int(name == "VecEnv")
    )
    watched = make(video="films", tensorboard="board", info_keywords=["step"])
    period = 4 if name == "next step" else 3
    steps, plain = 3 * period, make()
    assert fastwrap.Pipeline.of(watched) == fastwrap.Pipeline.of(plain)
    assert_same(play(watched, steps), play(plain, steps), ignore=["t", "step"])
    assert videos() == {f"rl-video-episode-{n}.mp4": [0, 1, 2, 3] for n in (0, 1)}
    for tag, value in [("return", 6), ("length", 3), ("step", 3)]:
        assert scalars(tag) == [(2 * (3 + n * period), value) for n in range(3) for _ in "ab"]


@pytest.mark.parametrize("make", [fastwrap.make, vector.make])
def test_a_resumed_run_goes_on_and_keeps_its_videos(make):
    for _ in range(2):
        play(make(Counter, 2, n_workers=0, video="films", tensorboard="board", resume=True), 3)
    assert [step for step, _ in scalars("return")] == [6, 6, 12, 12]
    assert videos()["rl-video-episode-0.mp4"] == videos()["rl-video-run-2-episode-0.mp4"]


def test_partial_batches():
    env = vector.make(
        Counter, 4, batch_size=2, n_workers=1, ordered=True, video="films", tensorboard="board"
    )
    play(env, 8)
    assert [value for _, value in scalars("return")] == [6] * 4
    assert videos()["rl-video-episode-0.mp4"] == [0, 1, 2, 3]


def test_an_atari_video_is_a_whole_game():
    with fastwrap.make("BreakoutNoFrameskip-v4", 1, seed=0, n_workers=0, video="films") as venv:
        venv.reset()
        steps = 1
        while "episode" not in venv.step([1])[3][0]:
            steps += 1
    assert imageio_ffmpeg.count_frames_and_secs("films/rl-video-episode-0.mp4")[0] == steps + 1


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.filterwarnings("error:Training and eval env")
def test_with_an_eval_callback_and_a_run_that_is_interrupted(normalize):
    def train(folder, crash=None):
        def crashing(given, _):
            if given["self"].num_timesteps == crash:
                raise KeyboardInterrupt
            return True

        make = partial(fastwrap.make, Counter, 2, n_workers=0, normalize=normalize)
        with make(video=f"{folder}/films", tensorboard=f"{folder}/board") as venv:
            evaluation = EvalCallback(
                make(training=False), eval_freq=10, n_eval_episodes=1, verbose=0
            )
            learn(
                A2C("MlpPolicy", venv, seed=0),
                70,
                folder,
                10,
                [evaluation, ConvertCallback(crashing)],
            )
        assert evaluation.last_mean_reward == 6

    train("unbroken")
    for step in (8, 54):
        with pytest.raises(KeyboardInterrupt):
            train("run", step)
    train("run")
    before = {path: path.read_bytes() for path in Path("run").glob("*/*")}
    train("run")
    assert {path: path.read_bytes() for path in Path("run").glob("*/*")} == before
    assert scalars("return", "run/board") == scalars("return", "unbroken/board")
    assert videos("run/films") == {f"rl-video-episode-{n}.mp4": [0, 1, 2, 3] for n in (0, 1, 8)}
    assert os.path.exists("run/pipeline.json")


@pytest.mark.parametrize(
    ("env", "options", "says"),
    [
        (Counter, {"video": True}, "video must be the path"),
        (Counter, {"tensorboard": "b", "monitor": False}, "tensorboard needs the monitor"),
        (lambda: Counter(), {"video": "v"}, "render_mode is None"),
        ("envpool:CartPole-v1", {"video": "v"}, "VecVideoRecorder"),
    ],
)
def test_refusals(env, options, says):
    with pytest.raises((TypeError, ValueError, fastwrap.WorkerError), match=says):
        fastwrap.make(env, n_workers=0, **options)


@pytest.mark.parametrize("make", [fastwrap.make, vector.make])
def test_tensorboard_on_envpool(make):
    play(make("envpool:CartPole-v1", 2, seed=0, tensorboard="board"), 15)
    assert scalars("return") == scalars("length") != []
