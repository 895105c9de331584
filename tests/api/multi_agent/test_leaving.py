"""An agent that leaves its game early has its own episode, and only its real steps count."""

from functools import partial

import numpy as np
import pytest
import supersuit

import fastwrap
from fastwrap import supersuit as ss
from fastwrap import vector

from games import Relay

same_step = partial(vector.make, autoreset_mode="SameStep")
every_api = pytest.mark.parametrize("make", [fastwrap.make, vector.make, same_step])


class CutShort(Relay):
    """An agent that leaves is truncated, and not terminated."""

    def step(self, actions):
        observations, rewards, ended, cut, infos = super().step(actions)
        cut = {agent: cut[agent] or ended[agent] for agent in cut}
        return observations, rewards, dict.fromkeys(ended, False), cut, infos


def play(env, steps):
    env.reset()
    return [env.step([0, 0]) for _ in range(steps)][-1]


@every_api
def test_its_zeros_are_not_in_the_statistics(make):
    with make(partial(Relay, (2, 9), 5), seed=100, norm_obs=True, n_workers=0) as env:
        play(env, 13)
        assert env.state_dict()["obs_rms"]["mean"][0] == pytest.approx(100, 1e-4)


@every_api
def test_its_length_its_flag_and_its_last_observation_are_its_own(make):
    with make(partial(CutShort, (2, 9), 5), seed=7, log_dir="logs", n_workers=0) as env:
        *step, infos = play(env, 5)
    if make is fastwrap.make:
        last, truncated = infos[0]["terminal_observation"], infos[0]["TimeLimit.truncated"]
    else:
        last, truncated = infos.get("final_obs", step[0])[0], step[3][0] and not step[2][0]
    assert (last.tolist(), truncated) == ([7, 1, 2, 0], True)
    assert fastwrap.load_results("logs")[["r", "l"]].values.tolist() == [[2, 2], [10, 5]]


@every_api
@pytest.mark.parametrize("module", [ss, supersuit])
def test_a_wrapper_does_not_change_the_score(make, module):
    clip = partial(module.clip_reward_v0, upper_bound=0.5)
    with make(partial(Relay, (2, 9), 5), wrapper=clip, n_workers=0) as env:
        result = fastwrap.evaluate(lambda _: [0, 0], env, 2)
    assert (result.returns.tolist(), result.lengths.tolist()) == ([2, 10], [2, 5])


def test_the_common_observation_is_passed_on():
    class Common(Relay):
        def observation_space(self, agent):
            return dict.fromkeys(self.possible_agents, super().observation_space(agent))[agent]

        def _observe(self, actions):
            observations, infos = super()._observe(actions)
            return {**observations, "common": "news"}, infos

    game = ss.black_death_v3(ss.agent_indicator_v0(ss.pad_observations_v0(Common())))
    assert game.reset()[0]["common"] == "news"
    with fastwrap.make(Common, pad=True, agent_indicator=True) as venv:
        assert np.shape(venv.reset()) == (3, 7)
