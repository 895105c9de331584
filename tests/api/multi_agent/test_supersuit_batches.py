"""Our batches against the real SuperSuit's, and the scripts that people write for those."""

import gymnasium as gym
import numpy as np
import pytest
import supersuit as theirs
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import VecNormalize

import fastwrap
from fastwrap import supersuit as ours

from games import Relay, real
from support import assert_same, run_script


def batch(ss, env, *arguments, **options):
    return ss.concat_vec_envs_v1(ss.pettingzoo_env_to_vec_env_v1(env), *arguments, **options)


@pytest.mark.parametrize(
    ("name", "num_cpus"), [("pistonball", 0), ("multiwalker", 1), ("spread", 2), ("pong", 0)]
)
def test_a_gymnasium_batch_gives_supersuits_results(name, num_cpus):
    rng, ends = np.random.default_rng(0), 0
    peer = batch(theirs, real(name, max_cycles=5), 3)
    with batch(ours, real(name, max_cycles=5), 3, num_cpus) as mine:
        for space in ("observation_space", "action_space", "num_envs"):
            assert getattr(mine, space) == getattr(peer, space)
        assert len(mine.venv._engine.shards.workers) == (2 if num_cpus == 2 else 0)
        assert_same(mine.reset(seed=3), peer.reset(seed=3))
        for _ in range(12):
            shape = (peer.num_envs, *peer.action_space.shape)
            actions = rng.uniform(-1, 1, shape) if shape[1:] else rng.integers(5, size=shape)
            got, expected = mine.step(actions), peer.step(actions)
            assert_same(got[:2], expected[:2])
            assert_same(got[2:4], tuple(flags.astype(bool) for flags in expected[2:4]))
            assert_same(got[4], expected[4], ignore=["TimeLimit.truncated"])
            ends += (got[2] | got[3]).any()
    assert ends >= 2


def test_one_game_is_stepped_itself():
    game = Relay()
    env = ours.pettingzoo_env_to_vec_env_v1(game)
    env.reset(seed=4, options={"level": 1})
    env.step_async([1, 2, 3])
    assert env.step_wait()[0][:, 3].tolist() == [1, 2, 3]
    assert (game.t, game.options, env.render()[0, 0, 0]) == (1, {"level": 1}, 4)


def test_ppo_ends_with_the_same_weights():
    def weights(ss):
        game = real("multiwalker", max_cycles=500)  # It ends by falling, and not by a time limit.
        venv = batch(ss, ss.frame_stack_v1(game, 2), 2, base_class="stable_baselines3")
        set_random_seed(0)
        model = PPO("MlpPolicy", venv, n_steps=16, batch_size=96, n_epochs=1)
        model._last_obs = venv.reset(seed=1) if ss is ours else venv.venv.reset(seed=1)[0]
        model._last_episode_starts = np.ones(6, bool)
        return model.learn(192, reset_num_timesteps=False).policy.parameters_to_vector()

    assert_same(weights(ours), weights(theirs))


def test_an_sb3_batch_can_be_seeded_and_normalized_and_shows_time_limits():
    venv = batch(ours, Relay(), 2, base_class="stable_baselines3")
    PPO("MlpPolicy", VecNormalize(venv), seed=7)
    assert venv.reset()[:, 0].tolist() == [7] * 3 + [8] * 3
    *_, dones, infos = [venv.step(np.ones(6, int)) for _ in range(4)][-1]
    assert dones.dtype == bool and dones.all()
    assert [info["TimeLimit.truncated"] for info in infos] == [False, False, True] * 2
    assert (infos[2]["step"], venv.reset_infos[2]) == (4, {"step": 0})


@pytest.mark.parametrize("base_class", ["gymnasium", "stable_baselines3"])
def test_evaluate_takes_either_class(base_class):
    env = batch(ours, Relay(), 2, base_class=base_class)
    result = fastwrap.evaluate(lambda seen: np.ones(len(seen), int), env, 6)
    assert result.returns.tolist() == [1, 6, 12] * 2
    assert fastwrap.game_states(env).shape == (2, 2)


