"""Snapshots of batches, logs and users' own classes, and what is refused."""

import enum
import random
import socket
import struct
import threading
import time
import warnings
import weakref
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import fastwrap
from fastwrap import RecordForSnapshots, vector
from fastwrap._checkpoint.snapshots import platform

from support import TESTS, assert_same, run_script, wait_for
from twins import actions_for, assert_restores, play, start

pytestmark = pytest.mark.light

MODES = ["NextStep", "SameStep", "Disabled"]


def cartpoles(make=fastwrap.make, count=3, **options):
    return make("CartPole-v1", count, **{"n_workers": 0, "frame_stack": 2, **options})


def cartpole():
    return gym.make("CartPole-v1", max_episode_steps=9)


@pytest.mark.parametrize("before", [0, 9, 13])  # After a reset, on a last step, and between.
@pytest.mark.parametrize("mode", MODES)
def test_every_autoreset_mode(mode, before):
    limit = {"max_episode_steps": 9}
    make = partial(cartpoles, vector.make, autoreset_mode=mode, env_kwargs=limit)
    assert_restores(make, before=before)


@pytest.mark.native_only
@pytest.mark.parametrize("make", [fastwrap.make, vector.make])
def test_the_workers_may_differ(make):
    assert_restores(partial(cartpoles, make, n_workers=2), partial(cartpoles, make, seed=5))
    assert_restores(partial(cartpoles, make), partial(cartpoles, make, n_workers=1, restart=1))


@pytest.mark.filterwarnings("ignore:an env that resets holds up")
@pytest.mark.parametrize("before", [9, 30])
@pytest.mark.parametrize(
    "make", [fastwrap.make, *(partial(vector.make, autoreset_mode=mode) for mode in MODES)]
)
def test_spares(make, before):
    make = partial(cartpoles, make, spares=2, env_kwargs={"max_episode_steps": 9})
    assert_restores(make, before=before)


def test_a_pipeline_can_go_back_and_keeps_what_it_had_returned():
    with cartpoles() as venv:
        start(venv)
        data, actions = fastwrap.snapshot(venv), actions_for(venv, 40)
        first = play(venv, actions)
        fastwrap.restore(venv, data)
        assert_same(play(venv, actions), first, ignore=["t"])


def test_taking_a_snapshot_changes_nothing():
    with cartpoles(seed=1) as venv, cartpoles(seed=1) as untouched:
        assert_same(venv.reset(), untouched.reset())
        for action in actions_for(venv, 40):
            fastwrap.snapshot(venv)
            assert_same(venv.step(action), untouched.step(action), ignore=["t"])


@pytest.mark.parametrize("make", [fastwrap.make, vector.make])
def test_a_snapshot_from_before_the_reset_keeps_the_seed_and_the_default_options(make):
    with cartpoles(make, seed=1) as env, cartpoles(make, seed=2) as twin:
        env.set_default_options({"low": 0.01, "high": 0.02})
        assert fastwrap.restore(twin, fastwrap.snapshot(env)) is None
        assert_same(twin.reset(), env.reset())


class Painter(gym.Env):
    observation_space = gym.spaces.Box(0, 255, (200, 200, 1), np.uint8)
    action_space = gym.spaces.Discrete(9)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        shade = self.np_random.integers(200) + action
        return np.full((200, 200, 1), shade, np.uint8), 1.0, shade > 180, False, {}


@pytest.mark.native_only
def test_workers_go_on_stacking_frames():
    with fastwrap.VecFrameStack(fastwrap.SubprocVecEnv([Painter] * 4, n_workers=1), 3) as twin:
        with fastwrap.VecFrameStack(fastwrap.SubprocVecEnv([Painter] * 4, n_workers=2), 3) as venv:
            start(venv)
            data, actions = fastwrap.snapshot(venv), actions_for(venv, 20)
            expected = [venv.step(action)[0].sum((1, 2)) for action in actions]
            leases = bool(venv.unwrapped._engine.slots.rings)
        for _ in range(2):  # The second time, the stack is in shared memory already.
            fastwrap.restore(twin, data)
            assert_same([twin.step(action)[0].sum((1, 2)) for action in actions], expected)
            assert bool(twin.unwrapped._engine.slots.rings) == leases


Point = namedtuple("Point", "x y")
Mood = enum.Enum("Mood", "CALM WILD")
MAZES = [[1, 2], [3, 4], [5, 6]]
ASLEEP, AWAKE = object(), object()


