"""How values and messages cross between processes."""

import collections
import pickle
import random
import socket
import threading
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

import fastwrap
from fastwrap import _core
from fastwrap._engine import layout, system
from fastwrap._engine.workers import pool
from fastwrap._engine.workers.pickling import Pickling

from envs import Counter, Random, vector_space
from support import assert_same

pytestmark = pytest.mark.light

PLAIN = [
    None, True, False, 0, -(2**63) + 1, 1.5, float("inf"), "", "text",
    np.float16(2), np.float32(0.1), np.int8(-3), np.uint64(2**64 - 1), np.bool_(True),
    np.zeros(()), np.zeros((0, 3)), np.arange(12).reshape(3, 4).T, np.array([1j]),
    {"a": {"b": [1, (2.0, None)]}, 3: np.float64(4)},
]  # fmt: skip
PICKLED = [
    2**80,
    "naïve",
    b"x",
    {1, 2},
    np.array(["a"]),
    np.ones(2, ">f4"),
    collections.Counter("aa"),
]


@pytest.mark.parametrize("value", PLAIN + PICKLED, ids=repr)
def test_values_keep_their_type(value):
    back = _core.decode(_core.encode(value, Pickling().dumps), Pickling().loads)
    assert type(back) is type(value)
    assert repr(back) == repr(pickle.loads(pickle.dumps(value, 5)))


def test_plain_values_are_not_pickled():
    assert len(_core.decode(_core.encode(PLAIN, None), None)) == len(PLAIN)
    with pytest.raises(_core.Unsendable) as caught:
        _core.encode({"outer": [0, {1}]}, None)
    assert caught.value.path == ["outer", 1]


def test_a_cut_message_is_an_error():
    message = _core.encode(PLAIN, None)
    for length in range(len(message)):
        with pytest.raises(ValueError, match="cut short"):
            _core.decode(message[:length], None)


def test_cycles_are_kept_but_members_that_are_apart_share_nothing():
    shared = {"list": []}
    shared["list"].append(shared)
    first, second = _core.decode(_core.encode([shared, shared], None), None)
    assert first is second is first["list"][0]
    first, second = _core.decode(_core.encode([shared, shared], None, 1), None)
    assert first is first["list"][0] is not second
    assert second is second["list"][0]


def outline(value, seen):
    """The nesting of ``value``, with a number in place of a dict or a list that has come before."""
    if not isinstance(value, tuple):
        if id(value) in seen:
            return seen[id(value)]
        seen[id(value)] = len(seen)
    members = value.values() if isinstance(value, dict) else value
    return type(value), [outline(member, seen) for member in members]


@pytest.mark.parametrize("seed", range(30))
def test_any_tangle_of_containers_keeps_its_shape(seed):
    rng = random.Random(seed)
    nodes = [rng.choice([dict, list])() for _ in range(5)]
    for key in range(8):
        holder, member = rng.choices(nodes, k=2)
        member = (member,) if rng.random() < 0.3 else member
        if isinstance(holder, dict):
            holder[key] = member
        else:
            holder.append(member)
    sent = [*nodes, tuple(nodes)]
    together, apart = (_core.decode(_core.encode(sent, None, depth), None) for depth in (0, 1))
    assert outline(together, {}) == outline(sent, {})
    each = [{} for _ in sent]
    assert list(map(outline, apart, each)) == [outline(member, {}) for member in sent]
    assert len(set().union(*each)) == sum(map(len, each))


def exchange(channel, counter, messages, count, answer=None):
    """Send ``messages`` without waiting, and return the first ``count`` that come back."""
    for pair in messages:
        channel.send(*pair)
    received = []
    while True:
        since = counter.count()
        while len(received) < count and (message := channel.receive()):
            received.append(message)
            if answer:
                channel.send(*answer(*message))
        if channel.flush() and len(received) == count:
            return received
        counter.wait(since, 1, 1000)  # A lost wake-up would outlast the test.


@pytest.mark.parametrize("spin", [0, 1e-4])
@pytest.mark.parametrize("use_sockets", [True, False] if _core.HAS_FUTEX else [True])
@pytest.mark.parametrize("burst", [1, 300])
def test_messages_of_any_length_and_number(use_sockets, spin, burst):
    rings = np.zeros((2, _core.RING_BYTES), np.uint8)
    words = np.zeros((2, _core.COUNTER_BYTES), np.uint8)
    wires = [socket.socketpair() if use_sockets else (None, None) for _ in "ab"]
    counters = [_core.CompletionCounter(words[i], wires[i][0], spin) for i in (0, 1)]
    caller, worker = (
        _core.Channel(
            rings[i], rings[1 - i], _core.CompletionCounter(words[1 - i], wires[1 - i][1])
        )
        for i in (0, 1)
    )
    sizes = [0, 1, 2023, 2024, 2025, _core.RING_BYTES, 5 * _core.RING_BYTES, *[9] * 2093]
    messages = list(enumerate(map(np.random.default_rng(0).bytes, sizes)))
    arguments = (
        worker,
        counters[1],
        [],
        len(sizes),
        lambda request_id, data: (-request_id, data[::-1]),
    )
    thread = threading.Thread(target=exchange, args=arguments, daemon=True)
    thread.start()
    for start in range(0, len(sizes), burst):
        sent = messages[start : start + burst]
        assert exchange(caller, counters[0], sent, burst) == [(-n, data[::-1]) for n, data in sent]
    thread.join()
    assert (caller.receive(), caller.unanswered) == (None, 0)
    for wire in filter(None, [*wires[0], *wires[1]]):
        wire.close()


