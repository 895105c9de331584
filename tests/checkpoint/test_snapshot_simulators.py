"""Each simulator goes on bit for bit from a snapshot, or is refused."""

from contextlib import closing
from functools import partial

import ale_py
import gymnasium as gym
import multi_agent_ale_py
import numpy as np
import pytest
from pettingzoo.butterfly import knights_archers_zombies_v11
from stable_baselines3.common import atari_wrappers

import fastwrap
from fastwrap import RecordForSnapshots

from games import spread
from support import assert_same
from twins import actions_for, assert_restores, play, start

MUJOCO = [
    *("Ant", "HalfCheetah", "Hopper", "Humanoid", "HumanoidStandup", "InvertedDoublePendulum"),
    *("InvertedPendulum", "Pusher", "Reacher", "Swimmer", "Walker2d"),
]
SIMPLE = [
    *("Acrobot-v1", "CartPole-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1"),
    *("Blackjack-v1", "CliffWalking-v1", "FrozenLake-v1", "Taxi-v4"),
    *("minigrid:MiniGrid-DoorKey-6x6-v0", "minigrid:MiniGrid-Dynamic-Obstacles-6x6-v0"),
]
# The two-player games do not load as envs.
GAMES = sorted(set(ale_py.roms.get_all_rom_ids()) - {"combat", "joust", "maze_craze", "warlords"})


def recorded(env_id, **kwargs):
    return RecordForSnapshots(gym.make(env_id, **kwargs))


@pytest.mark.parametrize("env_id", [*SIMPLE, *(f"{name}-v5" for name in MUJOCO)])
def test_envs_that_hold_their_state(env_id):
    assert_restores(partial(recorded, env_id, max_episode_steps=25))


@pytest.mark.parametrize("before", [0, 13])
@pytest.mark.parametrize(
    ("env_id", "kwargs"),
    [
        ("LunarLander-v3", {"enable_wind": True}),
        ("LunarLanderContinuous-v3", {"render_mode": "rgb_array"}),
        ("vizdoom.gymnasium_wrapper:VizdoomBasic-v1", {}),
    ],
)
def test_envs_that_are_played_again(env_id, kwargs, before):
    assert_restores(partial(recorded, env_id, max_episode_steps=10, **kwargs), before=before)


def test_car_racing():
    make = partial(recorded, "CarRacing-v3", max_episode_steps=5, domain_randomize=True)
    assert_restores(make, before=7, after=5)


class NoisyRewards(gym.RewardWrapper):
    def reward(self, reward):
        # Small numbers take half a draw, and the generator keeps the other half.
        return (
            reward + float(self.np_random.integers(9, dtype=np.uint32)) if reward < -1 else reward
        )


def test_a_wrapper_may_draw_from_the_generator_of_an_env_that_is_played_again():
    assert_restores(
        lambda: RecordForSnapshots(NoisyRewards(gym.make("LunarLander-v3"))), before=50, after=150
    )


def test_a_replay_that_leads_elsewhere_is_an_error_and_changes_nothing():
    env, twin, untouched = (recorded("LunarLander-v3") for _ in range(3))
    start(env)
    env.unwrapped.lander.ApplyForceToCenter((900, 0), True)
    env.step(0)
    for each in (twin, untouched):
        start(each, 1)
        play(each, actions_for(each, 9))
    with pytest.raises(ValueError, match=r"LunarLander was not restored.*led elsewhere"):
        fastwrap.restore(twin, fastwrap.snapshot(env))
    actions = actions_for(twin, 20)
    assert_same(play(twin, actions), play(untouched, actions))


class Heavier(gym.Wrapper):
    """Randomises the model, and keeps a view of the simulator's memory."""

    def __init__(self, env):
        super().__init__(env)
        self.model, self.height = env.unwrapped.model, env.unwrapped.data.qpos[1:2]

    def reset(self, **kwargs):
        result = self.env.reset(**kwargs)
        self.model.body_mass[1:] *= self.np_random.uniform(1, 1.5)
        self.model.opt.gravity[2] -= self.np_random.random()
        return result

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward + self.height[0], *rest


