"""Real Atari games, beside SB3 and Gymnasium, on the fused path and the general one."""

import copy
import dataclasses
import inspect
import types

import ale_py
import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common import atari_wrappers as sb3_wrappers
from stable_baselines3.common import env_util, vec_env

import fastwrap
from fastwrap import baselines, vector, wrappers

from support import assert_same, run_script

gym.register_envs(ale_py)
GAMES = [spec.id for spec in gym.registry.values() if spec.namespace == "ALE"]


@pytest.mark.parametrize(
    ("game", "options"),
    [
        ("BreakoutNoFrameskip-v4", {}),
        ("SpaceInvadersNoFrameskip-v4", {"action_repeat_probability": 0.25}),
        pytest.param(
            "MsPacmanNoFrameskip-v0",
            {"terminal_on_life_loss": False, "clip_reward": False},
            marks=pytest.mark.sweep,
        ),
        pytest.param(
            "AirRaidNoFrameskip-v4",
            {"frame_skip": 3, "screen_size": 64, "noop_max": 0},
            marks=pytest.mark.sweep,
        ),
    ],
)
def test_make_equals_sb3(game, options):
    theirs = env_util.make_atari_env(game, 2, 5, wrapper_kwargs=options)
    theirs = vec_env.VecTransposeImage(vec_env.VecFrameStack(theirs, 4))
    rng, games, lives = np.random.default_rng(0), 0, 0
    with fastwrap.make(game, 2, seed=5, **options) as ours:
        assert "FusedSkipAndWarp" in str(ours)
        assert ours.observation_space == theirs.observation_space
        assert np.array_equal(ours.reset(), theirs.reset())
        for _ in range(1500):
            actions = rng.integers(ours.action_space.n, size=2)
            got, expected = ours.step(actions), theirs.step(actions)
            for infos in (got[3], expected[3]):
                for info in infos:
                    if "episode" in info:  # When a game ends mid-skip, SB3 pools stale frames.
                        info["terminal_observation"] = info["terminal_observation"][:3]
            assert_same(got, expected, ignore=["t"])
            assert got[0].strides == expected[0].strides
            assert_same(ours.reset_infos, theirs.unwrapped.reset_infos)
            games += sum("episode" in info for info in got[3])
            lives += got[2].sum()
    assert games
    assert (lives > games) == game.startswith(("Breakout", "SpaceInvaders"))


def assert_play_alike(first, second, steps, seed=None):
    """Returns how many episodes ended."""
    rng, ends = np.random.default_rng(0), 0
    assert_same(first.reset(seed=seed), second.reset(seed=seed))
    for _ in range(steps):
        action = rng.integers(first.action_space.n)
        expected = second.step(action)
        assert_same(first.step(action), expected, ignore=["t"])
        if any(expected[2:4]):
            assert_same(first.reset(), second.reset())
            ends += 1
    return ends


class Shown(gym.Wrapper):
    """A user's wrapper, which must see every frame."""

    frames = 0

    def step(self, action):
        self.frames += 1
        return self.env.step(action)


@pytest.mark.sweep
@pytest.mark.parametrize("game", GAMES)
def test_both_paths_agree_on_every_game(game):
    # An odd limit ends games in the middle of a skip.
    options = {"frameskip": 1, "max_num_frames_per_episode": 403, "full_action_space": True}
    fast, slow = gym.make(game, **options), gym.make(game, **options)
    for env in (fast, slow):
        env.reset(seed=0)
    for wrap, mark in [(fastwrap.AtariWrapper, "Fused"), (wrappers.AtariPreprocessing, "[fused]")]:
        fused, general = wrap(fastwrap.Monitor(fast)), wrap(Shown(fastwrap.Monitor(slow)))
        assert mark in str(fused)
        assert mark not in str(general)
        assert assert_play_alike(fused, general, 110)
        assert fused.get_wrapper_attr("total_steps") == general.get_wrapper_attr("frames")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"terminal_on_life_loss": True, "screen_size": (50, 70), "grayscale_newaxis": True},
        {"grayscale_obs": False, "scale_obs": True, "noop_max": 0},
        {"frame_skip": 1},
    ],
)
def test_atari_preprocessing_equals_gymnasiums(options):
    ours, theirs = (
        module.AtariPreprocessing(gym.make("ALE/Breakout-v5", frameskip=1), **options)
        for module in (wrappers, gym.wrappers)
    )
    assert ours.observation_space == theirs.observation_space
    assert_same(ours.reset(seed=1), theirs.reset(seed=1))
    ends = 0
    for action in np.random.default_rng(0).integers(4, size=1000):
        got, expected = ours.step(action), theirs.step(action)
        ended = any(expected[2:4])  # Gymnasium's last frame is stale.
        assert_same(got[ended:], expected[ended:])
        if ended:
            assert_same(ours.reset(), theirs.reset())
            ends += 1
    assert ends


