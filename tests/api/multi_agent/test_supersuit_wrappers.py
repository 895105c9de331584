"""Our wrappers against the real SuperSuit's, on real games."""

import inspect
import pickle
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import supersuit as theirs
from gymnasium import spaces
from pettingzoo.test import api_test, parallel_api_test
from pettingzoo.utils import parallel_to_aec

from fastwrap import supersuit as ours

from games import Cards, Relay, real
from support import assert_same, run_python

GRAY_STACK = [("color_reduction_v0", "B"), ("resize_v1", 84, 84), ("frame_stack_v1", 3)]
PADS = [("pad_observations_v0",), ("pad_action_space_v0",)]
CHAINS = [
    ("pistonball", GRAY_STACK),
    ("pistonball", [("resize_v1", 31, 50, False), ("frame_stack_v1", 2, 0)]),
    ("pistonball", [("resize_v1", 20, 9), ("agent_indicator_v0",), ("frame_stack_v1", 2)]),
    ("pistonball", [("color_reduction_v0",), ("dtype_v0", "float32"), ("resize_v1", 40, 30),
                    ("normalize_obs_v0", -1, 3), ("agent_indicator_v0",)]),
    ("pong", [("max_observation_v0", 2), ("frame_skip_v0", 4), ("clip_reward_v0", -1, 1),
              *GRAY_STACK[:2], ("frame_stack_v1", 4), ("agent_indicator_v0", False)]),
    ("pong", [("frame_skip_v0", 9), ("color_reduction_v0", "R"), ("dtype_v0", np.int32),
              ("resize_v1", 200, 7), ("max_observation_v0", 3)]),
    ("zombies", [("agent_indicator_v0", True), ("clip_reward_v0", 0, 0.5), ("frame_stack_v1",)]),
    ("zombies", [("frame_skip_v0", 3), ("max_observation_v0", 1)]),
    ("multiwalker", [("clip_reward_v0",), ("frame_stack_v1", 3), ("max_observation_v0", 2)]),
    ("spread", [("frame_skip_v0", 2), ("max_observation_v0", 2), ("agent_indicator_v0",)]),
    ("tag", [*PADS, ("agent_indicator_v0", True), ("dtype_v0", np.float64)]),
    ("speaker", [*PADS, ("frame_stack_v1", 2)]),
]  # fmt: skip


def wrap(ss, env, chain):
    for name, *arguments in chain:
        env = getattr(ss, name)(env, *arguments)
    return env


def pair(make, chain):
    """Our env and theirs, with the same spaces."""
    mine, peer = (wrap(ss, make(), chain) for ss in (ours, theirs))
    for seed, agent in enumerate(peer.possible_agents):
        assert mine.action_space(agent) == peer.action_space(agent)
        for bound in ("low", "high", "n"):
            assert_same(*(getattr(env.observation_space(agent), bound, 0) for env in (mine, peer)))
        peer.action_space(agent).seed(seed)
    return mine, peer


def assert_same_parallel_game(make, chain):
    mine, peer = pair(make, chain)
    for seed in (1, 2):
        assert_same(mine.reset(seed=seed), peer.reset(seed=seed))
        is_over = False
        while not is_over:
            actions = {agent: peer.action_space(agent).sample() for agent in peer.agents}
            got, expected = mine.step(actions), peer.step(actions)
            assert_same(got[0], dict(expected[0]))
            assert got[1:] == expected[1:]
            is_over = all(got[2][agent] or got[3][agent] for agent in got[2])
            assert is_over or mine.agents == peer.agents


def assert_same_aec_game(make, chain):
    mine, peer = pair(make, chain)
    for seed in (1, 2):
        mine.reset(seed=seed)
        peer.reset(seed=seed)
        for agent in peer.agent_iter():
            assert (mine.agent_selection, mine.agents) == (agent, peer.agents)
            (observation, *rest), expected = mine.last(), peer.last()
            assert_same(observation, expected[0])
            assert tuple(rest) == expected[1:]
            action = None if any(expected[2:4]) else peer.action_space(agent).sample()
            mine.step(action)
            peer.step(action)
        assert not mine.agents


@pytest.mark.parametrize("name", ours.__all__)
def test_signatures_are_supersuits(name):
    def parameters(function):
        return [(x.name, x.default) for x in inspect.signature(function).parameters.values()]

    peer = getattr(theirs, name)
    assert parameters(getattr(ours, name)) == parameters(getattr(peer, "parallel_wrapper", peer))


