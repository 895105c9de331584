"""The classes that keep a game's agents apart, as a Tuple."""

from functools import partial

import numpy as np
import pytest

import fastwrap
from fastwrap import DummyVecMultiEnv, VecAgentsAsEnvs

from games import Cards, Fragile, Relay
from support import assert_same


def test_a_game_that_flags_its_agents_but_keeps_them_ends():
    games = DummyVecMultiEnv([partial(Relay, keeps_agents=True)])
    games.reset()
    assert [games.step([[1]] * 3)[2][0] for _ in range(5)] == [False, False, False, True, False]


def test_seeds_and_options_go_by_row():
    venv = VecAgentsAsEnvs(DummyVecMultiEnv([Relay] * 2))
    assert venv.seed(4) == [4] * 3 + [5] * 3
    for count in (6, 2):
        options = [{"level": count + 2 * row // count} for row in range(count)]
        venv.set_options(options)
        assert venv.reset()[:, 0].tolist() == [4] * 3 + [5] * 3
        assert venv.get_attr("options", [0, 5]) == [options[0], options[-1]]


def test_other_wrappers_may_lie_between_the_classes():
    def play(venv):
        venv.reset()
        return [venv.step(np.arange(6)) for _ in range(5)]

    outcomes = fastwrap.VecGameOutcome(fastwrap.VecFrameStack(DummyVecMultiEnv([Relay] * 2), 2), 2)
    expected = fastwrap.VecFrameStack(VecAgentsAsEnvs(DummyVecMultiEnv([Relay] * 2)), 2)
    assert_same(play(VecAgentsAsEnvs(outcomes)), play(expected))
    assert outcomes.outcomes["win"] == outcomes.num_games == 2


@pytest.mark.parametrize(
    "use",
    [
        fastwrap.VecMonitor,
        partial(fastwrap.VecNormalize, norm_obs=False),
        partial(fastwrap.VecTensorboardMonitor, logdir="board"),
        partial(fastwrap.evaluate, len, n_episodes=1),
    ],
)
def test_what_needs_one_reward_for_each_env_names_the_cure(use):
    with pytest.raises(ValueError, match="VecAgentsAsEnvs"):
        use(fastwrap.VecFrameStack(DummyVecMultiEnv([Relay] * 2), 2))


def test_unlike_agents_keep_their_own_nested_observations():
    game = Cards()
    with fastwrap.SubprocVecMultiEnv([Cards] * 2, "fresh", n_workers=1) as games:
        games.reset()
        game.reset()
        observations = games.step([np.zeros(2, int)] * 2)[0]
    expected = game.step(dict.fromkeys(game.agents, 0))[0]
    assert_same([{key: x[key][1] for key in x} for x in observations], list(expected.values()))


def test_a_game_that_a_restart_cut_has_no_outcome():
    games = fastwrap.SubprocVecMultiEnv([Fragile], "fresh", restart=1)
    with fastwrap.VecGameOutcome(games, 0) as venv, pytest.warns(RuntimeWarning):
        venv.reset()
        _, rewards, (done,), (info,) = venv.step([[Fragile.KILL]] * 3)
    assert done and info["worker_restarted"] and info["TimeLimit.truncated"]
    assert (rewards.tolist(), venv.num_games) == ([[0]] * 3, 0)
