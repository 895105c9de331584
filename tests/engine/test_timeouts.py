"""A timeout counts the time that an env takes, whatever the learner is doing meanwhile.

The tests count batches and calls, which a busy machine does not stretch as it does seconds.
"""

import os
import signal
import time
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

import fastwrap
from fastwrap import vector

from envs import Counter, Faulty

LARGE = 8 * 2**20


class Verbose(Counter):
    def __init__(self):
        super().__init__()
        # Waking must not put the learner off its core, as it would not if it had its own.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))

    def step(self, action):
        *rest, _ = super().step(action)
        return *rest, {"dump": np.ones(LARGE, np.uint8)}


class Attentive(Counter):
    def __init__(self):
        super().__init__(999)
        self.action_space = spaces.Sequence(spaces.Discrete(2))


def batches_until_env_0(env, action, learn):
    """Keep env 1 filling batches, and count those that come before env 0's result."""
    count = 0
    while env.recv()[4]["env_id"].tolist() != [0]:
        env.send([action])
        learn()
        count += 1
    return count


def compute(seconds):
    until = time.process_time() + seconds
    while time.process_time() < until:
        pass


@pytest.mark.parametrize("portable", ["0", "1"])
@pytest.mark.parametrize("large", ["info", "action"])
def test_a_large_message_is_neither_starved_nor_timed_out(large, portable, monkeypatch):
    monkeypatch.setenv("FASTWRAP_PORTABLE_IPC", portable)
    fns = [Verbose, partial(Counter, 999)] if large == "info" else [Attentive] * 2
    action = 0 if large == "info" else np.ones(LARGE, np.uint8)
    with vector.AsyncVectorEnv(fns, batch_size=1, timeout=3, context="fork") as env:
        env.reset()
        env.recv()
        env.send([0], [1])
        env.send([action], [0])
        # The mailbox holds a sixty-fourth of the message.
        assert batches_until_env_0(env, 0, partial(compute, 0.1)) < 16


def test_time_in_which_a_message_waits_for_the_learner_does_not_count():
    with vector.AsyncVectorEnv([Verbose], timeout=1, context="fork") as env:
        env.reset()
        env.step_async([0])
        time.sleep(1.5)
        assert env.step_wait()[4]["dump"].shape == (1, LARGE)


@pytest.mark.parametrize("is_stopped", [False, True])
def test_a_hang_is_reported_though_the_learner_sleeps(is_stopped):
    fns, naps = [partial(Faulty, "hang"), Faulty], []
    with vector.AsyncVectorEnv(fns, batch_size=1, timeout=1, context="fork") as env:
        env.reset()
        env.recv()
        if is_stopped:
            os.kill(env.processes[0].pid, signal.SIGSTOP)
        env.send([3, 0], [0, 1])
        with pytest.raises(fastwrap.WorkerTimeoutError, match="env 0"):
            batches_until_env_0(env, 0, lambda: naps.append(time.sleep(0.7)))
    assert len(naps) <= 3
