"""Videos, previews and TensorBoard events, read back with other people's readers."""

import json
import os
from functools import partial
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
import supersuit
from gymnasium.wrappers import TransformObservation
from mpe2 import simple_spread_v4
from PIL import Image
from stable_baselines3.common import env_util as sb3_env_util
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fastwrap
from fastwrap._api.vec_env import video as recorder
from fastwrap._cli.main import main
from fastwrap._logs import video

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
        assert (gif.n_frames, gif.size) == (4, (21, 15))
    assert levels(f"films/{names[1]}") == [0, 2, 4, 0]  # Only env 0 shows how it ended.
    assert levels(f"films/{names[0]}") == [0, 2, 4, 6]


@pytest.mark.parametrize(
    "batch", [fastwrap.DummyVecEnv, partial(fastwrap.SubprocVecEnv, start_method="fork")]
)
def test_an_episodes_video_has_its_last_frame(batch):
    base = batch([partial(Counter, 4, render_mode="rgb_array")] * 2)
    names = record(9, base, episode_trigger=lambda n: n < 2)
    assert [levels(f"films/{name}") for name in names] == [[0, 1, 2, 3, 4]] * 2


def test_an_episodes_video_has_its_last_observation():
    def make():
        env = Counter(4, render_mode="rgb_array")
        return TransformObservation(env, lambda _: env.render(), image_space(15, 21, 3))

    base = fastwrap.DummyVecEnv([make] * 2)
    (name,) = record(5, base, episode_trigger=lambda n: n == 0, record_obs=True)
    assert levels(f"films/{name}") == [0, 1, 2, 3, 4]


def test_a_second_run_keeps_the_videos_of_the_first():
    for steps in (1, 2, 3):
        names = record(steps, record_video_trigger=lambda step: step == 0)
    runs = ["-run-2", "-run-3", ""]
    assert names == [f"rl-video{run}-step-0-to-step-200.mp4" for run in runs]
    assert [len(frames_of(f"films/{name}")) for name in names] == [3, 4, 2]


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


@pytest.mark.parametrize("leave", ["venv.close()", "sys.exit()"])
def test_a_fork_during_a_recording(leave):
    source = f"""
        import os, sys, fastwrap, envs
        fastwrap._logs.video._FINISH_SECONDS = 20
        make = lambda: envs.Counter(9, render_mode="rgb_array")
        venv = fastwrap.VecVideoRecorder(fastwrap.DummyVecEnv([make]), ".", lambda step: step == 0)
        venv.reset(); venv.step([0])
        if os.fork() == 0:
            {leave}
            sys.exit()
        assert os.wait()[1] == 0
        with fastwrap.SubprocVecEnv([make], "fork"):
            venv.step([0]); venv.close()
    """
    run_script(source)
    assert levels("rl-video-step-0-to-step-200.mp4") == [0, 1, 2]


def test_a_recording_survives_the_signals_that_the_script_does():
    source = """
        import os, signal, time, psutil, fastwrap, envs
        make = lambda: envs.Counter(9, render_mode="rgb_array")
        base = fastwrap.DummyVecEnv([make])
        with fastwrap.VecVideoRecorder(base, ".", lambda step: step == 0) as venv:
            venv.reset()
            (ffmpeg,) = psutil.Process().children()
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1):
                signal.signal(number, lambda *_: None)
                os.kill(os.getpid(), number)
                ffmpeg.send_signal(number)
                time.sleep(0.1)
                venv.step([0])
        assert not signal.pthread_sigmask(signal.SIG_BLOCK, ())
    """
    run_script(source)
    assert levels("rl-video-step-0-to-step-200.mp4") == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("steps", [1, 3000])
@pytest.mark.parametrize("video_format", ["mp4", "gif"])
def test_a_full_disk_is_an_error(video_format, steps):
    os.mkdir("films")
    os.symlink("/dev/full", f"films/rl-video-step-0-to-step-inf.{video_format}")
    options = {"video_length": np.inf, "video_format": video_format}
    with pytest.raises(OSError, match=r"(?s)could not write .*inf.*No space"):
        record(steps, record_video_trigger=lambda step: step == 0, **options)


@pytest.mark.parametrize(
    ("script", "says"),
    [
        ("cat >/dev/null; echo Error writing trailer >&2", "Error writing trailer"),
        ("kill -9 $$", "exit status -9"),
        ("exec sleep 60", "had not finished"),
    ],
)
def test_an_ffmpeg_that_fails_quietly(script, says, monkeypatch):
    Path("ffmpeg").write_text(f"#!/bin/sh\n{script}\n")
    os.chmod("ffmpeg", 0o700)
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", os.path.abspath("ffmpeg"))
    monkeypatch.setattr(video, "_FINISH_SECONDS", 1 if "sleep" in script else 60)
    with pytest.raises(OSError, match=says):
        record(1, record_video_trigger=bool)


class Redrawn(fastwrap.VecCheckNan):
    def __init__(self, draw):
        super().__init__(fastwrap.DummyVecEnv([partial(Counter, 6, render_mode="rgb_array")] * 2))
        self.draw = draw

    def render(self):
        return self.draw(self.venv.render())