@dataclass(slots=True)
class Tally:
    count: int = 0


def times(factor):
    return lambda x: x * factor


class Untidy(gym.Env):
    """Keeps its state in many of the ways that Python allows."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (9,), np.float64)
    action_space = gym.spaces.Discrete(3)

    def __init__(self, tables):
        self.grid = np.zeros((3, 4), order="F").T.copy()
        self.row, self.lock = self.grid[1, ::-1], threading.Lock()
        self.maze, self.phase = MAZES[0], ASLEEP
        self.table, self.tables = tables[0], tables
        self.trail = trail = deque(maxlen=3)
        self.remember, self.recall = trail.append, lambda: sum(trail)
        self.heat = heat = np.zeros(2)
        self.warmth = lambda: heat.sum()
        rules = [times(1), times(2)]
        self.rule, self.rules, self.dice = rules[0], rules, random.Random()
        self.seen, self.order = defaultdict(Counter), OrderedDict()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        draw = self.np_random.integers
        self.dice.seed(int(draw(99)))
        self.maze, self.table, self.phase = MAZES[draw(1, 3)], self.tables[draw(1, 3)], AWAKE
        self.tally, self.mood, self.rule = Tally(), Mood.WILD, self.rules[1]
        self.legacy, self.finish = np.random.RandomState(draw(99)), partial(self.is_over, 6)
        self.weak = weakref.ref(self.dice)
        return self.step(0)[0], {}

    def is_over(self, limit):
        return self.tally.count > limit

    def step(self, action):
        self.tally.count += 1
        self.heat += action
        self.grid += self.np_random.spawn(1)[0].random() if NUMPY_2 else self.np_random.random()
        self.remember(self.weak().random() + self.legacy.rand())
        self.seen[Point(int(action), self.mood)].update("a")
        self.order[int(action)] = None
        self.order.move_to_end(int(action))
        numbers = [self.row[0], self.recall(), self.maze[0] + MAZES[0][0], self.rule(3.0)]
        numbers += [self.table[0] + self.tables[0][0], self.phase is AWAKE, next(iter(self.order))]
        numbers += [self.seen[Point(0, Mood.WILD)]["a"], self.warmth()]
        return np.array(numbers, float), 0.0, self.finish(), False, {}


NUMPY_2 = np.lib.NumpyVersion(np.__version__) >= "2.0.0"


def test_state_of_many_kinds_and_tables_that_envs_share():
    def make():
        tables = [[10], [20], [30]]
        return fastwrap.DummyVecEnv([partial(Untidy, tables)] * 4)

    assert_restores(make)
    assert MAZES == [[1, 2], [3, 4], [5, 6]]


class Connected(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.links, self.steps = {"server": socket.socket()}, 0

    def step(self, action):
        self.steps += 1
        observation, _, *rest = self.env.step(action)
        return observation, float(self.steps), *rest

    def close(self):
        self.links["server"].close()


class SavesItself(Connected):
    def __snapshot__(self):
        return self.steps

    def __restore__(self, state):
        self.steps = state


def test_an_env_can_save_itself():
    assert_restores(lambda: RecordForSnapshots(SavesItself(cartpole())))


@pytest.mark.parametrize("n_workers", [0, pytest.param(1, marks=pytest.mark.native_only)])
def test_a_handle_is_refused_by_name_and_the_batch_goes_on(n_workers):
    with cartpoles(wrapper=Connected, n_workers=n_workers) as venv:
        venv.reset()
        with pytest.raises(ValueError, match=r"env 0, Connected\.links\['server'\]: a socket"):
            fastwrap.snapshot(venv)
        venv.step([0, 0, 0])


def test_a_generator_object_is_refused():
    env = cartpole()
    env.unwrapped.levels = (level for level in range(9))
    with pytest.raises(ValueError, match=r"CartPoleEnv\.levels: a generator cannot be saved"):
        fastwrap.snapshot(env)


@pytest.mark.native_only
@pytest.mark.filterwarnings("ignore:replacing a worker")
def test_an_episode_that_was_lost_with_its_worker_still_ends():
    with fastwrap.SubprocVecEnv([cartpole], "fresh", restart=1) as venv:
        start(venv)
        venv.processes[0].kill()
        wait_for(lambda: not venv.processes[0].is_alive())
        data, actions = fastwrap.snapshot(venv), actions_for(venv, 12)
        expected = play(venv, actions)
        fastwrap.restore(venv, data)
        assert expected[0][3][0]["worker_restarted"]
        assert_same(play(venv, actions), expected)


class Doubled(fastwrap.VecEnvObservationWrapper):
    def process(self, obs):
        return obs * 2


def test_observations_under_an_unknown_wrapper_are_never_guessed():
    assert_restores(lambda: Doubled(cartpoles()), shows=False)
    venv = Doubled(cartpoles())
    observations = venv.reset()
    data = fastwrap.snapshot(venv, observations=observations)
    assert_same(fastwrap.restore(Doubled(cartpoles()), data), observations)


def test_a_step_under_way_is_refused_and_can_be_finished():
    with cartpoles() as venv:
        venv.reset()
        data = fastwrap.snapshot(venv)
        venv.step_async([0, 0, 0])
        for attempt in (fastwrap.snapshot, partial(fastwrap.restore, data=data)):
            with pytest.raises(ValueError, match="under way"):
                attempt(venv)
        venv.step_wait()


def test_partial_batches_once_every_result_is_in():
    make = partial(cartpoles, vector.make, 4, batch_size=2, ordered=True)
    with make(seed=0) as env, make() as twin:
        env.reset()
        with pytest.raises(ValueError, match="under way"):
            fastwrap.snapshot(env)
        env.recv()
        fastwrap.restore(twin, fastwrap.snapshot(env))
        for each in (env, twin):
            each.send([1, 0], [0, 1])
        for action in actions_for(env, 40):
            assert_same(twin.step(action), env.step(action), ignore=["t"])


def snapshot_of(env):
    with closing(env):
        start(env, 7)
        return fastwrap.snapshot(env)


def slower_last():
    return cartpoles(env_kwargs=[{}, {}, {"max_episode_steps": 77}])


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda data: b"", "not a fastwrap snapshot"),
        (lambda data: data[:-1], "cut short"),
        (lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:], "damaged"),
        (lambda data: data[:18] + struct.pack("<I", 3) + data[22:], "has format 3"),
        (lambda _: snapshot_of(cartpoles(count=2)), "num_envs was 2, and is now 3"),
        (lambda _: snapshot_of(cartpoles(frame_stack=3)), r"observation_space was \(12,\)"),
        (lambda _: snapshot_of(cartpoles(vector.make)), "another pipeline"),
        (lambda _: snapshot_of(cartpoles(wrapper=SavesItself)), "env 0.*SavesItself in place"),
        (lambda _: snapshot_of(slower_last()), "env 2.*max_episode_steps was 77"),
    ],
)
def test_a_damaged_or_foreign_snapshot_changes_nothing(other, message):
    with cartpoles(seed=1) as venv, cartpoles(seed=1) as untouched:
        assert_same(venv.reset(), untouched.reset())
        with pytest.raises(ValueError, match=message):
            fastwrap.restore(venv, other(snapshot_of(cartpoles())))
        actions = actions_for(venv, 30)
        assert_same(play(venv, actions), play(untouched, actions), ignore=["t"])


def test_the_arguments_are_checked():
    with pytest.raises(TypeError, match="expected an env"):
        fastwrap.snapshot("CartPole-v1")
    with pytest.raises(TypeError, match="expected the bytes"):
        fastwrap.restore(cartpole(), "snapshot.bin")


def test_another_platform_gives_a_warning(monkeypatch):
    data = snapshot_of(cartpole())
    monkeypatch.setattr(platform, "_cpu", lambda: "Z80")
    with pytest.warns(RuntimeWarning, match="the CPU was .*, and is now Z80"):
        fastwrap.restore(cartpole(), data)


def rows(folder):
    each = sorted(Path(folder).glob("*monitor.csv"))
    return [[row.split(",")[:2] for row in log.read_text().splitlines()[2:]] for log in each]


@pytest.mark.parametrize("make", [fastwrap.make, vector.make])
def test_resumed_logs_go_back_and_later_rows_are_set_aside(make):
    with cartpoles(make, log_dir="run") as env:
        start(env)
        play(env, actions := actions_for(env, 60))
        data, earlier = fastwrap.snapshot(env), rows("run")
        play(env, actions)
    whole = rows("run")
    with cartpoles(make, log_dir="run", resume=True) as twin:
        fastwrap.restore(twin, data)
        assert rows("run") == earlier != whole
        play(twin, actions)
    assert rows("run") == whole
    assert [a + b for a, b in zip(earlier, rows("run/earlier-logs-1"), strict=True)] == whole


def test_another_runs_log_is_left_whole():
    data = snapshot_of(cartpoles(count=1, log_dir="ours"))
    with cartpoles(count=1, log_dir="theirs") as venv:
        start(venv)
        play(venv, actions_for(venv, 60))
    before = rows("theirs")
    venv = cartpoles(count=1, log_dir="theirs", resume=True)
    with venv, pytest.raises(ValueError, match="is not the log that the snapshot was taken with"):
        fastwrap.restore(venv, data)
    assert rows("theirs") == before


def test_clocks_go_on_from_the_age_that_they_had():
    env, twin = fastwrap.Monitor(cartpole()), fastwrap.Monitor(cartpole())
    env.t_start -= 3600
    fastwrap.restore(twin, fastwrap.snapshot(env))
    assert env.t_start < twin.t_start < time.time() - 3599  # It is later by the pause.


def test_format_1_still_loads():
    data = (TESTS / "fixtures" / "snapshot-1.bin").read_bytes()
    make = partial(fastwrap.make, "FrozenLake-v1", 2, n_workers=0, norm_reward=True)
    with make(seed=3) as venv, make() as twin, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It is from another platform.
        venv.reset()
        observations = play(venv, [[2, 1]] * 10)[-1][0]
        assert_same(fastwrap.restore(twin, data), observations)
        assert_same(play(twin, [[1, 2]] * 40), play(venv, [[1, 2]] * 40), 1e-6, ignore=["t"])


SCRIPT = """
    import sys, pathlib, gymnasium as gym, fastwrap

    class Note:
        def __init__(self, size):
            self.size = size

    class Notes(gym.RewardWrapper):
        def reward(self, reward):
            self.notes = [*getattr(self, "notes", []), Note(self.np_random.random())]
            return sum(note.size for note in self.notes)

    if __name__ == "__main__":
        method, path = sys.argv[1], pathlib.Path("snapshot")
        venv = fastwrap.make("CartPole-v1", 2, wrapper=Notes, n_workers=1, start_method=method)
        if path.exists():
            fastwrap.restore(venv, path.read_bytes())
        else:
            venv.reset()
            venv.step([0, 1])
            path.write_bytes(fastwrap.snapshot(venv))
        print([venv.step([1, 0])[1].tolist() for _ in range(30)])
        venv.close()