def test_vector_make_equals_gymnasiums():
    def make():
        env = gym.wrappers.AtariPreprocessing(gym.make("ALE/Breakout-v5", frameskip=1))
        return gym.wrappers.FrameStackObservation(env, 4)

    theirs = gym.wrappers.vector.RecordEpisodeStatistics(gym.vector.SyncVectorEnv([make] * 2))
    with vector.make("ALE/Breakout-v5", 2) as ours:
        assert ours.observation_space == theirs.observation_space
        assert_same(ours.reset(seed=0), theirs.reset(seed=0))
        for actions in np.random.default_rng(0).integers(4, size=(500, 2)):
            got, expected = ours.step(actions), theirs.step(actions)
            assert_same(got[1:], expected[1:], ignore=["t"])
            assert np.array_equal(got[0][~got[2]], expected[0][~got[2]])
    assert theirs.episode_count


def test_the_separate_wrappers_equal_sb3s():
    def chain(module):
        env = module.StickyActionEnv(gym.make("BreakoutNoFrameskip-v4"), 0.25)
        env = module.EpisodicLifeEnv(module.MaxAndSkipEnv(module.NoopResetEnv(env)))
        return module.ClipRewardEnv(module.WarpFrame(module.FireResetEnv(env), 80, 60))

    assert assert_play_alike(chain(fastwrap), chain(sb3_wrappers), 80, seed=0)


def test_baselines_chains_agree():
    options = {"frame_stack": True, "scale": True}
    game = "BreakoutNoFrameskip-v4"
    general = fastwrap.MaxAndSkipEnv(Shown(fastwrap.NoopResetEnv(gym.make(game))))
    general = fastwrap.wrap_deepmind(Shown(fastwrap.Monitor(general)), **options)
    fused = baselines.make_env(game, "atari", wrapper_kwargs=options)
    assert "Fused" in str(fused)
    assert "Fused" in str(fastwrap.wrap_deepmind(fastwrap.make_atari(game)))
    assert "fused" not in str(general).lower()
    assert assert_play_alike(fused, general, 300, seed=0) > 5
    assert fused.observation_space == gym.spaces.Box(0, 1, (84, 84, 4))
    assert baselines.get_env_type(game) == ("atari", game)


def test_the_fused_step_keeps_the_state_of_the_wrappers_it_bypasses():
    def chain(between):
        env = gym.make("SpaceInvadersNoFrameskip-v4", max_num_frames_per_episode=403)
        env = wrappers.RecordEpisodeStatistics(fastwrap.Monitor(env), stats_key="statistics")
        env = fastwrap.StickyActionEnv(fastwrap.StickyActionEnv(env, 0.5), 0.1)
        return fastwrap.AtariWrapper(between(env))

    fused, general = chain(lambda env: env), chain(Shown)
    assert "Fused" in str(fused)
    assert assert_play_alike(fused, general, 250, seed=0) == 2
    for name in ("return_queue", "length_queue", "episode_lengths", "episode_returns", "rewards"):
        assert fused.get_wrapper_attr(name) == general.get_wrapper_attr(name)


