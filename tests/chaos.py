"""A job that checks every result, and a tormentor that interrupts, signals, suspends and kills.

An observation is a function of its env, its step and the action that was given, so one that is
stale, torn or misplaced shows. The tests run this briefly, and benchmarks/soak.py for longer.
"""

import json
import os
import random
import signal
import subprocess
import sys
import time
import warnings
from contextlib import suppress
from functools import partial

import gymnasium as gym
import numpy as np
import psutil

import fastwrap
from fastwrap import vector

from support import is_gone, script_environment, wait_for

# Four observations make a batch that is leased without a copy, and stacked in the workers.
LENGTH, RAMP = 23, np.arange(1024)


def picture(tag, age, action):
    return ((tag * 1000 + age) * 1000 + action) * 1000 + RAMP


def read(observation):
    """The env's tag, its age and its last action."""
    assert np.array_equal(observation - observation[0], RAMP), "torn"
    number = int(observation[0]) // 1000
    return number // 10**6, number // 1000 % 1000, number % 1000


class Witness(gym.Env):
    observation_space = gym.spaces.Box(0, 2**62, RAMP.shape, np.int64)
    action_space = gym.spaces.Discrete(1000)

    def __init__(self, tag):
        self.tag = tag

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return picture(self.tag, 0, 0), {}

    def step(self, action):
        self.age += 1
        return picture(self.tag, self.age, action), float(action), self.age == LENGTH, False, {}


class VecEnvPlayer:
    """Each result is (row, stack of two, reward, done, lost, final stack or None)."""

    def __init__(self, count, **options):
        fns = [partial(Witness, tag) for tag in range(count)]
        self.env = fastwrap.VecFrameStack(fastwrap.SubprocVecEnv(fns, **options), 2)

    def reset(self):
        stacks = self.env.reset().reshape(-1, 2, len(RAMP))
        return [(row, stack, 0, False, False, None) for row, stack in enumerate(stacks)]

    def step(self, actions):
        stacks, rewards, dones, infos = self.env.step(actions)
        finals = [info.get("terminal_observation") for info in infos]
        finals = [None if final is None else final.reshape(2, -1) for final in finals]
        lost = ["worker_restarted" in info for info in infos]
        columns = stacks.reshape(-1, 2, len(RAMP)), rewards, dones, lost, finals
        return list(zip(range(len(infos)), *columns, strict=True))


class VectorPlayer:
    def __init__(self, count, **options):
        base = vector.AsyncVectorEnv([partial(Witness, tag) for tag in range(count)], **options)
        self.env = vector.FrameStackObservation(base, 2, padding_type="zero")

    def reset(self):
        stacks, infos = self.env.reset()
        nothing = np.zeros(len(stacks), bool)
        return self._results(stacks, nothing, nothing, nothing, infos)

    def step(self, actions):
        return self._results(*self.env.step(actions))

    def _results(self, stacks, rewards, terminated, truncated, infos):
        rows = infos.get("env_id", range(len(stacks)))
        columns = stacks, rewards, terminated | truncated, truncated, [None] * len(stacks)
        return list(zip(rows, *columns, strict=True))


PLAYERS = {"VecEnv": VecEnvPlayer, "vector": VectorPlayer}


class Judge:
    """Follows each row. What it last saw of one is forgotten when a result may have been missed."""

    def __init__(self, *, tags_stay):
        self.tags_stay, self.last, self.actions, self.checked = tags_stay, {}, {}, 0

    def check(self, row, stack, reward, done, lost, final):
        if final is not None:
            self.check(row, final, reward, done, lost, None)
            return self.check(row, stack, 0, False, False, None)
        tag, age, action = now = read(stack[1])
        before, has_ended = self.last.get(row, (None, None))
        assert tag == row or not self.tags_stay
        if lost:
            assert (done, reward, read(stack[0])) == (True, 0, now)
            assert before in (None, now)
        elif age == 0:
            assert (done, reward, stack[0].any()) == (False, 0, False)
            assert has_ended in (None, True)
        else:
            assert (action, reward, done) == (self.actions[row], action, age == LENGTH)
            assert read(stack[0])[:2] == (tag, age - 1)
            assert before is None or (before, has_ended) == (read(stack[0]), False)
        self.last[row], self.checked = (now, done), self.checked + 1
        return None


