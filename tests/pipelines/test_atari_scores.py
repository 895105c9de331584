"""Every source of Atari envs, under every reporter: the whole game's raw score, or a warning."""

import math
import warnings
from functools import partial

import ale_py
import envpool
import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest
from stable_baselines3.common import atari_wrappers, env_util
from stable_baselines3.common.vec_env import DummyVecEnv as TheirDummyVecEnv
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fastwrap
from fastwrap import vector
from fastwrap._api.conversions.as_vec_env import with_reset_steps

GAME, POOL = "SpaceInvadersNoFrameskip-v4", "SpaceInvaders-v5"
LIVES_AND_CLIPS = {"episodic_life": True, "reward_clip": True}
#: A game of always firing lasts longer than this many agent steps, and no one life does.
WHOLE_GAME = 600


def gymnasiums(**options):
    make = lambda: gym.wrappers.AtariPreprocessing(gym.make(GAME), **options)  # noqa: E731
    return gym.vector.SyncVectorEnv([make])


def pool(**options):
    return envpool.make(POOL, "gymnasium", num_envs=1, seed=0, **options)


def pool_score(**options):
    """The first game's score, by EnvPool alone."""
    env, total, info = pool(**options), 0, {"terminated": [0]}
    env.reset()
    while not info["terminated"][0]:
        *_, info = env.step(np.ones(1, int))
        total += info["reward"][0]
    return total


def from_pool(make, **options):
    return make(f"envpool:{POOL}", seed=0, env_kwargs=LIVES_AND_CLIPS, **options)


PIPELINES = {
    "make": partial(fastwrap.make, GAME, seed=0),
    "vector.make": partial(vector.make, GAME, seed=0, clip_reward=True),
    "vector.make shaped": partial(
        vector.make, GAME, seed=0, clip_reward=True, outer_wrapper=gym.Wrapper
    ),
    "cleanrl": partial(vector.make, GAME, seed=0, pipeline="cleanrl_atari"),
    "make EnvPool": partial(from_pool, fastwrap.make),
    "vector.make EnvPool": partial(from_pool, vector.make),
}
#: With each, whether evaluate and TensorBoard can know the score, and whether a monitor can.
SOURCES = {
    **{name: (make, True, False) for name, make in PIPELINES.items()},
    "make unmonitored": (partial(fastwrap.make, GAME, monitor=False), False, False),
    "SB3": (partial(env_util.make_atari_env, GAME, seed=0), True, False),
    "SB3 unmonitored": (
        lambda: TheirDummyVecEnv([lambda: atari_wrappers.AtariWrapper(gym.make(GAME))]),
        False,
        False,
    ),
    "Gymnasium": (partial(gymnasiums, noop_max=0), True, True),
    "Gymnasium lives": (partial(gymnasiums, terminal_on_life_loss=True), False, False),
    "ALE": (partial(ale_py.AtariVectorEnv, "space_invaders", 1), False, False),
    "ALE lives": (
        partial(ale_py.AtariVectorEnv, "space_invaders", 1, episodic_life=True),
        False,
        False,
    ),
    "EnvPool": (pool, True, True),
    "EnvPool lives": (partial(pool, **LIVES_AND_CLIPS), True, False),
}


def true_score(source):
    if "EnvPool" not in source:
        return 285
    return pool_score(**({} if source == "EnvPool" else LIVES_AND_CLIPS))


def as_vec_env(env):
    """With the steps that only reset, where there are any. No learner gets them here."""
    return with_reset_steps(env) if isinstance(env, gym.vector.VectorEnv) else env


