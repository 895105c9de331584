"""How values and messages cross between processes."""

import collections
import multiprocessing
import pickle
import threading
from functools import partial

import cloudpickle
import numpy as np
import pytest
from gymnasium import spaces

import fastwrap
from fastwrap import _core
from fastwrap._engine import layout, system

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
    back = _core.decode(_core.encode(value))
    assert type(back) is type(value)
    assert repr(back) == repr(pickle.loads(pickle.dumps(value, 5)))


def test_plain_values_are_not_pickled(monkeypatch):
    monkeypatch.setattr(cloudpickle, "dumps", None)
    assert len(_core.decode(_core.encode(PLAIN))) == len(PLAIN)
    with pytest.raises(_core.Unsendable) as caught:
        _core.encode({"outer": [0, {1}]})
    assert caught.value.path == ["outer", 1]


def test_a_cut_message_is_an_error():
    message = _core.encode(PLAIN)
    for length in range(len(message)):
        with pytest.raises(ValueError, match="cut short"):
            _core.decode(message[:length])


@pytest.mark.parametrize("spin", [0, 1e-4])
@pytest.mark.parametrize("use_bell", [True, False] if _core.HAS_FUTEX else [True])
def test_messages_of_any_length(use_bell, spin):
    memory = np.zeros(_core.MAILBOX_BYTES, np.uint8)
    bells = multiprocessing.Pipe() if use_bell else (None, None)
    caller, worker = (_core.Channel(memory, bool(i), spin, bells[i]) for i in (0, 1))
    part = _core.MAILBOX_BYTES - 192
    sizes = [0, 1, part - 1, part, part + 1, 5 * part, *[9] * 2000]

    def echo():
        for _ in sizes:
            worker.send(worker.receive(30)[::-1])

    thread = threading.Thread(target=echo)
    thread.start()
    for size in sizes:
        message = np.random.default_rng(size).bytes(size)
        caller.send(message)
        assert caller.receive(30) == message[::-1]
    thread.join()
    caller.send(b"unanswered")
    assert caller.receive(0.01) is None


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
                assert_same(fastwrap._spaces.Tree(space).row(observations, index), expected)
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
    monkeypatch.setattr(layout, "usable_cores", lambda: 4)
    assert layout.spin_seconds(3) > 0
    assert layout.spin_seconds(4) == 0


def test_shares_may_be_uneven():
    assert layout.Layout(3).shares(7) == ([slice(0, 3), slice(3, 5), slice(5, 7)], None)
    assert layout.Layout(1, caller_steps=True).shares(5) == ([slice(0, 3)], slice(3, 5))
    assert layout.Layout(9).shares(2) == ([slice(0, 1), slice(1, 2)], None)
