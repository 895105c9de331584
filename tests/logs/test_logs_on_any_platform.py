"""What logs and videos ask of the operating system, tested by means that Windows has too."""

import os
from functools import partial

import imageio_ffmpeg
import numpy as np
import pytest

import fastwrap
from fastwrap._logs.video import VideoFile

from envs import Counter
from support import CTRL_C, run_as_a_job


def test_an_open_log_is_kept_from_writers_and_not_from_readers():
    with fastwrap.Monitor(Counter(1), "run") as env:
        env.reset()
        env.step(0)
        with pytest.warns(UserWarning, match="this one writes to"):
            fastwrap.Monitor(Counter(), "run").close()
        assert fastwrap.load_results(".", strict=True)["l"].tolist() == [1]


@pytest.mark.filterwarnings("ignore:replacing a worker")
def test_a_restarted_worker_takes_over_its_log():
    make = partial(fastwrap.Monitor, Counter(1), os.path.abspath("run"))
    with fastwrap.SubprocVecEnv([make], restart=1) as venv:
        venv.reset()
        venv.step([0])
        venv.processes[0].kill()
        for _ in range(3):  # The first of these is lost.
            venv.step([0])
    assert os.listdir() == ["run.monitor.csv"]
    assert fastwrap.load_results(".", strict=True)["l"].tolist() == [1] * 3


def test_ffmpegs_reason_is_raised():
    video = VideoFile("missing/film.mp4", (256, 256, 3), 10)
    with pytest.raises(OSError, match="No such file or directory"):
        for _ in range(1000):
            video.write(np.zeros((256, 256, 3), np.uint8))


def test_ctrl_c_does_not_cut_a_video_short():
    run_as_a_job(f"""
        import contextlib, os, signal, time
        import numpy as np
        from fastwrap._logs.video import VideoFile

        video = VideoFile("film.mp4", (256, 256, 3), 10)
        for index in range(20):
            video.write(np.full((256, 256, 3), index, np.uint8))
            if index == 9:
                with contextlib.suppress(KeyboardInterrupt):
                    {CTRL_C}
                    time.sleep(30)
                    raise SystemExit("Ctrl-C never came")
                time.sleep(0.5)
        video.close()
    """)
    assert imageio_ffmpeg.count_frames_and_secs("film.mp4")[0] == 20
