"""Large batches are handed out from shared memory, and are the caller's own all the same."""

import gc
import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from painted import Painted

import fastwrap
from fastwrap import _core, vector

pytestmark = pytest.mark.light

FNS = [partial(Painted, length, tag) for tag, length in enumerate([5, 7, 11])]
ACTIONS = np.zeros(len(FNS), int)
needs_leasing = pytest.mark.skipif(not _core.CAN_LEASE, reason="this system always copies")


def vec_env(in_workers):
    if in_workers:
        return fastwrap.SubprocVecEnv(FNS, "fresh", n_workers=1, caller_steps=True)
    return fastwrap.DummyVecEnv(FNS)


def stacked_vector_env(in_workers):
    make = partial(vector.AsyncVectorEnv, context="fresh", n_workers=1)
    return vector.FrameStackObservation((make if in_workers else vector.SyncVectorEnv)(FNS), 3)


class Pair:
    """A batch in workers, and the same in this process to say what is right."""

    def __init__(self, make):
        self.ours, self.reference = make(True), make(False)
        self.ours.reset()
        self.reference.reset()

    def step(self, count=1):
        for _ in range(count):
            given, right = (env.step(ACTIONS)[0] for env in (self.ours, self.reference))
            assert np.array_equal(given, right)
        return given, right


@pytest.fixture(params=[vec_env, stacked_vector_env])
def pair(request):
    pair = Pair(request.param)
    with pair.ours, pair.reference:
        yield pair


def shared_kilobytes():
    """The size of this process's shared mappings of engines' files."""
    lines = Path("/proc/self/maps").read_text().splitlines()
    spans = [
        line.split()[0].split("-") for line in lines if "fastwrap (" in line and "rw-s" in line
    ]
    return sum(int(end, 16) - int(start, 16) for start, end in spans) // 1024


@needs_leasing
def test_a_loop_gets_its_batches_without_a_copy(pair):
    for _ in range(20):
        given, _ = pair.step()
        assert not given.flags.owndata
        assert given.flags.writeable and given.flags.c_contiguous


def test_batches_may_be_kept_for_thousands_of_steps(pair):
    kept = [pair.step() for _ in range(2)]
    pair.step(2000)
    pair.ours.reset()
    assert all(np.array_equal(*each) for each in kept)


@needs_leasing
def test_shared_memory_is_bounded_however_many_are_kept(pair):
    kept = [pair.step() for _ in range(10)]
    before = shared_kilobytes()
    kept += [pair.step() for _ in range(100)]
    assert 0 < shared_kilobytes() <= before
    assert all(np.array_equal(*each) for each in kept)
    kept.clear()
    assert not pair.step()[0].flags.owndata


@pytest.mark.parametrize(
    "hold", [lambda x: x[1].T[::2], memoryview, np.from_dlpack], ids=["view", "buffer", "dlpack"]
)
def test_a_view_alone_keeps_a_batch(pair, hold):
    held, right = map(hold, pair.step())
    gc.collect()
    pair.step(20)
    assert np.array_equal(held, right)


def test_a_tensor_alone_keeps_a_batch(pair):
    held, right = map(pytest.importorskip("torch").from_numpy, pair.step())
    pair.step(20)
    assert held.equal(right)


def test_a_batch_can_be_made_read_only_and_writeable_again(pair):
    given, _ = pair.step()
    given.flags.writeable = False
    given.flags.writeable = True
    given[...] = 7
    assert np.all(given == 7)


def test_writing_to_a_batch_changes_nothing_else(pair):
    kept = pair.step()[0]
    kept[...] = 7
    for _ in range(30):
        pair.step()[0][...] = 9
    assert np.all(kept == 7)


def test_a_batch_outlives_its_envs(pair):
    given, right = pair.step()
    pair.ours.close()
    assert np.array_equal(given, right)
    given[...] = 7
    assert np.all(given == 7)


@needs_leasing
@pytest.mark.parametrize("make", [vec_env, stacked_vector_env])
@pytest.mark.parametrize("is_closed", [True, False], ids=["closed", "dropped"])
def test_a_kept_batch_holds_nothing_shared_or_open(make, is_closed):
    gc.collect()
    before = shared_kilobytes(), len(os.listdir("/proc/self/fd"))
    pair = Pair(make)
    given, right = pair.step(3)
    if is_closed:
        pair.ours.close()
    else:
        del pair
    gc.collect()
    assert (shared_kilobytes(), len(os.listdir("/proc/self/fd"))) <= before
    assert np.array_equal(given, right)


@pytest.mark.skipif(sys.platform == "win32", reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_a_batch_of_its_own(pair):
    (for_child, right), (for_parent, parents_right) = pair.step(), pair.step()
    wait, go = os.pipe()
    if not (child := os.fork()):
        os.close(go)
        os.read(wait, 1)
        for_parent[...] = 9
        os._exit(not np.array_equal(for_child, right))
    try:
        for_child[0] = 7
        del for_child
        pair.step(20)
    finally:
        os.close(go)
        os.close(wait)
        status = os.waitpid(child, 0)[1]
    assert status == 0
    assert np.array_equal(for_parent, parents_right)
