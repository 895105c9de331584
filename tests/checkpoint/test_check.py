"""``fastwrap.check`` and its command pass an exact env, and find state that snapshots miss."""

import gymnasium as gym
import pytest

import fastwrap

from support import run_python, write_script

pytestmark = pytest.mark.light


def counting_episodes():
    """Its count is in a closure, and shows only at the next reset."""
    env, count = gym.make("CartPole-v1"), 0

    class Counting(gym.Wrapper):
        def reset(self, **kwargs):
            nonlocal count
            count += 1
            return self.env.reset(**kwargs)[0], {"episodes": count}

    return Counting(env)


@pytest.mark.native_only
def test_an_exact_batch_passes():
    report = fastwrap.check(
        lambda: fastwrap.vector.make("CartPole-v1", 2, n_workers=0, autoreset_mode="Disabled")
    )
    assert report and report.endings >= 2 and str(report).startswith("exact over")


@pytest.mark.native_only
def test_state_in_a_closure_is_found_across_an_episodes_end():
    report = fastwrap.check(counting_episodes)
    assert not report
    assert "the next reset's info['episodes'] differs: 3 became 1" in report.difference


@pytest.mark.native_only
@pytest.mark.sweep
def test_the_command():
    source = """
        import gymnasium as gym
        from gymnasium.envs.classic_control import CartPoleEnv

        class Windy(CartPoleEnv):
            def step(self, action):
                self.metadata = {"wind": self.metadata.get("wind", 5) + 1}  # No snapshot holds it.
                self.force_mag = self.metadata["wind"]
                return super().step(action)

        gym.register("Windy-v0", Windy)
    """
    write_script(source, "windy.py")
    good, bad = (run_python("-m", "fastwrap", "check", x) for x in ("Acrobot-v1", "windy:Windy-v0"))
    assert good.returncode == 0 and "across 2 episode end(s)" in good.stdout, good.stderr
    assert bad.returncode == 1
    assert "not exact: restored after step" in bad.stderr and "observation differs" in bad.stderr