"""


@pytest.mark.native_only
def test_a_scripts_own_classes_in_a_new_process_with_another_start_method():
    assert run_script(SCRIPT, "spawn") == run_script(SCRIPT, "fresh")


class Drawing(gym.RewardWrapper):
    """Makes a function at each reset, and others as it goes."""

    def __init__(self, env, plan):
        super().__init__(env)
        self.plan, self.visits = plan, defaultdict(lambda: defaultdict(lambda: 1))

    def reset(self, **keywords):
        result = self.env.reset(**keywords)
        self.shape = self.plan(self, self.np_random.random())
        return result

    def reward(self, reward):
        self.visits[reward][0] += 1
        return self.shape(reward) + self.visits[reward][0]


@pytest.mark.parametrize("is_reset", [False, True])
@pytest.mark.parametrize(
    "plan",
    [
        lambda _, gain: lambda x: gain * x,
        lambda _, gain: lambda x, by=gain: np.exp(by * x),
        lambda own, gain: (lambda x: x + gain) if own is None else lambda x: own and x - gain,
    ],
)
def test_a_local_function_is_made_again_with_what_it_held(plan, is_reset):
    def make():
        env = RecordForSnapshots(Drawing(cartpole(), plan))
        if is_reset:
            env.reset(seed=99)
        return env

    assert_restores(make)


def test_rows_that_were_set_aside_return_with_a_later_snapshot():
    snapshots, logs = [], []
    with cartpoles(log_dir="run") as venv:
        start(venv)
        for _ in range(3):
            play(venv, actions_for(venv, 60))
            snapshots.append(fastwrap.snapshot(venv))
            logs.append(rows("run"))
    with cartpoles(log_dir="run", resume=True) as twin:
        for data, expected in zip(snapshots, logs, strict=True):
            fastwrap.restore(twin, data)
            assert rows("run") == expected
    assert not list(Path("run").glob("*/*"))
