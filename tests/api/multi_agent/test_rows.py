"""``make`` and ``vector.make`` on parallel envs, with a row for each agent."""

import warnings
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import MaskablePPO

import fastwrap
from fastwrap import supersuit as ss
from fastwrap import vector

from envs import Counter
from games import Cards, Fragile, Relay, real
from support import assert_same

RAW = {"pipeline": "raw", "seed": 10}
both = pytest.mark.parametrize("make", [fastwrap.make, vector.make], ids=["vec_env", "vector"])


def run(env, steps, action=1):
    env.reset()
    return [env.step(np.full(env.num_envs, action)) for _ in range(steps)]


@pytest.mark.parametrize("keeps_agents", [False, True])
@pytest.mark.parametrize("n_workers", [0, 2])
def test_a_game_has_a_row_for_each_agent_until_it_ends(n_workers, keeps_agents):
    game = partial(Relay, keeps_agents=keeps_agents)
    with fastwrap.make(game, 2, n_workers=n_workers, **RAW) as venv:
        assert (venv.num_envs, venv.action_space) == (6, spaces.Discrete(9))
        assert venv.reset()[:, :2].tolist() == [[s, n] for s in (10, 11) for n in (1, 2, 3)]
        first, second, _, last = (venv.step(np.arange(6)) for _ in range(4))
    assert first[0][:, 3].tolist() == list(range(6))
    assert second[0][3:].tolist() == [[0] * 4, [11, 2, 2, 4], [11, 3, 2, 5]]
    assert (second[1].tolist(), second[2].any()) == ([0, 2, 3] * 2, False)
    assert [info.get("agent_done") for info in first[3]] == [True, None, None] * 2
    observations, _, dones, infos = last
    assert dones.all() and not observations[:, 2].any()
    assert [info["TimeLimit.truncated"] for info in infos] == [False, False, True] * 2
    assert [info["terminal_observation"][2] for info in infos] == [1, 3, 4] * 2
    assert [info["episode"]["r"] for info in infos] == [1, 6, 12] * 2


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_vector_env_has_each_agents_flags(mode):
    with vector.make(Relay, 2, autoreset_mode=mode, **RAW) as env:
        *_, last, after = run(env, 5)
    assert (last[2].tolist(), last[3].tolist()) == ([1, 1, 0] * 2, [0, 0, 1] * 2)
    assert last[4]["episode"]["r"].tolist() == [1, 6, 12] * 2
    assert after[0][:, 2].tolist() == [mode == "SameStep"] * 6


def test_without_autoreset_whole_games_are_reset():
    with vector.make([partial(Relay, limit=1), Relay], autoreset_mode="Disabled", **RAW) as env:
        ((*_, terminated, truncated, _),) = run(env, 1)
        with pytest.raises(Exception, match=r"envs \[0, 1, 2\] have ended"):
            env.step(np.ones(6, int))
        with pytest.raises(ValueError, match="all 3 rows of a game"):
            env.reset(options={"reset_mask": np.arange(6) < 2})
        observations, infos = env.reset(options={"reset_mask": terminated | truncated})
    assert observations[:, 2].tolist() == [0, 0, 0, 1, 1, 1]
    assert infos["_step"].tolist() == [True] * 3 + [False] * 3


@both
@pytest.mark.parametrize("options", [{}, {"norm_obs": False}], ids=["normalized", "leased"])
def test_results_are_the_same_in_every_layout(make, options):
    def play(n_workers):
        game = partial(Relay, width=2048)
        with make(game, 3, seed=0, frame_stack=3, n_workers=n_workers, **options) as env:
            return run(env, 12)

    assert_same(play(2), play(0), ignore=["t", "_t"])


