"""A skip that leaves out the work for unseen frames gives what stepping every frame gives."""

import gc
import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import stable_retro
from vizdoom import gymnasium_wrapper  # noqa: F401

import fastwrap

from support import assert_same, run_script

RETRO = "Airstriker-Genesis-v0"


@pytest.fixture(autouse=True)
def _release_retros_emulator():
    yield
    gc.collect()


def play(env, steps):
    """The steps of a seeded random policy, and whether the skip was fused."""
    with env:
        env.action_space.seed(0)
        env.reset(seed=0)
        played = []
        for _ in range(steps):
            played.append(env.step(env.action_space.sample()))
            if any(played[-1][2:4]):
                env.reset()
        return played, "[fused]" in str(env)


def both_ways(make, skip, steps):
    fused, is_fused = play(skip(make()), steps)
    gc.collect()
    general, is_also_fused = play(skip(gym.Wrapper(make())), steps)
    assert (is_fused, is_also_fused) == (True, False)
    return fused, general


def by_four(env):
    return fastwrap.SkipWrapper(env, 3)


def sticky(env):
    return fastwrap.StochasticFrameSkip(env, 4, 0.5)


@pytest.mark.parametrize(("name", "skip"), [("DeadlyCorridor", by_four), ("DefendLine", sticky)])
def test_doom_differs_only_in_the_weapons_sway(name, skip):
    fused, general = both_ways(lambda: gym.make(f"Vizdoom{name}-v1"), skip, 150)
    for observation, *_ in fused + general:
        observation["screen"] = observation["screen"][:120]
    assert_same(fused, general)
    assert any(step[2] for step in fused)


def test_doom_ends_on_time_within_a_skip():
    fused, general = both_ways(lambda: gym.make("VizdoomBasic-v1", episode_timeout=10), by_four, 3)
    assert [step[1:] for step in fused] == [step[1:] for step in general]
    assert fused[-1][3:] == (True, {"skip.stepcount": 10})


def test_doom_under_a_time_limit_is_stepped_tic_by_tic():
    steps, is_fused = play(by_four(gym.make("VizdoomBasic-v1", max_episode_steps=6)), 2)
    assert not is_fused
    assert steps[-1][3:] == (True, {"skip.stepcount": 6})


@pytest.mark.parametrize(
    ("ours", "own", "tics"), [(None, 1, 4), (None, 4, 4), (None, 3, 3), (1, 4, 4), (2, 2, 2)]
)
def test_dooms_own_skip_is_not_multiplied(ours, own, tics):
    options = {"frame_skip": ours, "env_kwargs": {"frame_skip": own}, "n_workers": 0}
    with fastwrap.make("VizdoomBasic-v1", **options) as venv:
        venv.reset()
        assert venv.step([0])[1] == [-tics]  # Each tic costs 1.


def test_two_skips_for_doom_are_refused():
    with pytest.raises(Exception, match="give only one of them"):
        fastwrap.make("VizdoomBasic-v1", frame_skip=2, env_kwargs={"frame_skip": 4}, n_workers=0)


def test_doom_is_restored_with_its_skips():
    def make():
        return fastwrap.make("VizdoomBasic-v1", seed=0, snapshots=True, n_workers=0)

    actions = np.random.default_rng(0).integers(4, size=(40, 1))
    with make() as venv, make() as other:
        assert "SkipWrapper[fused]" in str(venv)
        venv.reset()
        for action in actions[:20]:
            venv.step(action)
        fastwrap.restore(other, fastwrap.snapshot(venv))
        for action in actions[20:]:
            assert_same(other.step(action), venv.step(action), ignore=["t"])


SCENARIOS = {
    "by_time": {"reward": {"time": {"penalty": 0.5}, "variables": {"score": {"reward": 1}}}},
    "by_value": {"reward": {"variables": {"score": {"measurement": "absolute", "reward": 1}}}},
    "by_change": {
        "reward": {"variables": {"lives": {"penalty": 1}}},
        "done": {"variables": {"score": {"measurement": "delta", "op": "positive"}}},
    },
    "by_script": {"reward": {"script": "lua:tenth"}, "scripts": ["script.lua"]},
}


@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.sweep
def test_retro_judges_every_frame_that_counts(name):
    script = "function tenth() return scenario.frame % 10 == 0 and 1 or 0 end"
    Path("script.lua").write_text(script)
    path = Path("scenario.json").absolute()
    path.write_text(json.dumps(SCENARIOS[name]))
    fused, general = both_ways(
        lambda: stable_retro.make(RETRO, scenario=str(path), render_mode="rgb_array"), by_four, 200
    )
    assert_same([step[1:] for step in fused], [step[1:] for step in general])
    assert any(step[1] or step[2] for step in fused)


def test_retro_sees_a_variable_that_is_set_between_steps():
    with by_four(stable_retro.make(RETRO, render_mode="rgb_array")) as env:
        env.reset()
        idle = np.zeros(12, np.int8)
        assert [env.step(idle)[1] for _ in range(3)] == [0, 0, 0]
        env.unwrapped.set_value("score", 50)
        assert env.step(idle)[1] == 50


ROBOTS = {
    "gymnasium": """
        def make():
            env = gym.make("Hopper-v5", render_mode="rgb_array", width=32, height=32)
            return gym.wrappers.AddRenderObservation(env, render_only=False)
    """,
    "dm_control": """
        import shimmy
        from dm_control import suite
        from dm_control.suite.wrappers import pixels

        def make():
            size = {"height": 32, "width": 32}
            task = pixels.Wrapper(suite.load("cartpole", "swingup"), False, size)
            return gym.wrappers.TimeLimit(shimmy.DmControlCompatibilityV0(task), 10)
    """,
}
COMPARISON = """
        import mujoco
        import numpy as np

        import fastwrap
        from support import assert_same

        draws, draw = [], mujoco.mjr_render
        mujoco.mjr_render = lambda *given: draws.append(None) or draw(*given)

        def play(between):
            with fastwrap.SkipWrapper(between(make()), 3) as env:
                env.reset(seed=0)
                draws.clear()
                steps = [env.step(np.ones(env.action_space.shape))]
                while not any(steps[-1][2:4]):
                    steps.append(env.step(np.ones(env.action_space.shape)))
                return steps, len(draws)

        (fused, few), (general, many) = play(lambda env: env), play(gym.Wrapper)
        assert_same(fused, general)
        assert few == len(fused) and many == fused[-1][4]["skip.stepcount"]
        assert many % 4, "the episode must end within a skip"
"""


@pytest.mark.parametrize("name", ROBOTS)
@pytest.mark.sweep
def test_a_robot_renders_only_the_last_frame(name, egl):
    run_script(f"\n        import gymnasium as gym{ROBOTS[name]}{COMPARISON}")


def test_any_other_render_is_made_for_every_frame():
    """LunarLander's ages its particles."""
    env = gym.wrappers.AddRenderObservation(gym.make("LunarLander-v3", render_mode="rgb_array"))
    assert "[fused]" not in str(by_four(env))