def test_a_gymnasium_env_is_copied_too():
    mine = ours.concat_vec_envs_v1(gym.make("CartPole-v1"), 2)
    expected = [gym.make("CartPole-v1").reset(seed=seed)[0] for seed in (5, 6)]
    assert_same(list(mine.reset(seed=5)[0]), expected)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: batch(ours, real("tag"), 2), "pad_observations_v0"),
        (lambda: batch(ours, real("tag", "env"), 2), "AEC env"),
        (lambda: batch(ours, Relay(), 0), "num_vec_envs"),
        (lambda: batch(ours, Relay(), 2, -1), "num_cpus"),
        (lambda: batch(ours, Relay(), 2, base_class="stable_baselines"), "base_class"),
        (lambda: batch(ours, gym.make("CartPole-v1"), 2), "expected a parallel env"),
        (lambda: ours.concat_vec_envs_v1(Relay(), 2), "pettingzoo_env_to_vec_env_v1"),
        (lambda: fastwrap.vector.NormalizeReward(batch(ours, Relay(), 2)), "vector.make"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()


@pytest.mark.sweep
def test_a_script_that_trains_sb3_and_evaluates_turn_by_turn():
    script = """
        from fastwrap import supersuit as ss
        from pettingzoo.butterfly import knights_archers_zombies_v11 as zombies
        from stable_baselines3 import PPO

        def preprocess(env):
            env = ss.color_reduction_v0(env, mode="B")
            env = ss.resize_v1(env, x_size=40, y_size=40)
            return ss.frame_stack_v1(env, 3)

        options = {"max_cycles": 6, "obs_method": "image"}
        env = preprocess(ss.black_death_v3(zombies.parallel_env(**options)))
        env.reset(seed=0)
        env = ss.pettingzoo_env_to_vec_env_v1(env)
        env = ss.concat_vec_envs_v1(env, 2, num_cpus=2, base_class="stable_baselines3")
        PPO("CnnPolicy", env, n_steps=8, n_epochs=1, seed=1).learn(64).save("policy")
        print(env.unwrapped.metadata.get("name"))
        env.close()

        env, model = preprocess(zombies.env(**options)), PPO.load("policy")
        env.reset(seed=0)
        for turn, agent in enumerate(env.agent_iter(), 1):
            obs, reward, termination, truncation, info = env.last()
            env.step(None if termination or truncation else model.predict(obs)[0])
        print(turn)
    """
    assert run_script(script).split()[-2:] == ["knights_archers_zombies_v11", "28"]


def test_a_loop_in_cleanrls_manner():
    env = ours.frame_skip_v0(ours.max_observation_v0(real("pong", max_cycles=12), 2), 4)
    env = ours.color_reduction_v0(ours.clip_reward_v0(env, lower_bound=-1, upper_bound=1), mode="B")
    env = ours.frame_stack_v1(ours.resize_v1(env, x_size=84, y_size=84), 4)
    envs = batch(ours, ours.agent_indicator_v0(env, type_only=False), 2, 0, "gymnasium")
    envs.single_observation_space = envs.observation_space
    envs.single_action_space = envs.action_space
    envs.is_vector_env = True
    actor = torch.nn.Linear(84 * 84 * 6, envs.single_action_space.n)
    optimizer, before = torch.optim.SGD(actor.parameters(), 0.1), actor.bias.clone()
    next_obs, info = envs.reset(seed=1)
    for _ in range(3):
        policy = torch.distributions.Categorical(
            logits=actor(torch.Tensor(next_obs).flatten(1) / 255)
        )
        action = policy.sample()
        next_obs, reward, termination, truncation, info = envs.step(action.cpu().numpy())
        (policy.log_prob(action) * (torch.tensor(reward) - 1)).sum().backward()
    optimizer.step()
    assert next_obs.shape == (4, *envs.single_observation_space.shape)
    assert torch.maximum(torch.Tensor(termination), torch.Tensor(truncation)).tolist() == [1] * 4
    assert all("terminal_observation" in item for item in info)
    assert not torch.equal(actor.bias, before)


def test_workers_free_their_games_before_python_shuts_down(capfd):
    """Otherwise pymunk's callbacks print a complaint for each of its objects."""
    with batch(ours, real("pistonball"), 2, num_cpus=2) as env:
        env.reset(seed=0)
    assert "pymunk" not in capfd.readouterr().err