def test_a_seeded_reset_restarts_the_game():
    env = fastwrap.AtariWrapper(gym.make("BreakoutNoFrameskip-v4"))
    first = env.reset(seed=0)[0]
    while not env.step(1)[2]:
        pass
    assert np.array_equal(env.reset(seed=0)[0], first)
    assert env.unwrapped.ale.lives() == 5
    assert np.array_equal(copy.deepcopy(env).reset(seed=0)[0], first)


def test_the_inner_skip():
    with pytest.warns(UserWarning, match="frameskip=1"):
        fastwrap.AtariWrapper(gym.make("ALE/Pong-v5"))
    venv = fastwrap.make_atari_env("ALE/Pong-v5", num_env=1)
    venv.reset()
    first, second = (venv.step([0])[3][0]["frame_number"] for _ in "ab")
    assert second - first == 4


def test_the_fused_step_still_refuses_misuse():
    env = fastwrap.AtariWrapper(
        fastwrap.Monitor(gym.make("PongNoFrameskip-v4", max_num_frames_per_episode=60))
    )
    with pytest.raises(RuntimeError, match="reset"):
        env.step(0)
    env.reset()
    while not env.step(0)[3]:
        pass
    with pytest.raises(RuntimeError, match="reset"):
        env.step(0)


def test_a_subclass_or_a_patched_step_gets_every_frame():
    class Mine(fastwrap.Monitor):
        pass

    assert "Fused" not in str(fastwrap.AtariWrapper(Mine(gym.make("PongNoFrameskip-v4"))))
    inner, seen = gym.make("PongNoFrameskip-v4"), []
    env, step = fastwrap.AtariWrapper(inner), inner.step
    inner.step = lambda action: seen.append(action) or step(action)
    env.reset()
    env.step(3)
    assert seen[-5:] == [2, 3, 3, 3, 3]


@pytest.mark.parametrize("private", ["_frameskip", "_obs_type", "_action_set", "_get_info"])
def test_an_ale_that_renames_a_private_attribute_gets_the_general_path(private):
    module = types.ModuleType("ale_py.env")
    exec(inspect.getsource(ale_py.env).replace(private, f"{private}_renamed"), vars(module))
    spec = gym.spec("BreakoutNoFrameskip-v4")
    renamed = dataclasses.replace(spec, entry_point=module.AtariEnv)
    for wrap in (fastwrap.AtariWrapper, wrappers.AtariPreprocessing):
        general = wrap(gym.make(renamed))
        assert "fused" not in str(general).lower()
        assert_play_alike(general, wrap(gym.make(spec)), 10, seed=0)


def test_evaluate_plays_whole_games():
    with fastwrap.make("BreakoutNoFrameskip-v4", 2, seed=0, n_workers=0) as venv:
        venv.reset()
        for _ in range(60):
            venv.step([1, 1])
        policy = lambda observations: [1, 1]  # noqa: E731
        frames_before = venv.get_attr("total_steps")
        result = fastwrap.evaluate(policy, venv, 2)
        assert result.lengths.max() <= max(np.subtract(venv.get_attr("total_steps"), frames_before))
        assert sorted(result.lengths) == sorted(
            each[0] for each in venv.get_attr("episode_lengths")
        )


def test_montezuma_info():
    env = gym.make("MontezumaRevengeNoFrameskip-v4", max_num_frames_per_episode=30)
    env = fastwrap.MontezumaInfoWrapper(env)
    env.reset()
    infos = [env.step(3)[4] for _ in range(30)]
    assert infos[-1]["x"] > infos[0]["x"]
    assert infos[-1]["mz_episode"]["visited_rooms"] == {1}
    assert infos[-1]["mz_episode"]["pos_count"] == len({(i["x"], i["y"]) for i in infos})


def test_make_imports_ale_and_its_workers_no_torch():
    source = """
        import sys, torch, fastwrap, gymnasium as gym
        class Curious(gym.Wrapper):
            def loaded(self): return "torch" in sys.modules
        with fastwrap.make("ALE/Pong-v5", 2, n_workers=2, wrapper=Curious) as venv:
            print(venv.env_method("loaded"), venv.reset().shape, "Fused" in str(venv))
    """
    assert run_script(source) == "[False, False] (2, 4, 84, 84) False\n"
