"""The Atari recipes' options take effect, and CleanRL's chain is the one built from the peers."""

from functools import partial

import ale_py
import cv2
import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common import atari_wrappers as sb3

import fastwrap
from fastwrap import vector

from support import assert_same

gym.register_envs(ale_py)
GAME = "BreakoutNoFrameskip-v4"


def cleanrl_from_the_peers():
    env = sb3.NoopResetEnv(gym.wrappers.RecordEpisodeStatistics(gym.make(GAME)), 30)
    env = sb3.FireResetEnv(sb3.EpisodicLifeEnv(sb3.MaxAndSkipEnv(env, 4)))
    env = gym.wrappers.ResizeObservation(sb3.ClipRewardEnv(env), (84, 84))
    gray = partial(cv2.cvtColor, code=cv2.COLOR_RGB2GRAY)
    env = gym.wrappers.TransformObservation(env, gray, gym.spaces.Box(0, 255, (84, 84), np.uint8))
    return gym.wrappers.FrameStackObservation(env, 4)


@pytest.mark.parametrize("log_dir", [None, "logs"])
def test_cleanrl_atari_equals_the_chain_from_the_peers(log_dir):
    theirs, scores, lives = gym.vector.SyncVectorEnv([cleanrl_from_the_peers]), [], 0
    with vector.make(GAME, 1, pipeline="cleanrl_atari", log_dir=log_dir) as ours:
        assert ours.observation_space == theirs.observation_space
        assert "ResizeObservation[fused]" in ours.unwrapped.call("__str__")[0]
        assert_same(ours.reset(seed=0), theirs.reset(seed=0))
        for actions in np.random.default_rng(0).integers(4, size=(350, 1)):
            got, expected = ours.step(actions), theirs.step(actions)
            assert_same(got[1:], expected[1:], ignore=["t"])
            over = "episode" in got[4]  # When a game ends mid-skip, SB3 pools stale frames.
            assert_same(got[0][:, : 4 - over], expected[0][:, : 4 - over])
            scores += [got[4]["episode"]["r"][0]] if over else []
            lives += got[2][0]
    assert lives >= 5 * len(scores) > 0
    if log_dir:
        assert fastwrap.load_results(log_dir)["r"].tolist() == scores


def test_cleanrl_atari_is_for_vector_envs():
    with pytest.raises(ValueError, match=r"vector\.make"):
        fastwrap.make(GAME, pipeline="cleanrl_atari")


def test_a_life_that_restarts_the_game_is_an_episode_of_its_own():
    with vector.make(GAME, seed=0, terminal_on_life_loss=True) as env:
        assert fastwrap.evaluate(lambda _: [1], env, 1).lengths[0] < 50


@pytest.mark.parametrize(("given", "emulators"), [(None, 0.25), (0, 0), (0.5, 0)])
def test_a_given_stickiness_replaces_the_emulators(given, emulators):
    with fastwrap.make("ALE/Pong-v5", action_repeat_probability=given) as venv:
        assert venv.get_attr("ale")[0].getFloat("repeat_action_probability") == emulators
        assert venv.env_is_wrapped(fastwrap.StickyActionEnv) == [bool(given)]


def test_stickiness_that_cannot_be_replaced_warns():
    make = partial(gym.make, "ALE/Pong-v5", frameskip=1)
    with pytest.raises(fastwrap.WorkerError, match="repeat_action_probability=0"):
        fastwrap.make(make, pipeline="atari", action_repeat_probability=0).close()
