"""The migration page's advice works for the programs that it is meant for."""

import inspect
import re
import sys
import textwrap
from types import ModuleType

import gymnasium as gym
import pytest
import torch
from stable_baselines3 import DQN
from stable_baselines3.common import atari_wrappers, buffers
from test_patch_replay import hide_fastwrap, weights

import fastwrap
from fastwrap.replay import ReplayBuffer

from support import TESTS, side_by_side

PAGE = (TESTS.parent / "docs/get-started/migrate.md").read_text()

CLEANRL_SCRIPT = """
    import ale_py
    import gymnasium as gym
    from cleanrl_utils.atari_wrappers import (
        ClipRewardEnv, EpisodicLifeEnv, FireResetEnv, MaxAndSkipEnv, NoopResetEnv
    )

    def make_env():
        env = gym.wrappers.RecordEpisodeStatistics(gym.make("BreakoutNoFrameskip-v4"))
        env = MaxAndSkipEnv(NoopResetEnv(env, noop_max=30), skip=4)
        env = ClipRewardEnv(FireResetEnv(EpisodicLifeEnv(env)))
        env = gym.wrappers.GrayscaleObservation(gym.wrappers.ResizeObservation(env, (84, 84)))
        return gym.wrappers.FrameStackObservation(env, 4)

    envs = gym.vector.SyncVectorEnv([make_env], autoreset_mode="SameStep")
"""


def envs_of(script):
    names = {}
    exec(textwrap.dedent(script), names)
    return names["envs"]


def test_one_import_fuses_cleanrls_step_with_the_same_results(monkeypatch):
    copy = ModuleType("cleanrl_utils.atari_wrappers")  # CleanRL's file is a copy of SB3's.
    exec(inspect.getsource(atari_wrappers), vars(copy))
    monkeypatch.setitem(sys.modules, copy.__name__, copy)
    old, new = re.search(r"```diff\n-(.*)\n\+(.*)\n", PAGE).groups()
    with fastwrap.patch() as unchanged:
        envs_of(CLEANRL_SCRIPT)
    with fastwrap.patch() as changed:
        ours = envs_of(CLEANRL_SCRIPT.replace(old, new))
    assert "the Atari step was not fused in 1 env" in unchanged.report()
    assert changed.report().endswith("the Atari step was fused in 1 env")
    side_by_side(ours, envs_of(CLEANRL_SCRIPT))


def test_a_model_that_was_given_our_buffer_loads_without_fastwrap(monkeypatch):
    options = {"replay_buffer_kwargs": {"n_steps": 3, "gamma": 0.9}, "gamma": 0.9}
    with fastwrap.make("CartPole-v1", 2, seed=0) as venv:
        saved = DQN("MlpPolicy", venv, replay_buffer_class=ReplayBuffer, **options).learn(20)
    saved.save("dqn")
    hide_fastwrap(monkeypatch)
    with pytest.raises(ModuleNotFoundError, match="fastwrap"):
        DQN.load("dqn")

    custom_objects = eval(re.search(r"custom_objects=(\{.*\})\)", PAGE)[1])
    assert torch.equal(weights(DQN.load("dqn", custom_objects=custom_objects)), weights(saved))
    model = DQN.load("dqn", gym.make("CartPole-v1"), custom_objects=custom_objects, n_steps=3)
    buffer = model.learn(20).replay_buffer
    assert (type(buffer), buffer.n_steps, buffer.gamma) == (buffers.NStepReplayBuffer, 3, 0.9)
