"""Infos come back from workers just as they would in one process."""

from functools import partial

import numpy as np
import pytest

import fastwrap
from fastwrap import vector

from envs import Counter

pytestmark = pytest.mark.light

NUMBERS = [
    0, 7, -(2**40), 0.5, -0.0, True, False, np.float64(1.5), np.float32(2.5), np.float16(3),
    np.int8(-4), np.uint16(5), np.int64(6), np.bool_(True),
]  # fmt: skip
ARRAYS = [np.arange(6.0).reshape(3, 2).T, np.ones((2, 3), np.int8), np.ones((2, 3), bool), 2]
OTHERS = [
    None, "text", b"bytes", 2**70, [1], {"a": 1}, float("nan"), np.zeros(()), np.zeros(0),
    np.ones(3, np.complex64), np.ones(999), np.ones((1,) * 5), np.ones(2, ">f4"),
]  # fmt: skip


class Fickle(Counter):
    """Draws each info's keys, their order and their values from ``choices``.

    Envs with the same tag give infos of the same form, with numbers of their own.
    """

    def __init__(self, choices, tag, length):
        super().__init__(length, tag)
        self.choices, self.rng = choices, np.random.default_rng(tag)

    def step(self, action):
        keys, info = list(self.choices), {}
        for index in self.rng.permutation(len(keys))[: self.rng.integers(len(keys) + 1)]:
            values = self.choices[keys[index]]
            value = values[self.rng.integers(len(values))]
            is_scaled = type(value) in (int, float, np.float32, np.float64)
            info[keys[index]] = type(value)(value * self.length) if is_scaled else value
        return *super().step(action)[:4], info


def exactly(value):
    """All that can be told of a value: order, types, dtypes, shapes and bytes."""
    if isinstance(value, dict):
        return [(exactly(key), exactly(member)) for key, member in value.items()]
    if isinstance(value, list | tuple) or getattr(value, "dtype", None) == np.dtype(object):
        return type(value), [exactly(member) for member in value]
    if isinstance(value, np.ndarray):
        return value.dtype.name, value.shape, value.flags.writeable, repr(value.tolist())
    return type(value), repr(value)


def factories(choices):
    return [partial(Fickle, choices, tag, 5 + i) for i, tag in enumerate([0, 0, 0, 1, 1, 0, 2])]


def assert_same_infos(ours, theirs):
    with ours, theirs:
        ours.reset()
        theirs.reset()
        for _ in range(300):
            actions = np.zeros(ours.num_envs, int)
            assert exactly(ours.step(actions)[-1]) == exactly(theirs.step(actions)[-1])


@pytest.mark.parametrize(
    "choices",
    [
        {"a": NUMBERS, "b": NUMBERS, "c": ARRAYS, "d": NUMBERS + OTHERS, "": NUMBERS},
        {"naïve": NUMBERS, 3: NUMBERS, "k" * 300: NUMBERS, "TimeLimit.truncated": NUMBERS},
        {f"key {n}": NUMBERS for n in range(80)},
    ],
    ids=["values", "keys", "many"],
)
def test_each_env_gets_its_own_dict(choices):
    fns = factories(choices)
    assert_same_infos(fastwrap.SubprocVecEnv(fns, "fresh", n_workers=2), fastwrap.DummyVecEnv(fns))


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("caller_steps", [False, True])
def test_columns_are_those_of_one_process(mode, caller_steps):
    small = [x for x in NUMBERS if 0 <= x < 100]
    fns = factories({"a": small, "_a": small, "b": small, "c": ARRAYS[:3], "final_obs": small})
    options = {"context": "fresh", "n_workers": 1, "caller_steps": caller_steps}
    assert_same_infos(
        vector.AsyncVectorEnv(fns, autoreset_mode=mode, **options),
        vector.SyncVectorEnv(fns, autoreset_mode=mode),
    )


class Saying(Counter):
    def __init__(self, value):
        super().__init__()
        self.value = value

    def step(self, action):
        return *super().step(action)[:4], {"said": self.value}


@pytest.mark.parametrize("cls", [vector.SyncVectorEnv, partial(vector.AsyncVectorEnv, n_workers=1)])
@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([0, 0.75, 1], np.float64),
        ([False, 3, True], np.int64),
        ([np.int8(1), 300], np.int64),
        ([np.zeros(2, int), np.full(2, 0.5)], np.float64),
        ([np.ones(2), np.ones(3), np.zeros(2)], object),
        ([0, 2.0, True], np.int64),  # Nothing would be cut, so the type stays Gymnasium's.
    ],
)
def test_a_column_widens_rather_than_cut_a_value(cls, values, dtype):
    with cls([partial(Saying, value) for value in values]) as env:
        env.reset()
        column = env.step(np.zeros(len(values), int))[-1]["said"]
    assert column.dtype == dtype and all(map(np.array_equal, column, values))