@pytest.mark.parametrize("name", ["zombies", "multiwalker", "spread"])
def test_rows_are_the_games_own_results(name):
    game, has_lost_an_agent = real(name), False
    with fastwrap.make(partial(real, name), 2, n_workers=0, **RAW) as venv:
        observations, expected = venv.reset(), game.reset(seed=11)[0]
        rows = dict(
            zip(game.possible_agents, range(venv.num_envs // 2, venv.num_envs), strict=True)
        )
        while game.agents:
            for agent, row in rows.items():
                assert_same(
                    observations[row],
                    expected.get(agent, 0 * observations[row]),
                    1e-6,
                    dtypes=False,
                )
            actions = np.array([venv.action_space.sample() for _ in range(venv.num_envs)])
            observations, rewards, dones, _ = venv.step(actions)
            expected, paid, *_ = game.step({agent: actions[rows[agent]] for agent in game.agents})
            assert rewards[venv.num_envs // 2 :].tolist() == [
                np.float32(paid.get(a, 0)) for a in rows
            ]
            assert dones[-1] == (not game.agents)
            has_lost_an_agent |= 0 < len(game.agents) < len(rows)
    assert has_lost_an_agent == (name == "zombies")


@both
def test_logs_have_an_episode_for_each_agent(make, recwarn):
    with make(Relay, 2, log_dir="logs", info_keywords=["step"], clip_reward=0.5) as env:
        assert max(step[1].max() for step in run(env, 4)) == 0.5
    logs = fastwrap.load_results("logs", strict=True)
    assert (logs["r"].tolist(), logs["l"].tolist()) == ([1, 6, 12] * 2, [1, 3, 4] * 2)
    assert logs["step"].tolist() == [1, 3, 4] * 2  # An agent's last info is kept until then.
    assert not recwarn


@both
@pytest.mark.parametrize("count", [1, 2])
def test_evaluate_scores_each_agent(make, count):
    def policy(observations):
        return np.ones(len(observations), int)

    class Seeded(Relay):
        def reset(self, seed=None, options=None):
            self.limit = seed or self.limit
            return super().reset(seed, options)

    with make(Seeded, count, n_workers=0, **RAW) as env:
        by_seed = fastwrap.evaluate(policy, env, seeds=[2, 5, 3])
    with make(Relay, count, **RAW) as env:
        assert sorted(fastwrap.evaluate(policy, env, 6).returns) == [1, 1, 6, 6, 12, 12]
    assert by_seed.returns.tolist() == [1, 4, 6, 1, 6, 15, 1, 6, 9]


def test_a_video_shows_each_game_once():
    with fastwrap.VecVideoRecorder(
        fastwrap.make(Relay, 2, **RAW), "films", lambda t: t == 0, 2
    ) as venv:
        run(venv, 3)
        assert venv.render().shape == (16, 8, 3)
        assert [image[0, 0, 0] for image in venv.get_images()] == [10] * 3 + [11] * 3
    assert len(venv.paths) == 1


@pytest.mark.parametrize("action", [Fragile.KILL, Fragile.HANG])
def test_a_restart_cuts_every_row_of_the_lost_game(action):
    options = {"n_workers": 2, "restart": 1, "timeout": 3, "frame_stack": 2}
    with fastwrap.make(partial(Fragile, lives=(9, 9)), 2, **options, **RAW) as venv:
        run(venv, 1)
        with pytest.warns(RuntimeWarning, match="replacing a worker"):
            observations, _, dones, infos = venv.step(np.array([1, 1, 1, action]))
    assert dones.tolist() == [False, False, True, True]
    assert observations[:, -2].tolist() == [2, 2, 0, 0]
    for number, info in enumerate(infos[2:], 1):
        assert info["worker_restarted"] and "episode" not in info
        assert info["terminal_observation"][-4:].tolist() == [11, number, 1, 1]


def test_what_is_asked_of_rows_is_asked_once_of_their_game():
    with fastwrap.make(Relay, 2, n_workers=1, **RAW) as venv:
        assert venv.env_method("count") == [1] * 6
        assert venv.env_method("count", indices=[5, 0, 4]) == [2, 2, 2]
        venv.set_attr("limit", 1, [4])
        assert venv.get_attr("limit") == [4] * 3 + [1] * 3
        assert venv.seed(5) == [5] * 3 + [6] * 3
        venv.set_options([{}, {"level": 1}, {}, *[{"level": 2}] * 3])
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            venv.reset()
        assert venv.get_attr("options", [0, 3]) == [{"level": 1}, {"level": 2}]
        venv.set_options([{"level": level} for level in range(6)])
        with pytest.raises(ValueError, match="different options"):
            venv.reset()


@both
def test_unlike_agents_need_padding(make):
    game = partial(real, "speaker")
    with pytest.raises(ValueError, match=r"observation_space of 'listener_0'.*pad=True"):
        make(game, 2)
    with make(game, 2, pad=True, agent_indicator=True, **RAW) as env:
        observations = run(env, 2, action=4)[-1][0]
    assert observations.shape == (4, 13) and not observations[::2, 3:11].any()
    assert observations[:, 11:].tolist() == [[1, 0], [0, 1]] * 2


@both
def test_states_come_as_a_batch(make):
    with make(Relay, 2, seed=3, frame_stack=2, n_workers=1) as env:
        run(env, 2)
        assert fastwrap.game_states(env).tolist() == [[3, 2], [4, 2]]


@both
@pytest.mark.parametrize("place", ["observation", "info", "method"])
def test_action_masks_come_as_a_batch(make, place):
    with make(partial(Cards, place), 2, pad=True, n_workers=1) as env:
        env.reset()
        for expected in ([[1, 0, 0], [1, 0, 0]], [[0, 1, 0], [0, 1, 0]], [[1, 1, 1], [0, 0, 1]]):
            masks = fastwrap.action_masks(env)
            assert masks.dtype == bool and masks.tolist() == expected * 2
            env.step(masks.argmax(1))


def test_masks_pass_through_black_death():
    with fastwrap.make(partial(Cards, "info"), wrapper=ss.black_death_v3, pad=True) as venv:
        venv.reset()
        for _ in range(4):
            infos = venv.step(fastwrap.action_masks(venv).argmax(1))[3]
    assert [info.get("agent_done") for info in infos] == [True, None]


class Given(Relay):
    """Every agent observes ``seen``. Agent number ``n`` has ``n`` actions, from ``-n`` to ``n``."""

    def __init__(self, space, seen=None):
        super().__init__(lives=(1, 9))
        self.space, self.seen = space, space.sample() if seen is None else seen

    def observation_space(self, agent):
        return self.space

    def action_space(self, agent):
        return spaces.Box(-self._number(agent), self._number(agent), (self._number(agent),))

    def _observe(self, actions):
        return dict.fromkeys(actions, self.seen), {a: {"took": x} for a, x in actions.items()}


def test_padded_actions_and_an_absent_agents_observations_stay_in_their_spaces():
    space = spaces.Dict(text=spaces.Text(9), level=spaces.Discrete(5, start=2))
    with fastwrap.make(partial(Given, space, {"text": "go", "level": 4}), pad=True, **RAW) as venv:
        venv.reset()
        first, second = (venv.step(np.full((2, 2), 2.0)) for _ in range(2))
    assert [info["took"].tolist() for info in first[3]] == [[1], [2, 2]]
    assert {key: x.tolist() for key, x in second[0].items()} == {
        "text": ["", "go"],
        "level": [2, 4],
    }


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: fastwrap.evaluate(len, fastwrap.make(Relay, **RAW), 4), "multiple of"),
        (lambda: fastwrap.evaluate(len, Relay(), 3), "fastwrap.make"),
        (lambda: fastwrap.game_states(fastwrap.make("CartPole-v1")), "multi-agent"),
    ],
)
def test_a_wrong_use_names_the_right_one(use, message):
    with pytest.raises((TypeError, ValueError), match=message):
        use()


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Box(0, 255, (3, 3, 3), np.uint8), "channels first"),
        (spaces.MultiDiscrete([2, 2]), "indicator needs a Box"),
    ],
)
def test_an_indicator_that_has_no_place_is_refused(space, message):
    with pytest.raises(fastwrap.WorkerError, match=message):
        fastwrap.make(partial(Given, space), pad=True, agent_indicator=True)


