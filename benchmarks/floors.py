"""Each simulator beside its floor, and beside the peer that is hardest to beat on it."""

import ctypes
import gc
import itertools
import multiprocessing
import sys
import time
from contextlib import ExitStack, closing

import gymnasium as gym
import mujoco
import numpy as np

import fastwrap
from fastwrap._cli.timing import rate, stepping
from fastwrap._engine.system import usable_cores
from fastwrap._pipelines.sources import resolve

from harness import mean_ratios, per_second, publish, times

ROUNDS, SECONDS = 9, 0.12
ROBOTS = (
    "Ant HalfCheetah Hopper Humanoid HumanoidStandup InvertedDoublePendulum InvertedPendulum "
    "Pusher Reacher Swimmer Walker2d"
)
CHEAP = (
    "Acrobot-v1 CartPole-v1 MountainCar-v0 MountainCarContinuous-v0 Pendulum-v1 Blackjack-v1 "
    "CliffWalking-v1 FrozenLake-v1 Taxi-v4 BipedalWalker-v3 CarRacing-v3 LunarLander-v3"
)


def in_turn(contenders):
    """By round, what each of these functions measures. The first round only warms up."""
    rounds = [[measure() for measure in contenders] for _ in range(ROUNDS + 1)]
    return np.transpose(rounds[1:]).tolist()


def steps_per_second(step, count=1):
    return lambda: count * rate(step, SECONDS)


def bare_physics(env_id):
    """A function that plays the next recorded step, with nothing but MuJoCo's own calls."""
    env, script = gym.make(env_id), []
    model, data, frames = env.unwrapped.model, env.unwrapped.data, env.unwrapped.frame_skip
    has_ended = True
    for _ in range(500):
        start = has_ended and (env.reset(), data.qpos.copy(), data.qvel.copy())[1:]
        script.append((start, env.action_space.sample()))
        has_ended = any(env.step(script[-1][1])[2:4])
    steps, ctrl = itertools.cycle(script), data.ctrl

    def step():
        start, ctrl[:] = next(steps)
        if start:
            data.qpos[:], data.qvel[:] = start
        mujoco.mj_step(model, data, frames)
        mujoco.mj_rnePostConstraint(model, data)

    return step


def serve_physics(connection):
    clock = ctypes.c_void_p.in_dll(ctypes.CDLL(mujoco._functions.__file__), "mjcb_time")
    steps, own_clock = {}, clock.value
    for env_id, is_profiled in iter(connection.recv, None):
        if env_id not in steps:
            steps[env_id] = bare_physics(env_id)
        clock.value = own_clock if is_profiled else None
        connection.send(rate(steps[env_id], SECONDS))


def on_every_core(stack):
    """A function that gives the bare steps per second of all cores together."""
    context, connections = multiprocessing.get_context("spawn"), []
    for _ in range(usable_cores()):
        ours, theirs = context.Pipe()
        process = context.Process(target=serve_physics, args=(theirs,))
        process.start()
        stack.callback(process.join)
        stack.callback(ours.send, None)
        connections.append(ours)

    def measure(*request):
        for connection in connections:
            connection.send(request)
        return sum(connection.recv() for connection in connections)

    return measure


def robot_rates(env_id, count, bare):
    import envpool

    theirs = envpool.make(env_id, "gymnasium", num_envs=count, num_threads=usable_cores())
    with fastwrap.vector.make(env_id, count, seed=0, pipeline="raw") as ours, closing(theirs):
        assert "[fused]" in str(ours)
        batches = [steps_per_second(stepping(env), count) for env in (ours, theirs)]
        return in_turn([*batches, lambda: bare(env_id, True), lambda: bare(env_id, False)])


def mujoco_table(count=32):
    rows, pairs_by_row = [], []
    with ExitStack() as stack:
        bare = on_every_core(stack)
        for name in ROBOTS.split():
            ours, *others = robot_rates(f"{name}-v5", count, bare)
            pairs_by_row.append([(ours, other) for other in others])
            rows.append([name, per_second(ours, 1), *(times(ours, other) for other in others)])
    rows.append(["Geometric mean", "", *mean_ratios(pairs_by_row)])
    header = ["Against EnvPool", "Of bare `mj_step`", "The same, with no profiler"]
    publish("mujoco", [f"v5 env x{count}", "Steps/s", *header], rows)


def bare_doom(stack):
    game = stack.enter_context(resolve("VizdoomBasic-v1").make(frame_skip=4)).unwrapped
    actions = itertools.cycle([game.action_space.sample() for _ in range(997)])
    game.reset(seed=0)
    return lambda: any(game.step(next(actions))[2:4]) and game.reset()


def skips_table():
    """One env in this process. Retro allows one emulator there, so its floor borrows ours."""
    with ExitStack() as stack:
        doom = stack.enter_context(fastwrap.make("VizdoomBasic-v1", seed=0, n_workers=0))
        retro = stack.enter_context(fastwrap.make("Airstriker-Genesis-v0", seed=0, n_workers=0))
        emulator = retro.get_attr("em")[0]
        works = {
            "VizdoomBasic-v1": (doom, "its own `frame_skip=4`", bare_doom(stack), 1),
            "Airstriker-Genesis-v0": (retro, "the bare emulator", emulator.step, 1 / 4),
        }
        rows = []
        for name, (venv, floor, step, share) in works.items():
            rates = in_turn([steps_per_second(stepping(venv)), steps_per_second(step, share)])
            rows.append([name, per_second(rates[0], 1), floor, times(*rates)])
    publish("skips", ["The whole recipe", "Steps/s", "Floor", "Of the floor"], rows)


def cheap_table(count=8):
    rows = []
    for env_id in CHEAP.split():
        theirs = gym.wrappers.vector.RecordEpisodeStatistics(gym.make_vec(env_id, count, "sync"))
        with fastwrap.vector.make(env_id, count, seed=0, pipeline="raw") as ours, closing(theirs):
            rates = in_turn([steps_per_second(stepping(env), count) for env in (ours, theirs)])
        rows.append([env_id, *(per_second(each, 1) for each in rates), times(*rates)])
    publish("cheap", [f"`vector.make` x{count}", "Steps/s", "`SyncVectorEnv`", "Ratio"], rows)


def ppo_table(count=16, rollout=128):
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common import env_util, utils

    torch.set_num_threads(1)  # The quickest, for so small a network.

    def training(model):
        seeds = itertools.count()

        def measure():
            utils.set_random_seed(next(seeds))  # The two models share the global generators.
            began = time.perf_counter()
            model.learn(count * rollout, reset_num_timesteps=False)
            return count * rollout / (time.perf_counter() - began)

        return measure

    theirs = env_util.make_vec_env("HalfCheetah-v5", count, seed=0)
    with fastwrap.make("HalfCheetah-v5", count, seed=0, pipeline="raw") as ours, closing(theirs):
        models = [
            PPO("MlpPolicy", x, n_steps=rollout, seed=0, device="cpu") for x in (ours, theirs)
        ]
        rates = in_turn(list(map(training, models)))
    assert all(map(torch.equal, *(model.policy.parameters() for model in models)))
    row = [f"HalfCheetah x{count}", *(per_second(each, 1) for each in rates), times(*rates)]
    publish(
        "ppo_mujoco", ["PPO on the CPU", "Steps/s on `make`", "On `make_vec_env`", "Ratio"], [row]
    )


if __name__ == "__main__":
    tables = {"mujoco": mujoco_table, "skips": skips_table, "cheap": cheap_table, "ppo": ppo_table}
    for name in sys.argv[1:] or tables:
        tables[name]()
        gc.collect()