def test_a_randomised_mujoco_model_and_a_view_of_its_data():
    assert_restores(lambda: RecordForSnapshots(Heavier(gym.make("Hopper-v5"))), before=50)


def test_a_mujoco_models_switches_and_statistics_are_saved_and_its_structure_must_agree():
    env, twin = gym.make("Hopper-v5"), gym.make("Hopper-v5")
    start(env)
    model = env.unwrapped.model
    model.jnt_limited[:], model.geom_priority[1], model.stat.meaninertia = 0, 2, 900.0
    fastwrap.restore(twin, fastwrap.snapshot(env))
    assert twin.unwrapped.model.stat.meaninertia == 900
    actions = actions_for(env, 60)
    assert_same(play(twin, actions), play(env, actions))
    model.actuator_trnid[0, 0] = 4
    with pytest.raises(ValueError, match=r"HopperEnv\.model: its actuator_trnid differs"):
        fastwrap.restore(twin, fastwrap.snapshot(env))


@pytest.mark.parametrize("before", [0, 150])
def test_retro(before):
    make = partial(fastwrap.make, "Airstriker-Genesis-v0", n_workers=0, max_episode_steps=160)
    assert_restores(make, before=before, ends=before > 0)


def atari(game, stickiness, **options):
    kwargs = {"frameskip": 1, "repeat_action_probability": stickiness, "full_action_space": True}
    env = ale_py.AtariEnv(game, max_num_frames_per_episode=500, **kwargs)
    return RecordForSnapshots(fastwrap.AtariWrapper(env, **options))


@pytest.mark.parametrize(("game", "stickiness"), [("qbert", 0.25), ("tetris", 0.0)])
def test_games_that_a_clone_does_not_restore(game, stickiness):
    assert_restores(partial(atari, game, stickiness), before=190, after=100)


@pytest.mark.sweep
@pytest.mark.parametrize("stickiness", [0.0, 0.25])
@pytest.mark.parametrize("game", GAMES)
def test_every_atari_game(game, stickiness):
    assert_restores(partial(atari, game, stickiness), before=170, after=125)


@pytest.mark.parametrize(
    "chain",
    [
        lambda: atari_wrappers.AtariWrapper(recorded("BreakoutNoFrameskip-v4")),
        lambda: fastwrap.wrappers.AtariPreprocessing(recorded("ALE/Breakout-v5", frameskip=1)),
        lambda: gym.make("ALE/Breakout-v5", continuous=True, frameskip=(2, 5)),
    ],
)
def test_other_atari_chains(chain):
    assert_restores(lambda: RecordForSnapshots(chain()), before=30, ends=False)


@pytest.mark.parametrize("make", [fastwrap.make, fastwrap.vector.make])
def test_an_atari_batch_stays_fused_and_small(make):
    make = partial(make, "ALE/Breakout-v5", 2, n_workers=0, snapshots=True)
    data = assert_restores(partial(make, seed=0), before=60, after=200)
    assert len(data) < 2 * 200_000
    with closing(make()) as env:
        fastwrap.restore(env, data)
        layers = env.unwrapped._schedule.call("get", None, "_fused")
        assert all(each.emulator is not None for each in layers)


def test_recording_changes_no_result_and_forgets_earlier_games():
    make = partial(fastwrap.make, "ALE/Breakout-v5", n_workers=0, seed=0)
    with make(snapshots=True) as venv, make() as plain:
        assert_same(venv.reset(), plain.reset())
        actions = actions_for(venv, 600)
        assert_same(play(venv, actions), play(plain, actions), ignore=["t"])
        (ale,) = venv.get_attr("ale")
        assert len(ale._actions) == ale.getEpisodeFrameNumber() < ale.getFrameNumber()