def test_maskable_ppo_takes_only_legal_actions_and_the_mask_is_not_normalized():
    with fastwrap.make(Cards, 2, pad=True, agent_indicator=True, n_workers=0) as venv:
        assert venv.reset()["action_mask"].tolist() == [[1, 0, 0]] * 4
        model = MaskablePPO("MultiInputPolicy", venv, n_steps=16, n_epochs=1).learn(64)
        assert sorted(fastwrap.evaluate(model, venv, 4).returns) == [2, 2, 10, 10]


def test_a_game_without_masks_says_so():
    with (
        fastwrap.make(Relay) as venv,
        pytest.raises(fastwrap.WorkerError, match="no 'action_mask'"),
    ):
        venv.reset()
        fastwrap.action_masks(venv)


def test_a_wrapper_goes_around_the_game():
    with fastwrap.make(Relay, wrapper=partial(ss.frame_skip_v0, num_frames=2), **RAW) as venv:
        assert run(venv, 1)[0][1].tolist() == [1, 4, 6]


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Relay, {"spares": 1}, "no spares"),
        (Relay, {"batch_size": 1}, "no batch_size"),
        (Relay, {"outer_wrapper": ss.clip_reward_v0}, "outer_wrapper is for envs of one agent"),
        (Relay, {"pipeline": "pixels"}, "pipeline='pixels' is for"),
        (Relay, {"flatten": True}, "flatten is for"),
        (Relay, {"clip_actions": True}, "clip_actions is for"),
        (Relay, {"pad": "yes"}, "pad must be"),
        ([Relay, partial(Relay, lives=[1])], {}, "it has 1 possible agents"),
        ([Counter, Relay], {}, "it has 3 possible agents"),
        (Counter, {"pad": True}, "pad=True is for PettingZoo"),
        (Counter, {"agent_indicator": True}, "agent_indicator=True is for"),
        (partial(real, "spread", "env"), {}, "is an AEC env"),
        (partial(real, "tag"), {"agent_indicator": True}, "pad=True"),
    ],
)
@pytest.mark.filterwarnings("ignore:an env that resets holds up")
def test_what_is_not_supported_is_refused_by_name(env, options, message):
    with pytest.raises((ValueError, fastwrap.WorkerError), match=message):
        vector.make(env, 2, n_workers=0, **options)
