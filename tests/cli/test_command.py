"""The command, on envs that need no extra."""

import os

import pytest

import fastwrap
from fastwrap._cli.main import main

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
        assert err == ""
    assert reports[0]["mean return"] == reports[1]["mean return"]
    assert (reports[0]["steps"], reports[0]["backend"]) == ("808", fastwrap.kernels.backend())
    rows = sum(len(open(f"logs/{name}").readlines()) - 2 for name in os.listdir("logs"))  # noqa: SIM115
    assert rows == int(reports[0]["episodes"]) > 10


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["run", "Absent-v0"],
        ["run", "CartPole-v1", "--steps", "0"],
        ["plot", "absent"],
        ["run", "CartPole-v1", "--video", "a.avi"],
    ],
)
def test_the_command_fails_in_one_line(arguments):
    result = run_python("-m", "fastwrap", *arguments)
    assert result.returncode in (1, 2)
    assert len(result.stderr.splitlines()) == 1
    assert "error: " in result.stderr


def test_help_and_version():
    assert run_python("-m", "fastwrap", "--version").stdout == f"fastwrap {fastwrap.__version__}\n"
    assert "fastwrap plot runs/a" in run_python("-m", "fastwrap", "plot", "--help").stdout
