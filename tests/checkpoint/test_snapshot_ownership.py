"""A restore writes only into what the env owns, stores given data once, and is exact or refused."""

import copy
import multiprocessing
import random
import tracemalloc
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import fastwrap
from fastwrap import vector

from support import assert_same
from twins import actions_for, assert_restores, play, start

pytestmark = pytest.mark.light


class Holder(gym.Env):
    """Its observation is what ``look(self)`` gives, after ``move(self)``."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gym.spaces.Discrete(3)

    def __init__(self, look=lambda env: 0, move=lambda env: None, **held):
        vars(self).update(held, look=look, move=move)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1), {}

    def step(self, action):
        self.move(self)
        return np.array([self.look(self)], float), 0.0, False, False, {}


def restored(twin, env):
    fastwrap.restore(twin, fastwrap.snapshot(env))
    return twin


def test_the_callers_data_is_left_alone_and_stays_shared_where_it_is_equal():
    prices, config, same = np.arange(3.0), {"fee": [1]}, {"level": np.ones(2)}
    theirs = {"prices": prices + 1, "config": {"fee": [2]}, "same": copy.deepcopy(same)}
    twin = restored(Holder(prices=prices, config=config, same=same), Holder(**theirs))
    assert prices.tolist() == [0, 1, 2] and config == {"fee": [1]}
    assert twin.prices.tolist() == [1, 2, 3] and twin.config == {"fee": [2]}
    assert twin.same is same


def test_an_envs_own_array_never_becomes_the_callers_equal_one():
    origin = np.zeros(2)
    twin = restored(Holder(position=origin), Holder(position=np.zeros(2)))
    twin.position += 1
    assert not origin.any()


EASY, HARD = {"speed": 1}, {"speed": 9}


class Levels(Holder):
    def __init__(self, is_hard):
        super().__init__(mode=HARD if is_hard else EASY)

    def reset(self, **keywords):
        return super().reset(**keywords)[0], {"is_hard": self.mode is HARD}


def test_a_modules_constant_is_referred_to_and_never_written(monkeypatch):
    data = fastwrap.snapshot(Levels(True))
    fastwrap.restore(twin := Levels(False), data)
    assert twin.mode is HARD and EASY == {"speed": 1}
    monkeypatch.setitem(HARD, "speed", 5)
    with pytest.raises(ValueError, match=r"Levels\.mode: it is .*HARD, which has changed"):
        fastwrap.restore(Levels(False), data)


def count_up(env):
    env.counts += 1


def counters(arrays, cls=fastwrap.DummyVecEnv, **options):
    return cls(
        [partial(Holder, lambda x: x.counts[0], count_up, counts=x) for x in arrays], **options
    )


@pytest.mark.parametrize("was_shared", [False, True])
@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("before", [0, 2])
def test_envs_share_what_they_shared(was_shared, is_shared, before):
    saved, given = (
        [np.zeros(1)] * 3 if x else list(np.zeros((3, 1))) for x in (was_shared, is_shared)
    )
    with counters(saved) as venv, counters(given) as twin:
        venv.reset()
        play(venv, [[0] * 3] * before)
        restored(twin, venv)
        assert not np.any(given)
        assert_same(play(twin, [[0] * 3] * 2), play(venv, [[0] * 3] * 2))


@pytest.mark.native_only
@pytest.mark.skipif(
    "fork" not in multiprocessing.get_all_start_methods(),
    reason="a factory that is pickled has its own copy of the array",
)
def test_envs_that_wrote_to_one_array_are_not_split_between_workers():
    given = [np.zeros(1)] * 2
    make = partial(counters, cls=fastwrap.SubprocVecEnv, start_method="fork")
    with make([np.ones(1)] * 2, n_workers=1) as venv, make(given, n_workers=2) as twin:
        venv.reset()
        with pytest.raises(ValueError, match=r"Holder\.counts: envs shared it"):
            restored(twin, venv)


class Curriculum(fastwrap.VecEnvObservationWrapper):
    def __init__(self, config):
        super().__init__(fastwrap.DummyVecEnv([partial(Holder, lambda x: x.c["level"], c=config)]))
        self.config = config

    def process(self, obs):
        self.config["level"] += 1
        return obs


def test_a_batch_wrapper_and_its_envs_share_what_they_shared():
    assert_restores(lambda: Curriculum({"level": 0}), ends=False, shows=False, after=3)


@dataclass(unsafe_hash=True)
class Room:
    number: int

    def __post_init__(self):
        self.doors, self.visits = set(), 0


def test_an_object_in_a_set_of_the_callers_is_untouched():
    rooms = {room := Room(1)}
    assert restored(Holder(room=room), Holder(room=Room(2))).room == Room(2)
    assert Room(1) in rooms and room.number == 1


def test_a_memory_map_keeps_its_file_or_is_refused():
    def mapping(name):
        table = np.load(name, mmap_mode="r+")
        return Holder(table=table, window=table[1:])

    np.save("a.npy", np.arange(5))
    np.save("b.npy", np.arange(1, 6))
    env = mapping("a.npy")
    env.window = env.table[3:]
    twin = restored(mapping("a.npy"), env)
    assert Path(twin.table.filename).name == "a.npy" and twin.window.tolist() == [3, 4]
    assert np.shares_memory(twin.table, twin.window)
    with pytest.raises(ValueError, match=r"Holder\.table: it maps a file"):
        restored(mapping("b.npy"), env)
    assert np.load("b.npy").tolist() == [1, 2, 3, 4, 5]


class Choosy(gym.Wrapper):
    steps = 0

    def step(self, action):
        self.steps += 1
        observation, _, *rest = self.env.step(action)
        return observation, float(self.steps), *rest

    def __snapshot__(self):
        return self.steps

    def __restore__(self, state):
        self.steps = state
        if state == 13:
            raise ValueError("unlucky")


@pytest.mark.parametrize("n_workers", [0, pytest.param(2, marks=pytest.mark.native_only)])
def test_a_restore_that_fails_in_the_last_env_changes_nothing(n_workers):
    make = partial(fastwrap.make, "CartPole-v1", 3, wrapper=Choosy, frame_stack=2, seed=0)
    with make(n_workers=0) as venv, make(n_workers=n_workers) as twin, make(n_workers=0) as same:
        start(venv, 5)
        venv.env_method("__restore__", 12, indices=[2])
        venv.step([0, 0, 0])
        assert_same(twin.reset(), same.reset())
        with pytest.raises(ValueError, match=r"env 2, Choosy.*unlucky"):
            restored(twin, venv)
        actions = actions_for(twin, 30)
        assert_same(play(twin, actions), play(same, actions), ignore=["t"])


@pytest.mark.parametrize("n_workers", [0, pytest.param(2, marks=pytest.mark.native_only)])
def test_a_table_is_stored_once_and_a_changed_element_is_saved(n_workers):
    table = np.random.default_rng(0).random(600_000)

    def batch():
        def make_env():
            return Holder(lambda x: x.table[777], table=table.copy())

        return fastwrap.make(make_env, 6, n_workers=n_workers, pipeline="raw")

    with batch() as venv, batch() as twin:
        venv.reset()
        assert len(fastwrap.snapshot(venv)) < 1.1 * table.nbytes
        changed = table.copy()
        changed[777] = -1
        venv.env_method("set_wrapper_attr", "table", changed, indices=[4])
        assert restored(twin, venv).step([0] * 6)[0][:, 0].tolist()[3:5] == [table[777], -1]


@pytest.mark.native_only
def test_a_restore_sends_each_worker_a_table_once():
    table = np.random.default_rng(0).random(250_000)
    with fastwrap.make(partial(Holder, table=table), 32, n_workers=1, pipeline="raw") as venv:
        data = fastwrap.snapshot(venv)
        tracemalloc.start()
        fastwrap.restore(venv, data)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 10 * table.nbytes


def test_a_maze_of_3000_linked_rooms():
    def wander(env):
        env.room = max(env.room.doors, key=lambda room: room.number)

    def make():
        rooms = [Room(number) for number in range(3000)]
        for one, other in pairwise(rooms):
            one.doors.add(other), other.doors.add(one)
        nested = ()
        for _ in range(3000):
            nested = (nested,)
        env = Holder(lambda x: x.room.number * (x.room in min(x.room.doors, key=id).doors), wander)
        env.room, env.nested = rooms[0], nested
        return env

    assert_restores(make, ends=False, shows=False)


class Order:
    made = 0

    def __init__(self):
        Order.made += 1
        self.number = Order.made


def test_a_class_attribute_that_the_env_changes_is_refused():
    class Counting(Holder):
        steps = 0

        def step(self, action):
            type(self).steps += 1
            return super().step(action)

    class Remembering(Holder):
        history = [0]  # noqa: RUF012

        def step(self, action):
            self.history.append(action)
            return super().step(action)

    class Caching(Holder):
        cache = {}  # noqa: RUF012

        def step(self, action):
            self.cache[action] = 1
            return super().step(action)

    class Indirect(Holder):
        history = [0]  # noqa: RUF012

        def step(self, action):
            list.append(self.history, action)
            return super().step(action)

    class Trading(Holder):
        def step(self, action):
            return super().step(Order().number)

    for cls, name in [
        (Counting, "Counting.steps"),
        (Remembering, "Remembering.history"),
        (Caching, "Caching.cache"),
        (Trading, "Order.made"),
    ]:
        with pytest.raises(ValueError, match=f"class attribute {name}"):
            fastwrap.snapshot(cls())
    assert restored(Caching(cache={}), Caching(cache={1: 2})).cache == {1: 2}
    data = fastwrap.snapshot(env := Indirect())
    env.step(1)
    with pytest.raises(ValueError, match=r"Indirect\.history was"):
        fastwrap.restore(env, data)


def test_a_record_that_is_a_view_is_refused():
    table = np.zeros(2, [("x", float)])
    with pytest.raises(ValueError, match="record of a structured array"):
        fastwrap.snapshot(Holder(table=table, own=table[1]))


def test_a_class_may_count_its_instances():
    class Numbered(Holder):
        made = 0

        def __init__(self):
            Numbered.made += 1
            super().__init__(lambda x: x.number, number=Numbered.made)

    assert_restores(Numbered, ends=False, shows=False)


@pytest.mark.native_only
def test_our_async_vector_env():
    assert_restores(lambda: vector.AsyncVectorEnv([partial(gym.make, "CartPole-v1")], n_workers=1))


class Thing:
    def __init__(self, value):
        self.value, self.links = value, []


def awkward(draw, given, count):
    """Objects that refer to each other and to ``given`` in random ways, each with its number."""
    made = []
    for _ in range(count):
        others = made + given
        arrays = [x for x in others if isinstance(x, np.ndarray) and len(x) > 1]
        pick = partial(draw.choice, others)
        kinds = [
            lambda: np.zeros(6),
            lambda: np.zeros((3, 2), order="F"),
            lambda: draw.choice(arrays)[draw.choice([slice(1, None), slice(None, None, -2)])],  # noqa: B023
            lambda: [0.0, pick(), pick()],  # noqa: B023
            lambda: {0: 0.0, "other": (pick(), pick())},  # noqa: B023
            lambda: Thing(0.0),
            pick,
        ]
        made.append(draw.choice(kinds)())
    things = [x for x in made if isinstance(x, Thing) and not any(x is y for y in given)]
    for thing in things:
        thing.links += [draw.choice(made), set(draw.sample(things, len(things) // 2))]
    return made


def total(value, depth=3):
    if isinstance(value, Thing):
        return value.value + (depth and total(value.links, depth - 1))
    if isinstance(value, list | tuple | set | dict):
        items = value.values() if isinstance(value, dict) else value
        return depth and sum(total(item, depth - 1) for item in items)
    return float(np.sum(value))


class Awkward(Holder):
    """It changes only what it has made, and makes and drops objects as it goes."""

    def __init__(self, given, seed):
        self.draw, self.given = random.Random(seed), given
        super().__init__(lambda x: total(x.pool, 4), pool=awkward(self.draw, given, 12))

    def step(self, action):
        one = self.draw.choice(self.pool)
        if isinstance(one, Thing) and not any(one is x for x in self.given):
            one.value += 1
        elif isinstance(one, np.ndarray) and not np.shares_memory(one, self.given[0]):
            one += 1
        elif isinstance(one, list | dict) and not any(one is x for x in self.given):
            one[0] += 1
        self.pool[self.draw.randrange(12)] = awkward(self.draw, self.given + self.pool, 1)[0]
        return super().step(action)


@pytest.mark.parametrize("seed", range(40))
def test_any_awkward_state_is_exact_and_the_callers_data_is_unchanged(seed):
    def data(base):
        table = np.arange(8.0) + base
        return [table, {0: base, "table": table}, [base], Thing(base)]

    def batch(given, seed):
        return fastwrap.DummyVecEnv([partial(Awkward, given, seed + x) for x in (0, 1)])

    saved, given = data(1.0), data(1.0 + seed % 2)
    with batch(saved, seed) as venv, batch(given, seed + seed % 3) as twin:
        venv.reset()
        play(venv, [[0, 0]] * (seed % 7))
        held = [given, *(list(env.pool) for env in twin.envs)]
        before = [total(each, 6) for each in held]
        restored(twin, venv)
        assert [total(each, 6) for each in held] == before
        assert all((env.given is given) == (seed % 2 == 0) for env in twin.envs)
        assert_same(play(twin, [[0, 0]] * 25), play(venv, [[0, 0]] * 25))
        assert total(given, 6) == before[0]
