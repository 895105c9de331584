"""Opening a snapshot runs no code from it, and takes a bounded amount of memory."""

import array
import datetime
import decimal
import itertools
import os
import pickle
import re
import string
import struct
import sys
import types
import zlib
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch

import fastwrap
from fastwrap._checkpoint.snapshots import packing

from support import TESTS, assert_same, run_script

HEAD = len(b"fastwrap snapshot\n")


def holding(**attributes):
    env = gym.make("CartPole-v1").unwrapped
    vars(env).update(attributes)
    return env


class Touching(bytes):
    """Unpickling it makes a folder."""

    def __reduce_ex__(self, protocol):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("value", "name"),
    [
        (Touching(), "mkdir"),
        (partial(os.mkdir, "ran"), "mkdir"),
        (eval, "builtins:eval"),
        (fastwrap.snapshot, "fastwrap:snapshot"),
        (gym.make, "make"),
        (np.zeros(1).tofile, "ndarray.tofile"),
        (string.Template("x"), "string:Template"),
    ],
)
def test_an_unknown_type_or_function_is_refused_by_name_unless_trusted(value, name):
    data = fastwrap.snapshot(holding(value=value))
    with pytest.raises(ValueError, match=rf"CartPoleEnv\.value.*{name}.*trust=True"):
        fastwrap.restore(twin := holding(), data)
    assert not hasattr(twin, "value") and not Path("ran").exists()
    fastwrap.restore(twin, data, trust=True)
    assert hasattr(twin, "value") and Path("ran").exists() == isinstance(value, Touching)


def test_common_types_need_no_trust():
    days = pd.date_range("2020-01-01", periods=2, tz="UTC")
    values = {
        "frame": pd.DataFrame({"a": [1.5, 2], "b": ["x", "y"], "c": pd.Categorical([1, 2])}, days),
        "series": pd.Series([1, 2], dtype="Int64"),
        "others": [datetime.date(2020, 1, 2), decimal.Decimal(3), 2j, re.compile("a"), Path("b")],
        "more": [bytearray(b"c"), range(3), np.tanh, torch.float32, days[0], float("inf"), 2**99],
        "arrays": [
            np.ma.masked_less([1, 5], 2),
            np.zeros(2, "f4,i2"),
            np.array(["a"]),
            np.str_(""),
        ],
        "views": [types.MappingProxyType({1: 2}), {3: 4}.keys(), array.array("i", [5])],
        "net": torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.Tanh()),
    }
    env = holding(**values, turns=itertools.cycle([1, 2]), draw=np.random.default_rng(0).random)
    next(env.turns)
    fastwrap.restore(twin := holding(), fastwrap.snapshot(env))
    assert {name: repr(getattr(twin, name)) for name in values} == {
        name: repr(value) for name, value in values.items()
    }
    assert twin.net(torch.ones(1)) == env.net(torch.ones(1))
    assert next(twin.turns) == 2 and twin.draw() == env.draw()


def in_format_1(body):
    return b"fastwrap snapshot\n" + struct.pack("<II", 1, zlib.crc32(body)) + body


@pytest.mark.filterwarnings("ignore:the run may not go on bit for bit")
@pytest.mark.parametrize(
    "node",
    [
        ["pickle", pickle.dumps(Touching())],
        ["definition", "script:<lambda>", (), {}, pickle.dumps(Touching())],
    ],
)
def test_format_1_runs_no_code_either(node):
    stored = (TESTS / "fixtures" / "snapshot-1.bin").read_bytes()
    contents = pickle.loads(zlib.decompress(stored[HEAD + 8 :]))
    contents["state"][1]["items"][1] = node  # The observations.
    data = in_format_1(zlib.compress(pickle.dumps(contents, 4)))
    with fastwrap.make("FrozenLake-v1", 2, n_workers=0, norm_reward=True) as venv:
        with pytest.raises(ValueError, match="trust=True"):
            fastwrap.restore(venv, data)
        with pytest.raises(ValueError, match="damaged"):
            fastwrap.restore(venv, in_format_1(zlib.compress(pickle.dumps(Touching()))))
        assert not Path("ran").exists()
        fastwrap.restore(venv, data, trust=True)
    assert Path("ran").exists()


def test_the_limit_on_expansion_can_be_raised():
    for value in (np.zeros(10**6), bytes(10**6)):
        data = fastwrap.snapshot(holding(value=value))
        with pytest.raises(ValueError, match=r"more than 500,000 bytes.*max_expansion"):
            fastwrap.restore(holding(), data, max_expansion=500_000)
        fastwrap.restore(twin := holding(), data, max_expansion=10**7)
        assert_same(twin.value, value)


BOMBS = """
    import json, resource, struct, zlib
    import gymnasium as gym, numpy as np, fastwrap

    env = gym.make("CartPole-v1").unwrapped
    packer = zlib.compressobj()
    first, piece = (packer.compress(bytes(10**7)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in "ab")
    stream = first + piece * 999
    index = json.dumps({"table": len(stream)}).encode() + b"\\n"
    files = [
        b"fastwrap snapshot\\n" + struct.pack("<II", version, zlib.crc32(body)) + body
        for version, body in [(1, stream), (2, index + stream)]
    ]
    size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + 3 * 10**8,) * 2)
    for data in files:
        try:
            fastwrap.restore(env, data)
        except ValueError as error:
            print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
@pytest.mark.sweep
def test_a_small_file_that_expands_to_10_gb_is_refused_under_a_cap_on_memory():
    assert run_script(BOMBS).count("expands by more than 1,073,741,824 bytes") == 2


def test_any_changed_number_in_the_table_gives_a_value_error_or_a_restore():
    """The checksum is made to fit, so this reaches the reader."""
    text = zlib.decompress(packing.read(fastwrap.snapshot(holding(pair=(1, (2,))))).table)
    refused = 0
    for found in re.finditer(rb"\d+", text[: text.index(b"\n")]):
        table = zlib.compress(text[: found.start()] + b"7" + text[found.end() :])
        body = b'{"table": %d}\n' % len(table) + table
        data = b"fastwrap snapshot\n" + struct.pack("<II", 2, zlib.crc32(body)) + body
        try:
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(packing, "warn_of", list)
                fastwrap.restore(holding(), data)
        except ValueError:
            refused += 1
    assert refused > 20