def test_going_back_in_a_game_whose_memory_was_written_to():
    env = atari("breakout", 0.25)
    start(env)
    env.unwrapped.ale.setRAM(57, 1)  # The lives.
    play(env, actions_for(env, 5))
    data, actions = fastwrap.snapshot(env), actions_for(env, 150)
    expected = play(env, actions)
    fastwrap.restore(env, data)
    assert_same(play(env, actions), expected)


def test_a_pointer_that_is_held_as_a_number_is_refused_where_we_know_of_it():
    env = gym.make("CartPole-v1")
    env.unwrapped.ale = multi_agent_ale_py.ALEInterface()
    with pytest.raises(ValueError, match=r"\.ale: ALEInterface cannot be saved"):
        fastwrap.snapshot(env)


@pytest.mark.parametrize("make", [fastwrap.make, fastwrap.vector.make])
def test_games_of_several_agents(make):
    assert_restores(partial(make, spread, 2, n_workers=0), partial(make, spread, 2, n_workers=1))


def test_games_whose_agents_are_kept_apart():
    assert_restores(lambda: fastwrap.VecAgentsAsEnvs(fastwrap.DummyVecMultiEnv([spread] * 2)))


def test_one_parallel_env():
    game, twin = spread(), spread()
    game.reset(seed=0)
    fastwrap.restore(twin, fastwrap.snapshot(game))
    actions = dict.fromkeys(game.agents, 1)
    assert_same(twin.step(actions), game.step(actions))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: recorded("BipedalWalker-v3"), "BipedalWalker cannot be saved"),
        (lambda: gym.make("LunarLander-v3"), "LunarLander: .*snapshots=True"),
        (lambda: fastwrap.make("ALE/Pong-v5", n_workers=0), "AtariEnv: .*snapshots=True"),
        (lambda: recorded("ALE/Pong-v5", sound_obs=True), "AtariEnv: with sound_obs"),
        (lambda: fastwrap.make("envpool:CartPole-v1", 2), "EnvPool does not show"),
        (lambda: ale_py.AtariVectorEnv("pong", 1), "AtariVectorEnv cannot be saved"),
        (lambda: gym.vector.AsyncVectorEnv([partial(gym.make, "CartPole-v1")]), "AsyncVectorEnv"),
    ],
)
def test_what_would_be_inexact_is_refused(make, message):
    with closing(make()) as env:
        env.reset()
        with pytest.raises(ValueError, match=message):
            fastwrap.snapshot(env)


@pytest.mark.parametrize("env_id", ["LunarLander-v3", "ALE/Pong-v5"])
def test_recording_that_began_in_mid_episode_is_refused(env_id):
    env = gym.make(env_id)
    env.reset()
    env.step(np.int64(0))
    with pytest.raises(ValueError, match="has not been recorded"):
        fastwrap.snapshot(RecordForSnapshots(env))


def test_the_wrappers_for_exploring_montezumas_revenge():
    def make():
        env = fastwrap.StickyActionEnv(gym.make("MontezumaRevengeNoFrameskip-v4"))
        env = fastwrap.MontezumaInfoWrapper(
            fastwrap.ExtraTimeLimit(fastwrap.MaxAndSkipEnv(env), 30)
        )
        return RecordForSnapshots(fastwrap.WarpFrame(env))

    assert_restores(make)


def test_a_game_that_keeps_its_state_in_sprites():
    make = partial(knights_archers_zombies_v11.parallel_env, spawn_delay=3, max_cycles=20)
    assert_restores(partial(fastwrap.make, make, n_workers=0), after=15)


@pytest.mark.parametrize("env_id", ["Blackjack-v1", "FrozenLake-v1", "CartPole-v1"])
def test_an_env_that_has_rendered_is_restored_into_one_that_has_not(env_id):
    env, twin = (gym.make(env_id, render_mode="rgb_array") for _ in range(2))
    start(env)
    picture = env.render()
    fastwrap.restore(twin, fastwrap.snapshot(env))
    assert_same(twin.render(), picture)
