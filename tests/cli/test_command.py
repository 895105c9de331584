"""The command, on envs that need no extra."""

import json
import time
from functools import partial
from pathlib import Path

import gymnasium as gym
import pytest

import fastwrap
from fastwrap._cli import advice
from fastwrap._cli.main import main
from fastwrap._simulators.source import Source

from envs import Counter
from support import run_python

pytestmark = pytest.mark.light


def test_run_reports_and_is_repeatable(capsys):
    reports = []
    for _ in range(2):
        assert (
            main(["run", "CartPole-v1", "--steps", "801", "--seed", "1", "--log-dir", "logs"]) == 0
        )
        out, err = capsys.readouterr()
        reports.append(dict(map(str.strip, line.split(":")) for line in out.splitlines()[-5:]))
        assert ("earlier-logs-1" in err) if len(reports) > 1 else err == ""
    assert reports[0]["mean return"] == reports[1]["mean return"]
    assert (reports[0]["steps"], reports[0]["backend"]) == ("808", fastwrap.kernels.backend())
    rows = sum(len(log.read_bytes().splitlines()) - 2 for log in Path("logs").glob("*.csv"))
    assert rows == int(reports[0]["episodes"]) > 10


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["run", "Absent-v0"],
        ["run", "CartPole-v1", "--steps", "0"],
        ["run", "CartPole-v1", "--workers", "many"],
        ["run", "CartPole-v1", "--env-kwargs", "{g: 1}"],
        ["plot", "absent"],
        ["run", "CartPole-v1", "--video", "a.avi"],
    ],
)
def test_the_command_fails_in_one_line(arguments):
    result = run_python("-m", "fastwrap", *arguments)
    assert result.returncode in (1, 2)
    assert len(result.stderr.splitlines()) == 1
    assert "error: " in result.stderr


def test_run_takes_env_kwargs_and_resumes(capsys):
    command = ["run", "CartPole-v1", "--num-envs", "1", "--steps", "6", "--log-dir", "logs"]
    for _ in range(2):
        options = ["--env-kwargs", '{"max_episode_steps": 2}', "--workers", "auto", "--resume"]
        assert main([*command, *options]) == 0
    assert Path("logs/0.monitor.csv").read_text().count("2.0,2,") == 6


def test_help_and_version():
    assert run_python("-m", "fastwrap", "--version").stdout == f"fastwrap {fastwrap.__version__}\n"
    assert "fastwrap plot runs/a" in run_python("-m", "fastwrap", "plot", "--help").stdout


def test_run_with_a_batch_size(capsys):
    assert (
        main(["run", "CartPole-v1", "--steps", "601", "--batch-size", "3", "--workers", "1"]) == 0
    )
    report = dict(map(str.strip, x.split(":")) for x in capsys.readouterr().out.splitlines()[-5:])
    assert report["steps"] == "603"
    assert 8 < float(report["mean return"]) < 603 / int(report["episodes"])
    assert main(["run", "CartPole-v1", "--batch-size", "9"]) == 1
    assert "batch_size" in capsys.readouterr().err


class SlowToReset(Counter):
    def reset(self, **keywords):
        time.sleep(0.02)
        return super().reset(**keywords)


def test_bench_says_when_spares_would_help():
    slow, endless = (
        advice.measure_resets(Source(fn)) for fn in (SlowToReset, partial(Counter, 10**9))
    )
    assert (slow["spares_would_help"], endless["spares_would_help"]) == (True, False)
    assert "ms, " in advice.as_text(slow, None)[0]


def test_bench_gives_the_rate_at_which_the_main_process_caps():
    cost = advice.measure_main_process("CartPole-v1", 4, 1, rounds=1)
    assert cost["microseconds"] * cost["most_steps_per_second"] == pytest.approx(1e6, rel=0.05)
    assert "on any number of cores" in advice.as_text(None, None, cost)[0]


def test_run_takes_the_recipes_options(capsys):
    options = "--steps 8 --frame-stack 3 --norm-obs --norm-reward false --clip-obs inf"
    assert main(["run", "CartPole-v1", *options.split()]) == 0
    out = capsys.readouterr().out
    assert "VecNormalize" in out and "(12,)" in out
    for mistake, says in [("--noop-max 1", "no option 'noop_max'"), ("--frame-stack a", "'a'")]:
        assert main(["run", "CartPole-v1", *mistake.split()]) == 1
        assert says in capsys.readouterr().err


@pytest.mark.sweep
@pytest.mark.parametrize("options", [[], ["--frame-stack", "2"]])
def test_bench_takes_env_kwargs_and_the_recipes_options(options, capsys):
    gym.register("Needy-v0", lambda length, **_: Counter(length))
    sizes = ["--num-envs", "2", "--rounds", "1", "--json"]
    assert main(["bench", "Needy-v0", "--env-kwargs", "{'length': 5}", *sizes, *options]) == 0
    out, err = capsys.readouterr()
    report = json.loads(out)
    assert report["recommended"]["env_kwargs"] == {"length": 5}
    assert report["recommended"].get("frame_stack") == (2 if options else None)
    assert ("Gymnasium Sync" in out) == (not options)
    assert "Gymnasium Sync is left out" not in err
