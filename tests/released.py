"""The pipelines and runs of which released versions have left files in ``fixtures``.

The files name this module and its classes, so those stay as they are. A pipeline changes only by
an edit that the changelog asks of users. ``python released.py FILE.zip`` writes the files of the
installed version, each with the results that followed it.
"""

import io
import json
import sys
import zipfile
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import fastwrap
from fastwrap import RecordForSnapshots, vector, wrappers
from fastwrap import supersuit as ss

from games import Cards, Relay, spread
from support import normalizing
from twins import actions_for, play, start

BEFORE, AFTER = 13, 30
IMAGE, VECTOR = spaces.Box(0, 255, (12, 12, 3), np.uint8), spaces.Box(-5, 5, (3,))


class Noise(gym.Env):
    """Every result depends on its generator and on the actions so far."""

    def __init__(self, observation_space=IMAGE, action_space=None):
        self.observation_space = observation_space
        self.action_space = action_space or spaces.Discrete(9)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.total = 0.0
        return self.observe(self.observation_space), {}

    def step(self, action):
        self.total += float(np.sum(action)) * 0.1 + self.np_random.normal()
        is_over = self.np_random.random() < 0.15
        return self.observe(self.observation_space), self.total, is_over, False, {}

    def observe(self, space):
        if isinstance(space, spaces.Dict):
            return {key: self.observe(part) for key, part in space.items()}
        is_whole = space.dtype.kind != "f"
        return self.np_random.uniform(space.low, space.high + is_whole * 0.99).astype(space.dtype)


class OnGlobalGenerator(Noise):
    """Only its observations are drawn from ``np.random``, which format 1 does not hold."""

    def observe(self, space):
        return np.random.random(space.shape).astype(space.dtype)


class LenientCards(Cards):
    step = Relay.step  # It takes illegal actions too.


class Bonus(gym.Wrapper):
    """Pays more with every step of the run."""

    def __init__(self, env):
        super().__init__(env)
        self.steps = 0

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        self.steps += 1
        return observation, reward + self.steps / 8, *rest


class CountingNormalize(fastwrap.VecNormalize):
    _updates = 0

    def _update_reward(self, reward):
        self._updates += 1
        super()._update_reward(reward * self._updates)


def vectors():
    return Noise(VECTOR, spaces.Box(-1, 1, (2,)))


def entries(**more):
    return Noise(spaces.Dict(image=IMAGE, state=VECTOR, **more))


def masked():
    return Noise(spaces.Dict(state=VECTOR, action_mask=spaces.Box(0, 1, (9,), np.int8)))


def with_depth():
    return entries(depth=spaces.Box(0, 10, (12, 12, 1), np.float32))


def chain(env, *stages):
    for stage in stages:
        env = stage(env)
    return env


def one(make, *stages):
    return lambda: chain(make(), *stages, RecordForSnapshots)


def batch(make, *stages, base=fastwrap.DummyVecEnv):
    return lambda: chain(base([make] * 2), *stages)


def vector_batch(mode, make, *stages):
    return batch(make, *stages, base=partial(vector.SyncVectorEnv, autoreset_mode=mode))


def made(make, env_id, count=2, **options):
    options = {"n_workers": 0, "snapshots": True, **options}
    return partial(normalizing(make), env_id, count, **options)


def in_both_apis(name, env_id, count=2, **options):
    return {
        f"make-{name}": made(fastwrap.make, env_id, count, **options),
        f"vector-{name}": made(vector.make, env_id, count, **options),
    }


def game(name, **kwargs):
    return lambda: gym.make(f"ale_py:{name}NoFrameskip-v4", **kwargs)


def supersuit_game():
    return chain(
        Relay(),
        ss.black_death_v3,
        partial(ss.frame_skip_v0, num_frames=2),
        partial(ss.max_observation_v0, memory=2),
        partial(ss.frame_stack_v1, stack_size=3),
        ss.agent_indicator_v0,
        ss.pad_action_space_v0,
        partial(ss.clip_reward_v0, upper_bound=2),
    )


def supersuit_batch(base_class):
    games = ss.pettingzoo_env_to_vec_env_v1(supersuit_game())
    return ss.concat_vec_envs_v1(games, 2, base_class=base_class)


def sb3s_wrappers(venv):
    from stable_baselines3.common import vec_env as sb3

    return sb3.VecNormalize(sb3.VecFrameStack(sb3.VecMonitor(venv), 2), norm_obs_keys=["state"])


def tensors(venv):
    from fastwrap import pytorch

    return pytorch.VecPyTorchFrameStack(pytorch.VecPyTorch(venv, "cpu"), 3)


