"""What we assume of EnvPool's, ALE's and Retro's own engines is what they do."""

import shutil
from functools import partial
from pathlib import Path

import ale_py
import envpool
import numpy as np
import pytest
import stable_retro
from gymnasium.error import AlreadyPendingCallError, NoAsyncCallError

import fastwrap
from fastwrap import vector

FIRE = np.ones(1, int)


def lives_at_the_ends(count, **options):
    venv = vector.to_vec_env(ale_py.AtariVectorEnv("breakout", 1, **options))
    venv.reset()
    ends = []
    while len(ends) < count:
        _, _, dones, (info,) = venv.step(FIRE)
        ends += [info["lives"]] * int(dones[0])
    return ends, venv.reset_infos[0]["lives"]


def test_ales_game_goes_on_after_a_lost_life_only_where_ale_would_let_it():
    assert lives_at_the_ends(6, life_loss_info=True) == ([4, 3, 2, 1, 0, 4], 5)
    assert lives_at_the_ends(3, episodic_life=True) == ([4, 4, 4], 5)


def test_each_ale_vector_env_has_its_own_autoreset_mode():
    first = ale_py.AtariVectorEnv("breakout", 1, autoreset_mode="SameStep")
    second = ale_py.AtariVectorEnv("breakout", 1, autoreset_mode="NextStep")
    modes = [vector.ClipReward(env, -1, 1).autoreset_mode.value for env in (first, second)]
    assert modes == ["SameStep", "NextStep"]
    venv, dones = vector.to_vec_env(first), [False]
    venv.reset()
    while not dones[0]:
        observations, _, dones, (info,) = venv.step(FIRE)
    assert info["terminal_observation"][0].any()
    assert not observations[0, 0].any()  # ALE pads a new game's stack with zeros.


def pool(count, size):
    return envpool.make("CartPole-v1", "gymnasium", num_envs=count, batch_size=size)


def ale(count, size):
    return ale_py.AtariVectorEnv("breakout", count, batch_size=size, noop_max=0)


engines = pytest.mark.parametrize("engine", [pool, ale])


def age(infos):
    """How many steps each env of a batch has taken in its episode."""
    return infos["elapsed_step"] if "elapsed_step" in infos else infos["episode_frame_number"] // 4


def test_ale_is_not_reset_again_while_part_of_a_batch_is_queued():
    env = vector.RecordEpisodeStatistics(ale(3, 2))
    env.reset()
    with pytest.raises(ValueError, match="batch_size divides"):
        env.reset()
    assert len(env.step([0, 0])[0]) == 2


@pytest.mark.parametrize(("engine", "count", "size"), [(pool, 4, 2), (pool, 5, 3), (ale, 4, 2)])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_reset_drops_the_results_that_are_queued(engine, count, size, is_async):
    env = vector.ClipReward(vector.FrameStackObservation(engine(count, size), 2), -1, 1)
    for _ in range(3):
        if is_async:
            env.async_reset()
        infos = env.recv()[4] if is_async else env.reset()[1]
        steps = np.zeros(count, int)
        for _ in range(5):
            ids = infos["env_id"]
            assert age(infos).tolist() == steps[ids].tolist()
            steps[ids] += 1
            infos = env.step(np.zeros(size, int), ids)[4]


@engines
def test_what_an_engine_cannot_do_is_refused_by_name_and_changes_nothing(engine):
    env = vector.FrameStackObservation(vector.ClipReward(engine(4, 2), -1, 1), 2)
    if engine is pool:
        with pytest.raises(ValueError, match="no seed in async_reset"):
            env.async_reset(seed=1)
    env.async_reset(seed=None if engine is pool else 1)
    with pytest.raises(ValueError, match="no timeout in recv"):
        env.recv(timeout=1)
    first, second = env.recv()[4]["env_id"], env.recv()[4]["env_id"]
    with pytest.raises(NoAsyncCallError, match="wait for ever"):
        env.recv()
    for actions, ids in [([0], None), ([0, 0], [0, 0]), ([0, 0], [0, 9])]:
        with pytest.raises(ValueError, match=r"actions|env_id"):
            env.step(actions, ids)
    env.send([0, 0], second.tolist())
    with pytest.raises(AlreadyPendingCallError):
        env.send([0, 0], second)
    if engine is ale:
        with pytest.raises(ValueError, match="no env_id but that of the latest batch"):
            env.step([0, 0], first)
    infos = env.recv()[4]
    assert (sorted(infos["env_id"]), age(infos).tolist()) == (sorted(second), [1, 1])


@pytest.mark.parametrize("make", [fastwrap.make, vector.make])
def test_envpool_is_seeded_at_random_or_as_asked(make):
    def start(seed):
        with make("envpool:Pendulum-v1", seed=seed, pipeline="raw") as env:
            return str([env.reset()[0], env.action_space.sample()])

    assert start(1) == start(1)
    assert start(None).partition("]")[0] != start(None).partition("]")[0]


def test_envpool_renders_every_env():
    make = partial(fastwrap.make, "envpool:CartPole-v1", 4, env_kwargs={"render_mode": "rgb_array"})
    venv, env = make(), vector.make(*make.args, **make.keywords)
    venv.reset(), env.reset()
    assert (len(venv.get_images()), len(env.render())) == (4, 4)


def test_envpools_games_of_several_players_are_refused():
    with pytest.raises(ValueError, match="players in each env"):
        fastwrap.make("envpool:Hex-v1", 2)


def test_a_custom_retro_integration_is_made_in_workers():
    kinds = stable_retro.data.Integrations
    game = Path(stable_retro.data.get_file_path("Airstriker-Genesis-v0", "rom.sha")).parent
    shutil.copytree(game, "mine/Mine-Genesis-v0")
    kinds.add_custom_path(str(Path("mine").absolute()))
    try:
        with fastwrap.make("Mine-Genesis-v0", env_kwargs={"inttype": kinds.ALL}) as venv:
            assert venv.reset().shape == (1, 4, 84, 84)
    finally:
        kinds.clear_custom_paths()
