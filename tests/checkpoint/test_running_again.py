"""Running the same command again is always right: every file ends as after an unbroken run."""

import csv
import os
import stat
import tempfile
import traceback
from functools import partial
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common import env_util, logger
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.noise import NormalActionNoise
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

import fastwrap
from fastwrap.sb3 import learn

from envs import Counter

SMALL = {"seed": 0, "policy_kwargs": {"net_arch": []}}
SHORT = {"env_kwargs": {"max_episode_steps": 7}}


class Crash(BaseCallback):
    """When to crash is in a file, which no checkpoint holds."""

    def _on_step(self):
        if Path(f"crash-{self.num_timesteps}").exists():
            Path(f"crash-{self.num_timesteps}").unlink()
            raise KeyboardInterrupt
        return True


class Stop(BaseCallback):
    def __init__(self, at):
        super().__init__()
        self.limit = at

    def _on_step(self):
        return self.num_timesteps != self.limit


def ours(folder, **options):
    return fastwrap.make(
        "CartPole-v1", 2, seed=0, log_dir=folder, **{"n_workers": 0, **SHORT, **options}
    )


def train(folder, make=ours, steps=100, callback=None, **options):
    venv = make(folder)
    try:
        model = A2C("MlpPolicy", venv, **SMALL)
        learn(model, steps, folder, 30, [Crash()] if callback is None else callback, **options)
    finally:
        venv.close()
    return weights(model)


def weights(model):
    return model.policy.parameters_to_vector().tolist()


def broken(run, *steps):
    """What ``run()`` returns, after a crash at each of these steps."""
    for step in steps:
        Path(f"crash-{step}").touch()
        with pytest.raises(KeyboardInterrupt):
            run()
    return run()


def episodes(folder):
    """By path, each log's rows without their times."""
    return {
        str(path.relative_to(folder)): [x.split(",")[:2] for x in path.read_text().splitlines()[1:]]
        for path in Path(folder).rglob("*monitor.csv")
    }


def events(folder):
    return sorted(
        (str(path.parent.relative_to(folder)), value.tag, event.step, value.simple_value)
        for path in Path(folder).rglob("events.*")
        for event in LegacyEventFileLoader(str(path)).Load()
        for value in event.summary.value
        if value.tag != "time/fps"
    )


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


MAKERS = {
    "make": ours,
    "make, in a subfolder": lambda folder: ours(f"{folder}/logs"),
    "make, with workers and spares": lambda folder: ours(
        f"{folder}/logs", n_workers=3, spares=1, start_method="fork"
    ),
    "our make_vec_env": lambda x: fastwrap.make_vec_env("CartPole-v1", 2, monitor_dir=x, **SHORT),
    "SB3's make_vec_env": lambda x: env_util.make_vec_env("CartPole-v1", 2, monitor_dir=x, **SHORT),
    "SB3's in our workers": lambda folder: env_util.make_vec_env(
        "CartPole-v1",
        2,
        monitor_dir=folder,
        vec_env_cls=partial(fastwrap.SubprocVecEnv, start_method="fork"),
        **SHORT,
    ),
    "VecMonitor": lambda x: fastwrap.VecMonitor(fastwrap.DummyVecEnv([Counter] * 2), f"{x}/"),
}


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.filterwarnings("ignore:.*already had logs")
def test_monitor_logs_go_on_and_a_finished_run_is_left_as_it_is(name):
    expected = train("unbroken", MAKERS[name])
    assert broken(partial(train, "run", MAKERS[name]), 20, 56, 86) == expected
    assert episodes("run") == episodes("unbroken")
    assert all(len(rows) > 3 for rows in episodes("run").values())
    before = files("run")
    assert train("run", MAKERS[name]) == expected
    assert files("run") == before
    assert not list(Path("run").rglob("earlier-logs-*"))


def test_episodes_from_after_a_finished_run_are_kept():
    train("run")
    before = episodes("run")
    with ours("run") as venv:
        fastwrap.evaluate(lambda _: [0, 0], venv, 2)
    train("run")
    assert {k: x for k, x in episodes("run").items() if "earlier" not in k} == before
    assert len(fastwrap.load_results("run/earlier-logs-1")) == 2


def progress(folder):
    with open(f"{folder}/progress.csv") as file:
        rows = list(csv.DictReader(file))
    return [
        {k: x for k, x in row.items() if k not in ("time/fps", "time/time_elapsed")} for row in rows
    ]


@pytest.mark.parametrize("algorithm", [A2C, partial(DQN, learning_starts=10, buffer_size=99)])
def test_sb3s_own_logs_are_those_of_model_learn(algorithm):
    def run(folder, is_plain=False):
        with fastwrap.VecTensorboardMonitor(ours(folder), f"{folder}/episodes") as venv:
            model = algorithm("MlpPolicy", venv, **SMALL)
            model.set_logger(logger.configure(folder, ["csv", "tensorboard", "json", "log"]))
            if is_plain:
                model.learn(120, Crash(), log_interval=2)
            else:
                learn(model, 120, folder, 30, Crash(), log_interval=2)

    run("plain", is_plain=True)
    broken(partial(run, "run"), 26, 56, 58, 116)
    for _ in range(2):
        assert progress("run") == progress("plain") != []
        assert events("run") == events("plain") != []
        run("run")