@pytest.mark.parametrize(("game", "chain"), CHAINS)
def test_a_parallel_env_gives_supersuits_bytes(game, chain):
    assert_same_parallel_game(partial(real, game), chain)


@pytest.mark.parametrize(("game", "chain"), CHAINS)
def test_an_aec_env_gives_supersuits_bytes(game, chain):
    assert_same_aec_game(partial(real, game, "env"), chain)


def test_continuous_actions_are_padded_and_a_skip_may_be_drawn():
    make = partial(real, "speaker", continuous_actions=True)
    assert_same_parallel_game(make, [*PADS, ("frame_skip_v0", (1, 3))])


@pytest.mark.parametrize(
    ("env_id", "chain"),
    [
        ("FrozenLake-v1", [("frame_stack_v1", 3), ("frame_skip_v0", (1, 2))]),
        ("Pendulum-v1", [("normalize_obs_v0",), ("max_observation_v0", 2), ("clip_reward_v0",)]),
    ],
)
def test_a_gymnasium_env_gives_supersuits_bytes(env_id, chain):
    mine, peer = (wrap(ss, gym.make(env_id), chain) for ss in (ours, theirs))
    assert mine.observation_space == peer.observation_space
    for seed in range(3):
        assert_same(mine.reset(seed=seed), peer.reset(seed=seed))
        for action in [peer.action_space.sample() for _ in range(4)]:
            assert_same(mine.step(action), peer.step(action))


@pytest.mark.parametrize("linear", [False, True])
def test_resizing_gives_supersuits_bytes_at_any_size(linear):
    rng, env = np.random.default_rng(0), gym.make("CartPole-v1")
    for _ in range(60):
        height, width, *size = map(int, rng.integers(2, 300, 4))
        env.observation_space = spaces.Box(0, 255, (height, width, 3), np.uint8)
        mine, peer = (ss.resize_v1(env, *size, linear) for ss in (ours, theirs))
        image = rng.integers(0, 256, (width, height, 3), np.uint8).swapaxes(0, 1)
        assert_same(mine.observation(image), peer._modify_observation(image))


@pytest.mark.filterwarnings("ignore")
def test_pettingzoos_own_checks_pass():
    chain = [*PADS, ("frame_skip_v0", 2), ("clip_reward_v0",), ("frame_stack_v1",)]
    api_test(wrap(ours, real("tag", "env"), chain), 20)
    parallel_api_test(wrap(ours, real("tag"), chain), 20)


def test_the_two_packages_mix_and_ours_pickle():
    env = ours.frame_stack_v1(theirs.flatten_v0(ours.agent_indicator_v0(Relay())), 2)
    assert env.reset(seed=5)[0]["runner_1"][7:].tolist() == [5, 2, 0, 0, 0, 1, 0]
    env = wrap(ours, Relay(), [*PADS, ("frame_stack_v1",), ("agent_indicator_v0",)])
    env.reset()
    actions = dict.fromkeys(env.agents, 1)
    assert_same(pickle.loads(pickle.dumps(env)).step(actions), env.step(actions))


def test_black_death_gives_supersuits_bytes_until_the_games_real_end():
    mine, peer = ours.black_death_v3(Relay()), theirs.black_death_v3(Relay())
    assert_same(mine.reset(), peer.reset())
    actions = dict.fromkeys(mine.agents, 1)
    for _ in range(3):
        assert_same(mine.step(actions), peer.step(actions), ignore=["agent_done"], dtypes=False)
    observations, _, terminated, truncated, _ = mine.step(actions)
    assert not any(peer.step(actions)[2].values())
    assert (list(terminated.values()), list(truncated.values())) == ([1, 1, 0], [0, 0, 1])
    assert observations["runner_2"][2] == 4 and not mine.agents


def test_black_death_takes_an_aec_env():
    env = ours.black_death_v3(parallel_to_aec(Relay()))
    env.reset()
    turns = []
    for agent in env.agent_iter():
        turns.append(agent)
        env.step(None if any(env.last()[2:4]) else 1)
    assert turns == env.possible_agents * 5