@pytest.mark.parametrize(
    "draw",
    [
        lambda frame: frame + 40,
        lambda frame: np.dstack([frame + 40, np.zeros_like(frame[..., 0])]),
        lambda frame: frame[..., 0] + 40,
        lambda frame: (frame + 40) / 255,
        lambda frame: frame + 40.0,
    ],
    ids=["rgb", "rgba", "gray", "floats to 1", "floats to 255"],
)
def test_it_records_what_render_gives(draw):
    (name,) = record(2, Redrawn(draw), record_video_trigger=lambda step: step == 0)
    assert levels(f"films/{name}") == [2, 3, 4]


def test_a_wrapper_that_changes_only_get_images_is_recorded_too():
    class Brighter(fastwrap.VecCheckNan):
        def get_images(self):
            return [image + 40 for image in self.venv.get_images()]

    base = fastwrap.VecCheckNan(Brighter(Redrawn(None).venv))
    (name,) = record(1, base, record_video_trigger=lambda step: step == 0)
    assert levels(f"films/{name}") == [2, 3]


def test_a_render_that_gives_nothing_ends_the_video():
    base = Redrawn(lambda frame: frame if frame[4, 4, 0] < 40 else None)
    with pytest.warns(UserWarning, match="render.* gave None"):
        (name,) = record(4, base, record_video_trigger=lambda step: step % 3 == 0)
    assert levels(f"films/{name}") == [0, 1]


@pytest.mark.filterwarnings("ignore:PettingZoo")
def test_a_supersuit_env():
    game = simple_spread_v4.parallel_env(render_mode="rgb_array")
    agents = supersuit.pettingzoo_env_to_vec_env_v1(game)
    base = supersuit.concat_vec_envs_v1(agents, 1, base_class="stable_baselines3")
    with fastwrap.VecVideoRecorder(base, "films", lambda step: step == 0) as venv:
        venv.reset()
        venv.step(np.zeros(3, int))
        last = base.render()
    frames = frames_of(venv.video_path)
    assert frames.shape == (2, *last.shape)
    assert np.abs(frames[1].astype(int) - last).mean() < 3
    assert venv.frames_per_sec == agents.metadata["render_fps"]


def test_the_peers_attributes(monkeypatch):
    base = Redrawn(lambda frame: frame)
    with fastwrap.VecVideoRecorder(base, "films", lambda step: step == 0, np.inf) as venv:
        assert (venv.env, venv.recorded_frames) == (base, [])
        venv.reset()
        venv.step([0, 0])
        assert [frame[4, 4, 0] for frame in venv.recorded_frames] == [0, 20]
        venv.close_video_recorder()
        assert (venv.recording, venv.recorded_frames) == (False, [])
        assert levels("films/rl-video-step-0-to-step-inf.mp4") == [0, 1]
        monkeypatch.setattr(recorder, "_KEPT_BYTES", base.render().nbytes)
        venv.start_video_recorder()
        venv.step([0, 0])
        assert [frame is None for frame in venv.recorded_frames] == [True, False]
        venv.recording = False
        assert levels("films/rl-video-step-1-to-step-inf.mp4") == [1, 2]
        venv.recording = True
    assert levels("films/rl-video-step-2-to-step-inf.mp4") == [2]


ATARI = "BreakoutNoFrameskip-v4"


@pytest.mark.parametrize(
    "make",
    [
        lambda: fastwrap.make(ATARI, seed=0, n_workers=0),
        lambda: fastwrap.make(ATARI, seed=0, n_workers=0, monitor=False),
        lambda: fastwrap.VecMonitor(fastwrap.make(ATARI, seed=0, n_workers=0)),
        lambda: sb3_env_util.make_atari_env(ATARI, seed=0),
    ],
    ids=["ours", "no monitor", "under VecMonitor", "SB3's"],
)
@pytest.mark.filterwarnings("ignore:VecMonitor will")
def test_an_atari_video_runs_the_whole_game(make):
    options = {"episode_trigger": lambda game: game == 0, "video_length": np.inf}
    with fastwrap.VecVideoRecorder(make(), "films", **options) as venv:
        venv.reset()
        lives = [venv.step([1])[3][0]["lives"]]
        while venv.recording:
            lives.append(venv.step([1])[3][0]["lives"])
    assert (lives[0], lives[-2:], venv.episode_id) == (5, [1, 0], 1)
    assert len(frames_of(venv.video_path)) == len(lives) + (
        "fastwrap" in type(venv.unwrapped).__module__
    )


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


@pytest.mark.sweep
def test_bench_as_json():
    result = run_python(
        "-m", "fastwrap", "bench", "CartPole-v1", "--num-envs", "2", "--rounds", "1", "--json"
    )
    report = json.loads(result.stdout)
    names = {row["name"] for row in report["results"]}
    assert {"fastwrap n_workers=0", "SB3 SubprocVecEnv", "Gymnasium Async"} <= names
    assert f"fastwrap n_workers={report['recommended']['n_workers']!r}" in names
    assert 0 < report["simulator_share"] <= 1
    assert 0 < report["reset"]["share"] < 1
    assert report["overlap"]["batch_size"] == 1


@pytest.mark.sweep
def test_bench_times_every_peer_on_atari(capsys, recwarn):
    assert main(["bench", "PongNoFrameskip-v4", "--num-envs", "1", "--rounds", "1"]) == 0
    text = capsys.readouterr().out
    for name in ("SB3 DummyVecEnv", "Gymnasium Sync", "ALE AtariVectorEnv", "EnvPool"):
        assert f"\n{name} " in text
    assert "The simulator takes" in text
    assert "Recommended: fastwrap.make('PongNoFrameskip-v4', 1, n_workers=" in text
    assert not any("left out" in str(each.message) for each in recwarn)