SHORT = {"env_kwargs": {"max_episode_steps": 9}}
VECTOR_STAGES = (
    partial(vector.WarpFrame, width=6, height=6),
    vector.Monitor,
    partial(vector.ClipReward, min_reward=-1, max_reward=1),
    vector.NormalizeObservation,
    vector.NormalizeReward,
    partial(vector.FrameStackObservation, stack_size=3),
)

#: By name, a function that builds the pipeline.
PIPELINES = {
    **in_both_apis("cartpole", "CartPole-v1", frame_stack=2, **SHORT),
    **in_both_apis("workers", "Pendulum-v1", 3, n_workers=2, **SHORT),
    **in_both_apis("spares", "CartPole-v1", spares=1, n_workers=None, **SHORT),
    **in_both_apis("clipped", "Pendulum-v1", norm_reward=False, clip_reward=2, **SHORT),
    **in_both_apis("mujoco", "Hopper-v5", **SHORT),
    **in_both_apis("box2d", "LunarLander-v3", **SHORT),
    **in_both_apis("atari", "ALE/Breakout-v5"),
    **in_both_apis("retro", "Airstriker-Genesis-v0", 1, max_episode_steps=20, screen_size=20),
    **in_both_apis("doom", "VizdoomBasic-v1", 1, screen_size=20),
    **in_both_apis("game", spread),
    **in_both_apis("cards", LenientCards, pad=True, agent_indicator=True),
    **in_both_apis("wrapper", vectors, wrapper=Bonus),
    **in_both_apis("outer-wrapper", vectors, outer_wrapper=Bonus),
    **in_both_apis("logged", vectors, log_dir="logs", resume=True),
    "make-mask": made(fastwrap.make, masked, norm_obs_keys=["action_mask", "state"]),
    "vector-mask": made(
        vector.make, masked, norm_obs_keys=["action_mask", "state"], norm_reward=False
    ),
    **in_both_apis(
        "depth", with_depth, pipeline="pixels", screen_size=8, frame_stack=2, camera_keys=["image"]
    ),
    **in_both_apis("global-generator", partial(OnGlobalGenerator, VECTOR), pipeline="raw"),
    "vector-cleanrl": made(vector.make, "ALE/Breakout-v5", pipeline="cleanrl_atari"),
    "one-frames": one(
        Noise,
        partial(wrappers.StochasticFrameSkip, n=3, stickprob=0.5),
        partial(wrappers.NoisyTVEnvWrapper),
        partial(wrappers.ExtraTimeLimit, max_episode_steps=4),
        wrappers.AllowBacktracking,
        wrappers.TotalEpisodeReward,
        wrappers.Monitor,
        partial(wrappers.PartialFrameStack, k=2),
        partial(wrappers.FrameStack, k=2),
        wrappers.ScaledFloatFrame,
    ),
    "one-gymnasium": one(
        entries,
        partial(wrappers.ResizeObservation, shape=(6, 6)),
        wrappers.RecordEpisodeStatistics,
        wrappers.NormalizeObservation,
        wrappers.NormalizeReward,
        partial(wrappers.FrameStackObservation, stack_size=3),
    ),
    "one-chunks": one(vectors, wrappers.ClipActionsWrapper, lambda x: wrappers.ActionChunk(x, 2)),
    "one-deepmind": one(game("Breakout"), wrappers.AtariWrapper),
    "one-preprocessing": one(game("Pong"), wrappers.AtariPreprocessing),
    "one-montezuma": one(
        game("MontezumaRevenge"),
        wrappers.StickyActionEnv,
        wrappers.MaxAndSkipEnv,
        wrappers.MontezumaInfoWrapper,
        wrappers.WarpFrame,
    ),
    "one-baselines": lambda: fastwrap.wrap_deepmind(
        RecordForSnapshots(fastwrap.make_atari("BreakoutNoFrameskip-v4")), frame_stack=True
    ),
    "one-supersuit": one(
        Noise,
        partial(ss.frame_skip_v0, num_frames=(1, 3)),
        partial(ss.resize_v1, x_size=6, y_size=6),
        ss.color_reduction_v0,
        ss.frame_stack_v1,
        ss.clip_reward_v0,
    ),
    "vec-env-chain": batch(
        entries,
        fastwrap.VecCheckNan,
        partial(fastwrap.VecMonitor, keep_buf=5),
        partial(fastwrap.VecWarpFrame, width=6, height=6),
        partial(fastwrap.VecNormalize, norm_obs_keys=["state"]),
        partial(fastwrap.VecFrameStack, n_stack=3, keys=["image"]),
        fastwrap.VecTransposeImage,
    ),
    "vec-env-subclass": batch(vectors, CountingNormalize),
    "vec-env-reward-model": batch(
        vectors, lambda x: fastwrap.VecRewardModel(x, lambda was, _, now: (now - was).sum(1))
    ),
    "vec-env-tensorboard": batch(vectors, lambda x: fastwrap.VecTensorboardMonitor(x, "board")),
    "vec-env-sb3": batch(entries, sb3s_wrappers),
    "vec-env-tensors": batch(Noise, tensors),
    "vec-env-agents": batch(spread, fastwrap.VecAgentsAsEnvs, base=fastwrap.DummyVecMultiEnv),
    "vector-next-step": vector_batch("NextStep", entries, *VECTOR_STAGES),
    "vector-same-step": vector_batch("SameStep", entries, *VECTOR_STAGES),
    "vector-disabled": vector_batch("Disabled", entries, *VECTOR_STAGES),
    "to-vec-env": vector_batch("SameStep", vectors, vector.NormalizeObservation, vector.to_vec_env),
    "from-vec-env": batch(vectors, fastwrap.VecNormalize, vector.from_vec_env),
    "supersuit-sb3": partial(supersuit_batch, "stable_baselines3"),
    "supersuit-gymnasium": partial(supersuit_batch, "gymnasium"),
}