class Interruptible:
    """Lets Ctrl-C land anywhere in fastwrap, and nowhere in the code that checks it."""

    def __init__(self):
        self.is_open, self.count = False, 0
        signal.signal(signal.SIGINT, self.handle)

    def handle(self, *_):
        if self.is_open:
            self.is_open, self.count = False, self.count + 1
            raise KeyboardInterrupt

    def __call__(self, function, *arguments):
        self.is_open = True
        try:
            return function(*arguments)
        finally:
            self.is_open = False


def play(api, count, options):
    """Step until standard input says stop. Any other line there asks for a report."""
    interruptible, rng, signals = Interruptible(), np.random.default_rng(0), []
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
        signal.signal(number, lambda number, _: signals.append(number))
    os.set_blocking(0, False)
    player = PLAYERS[api](count, restart=10**6, timeout=60, **options)
    judge, rows = Judge(tags_stay=not options.get("spares")), None
    with player.env, warnings.catch_warnings(record=True) as restarts:
        warnings.simplefilter("always")
        print("ready", flush=True)
        while (order := sys.stdin.buffer.readline()) != b"stop\n":
            if order:
                counts = judge.checked, interruptible.count, len(signals), len(restarts)
                print(json.dumps([*counts, rows is not None]), flush=True)
            try:
                if rows is None:
                    judge.last.clear()
                    results = interruptible(player.reset)
                else:
                    actions = rng.integers(1000, size=len(rows))
                    judge.actions.update(zip(rows, actions, strict=True))
                    results = interruptible(player.step, actions)
            except KeyboardInterrupt:  # Half of the time, try to step on regardless.
                judge.last.clear()
                rows = rows if rng.random() < 0.5 and "batch_size" not in options else None
                continue
            except gym.error.ResetNeeded:
                rows = None
                continue
            for result in results:
                judge.check(*result)
            rows = [result[0] for result in results]


class Tormentor:
    """Runs ``play`` as a job of its own."""

    def __init__(self, seed, api, count, **options):
        self.rng, self.family = random.Random(seed), set()
        command = [sys.executable, __file__, json.dumps([api, count, options])]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        self.job = subprocess.Popen(
            command, env=script_environment(), start_new_session=True, **pipes
        )
        self.caller = psutil.Process(self.job.pid)

    def __enter__(self):
        assert self.job.stdout.readline() == "ready\n"
        return self

    def __exit__(self, error, *_):
        with self.job:
            try:
                self.relatives()
                if not error:
                    self.job.stdin.write("stop\n")
                    assert self.job.wait(120) == 0
                    wait_for(lambda: all(is_gone(each.pid) for each in self.family))
            finally:
                self.job.kill()

    def report(self):
        """The results checked, interrupts, other signals and restarts, once it is stepping."""
        is_stepping = False
        while not is_stepping:
            self.job.stdin.write("report\n")
            line = self.job.stdout.readline()
            assert line, "the job has failed"
            *counts, is_stepping = json.loads(line)
        return counts

    def relatives(self):
        found = self.caller.children(recursive=True)
        self.family.update(found)
        return found

    def wake(self, attack=None):
        attacks = [self.interrupt, self.signal, self.suspend, self.kill]
        attack = attack or self.rng.choices(attacks, [9, 3, 1, 1])[0]
        time.sleep(self.rng.uniform(0, 0.02))
        with suppress(psutil.NoSuchProcess, ProcessLookupError):
            attack()

    def interrupt(self):
        os.killpg(self.job.pid, signal.SIGINT)

    def signal(self):
        os.killpg(self.job.pid, self.rng.choice([signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1]))

    def suspend(self):
        self.caller.suspend()
        everyone = [self.caller, *self.relatives()]
        for change in (psutil.Process.suspend, psutil.Process.resume):
            for each in self.rng.sample(everyone, len(everyone)):
                with suppress(psutil.NoSuchProcess):
                    change(each)
            time.sleep(0.02)

    def kill(self):
        workers = [each for each in self.relatives() if os.getpgid(each.pid) == each.pid]
        if workers:
            self.rng.choice(workers).kill()


if __name__ == "__main__":
    play(*json.loads(sys.argv[1]))