def warned(function, *args, **kwargs):
    """The result, and whether the call warned about scores."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = function(*args, **kwargs)
    said = " ".join(str(each.message) for each in caught)
    return result, "may not be the game's own" in said or "overwrite the records" in said


def fire(_observations):
    return np.ones(1, int)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.sweep
def test_evaluate_tensorboard_and_video(source):
    make, is_known, _ = SOURCES[source]
    film = fastwrap.VecVideoRecorder(
        as_vec_env(make()),
        "videos",
        episode_trigger=lambda episode: episode == 0,
        video_length=math.inf,
        record_obs=True,
        every=20,
    )
    if not is_known:
        with film:
            for report in (
                partial(fastwrap.VecTensorboardMonitor, film, "board"),
                partial(fastwrap.evaluate, fire, film, 1),
            ):
                with pytest.raises(ValueError, match="may not be the game's own"):
                    report()
        return
    with fastwrap.VecTensorboardMonitor(film, "board") as board:
        result = fastwrap.evaluate(fire, board, 1)
        while film.recording:
            board.step(fire(None))
    scalars = EventAccumulator("board").Reload().Scalars("episode/return")
    assert (result.mean, scalars[0].value) == (true_score(source),) * 2
    assert imageio_ffmpeg.count_frames_and_secs(film.paths[0])[0] > WHOLE_GAME / 20


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("monitor", ["VecMonitor", "vector.Monitor"])
def test_a_monitor_on_the_batch(source, monitor):
    make, _, is_known = SOURCES[source]
    env = make()
    if monitor == "VecMonitor":
        env, has_warned = warned(fastwrap.VecMonitor, as_vec_env(env), "logs/")
    else:
        env = env if isinstance(env, gym.vector.VectorEnv) else vector.from_vec_env(env)
        env, has_warned = warned(vector.Monitor, env, "logs/")
    with env:
        assert has_warned != is_known
        if is_known:
            fastwrap.evaluate(fire, env, 1)
            assert fastwrap.load_results("logs")["r"].tolist() == [true_score(source)]


@pytest.mark.parametrize("monitor", [fastwrap.Monitor, fastwrap.wrappers.RecordEpisodeStatistics])
@pytest.mark.parametrize("wrapper", [fastwrap.AtariWrapper, atari_wrappers.AtariWrapper])
def test_a_monitor_outside_lives_and_clipping_warns(monitor, wrapper):
    with gym.make(GAME) as env:
        assert [warned(monitor, each)[1] for each in (env, wrapper(env))] == [False, True]


@pytest.mark.parametrize("source", PIPELINES)
def test_a_pipelines_own_log(source):
    env, has_warned = warned(PIPELINES[source], log_dir="logs")
    with env:
        result, evaluate_warned = warned(fastwrap.evaluate, fire, env, 1)
    logged = fastwrap.load_results("logs")
    assert not has_warned
    assert not evaluate_warned
    assert logged["r"].tolist() == result.returns.tolist() == [true_score(source)]
    assert WHOLE_GAME < logged["l"][0] / logged.headers[0].get("l_per_step", 1) < 2 * WHOLE_GAME


def test_envpools_game_goes_on_after_a_lost_life():
    with fastwrap.make(f"envpool:{POOL}", 2, seed=0, env_kwargs=LIVES_AND_CLIPS) as venv:
        venv.reset()
        steps = [venv.step([1, 1]) for _ in range(800)]
    for row in range(2):
        assert [infos[row]["lives"] for *_, dones, infos in steps if dones[row]] == [2, 1, 0]


def test_reading_the_totals_at_a_lost_life_leaves_the_games_record():
    with from_pool(vector.make) as env:
        env.reset()
        steps = 0
        while env.episode_count < 2:
            *_, terminated, _, infos = env.step(np.ones(1, int))
            steps += env.episode_count
            if terminated[0] and "episode" not in infos:
                assert not env.episode_count or env.episode_lengths[0] <= steps
        assert steps - 10 < env.length_queue[1] <= steps


@pytest.mark.parametrize(("batch_size", "options"), [(3, {}), (2, {}), (3, {"monitor": False})])
def test_envpools_spaces_are_batched(batch_size, options):
    kwargs = {"batch_size": batch_size}
    with vector.make("envpool:CartPole-v1", 3, env_kwargs=kwargs, pipeline="raw", **options) as env:
        env.reset()
        assert env.action_space.shape == (batch_size,)
        assert env.step(env.action_space.sample())[0] in env.observation_space


def test_envpools_rewards_are_clipped_without_normalising():
    for make in (fastwrap.make, vector.make):
        with make("envpool:CartPole-v1", norm_reward=False, clip_reward=0.5) as env:
            env.reset()
            assert env.step(np.zeros(1, int))[1].tolist() == [0.5]
