"""PettingZoo games in one process, beside SuperSuit and beside the bare game."""

import itertools
import shutil
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import numpy as np
import supersuit
from ale_py.roms import get_rom_path
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv
from pettingzoo.atari import pong_v3
from pettingzoo.butterfly import pistonball_v6

import fastwrap.supersuit
from fastwrap._cli.timing import random_actions

from harness import micros, publish, timed, times

GAMES = 2


class Idle(ParallelEnv):
    """A game that does nothing, for 100 steps."""

    render_mode = None

    def __init__(self, count):
        self.metadata = {"name": "idle"}
        self.possible_agents = [f"agent_{index}" for index in range(count)]
        self.spaces, self.seen = (Box(-1, 1, (16,)), Discrete(4)), np.zeros(16, np.float32)

    def observation_space(self, agent):
        return self.spaces[0]

    def action_space(self, agent):
        return self.spaces[1]

    def reset(self, seed=None, options=None):
        self.agents, self.t = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, self.seen), {agent: {} for agent in self.agents}

    def step(self, actions):
        agents, self.t = self.agents, self.t + 1
        self.agents = agents if self.t < 100 else []
        values = self.seen, 0.0, not self.agents, False
        return *(dict.fromkeys(agents, x) for x in values), {agent: {} for agent in agents}


def pong():
    shutil.copy(get_rom_path("pong"), "pong.bin")
    return pong_v3.parallel_env(auto_rom_install_path=str(Path.cwd()))


def for_pong(ss, env):
    env = ss.clip_reward_v0(ss.frame_skip_v0(ss.max_observation_v0(env, 2), 4))
    return ss.agent_indicator_v0(small_gray_stack(ss, env, 4))


def small_gray_stack(ss, env, depth=3):
    return ss.frame_stack_v1(ss.resize_v1(ss.color_reduction_v0(env, "B"), 84, 84), depth)


def bare(games, batches, frames):
    """Plays the same actions in the games themselves, and reads nothing."""
    for seed, game in enumerate(games):
        game.reset(seed=seed)

    def step():
        for game, actions in zip(games, np.split(next(batches), GAMES), strict=True):
            for _ in range(frames):
                game.step(dict(zip(game.agents, actions, strict=False)))
                if not game.agents:
                    game.reset()

    return step


def compare(label, make, wrap=lambda _, env: env, frames=1):
    with ExitStack() as stack:
        envs = []
        for ss in (fastwrap.supersuit, supersuit):
            one = ss.pettingzoo_env_to_vec_env_v1(wrap(ss, make()))
            envs.append(stack.enter_context(closing(ss.concat_vec_envs_v1(one, GAMES))))
            envs[-1].reset(seed=0)
        draw = random_actions(envs[0].action_space, envs[0].num_envs, 0)
        actions = [draw() for _ in range(97)]
        for batch in actions[:20]:
            assert np.array_equal(*(env.step(batch)[0] for env in envs))
        steps = [
            partial(lambda env, each: env.step(next(each)), env, itertools.cycle(actions))
            for env in envs
        ]
        games = [stack.enter_context(closing(make())) for _ in range(GAMES)]
        steps.append(bare(games, itertools.cycle(actions), frames))
        ours, theirs, floor = timed(dict(enumerate(steps))).values()
    each = [micros([GAMES * rate for rate in rates]) for rates in (ours, theirs, floor)]
    return [label, *each, times(ours, theirs), times(floor, ours)]


if __name__ == "__main__":
    rows = [
        compare("Two-player Pong", pong, for_pong, frames=4),
        compare("Pistonball", pistonball_v6.parallel_env, small_gray_stack),
        compare("Nothing, 3 agents", partial(Idle, 3)),
        compare("Nothing, 200 agents", partial(Idle, 200)),
    ]
    header = ["Game", "µs a game's step", "SuperSuit", "Bare game", "Speed against SuperSuit"]
    publish("games", [*header, "Time against the bare game"], rows)