def fingerprint(value):
    """A weighted sum of every number in ``value``, apart from the readings of clocks."""
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value) if key != "t"]
    if isinstance(value, list | tuple) or getattr(value, "dtype", None) == np.dtype(object):
        return sum(fingerprint(part) * place for place, part in enumerate(value, 1))
    numbers = np.asarray(0 if isinstance(value, str | set | None) else value, np.float64).ravel()
    return float(numbers @ (np.arange(len(numbers)) % 7 + 1))


def played(env, name, count):
    """SuperSuit's vector env has one agent's spaces, as the VecEnv in it does."""
    if name == "supersuit-gymnasium":
        return list(map(env.step, actions_for(env.venv, count, count)))
    return play(env, actions_for(env, count, count))


def following(env, name):
    """For each of the next steps, a fingerprint of each of its results."""
    compared = slice(1, -1) if "global-generator" in name else slice(None)
    return [list(map(fingerprint, step[compared])) for step in played(env, name, AFTER)]


#: The results that a version gave right, for the pipelines of which it gave others wrong.
RIGHT_IN = {
    "0.1.0": {
        "wrapper": slice(-1),  # Its infos had the sums of the wrapper's rewards.
        "cards": slice(1, 3),  # Its statistics had the zeros of the agents that had left.
    }
}


STEPS, KILLED_AT = 160, 100


def train(name, folder, *, is_killed=False, normalize=True):
    """The weights at the end of a run in ``folder``."""
    import torch
    from stable_baselines3 import DQN, PPO
    from stable_baselines3.common.callbacks import BaseCallback, EvalCallback

    from fastwrap.sb3 import learn

    def on_step(callback):
        if is_killed and callback.num_timesteps >= KILLED_AT:
            raise KeyboardInterrupt
        return True

    algorithm, options = {
        "ppo": (PPO, {"n_steps": 16, "batch_size": 16, "n_epochs": 1}),
        "dqn": (DQN, {"learning_starts": 30, "batch_size": 16, "buffer_size": 200}),
    }[name]
    make = partial(fastwrap.make, "CartPole-v1", 2, n_workers=0, normalize=normalize, **SHORT)
    with make(seed=0) as venv, make(seed=9, training=False) as other:
        model = algorithm("MlpPolicy", venv, seed=0, policy_kwargs={"net_arch": [8]}, **options)
        Stopper = type("Stopper", (BaseCallback,), {"_on_step": on_step, "__module__": "released"})
        callbacks = [EvalCallback(other, n_eval_episodes=2, eval_freq=30, verbose=0), Stopper()]
        learn(model, STEPS, folder, 60, callbacks)
        return torch.nn.utils.parameters_to_vector(model.policy.parameters()).tolist()


def write(path):
    with zipfile.ZipFile(contents := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, build in PIPELINES.items():
            with closing(build()) as env:
                start(env)
                played(env, name, BEFORE)
                archive.writestr(f"{name}.snapshot", fastwrap.snapshot(env))
                archive.writestr(f"{name}.json", json.dumps(following(env, name)))
        for name in ("ppo", "dqn"):
            with suppress(KeyboardInterrupt):
                train(name, name, is_killed=True)
            archive.writestr(f"{name}.zip", Path(name, "checkpoint.zip").read_bytes())
            archive.writestr(f"{name}.json", json.dumps(train(name, f"{name}-unbroken")))
    with open(path, "xb") as file:
        file.write(contents.getvalue())


if __name__ == "__main__":
    import released  # So that the files name this module, and not __main__.

    released.write(sys.argv[1])
