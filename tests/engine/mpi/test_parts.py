"""The parts of a cluster that need no MPI."""

import numpy as np
import pytest
from gymnasium import spaces

import fastwrap
from fastwrap import _core
from fastwrap._engine.buffers import Buffers
from fastwrap._engine.layout import Layout
from fastwrap._engine.machines import Machines
from fastwrap.distributed import Cluster

from envs import Counter

pytestmark = pytest.mark.light


class Given(Machines):
    cores = _start = None

    def __init__(self, *cores):
        self.cores = cores


@pytest.mark.parametrize(
    ("cores", "num_envs", "batch_size", "expected"),
    [
        ((2, 8, 4), 7, None, [[0], [1, 2, 3, 4], [5, 6]]),
        ((0, 4, 4), 3, None, [[], [0, 1], [2]]),
        ((4, 4, 4), 1, None, [[0], [], []]),
        ((0, 4, 4), 4, 2, [[], [0, 2], [1, 3]]),
        ((2, 4), 3, 1, [[0], [1, 2]]),
    ],
)
def test_envs_are_dealt_in_proportion_to_cores(cores, num_envs, batch_size, expected):
    layout = Layout(None, batch_size=batch_size, cluster=Given(*cores))
    assert list(map(list, layout.by_rank(num_envs))) == expected


def test_a_bad_cluster_is_refused():
    with pytest.raises(TypeError, match="cluster must be"):
        fastwrap.make(Counter, cluster=True)
    with pytest.raises(ValueError, match="not open"):
        fastwrap.make(Counter, cluster=Cluster())


def both_ends(shape, dtype):
    space = spaces.Box(0, 255, shape, dtype)
    both = Buffers(space, 3, num_agents=2), Buffers(space, 3, num_agents=2)
    return *both, *map(_core.DeltaEncoder, both)


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [((4, 21, 23), 0, np.uint8), ((21, 23, 4), 2, np.uint8), ((4, 9, 9, 3), 0, np.float32)],
)
def test_a_delta_encoder_keeps_stacks_alike_by_their_changes(shape, axis, dtype):
    theirs, ours, sender, receiver = both_ends(shape, dtype)
    rng, (stacks,) = np.random.default_rng(0), theirs.observations
    stacks[:] = rng.integers(1, 255, stacks.shape)
    for step in range(9):
        frames = np.moveaxis(stacks, axis + 1, 0)
        frames[:-1] = frames[1:].copy()
        frames[-1, :, step] = step
        theirs.rewards[:], theirs.truncated[:] = rng.random(6), rng.random(6) < 0.5
        packed = sender.pack([2, 0])
        receiver.unpack(packed)
        receiver.unpack(packed)  # As after Ctrl-C.
        for name in ("rewards", "truncated"):
            assert np.array_equal(getattr(ours, name)[4:], getattr(theirs, name)[4:])
        assert np.array_equal(ours.observations[0], stacks * _rows([1, 1, 0, 0, 1, 1], stacks))
        assert step == 0 or len(packed) < 4 * stacks[0].nbytes / 8


def _rows(mask, like):
    return np.reshape(mask, (-1, *[1] * (like.ndim - 1)))


def test_a_delta_encoder_refuses_what_is_cut_short_or_out_of_turn():
    theirs, _, sender, receiver = both_ends((40, 40), np.uint8)
    theirs.observations[0][:] = 7
    packed = sender.pack([1])
    for size in (0, 10, 50, 70, len(packed) - 1):
        with pytest.raises(ValueError, match="cut short"):
            receiver.unpack(packed[:size])
    with pytest.raises(ValueError, match="was lost"):
        receiver.unpack(sender.pack([1]))
    with pytest.raises(IndexError):
        sender.pack([3])