def test_tensorboard_log_goes_on_in_the_runs_own_subfolder():
    def run(folder):
        with ours(folder) as venv:
            model = A2C("MlpPolicy", venv, tensorboard_log="board", **SMALL)
            learn(model, 100, folder, 30, Crash(), log_interval=1)

    Path("crash-20").touch()
    with pytest.raises(KeyboardInterrupt):
        run("first")
    run("second")
    broken(partial(run, "first"), 56)
    assert sorted(os.listdir("board")) == ["A2C_1", "A2C_2"]
    assert events("board/A2C_1") == events("board/A2C_2") != []


def videos(folder):
    """By name, the step that each frame shows: a Counter's frame is 20 times its step."""
    each = {
        x.name: list(imageio_ffmpeg.read_frames(str(x)))[1:] for x in Path(folder).glob("*.mp4")
    }
    return {name: [round(frame[0] / 20) for frame in frames] for name, frames in each.items()}


def test_videos_go_on():
    def make(folder):
        base = fastwrap.DummyVecEnv([partial(Counter, 9, render_mode="rgb_array")] * 2)
        return fastwrap.VecVideoRecorder(base, folder, episode_trigger=lambda n: n in (0, 1, 2, 5))

    broken(partial(train, "run", make), 12, 56)
    expected = {f"rl-video-episode-{n}.mp4": list(range(10)) for n in (0, 1, 2)}
    assert videos("run") == {**expected, "rl-video-episode-5.mp4": list(range(6))}
    before = files("run")
    train("run", make)
    assert files("run") == before
    train("run", make, steps=110)
    assert videos("run") == {**expected, "rl-video-episode-5.mp4": list(range(10))}


@pytest.mark.parametrize(
    "algorithm",
    [
        partial(PPO, n_steps=8, batch_size=16, n_epochs=1, use_sde=True),
        partial(SAC, learning_starts=20, batch_size=8, train_freq=4, buffer_size=99, use_sde=True),
    ],
)
def test_more_steps_lead_to_the_weights_of_one_long_run(algorithm):
    def run(folder, steps):
        with fastwrap.make("Pendulum-v1", 2, n_workers=0, log_dir=folder, **SHORT) as venv:
            model = algorithm("MlpPolicy", venv, seed=0, policy_kwargs={"net_arch": [4]})
            return weights(learn(model, steps, folder, 30, Crash()))

    run("run", 30), run("run", 31)
    assert broken(partial(run, "run", 90), 40) == run("long", 90)
    assert episodes("run") == episodes("long")
    assert weights(algorithm.func.load("run/model.zip")) == run("long", 90)


@pytest.mark.parametrize("then", [list, lambda: [Stop(-1)], lambda: [Crash()]])
def test_a_run_that_a_callback_stopped_goes_on_without_it(then):
    def run(folder, others):
        evaluation = EvalCallback(
            ours(None), n_eval_episodes=1, eval_freq=10, log_path=folder, verbose=0
        )
        return train(folder, steps=200, callback=[evaluation, *others])

    stopped = run("run", [Stop(50)])
    assert run("run", [Stop(50)]) == stopped == weights(A2C.load("run/model.zip"))
    assert run("run", then()) == run("unbroken", []) != stopped
    assert episodes("run") == episodes("unbroken")
    assert np.load("run/evaluations.npz")["timesteps"].tolist() == list(range(20, 201, 20))


def test_a_function_that_stopped_the_run_is_not_brought_back():
    def until(step):
        return lambda given, _: given["self"].num_timesteps != step

    train("run", callback=until(50))
    assert train("run", callback=until(-1)) == train("unbroken")


def test_files_keep_their_modes():
    train("run", steps=20)
    private = [Path("run", name) for name in ("checkpoint.zip", "model.zip", "0.monitor.csv")]
    for path in private:
        path.chmod(0o600)
    train("run", steps=40)
    assert {stat.S_IMODE(path.stat().st_mode) for path in private} == {0o600}


@pytest.fixture
def open_folder():
    """One that any user can reach, as pytest's own are not."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def test_a_finished_run_loads_from_a_read_only_folder(open_folder):
    expected = train(open_folder)
    for path in [*open_folder.iterdir(), open_folder]:
        path.chmod(0o555)
    if not (pid := os.fork()):
        try:
            if not os.getuid():  # Root may write anywhere.
                os.setuid(65534)
            os._exit(train(open_folder) != expected or os.access(open_folder, os.W_OK))
        except BaseException:
            traceback.print_exc()
        os._exit(2)
    assert os.waitpid(pid, 0)[1] == 0


def test_a_finished_run_loads_with_the_noise_that_training_gave_each_env():
    def run():
        with fastwrap.make("Pendulum-v1", 2, seed=0, **SHORT) as venv:
            noise = NormalActionNoise(np.zeros(1), np.ones(1))
            return weights(learn(SAC("MlpPolicy", venv, action_noise=noise, **SMALL), 20, "run"))

    assert run() == run()
