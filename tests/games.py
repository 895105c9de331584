"""Parallel envs: small ones whose every output can be predicted, and PettingZoo's own."""

import importlib
import os
import shutil
import signal
from pathlib import Path

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from fastwrap import supersuit

REAL = {
    "pistonball": ("pettingzoo.butterfly.pistonball_v6", {"n_pistons": 3, "max_cycles": 9}),
    "zombies": (
        "pettingzoo.butterfly.knights_archers_zombies_v11",
        {"max_cycles": 400, "spawn_delay": 2, "max_zombies": 30},
    ),
    "multiwalker": ("pettingzoo.sisl.multiwalker_v10", {"max_cycles": 70}),
    "spread": ("mpe2.simple_spread_v4", {"max_cycles": 9}),
    "tag": ("mpe2.simple_tag_v4", {"max_cycles": 9}),
    "speaker": ("mpe2.simple_speaker_listener_v4", {"max_cycles": 9}),
    "pong": ("pettingzoo.atari.pong_v3", {"max_cycles": 150}),
}


def real(name, api="parallel_env", **options):
    module, usual = REAL[name]
    if name == "pong":
        shutil.copy(importlib.import_module("ale_py.roms").get_rom_path("pong"), "pong.bin")
        options["auto_rom_install_path"] = str(Path.cwd())
    return getattr(importlib.import_module(module), api)(**{**usual, **options})


class Relay(ParallelEnv):
    """Agent ``i`` leaves after ``lives[i]`` steps, unless ``limit`` cuts the game short.

    Each observes (seed, its number from 1, step, action), and is paid its number.
    """

    metadata = {"render_modes": ["rgb_array"], "name": "relay"}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, lives=(1, 3, 9), limit=4, width=4, keeps_agents=False):
        self.possible_agents = [f"runner_{i}" for i in range(len(lives))]
        self.lives = dict(zip(self.possible_agents, lives, strict=True))
        self.limit, self.width, self.keeps_agents = limit, width, keeps_agents
        self.seed, self.calls = 0, 0

    def observation_space(self, agent):
        return spaces.Box(0, np.inf, (self.width,))

    def action_space(self, agent):
        return spaces.Discrete(9)

    def reset(self, seed=None, options=None):
        self.seed, self.options = self.seed if seed is None else seed % 1000, options
        self.agents, self.t = list(self.possible_agents), 0
        return self._observe(dict.fromkeys(self.agents, 0))

    def step(self, actions):
        assert list(actions) == self.agents
        self.t += 1
        ended = {agent: self.t == self.lives[agent] for agent in actions}
        cut = dict.fromkeys(actions, self.t == self.limit)
        rest = [agent for agent in actions if not (ended[agent] or cut[agent])]
        self.agents = rest or self.agents * self.keeps_agents
        observations, infos = self._observe(actions)
        return observations, {a: self._number(a) for a in actions}, ended, cut, infos

    def state(self):
        return np.array([self.seed, self.t])

    def render(self):
        return np.full((8, 8, 3), self.seed, np.uint8)

    def count(self):
        self.calls += 1
        return self.calls

    def _number(self, agent):
        return self.possible_agents.index(agent) + 1

    def _observe(self, actions):
        observations = {
            agent: np.resize(np.float32([self.seed, self._number(agent), self.t, act]), self.width)
            for agent, act in actions.items()
        }
        return observations, {agent: {"step": self.t} for agent in actions}


class Fragile(Relay):
    #: An action that kills the process, and one that hangs it.
    KILL, HANG = 7, 8

    def step(self, actions):
        if self.KILL in actions.values():
            os.kill(os.getpid(), signal.SIGKILL)
        if self.HANG in actions.values():
            signal.pause()
        return super().step(actions)


class Cards(Relay):
    """Agent ``i`` has ``i + 2`` actions, of which only ``step % (i + 2)`` is legal."""

    def __init__(self, place="observation", **options):
        super().__init__(**{"lives": (2, 9), "limit": 5, **options})
        self.place = place

    def action_space(self, agent):
        return spaces.Discrete(self._number(agent) + 1)

    def observation_space(self, agent):
        mask = spaces.Box(0, 1, (self._number(agent) + 1,), np.int8)
        own = super().observation_space(agent)
        return (
            spaces.Dict(observation=own, action_mask=mask) if self.place == "observation" else own
        )

    def step(self, actions):
        assert all(self._mask(agent)[action] for agent, action in actions.items())
        return super().step(actions)

    def __getattr__(self, name):
        if name == "action_masks" and self.place == "method":
            return lambda: {agent: self._mask(agent) for agent in self.agents}
        raise AttributeError(name)

    def _mask(self, agent):
        count = self._number(agent) + 1
        return np.eye(count, dtype=np.int8)[self.t % count]

    def _observe(self, actions):
        observations, infos = super()._observe(actions)
        for agent in actions:
            mask = {"action_mask": self._mask(agent)}
            if self.place == "observation":
                observations[agent] = {"observation": observations[agent], **mask}
            infos[agent].update(mask if self.place == "info" else {})
        return observations, infos


def spread():
    from mpe2 import simple_spread_v4

    return supersuit.frame_stack_v1(simple_spread_v4.parallel_env(max_cycles=9), 2)