NESTED = spaces.Dict(
    z=spaces.Tuple([spaces.Discrete(5, start=-2), spaces.MultiBinary([2, 3])]),
    a=spaces.Dict(wide=vector_space(3, np.float64), flags=spaces.Box(0, 1, (2,), np.bool_)),
    many=spaces.MultiDiscrete([3, 4]),
    half=spaces.Box(-1, 1, (), np.float16),
    words=spaces.Text(6),
)


@pytest.mark.parametrize(
    "space", [NESTED, spaces.Sequence(spaces.Discrete(3))], ids=["nested", "opaque"]
)
def test_any_space_crosses_both_ways(space):
    fns = [partial(Random, pickle.loads(pickle.dumps(space)), space) for _ in range(3)]
    with fastwrap.SubprocVecEnv(fns, "fresh", n_workers=2) as venv:
        twins = [fn() for fn in fns]
        venv.seed(1)
        venv.reset()
        for index, twin in enumerate(twins):
            twin.reset(seed=1 + index)
        ends = 0
        for _ in range(25):
            actions = [venv.action_space.sample() for _ in twins]
            observations, _, dones, infos = venv.step(actions)
            assert_same(venv.get_attr("last_action"), actions)
            for index, twin in enumerate(twins):
                expected = twin.step(0)[0]
                if dones[index]:
                    assert_same(infos[index]["terminal_observation"], expected)
                    expected, ends = twin.reset()[0], ends + 1
                assert_same(fastwrap._utils.spaces.Tree(space).row(observations, index), expected)
        assert ends


def test_actions_keep_their_dtype_and_belong_to_the_caller():
    fns = [partial(Random, vector_space(), vector_space(2))] * 2
    with fastwrap.SubprocVecEnv(fns, "fresh", n_workers=1, caller_steps=True) as venv:
        venv.reset()
        actions = np.full((2, 2), 0.1)
        venv.step_async(actions)
        actions[:] = 9
        venv.step_wait()
        assert [action.tolist() for action in venv.get_attr("last_action")] == [[0.1, 0.1]] * 2


@pytest.mark.parametrize("portable", ["0", "1"])
def test_large_requests_and_replies(portable, monkeypatch):
    monkeypatch.setenv("FASTWRAP_PORTABLE_IPC", portable)
    big = np.arange(500_000)
    with fastwrap.SubprocVecEnv([lambda: Counter(tag=int(big[1]))] * 2, "fresh") as venv:
        assert_same(venv.env_method("add", big), [big + 1] * 2)


@pytest.mark.parametrize(
    ("files", "quota"),
    [
        ({}, np.inf),
        ({"cpu.max": "max 100000"}, np.inf),
        ({"cpu.max": "150000 100000"}, 1.5),
        ({"job/cpu.max": "200000 100000", "job/step/cpu.max": "800000 100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, np.inf),
        ({"cpu/old/cpu.cfs_quota_us": "50000", "cpu/old/cpu.cfs_period_us": "100000"}, 0.5),
    ],
)
def test_cgroup_quotas(tmp_path, files, quota):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": "3:cpu,cpuacct:/old\n0::/job/step", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert system.cgroup_quota(tmp_path) == quota


def test_nobody_spins_when_processes_outnumber_cores(monkeypatch):
    monkeypatch.setattr(pool, "usable_cores", lambda: 4)
    assert pool.spin_seconds(4) > 0
    assert pool.spin_seconds(5) == 0


@pytest.mark.parametrize(
    ("options", "num_envs", "batch_size", "expected"),
    [
        ((3,), 7, None, ([range(3), range(3, 5), range(5, 7)], None)),
        ((1, True), 5, None, ([range(3)], range(3, 5))),
        ((9,), 2, None, ([range(1), range(1, 2)], None)),
        ((2,), 5, 2, ([range(0, 5, 2), range(1, 5, 2)], None)),
    ],
)
def test_shares_may_be_uneven(options, num_envs, batch_size, expected):
    assert layout.Layout(*options, batch_size=batch_size).shares_of(range(num_envs)) == expected
