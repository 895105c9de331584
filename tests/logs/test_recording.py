"""Videos, previews and TensorBoard events, read back with other people's readers."""

import json
import os
from functools import partial

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fastwrap
from fastwrap._cli.main import main

from envs import Counter, Random, image_space
from support import run_python, run_script, write_script


def frames_of(path):
    reader = imageio_ffmpeg.read_frames(path)
    width, height = next(reader)["size"]
    return np.array([np.frombuffer(frame, np.uint8).reshape(height, width, 3) for frame in reader])


def levels(path):
    """The step that each frame shows: a Counter's frame is 20 times its step."""
    return np.round(frames_of(path)[:, 4, 4, 0] / 20).tolist()


def record(steps, base=None, **options):
    base = base or fastwrap.DummyVecEnv([partial(Counter, 6, render_mode="rgb_array")] * 2)
    with fastwrap.VecVideoRecorder(base, "films", **options) as venv:
        venv.reset()
        for _ in range(steps):
            venv.step([0, 0])
    return sorted(os.listdir("films"))


def test_a_step_trigger_tiled():
    names = record(8, record_video_trigger=lambda step: step % 7 == 0, video_length=3)
    assert names == ["rl-video-step-0-to-step-3.mp4", "rl-video-step-7-to-step-10.mp4"]
    assert frames_of(f"films/{names[0]}").shape == (4, 30, 22, 3)
    assert [levels(f"films/{name}") for name in names] == [[0, 1, 2, 3], [1, 2]]


def test_an_episode_trigger_a_gif_per_env_and_every_other_frame():
    names = record(20, episode_trigger=lambda n: n == 1, video_format="gif", tile=False, every=2)
    assert names == [f"rl-video-episode-1-env-{index}.gif" for index in (0, 1)]
    with Image.open(f"films/{names[1]}") as gif:
        assert (gif.n_frames, gif.size) == (3, (21, 15))
    assert levels(f"films/{names[1]}") == [0, 2, 4]


def test_recording_what_the_agent_sees():
    base = fastwrap.make(partial(Random, image_space(16, 20, 1)), 2, frame_stack=4, n_workers=0)
    with pytest.raises(ValueError, match="record_obs"):
        record(0, base, record_video_trigger=bool)
    (name,) = record(1, base, record_video_trigger=lambda step: step == 0, record_obs=True)
    first = frames_of(f"films/{name}")[0]
    assert first.shape == (32, 80, 3)
    assert first[:, :56].mean() < 10 < 100 < first[:, 60:].mean()


def test_the_file_is_finished_after_an_uncaught_error():
    source = """
        import fastwrap, envs
        base = fastwrap.DummyVecEnv([lambda: envs.Faulty("raise", render_mode="rgb_array")])
        venv = fastwrap.VecVideoRecorder(base, ".", lambda step: True)
        venv.reset(); venv.step([0]); venv.step([3])
    """
    assert "boom" in run_python(write_script(source)).stderr
    assert levels("rl-video-step-0-to-step-200.mp4") == [0, 1]


def test_tensorboard_without_torch():
    source = """
        import sys
        sys.modules["torch"] = None
        import fastwrap, envs
        bare, scaled = fastwrap.DummyVecEnv([envs.Counter] * 2), fastwrap.make(envs.Counter, 2)
        for name, base in [("bare", bare), ("scaled", scaled)]:
            with fastwrap.VecTensorboardMonitor(base, name, ["step"]) as venv:
                venv.reset()
                for _ in range(6):
                    venv.step([0, 0])
    """
    run_script(source)
    for name in ("bare", "scaled"):
        events = EventAccumulator(name, purge_orphaned_data=False).Reload()
        for tag, value in [("return", 6), ("length", 3), ("step", 3)]:
            scalars = [(each.step, each.value) for each in events.Scalars(f"episode/{tag}")]
            assert scalars == [(6, value)] * 2 + [(12, value)] * 2


@pytest.mark.parametrize("env_id", ["ALE/Pong-v5", "CartPole-v1"])
def test_run_with_a_video_and_a_preview(env_id):
    outputs = ["--video", "out/run.mp4", "--preview", "out/seen.png"]
    assert main(["run", env_id, "--num-envs", "2", "--steps", "20", *outputs]) == 0
    assert len(frames_of("out/run.mp4")) == 11
    with Image.open("out/seen.png") as preview:
        assert preview.width > preview.height


def test_bench_as_json():
    result = run_python(
        "-m", "fastwrap", "bench", "CartPole-v1", "--num-envs", "2", "--rounds", "1", "--json"
    )
    report = json.loads(result.stdout)
    names = {row["name"] for row in report["results"]}
    assert {"fastwrap n_workers=0", "SB3 SubprocVecEnv", "Gymnasium Async"} <= names
    assert f"fastwrap n_workers={report['recommended']['n_workers']!r}" in names
    assert 0 < report["simulator_share"] <= 1
