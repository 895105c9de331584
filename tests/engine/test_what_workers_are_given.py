"""What reaches a worker from the caller: its environment variables, and the registry."""

import importlib
import os

import gymnasium as gym
import pytest

import fastwrap

from support import run_script

pytestmark = pytest.mark.light

READS_AT_IMPORT = """
import os
AT_IMPORT = os.environ.get("CARD")
os.environ["CARD"] = "the script's"
import gymnasium as gym, fastwrap

def make():
    env = gym.make("CartPole-v1")
    env.cards = __import__("sys").modules["__main__"].AT_IMPORT, os.environ["CARD"]
    return env

if __name__ == "__main__":
    cards = lambda index: {"CARD": str(index)}
    with fastwrap.SubprocVecEnv([make] * 3, n_workers=2, worker_env=cards) as venv:
        print(*map("".join, venv.get_attr("cards")), os.environ["CARD"])
"""


def card(index):
    return {"CARD": str(index)}


def reader():
    def make():
        env = gym.make("CartPole-v1")
        env.card, env.pid = os.environ.get("CARD"), os.getpid()
        return env

    return make


def test_variables_are_set_before_the_script_is_imported_and_outlast_it():
    assert run_script(READS_AT_IMPORT) == "00 00 11 the script's\n"


def test_variables_keep_envs_out_of_the_main_process_and_hold_after_a_restart():
    cards = ["a"]
    with fastwrap.make(reader(), 1, restart=1, worker_env=lambda _: {"CARD": cards.pop()}) as venv:
        venv.reset()
        os.kill(venv.get_attr("pid")[0], 9)
        with pytest.warns(RuntimeWarning):
            venv.step([0])
        assert venv.get_attr("card") == ["a"]
    assert "CARD" not in os.environ


def test_a_vector_env_does_not_fork_by_default_if_it_has_variables_to_set():
    envs = fastwrap.vector.AsyncVectorEnv([reader()] * 2, worker_env=card)
    assert envs.get_attr("card") == ("0", "1")
    envs.close()


@pytest.mark.parametrize(
    ("options", "error", "says"),
    [
        ({"start_method": "fork"}, ValueError, "fork"),
        ({"n_workers": 0}, ValueError, "worker_env.*n_workers=0"),
        ({"worker_env": {"CARD": "0"}}, TypeError, "worker_env must be a function"),
        ({"worker_env": lambda index: None}, TypeError, r"worker_env\(0\)"),
        ({"worker_env": lambda index: {"CARD": index}}, TypeError, "'CARD': 0"),
        ({"worker_env": lambda index: {"A=B": "0"}}, ValueError, "A=B"),
    ],
)
def test_variables_that_cannot_be_set_are_refused(options, error, says):
    with pytest.raises(error, match=says):
        fastwrap.make("CartPole-v1", 2, **{"worker_env": card, **options})


def test_changes_to_the_registry_reach_workers(monkeypatch, tmp_path):
    entry = gym.spec("MountainCar-v0").entry_point
    (tmp_path / "its_package.py").write_text(
        f"import gymnasium\ngymnasium.register('Theirs-v0', {entry!r}, max_episode_steps=5)"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(gym.registry, "Theirs-v0", gym.spec("MountainCar-v0"))  # To be undone.
    importlib.import_module("its_package")
    monkeypatch.setattr(gym.spec("MountainCar-v0"), "max_episode_steps", 1000)
    for name, steps in {"Theirs-v0": 7, "Mine-v0": 8, "MountainCar-v1": 9}.items():
        spec = gym.envs.registration.EnvSpec(name, entry, max_episode_steps=steps)
        monkeypatch.setitem(gym.registry, name, spec)
    names = ["MountainCar-v0", "its_package:Theirs-v0", "Mine-v0", "MountainCar"]
    factories = [lambda name=name: gym.make(name) for name in names]
    with fastwrap.SubprocVecEnv(factories, "fresh", n_workers=1) as venv:
        assert [spec.max_episode_steps for spec in venv.get_attr("spec")] == [1000, 7, 8, 9]
