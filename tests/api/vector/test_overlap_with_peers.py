"""Partial batches and spares, with real simulators, learners and other libraries' engines."""

import ale_py
import envpool
import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib import MaskablePPO
from sb3_contrib.common.envs import InvalidActionEnvDiscrete

import fastwrap
from fastwrap import vector


def test_atari_in_parts_equals_lock_step():
    def stacks(**options):
        seen = [[] for _ in range(4)]
        with vector.make("ALE/Breakout-v5", 4, seed=0, **options) as env:
            result = env.reset()
            while min(map(len, seen)) < 260:
                ids = result[-1].get("env_id", range(4))
                for row, stack in zip(ids, result[0], strict=True):
                    seen[row].append(stack)
                result = env.step(np.array([1 + len(seen[row]) % 3 for row in ids]))
            assert env.env.env.episode_count
        return np.array([each[:260] for each in seen])

    assert np.array_equal(stacks(batch_size=2), stacks(n_workers=0))


@pytest.mark.parametrize("whose", ["EnvPool", "ALE"])
def test_our_wrappers_follow_a_peers_partial_batches(whose):
    if whose == "ALE":
        base = ale_py.AtariVectorEnv("pong", 3, batch_size=2, max_num_frames_per_episode=120)
    else:
        base = envpool.make("CartPole-v1", "gymnasium", num_envs=3, batch_size=2)
    env, lengths, ended = vector.RecordEpisodeStatistics(base), np.full(3, -1), 0
    result = env.reset()
    while ended < 6:
        infos = result[-1]
        lengths[infos["env_id"]] += 1
        for place in np.flatnonzero(infos.get("_episode", [])):
            assert infos["episode"]["l"][place] == lengths[infos["env_id"][place]]
            lengths[infos["env_id"][place]], ended = -1, ended + 1
        result = env.step(np.zeros(2, int), None if whose == "ALE" else infos["env_id"])
    env.close()


def test_a_lost_life_keeps_the_game_in_its_row():
    with fastwrap.make("BreakoutNoFrameskip-v4", 1, seed=0, spares=1) as venv:
        venv.reset()
        ends = []
        while len(ends) < 6:
            _, _, dones, infos = venv.step([1])
            if dones[0]:
                ends.append(("episode" in infos[0], venv.get_attr("np_random_seed")[0]))
    first, second = ends[0][1], ends[-1][1]
    assert first != second
    assert ends == [*[(False, first)] * 4, (True, second), (False, second)]


def test_maskable_ppo_gets_the_masks_of_the_envs_in_the_rows():
    class Strict(gym.Wrapper):
        def step(self, action):
            assert self.unwrapped.action_masks()[action]
            return self.env.step(action)

    fns = [lambda: Strict(InvalidActionEnvDiscrete(dim=8, ep_length=7, n_invalid_actions=5))] * 4
    with fastwrap.VecMonitor(fastwrap.SubprocVecEnv(fns, "fork", spares=2)) as venv:
        MaskablePPO("MlpPolicy", venv, n_steps=32, n_epochs=1, seed=0).learn(128)
        assert venv.episode_count == 2 * (64 // 7)