@pytest.mark.parametrize("name", ["frame_stack_v1", "max_observation_v0"])
def test_an_observation_never_changes_once_returned(name):
    env = getattr(ours, name)(Relay(), 2)
    first = env.reset(seed=5)[0]["runner_2"]
    kept = first.copy()
    second = env.step(dict.fromkeys(env.agents, 1))[0]["runner_2"]
    assert_same(first, kept)
    second[:] = 99
    assert env.step(dict.fromkeys(env.agents, 1))[0]["runner_2"].max() == 5


def test_a_gray_image_is_stacked_on_the_first_axis():
    chain = [("color_reduction_v0", "B"), ("frame_stack_v1", 2, 0)]
    gray, stacked = (wrap(ours, real("pistonball"), chain[:n]).reset(seed=0)[0] for n in (1, 2))
    assert_same(stacked["piston_0"], np.stack([0 * gray["piston_0"], gray["piston_0"]]))


class Dice(Relay):
    """Agent ``i`` observes the highest of ``i + 2`` faces. Agent 2 joins on the second step."""

    def observation_space(self, agent):
        return spaces.Discrete(self._number(agent) + 1)

    def reset(self, seed=None, options=None):
        super().reset(seed, options)
        self.agents.pop()
        return self._observe(self.agents)

    def step(self, actions):
        self.agents += ["runner_2"] * (self.t == 1)
        return super().step({agent: actions.get(agent, 0) for agent in self.agents})

    def _observe(self, agents):
        return {a: self._number(a) for a in agents}, {a: {} for a in agents}


def test_discrete_observations_are_padded_and_told_apart():
    env = wrap(ours, Dice(), [PADS[0], ("agent_indicator_v0",)])
    assert env.observation_space("runner_0") == spaces.Discrete(12)
    assert env.reset()[0] == {"runner_0": 3, "runner_1": 7}


def test_an_agent_that_joins_during_a_skip_takes_the_default_action():
    def first_step(*default):
        env = ours.frame_skip_v0(Dice(lives=(9, 9, 9)), 3, *default)
        env.reset()
        return env.step(dict.fromkeys(env.agents, 1))

    assert first_step(0)[1] == {"runner_0": 3, "runner_1": 6, "runner_2": 6}
    with pytest.raises(ValueError, match="'runner_2' joined during a skip"):
        first_step()


@pytest.mark.parametrize(
    ("make", "chain", "message"),
    [
        (Relay, [("color_reduction_v0", "gray")], "mode must be"),
        (Relay, [("color_reduction_v0",)], "3 axes"),
        (Relay, [("resize_v1", 0, 5)], "x_size"),
        (Relay, [("normalize_obs_v0",)], "must be finite"),
        (Relay, [("normalize_obs_v0", 1, 1)], "env_min must be below"),
        (Relay, [("frame_stack_v1", 0)], "stack_size"),
        (Relay, [("frame_stack_v1", 2, 1)], "stack_dim"),
        (Relay, [("frame_skip_v0", (3, 2))], "num_frames"),
        (Relay, [("max_observation_v0", 0)], "memory"),
        (Relay, [("clip_reward_v0", 1, 0)], "lower_bound"),
        (Dice, [("frame_stack_v1", 64)], "too many values"),
        (Cards, [("frame_stack_v1",)], "in a Box"),
        (Cards, [("agent_indicator_v0",)], "pad_observations_v0"),
        (partial(real, "pistonball"), [("normalize_obs_v0",)], "dtype_v0"),
        (partial(real, "spread", "env"), [("frame_skip_v0", (1, 2))], "for parallel envs"),
        (partial(gym.make, "CartPole-v1"), [("pad_observations_v0",)], "PettingZoo env"),
        (Relay, [("pettingzoo_env_to_vec_env_v1",), ("frame_stack_v1",)], "before it is made"),
    ],
)
def test_bad_input_is_named(make, chain, message):
    with pytest.raises((TypeError, ValueError), match=message):
        wrap(ours, make(), chain)


def test_another_name_points_to_the_real_package():
    with pytest.raises(ImportError, match="real supersuit package"):
        from fastwrap.supersuit import sticky_actions_v0  # noqa: F401
    assert not hasattr(ours, "anything")


def test_without_pettingzoo_the_extra_is_named():
    code = "import sys; sys.modules['pettingzoo'] = None; from fastwrap import supersuit"
    assert "'pettingzoo' extra" in run_python("-c", code).stderr
