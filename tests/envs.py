"""Small envs whose every output can be predicted."""

import copy
import ctypes
import faulthandler
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Counter(gym.Env):
    """Observes (tag, step) in one array that it reuses, as it does its info. Pays the step."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, length=3, tag=0, truncate=False, render_mode=None):
        self.length, self.tag, self.truncate, self.render_mode = length, tag, truncate, render_mode
        self.observation_space = spaces.Box(0, np.inf, (2,), np.float32)
        self.action_space = spaces.Discrete(4)
        self._observation, self._info = np.zeros(2, np.float32), {}
        self.t = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.last_reset = 0, (seed, options)
        return self._observe()

    def step(self, action):
        self.t, self.last_action = self.t + 1, action
        observation, info = self._observe()
        over = self.t >= self.length
        return observation, float(self.t), over and not self.truncate, over and self.truncate, info

    def render(self):
        return np.full((15, 21, 3), 20 * self.t + self.tag, np.uint8)

    def add(self, a, b=0):
        return self.tag + a + b

    def pid(self):
        return os.getpid()

    def has_imported(self, module):
        return module in sys.modules

    def _observe(self):
        self._observation[:] = self.tag, self.t
        self._info.clear()
        self._info["step"] = self.t
        return self._observation, self._info


class Levelled(Counter):
    """A Counter whose every reset takes ``level`` for its tag, or on request the seed."""

    level = 0

    def set_level(self, level):
        self.level = level

    def reset(self, *, seed=None, options=None):
        self.tag = seed if options == {"show_seed": True} else self.level
        return super().reset(seed=seed, options=options)


class Random(gym.Env):
    """Seeded random members of any space, with random rewards and ends of both kinds."""

    def __init__(self, observation_space, action_space=None):
        self.observation_space, self._source = observation_space, copy.deepcopy(observation_space)
        self.action_space = action_space or spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(), {"began": True}

    def step(self, action):
        self.last_action = action
        reward, end = self.np_random.normal(1, 3), self.np_random.random()
        info = {"luck": np.float32(end), "nested": {"count": 3}}
        return self._observe(), reward, end < 0.12, 0.08 < end < 0.2, info

    def _observe(self):
        self._source.seed(int(self.np_random.integers(1 << 30)))
        return self._source.sample()


def image_space(*shape):
    return spaces.Box(0, 255, shape or (24, 30, 3), np.uint8)


def vector_space(size=5, dtype=np.float32):
    return spaces.Box(-4, 9, (size,), dtype)


class Scripted(gym.Env):
    """Plays back observations and rewards, and ends with the last."""

    def __init__(self, observations, rewards=None, space=None):
        self.observations = [np.asarray(each) for each in observations]
        self.rewards = rewards or [0.0] * (len(observations) - 1)
        self.observation_space = space or spaces.Box(-np.inf, np.inf, np.shape(observations[0]))
        self.action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.actions = 0, []
        return self.observations[0], {}

    def step(self, action):
        self.t += 1
        self.actions.append(action)
        over = self.t == len(self.observations) - 1
        return self.observations[self.t], self.rewards[self.t - 1], over, False, {}


class LockedError(Exception):
    def __init__(self):
        super().__init__("holding a lock")
        self.lock = threading.Lock()


class SpeechlessError(Exception):
    def __str__(self):
        raise AttributeError("no text")


class LoadsBadly:
    def __reduce__(self):
        return int, ("not a number",)


class Faulty(Counter):
    """A Counter that commits ``fault`` when it is given action 3, or is reset with that option."""

    def __init__(self, fault=None, closed_mark=None, **options):
        if fault == "construct":
            raise ValueError("cannot be built")
        super().__init__(**{"length": 1000, **options})
        self.fault, self.closed_mark = fault, closed_mark

    def reset(self, *, seed=None, options=None):
        if options and os.path.exists(options.get("fail_once", "")):
            os.remove(options["fail_once"])
            self.commit()
        return super().reset(seed=seed, options=options)

    def step(self, action):
        result = super().step(action)
        return self.commit(*result) if action == 3 and self.fault else result

    def commit(self, observation=None, reward=0, terminated=False, truncated=False, info=None):
        match self.fault:
            case "raise":
                raise ValueError("boom")
            case "locked":
                raise LockedError
            case "speechless":
                raise SpeechlessError
            case "sys.exit":
                sys.exit(3)
            case "exit":
                os._exit(7)
            case "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            case "segfault":
                faulthandler.disable()
                ctypes.string_at(0)
            case "hang":
                time.sleep(1000)
            case "hog":  # Never lets go of the GIL, so no Python signal handler or thread can run.
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
                ctypes.PyDLL(None).sleep(1000)
            case "slow":
                time.sleep(0.5)
            case "info":
                info = {"fine": 1, "culprit": threading.Lock()}
            case "info_loads":
                info = {"culprit": LoadsBadly()}
            case "shape":
                observation = np.zeros(1, np.float32)
        return observation, reward, terminated, truncated, info

    def start_child(self):
        self.child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(1000)"])
        return self.child.pid

    def close(self):
        if self.closed_mark:
            Path(self.closed_mark).touch()


class Gated(Counter):
    """A Counter whose ``step`` or ``reset``, as ``method`` says, waits until ``path`` exists."""

    def __init__(self, path, method, length=999):
        super().__init__(length)
        self.path, self.method = path, method

    def reset(self, **keywords):
        self.wait("reset")
        return super().reset(**keywords)

    def step(self, action):
        self.wait("step")
        return super().step(action)

    def wait(self, method):
        while method == self.method and not os.path.exists(self.path):
            time.sleep(0.005)


ECHO = """
import socket, sys
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as line:
    while byte := line.recv(1):
        line.send(byte)
"""


class Launcher(Counter):
    """Starts a program that answers on a socket, and never ends it."""

    def __init__(self, port):
        super().__init__()
        self.program = subprocess.Popen([sys.executable, "-c", ECHO, str(port)])


class DiesOnce(Faulty):
    def step(self, action):
        return super().step(3 if self.t == 1 and not os.path.exists("died") else 0)

    def commit(self, *result):
        os.mkdir("died")
        os._exit(1)


class Counting(gym.Wrapper):
    """Tells how many samples each normaliser inside has seen."""

    def counts(self):
        each = (self.env.return_rms, self.env.env.obs_rms)
        return [round(rms.count) for rms in each]


def normalised(env, module=gym.wrappers):
    return Counting(module.NormalizeReward(module.NormalizeObservation(env)))
