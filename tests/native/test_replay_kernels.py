"""The replay buffer's kernels, against plain NumPy. The codec here changes nothing."""

import random
import struct
import zlib
from itertools import pairwise

import numpy as np
import pytest

from fastwrap import _core

import reference
from histories import STACKINGS, Stream, history
from support import fenced, mutated

pytestmark = pytest.mark.light

BLOCK_FRAMES = 5


def store_for(rows, envs, shape, dtype=np.uint8):
    return _core.FrameStore(rows, envs, shape, dtype, bytes, bytes)


def fill(store, rows, steps):
    """Put the steps' observations in, and return the last ``rows`` pairs by row."""
    kept = {}
    for count, (obs, next_obs, *_) in enumerate(steps):
        store.put(count % rows, obs, next_obs)
        kept[count % rows] = obs, next_obs
    return np.array(list(kept.values()))


def assert_holds(store, pairs, rng):
    rows, envs = np.indices((len(pairs), pairs.shape[2])).reshape(2, -1)
    for next_rows in (rows, (rows + 2) % len(pairs), rng.permutation(rows)):
        observations, following = store.take(rows, next_rows, envs)
        assert observations.dtype == pairs.dtype
        assert observations.shape == (len(rows), *pairs.shape[3:])
        assert observations.tobytes() == pairs[rows, 0, envs].tobytes()
        assert following.tobytes() == pairs[next_rows, 1, envs].tobytes()


def stored_bytes(store):
    return sum(len(block) for _, blocks in store.save(0)[1] for block in blocks)


@pytest.mark.parametrize("stacking", STACKINGS)
def test_any_history_comes_back_exactly(backend, stacking):
    rng = np.random.default_rng(0)
    for case in range(12):
        rows, envs = rng.choice([1, 2, 7, 40]), rng.integers(1, 4)
        options = {
            "depth": [4, 1, 2, 4, 11, 33][case % 6],
            "padding": rng.choice(["zeros", "first"]),
            "dtype": [np.uint8, np.float32, np.uint8, np.int16, np.bool_][case % 5],
            "motion": rng.choice([0, 0.002, 0.05, 1]),
        }
        streams = [Stream(rng, stacking, **options) for _ in range(envs)]
        store = store_for(rows, envs, streams[0].shape, options["dtype"])
        steps = history(rng, streams, rng.integers(1, 70), surprises=rng.choice([0, 0.1, 0.8]))
        pairs = fill(store, rows, steps)
        assert_holds(store, pairs, rng)
        loaded = store_for(rows, envs, streams[0].shape, options["dtype"])
        loaded.load(len(pairs), store.save(len(pairs)))
        assert_holds(loaded, pairs, rng)


def test_the_stacking_may_change_at_any_step():
    rng, store = np.random.default_rng(1), store_for(200, 1, (4, 6, 12))
    observations = [np.zeros((1, 4, 6, 12), np.uint8)]
    for _ in range(60):
        axis, shift = [(1, 1), (1, 2), (2, 1), (3, 1), (3, 3), (3, 5)][rng.integers(6)]
        for _ in range(rng.integers(1, 8)):
            moved = np.roll(observations[-1], -shift, axis)
            newest = moved.swapaxes(0, axis)[-shift:]
            newest[...] = rng.integers(0, 2, newest.shape)
            observations.append(moved)
    assert_holds(store, fill(store, 200, pairwise(observations)), rng)


@pytest.mark.parametrize("size", [1, 7, 8, 9, 511, 512, 513, 520, 1029])
@pytest.mark.parametrize("at_end", [False, True])
def test_blocks_hold_the_reference_patches(size, at_end):
    rng = np.random.default_rng(size)
    frames = [rng.integers(1, 128, (1, size), np.uint8)]
    for share in (0.002, 0.02, 0.0, 1.0):
        frames.append(frames[-1] + (rng.random(size) < share))
        frames[-1][0, -1] += 1
    store = store_for(5, 1, (size,))
    pairs = fill(store, 5, [(fenced(frame, at_end),) * 2 for frame in frames])
    assert_holds(store, pairs, rng)
    remaining = iter(frames)
    for block in store.save(5)[1][0][1]:
        expected, previous = struct.pack("<II", 1, 1), np.zeros(size, np.uint8)
        while len(expected) < len(block):
            frame = next(remaining)
            expected, previous = expected + reference.patch(previous, frame), frame
        assert block == expected
    assert next(remaining, None) is None


@pytest.mark.parametrize("stacking", STACKINGS)
@pytest.mark.parametrize("padding", ["zeros", "first"])
@pytest.mark.parametrize("depth", [2, 4, 6])
def test_each_frame_is_stored_once(stacking, padding, depth):
    rng = np.random.default_rng(2)
    stream = Stream(rng, stacking, depth, padding, motion=1)
    store = store_for(100, 1, stream.shape)
    fill(store, 100, history(rng, [stream], 100, ends=0.02))
    assert 100 < stored_bytes(store) / np.prod(stream.frame_shape) < 135


def test_noise_takes_little_more_than_plain_arrays():
    rng, store = np.random.default_rng(3), store_for(50, 1, (4, 32, 32))
    pairs = fill(store, 50, rng.integers(0, 256, (50, 2, 1, 4, 32, 32), np.uint8))
    assert pairs.nbytes < store.nbytes(50) < 1.04 * pairs.nbytes


def test_old_frames_are_freed():
    rng = np.random.default_rng(4)
    stream = Stream(rng, "gray first", motion=1)
    store, sizes = store_for(50, 1, stream.shape), []
    for count, (obs, next_obs, *_) in enumerate(history(rng, [stream], 600, ends=0)):
        store.put(count % 50, obs, next_obs)
        sizes.append(store.nbytes(min(count + 1, 50)))
    assert sizes[10] < sizes[25] < sizes[49]
    assert max(sizes[100:]) < 1.1 * min(sizes[100:])
    assert stored_bytes(store) < sizes[-1] < 1.1 * stored_bytes(store)


@pytest.mark.parametrize("depth", [1, 4, 32])
def test_rows_may_be_written_in_any_order(depth):
    rng = np.random.default_rng(depth)
    streams = [Stream(rng, "gray first", depth) for _ in range(2)]
    store, pairs = store_for(30, 2, streams[0].shape), np.zeros((30, 2, 2, *streams[0].shape), "u1")
    for count, (obs, next_obs, *_) in enumerate(history(rng, streams, 300, surprises=0.05)):
        row = min(rng.geometric(0.15), 30) - 1  # Some rows are written often, and some never.
        store.put(row, obs, next_obs)
        pairs[row] = obs, next_obs
        if count % 20 == 0:
            assert_holds(store, pairs, rng)
        if count % 70 == 0:
            store.load(30, store.save(30))
    assert_holds(store, pairs, rng)


def test_rows_that_are_kept_do_not_keep_the_frames_after_them():
    rng = np.random.default_rng(4)
    stream = Stream(rng, "gray first", motion=1)
    store, sizes = store_for(50, 1, stream.shape), []
    for count, (obs, next_obs, *_) in enumerate(history(rng, [stream], 600, ends=0)):
        store.put(count if count < 10 else 10 + count % 40, obs, next_obs)
        sizes.append(store.nbytes(50))
    assert max(sizes[100:]) < 1.1 * min(sizes[100:])
    assert stored_bytes(store) < sizes[-1] < 1.1 * stored_bytes(store)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32])
def test_views_are_read_by_their_strides(channels, dtype):
    rng = np.random.default_rng(5)
    images = fenced(rng.integers(0, 256, (4, 9, 11, channels)).astype(dtype), at_end=True)
    transposed = images.transpose(0, 3, 1, 2)
    repeated = np.broadcast_to(transposed[0], transposed.shape)
    for view in (transposed, transposed[::-1], transposed[:, ::-1], transposed[..., 1:], repeated):
        store = store_for(1, 2, view.shape[1:], dtype)
        assert_holds(store, fill(store, 1, [(view[::2], view[2:])]), rng)


def test_floats_are_compared_by_their_bits():
    rng, store = np.random.default_rng(6), store_for(3, 1, (2, 3), np.float32)
    steps = np.float32([[0.0, -0.0], [np.nan, -np.nan], [-0.0, 0.0]]).repeat(6, 1)
    assert_holds(store, fill(store, 3, steps.reshape(3, 2, 1, 2, 3)), rng)


def test_damaged_blocks_and_positions_are_read_within_bounds():
    rng, dice = np.random.default_rng(7), random.Random(7)
    stream, rows = Stream(rng, "gray last", motion=0.01), np.arange(20)
    store = store_for(20, 1, stream.shape)
    fill(store, 20, history(rng, [stream], 70, surprises=0.1))
    positions, [[first, blocks]] = store.save(20)
    refusals = set()
    for _ in range(600):
        wrong, shifted = list(blocks), np.frombuffer(positions, np.int64).copy()
        index = dice.randrange(len(wrong))
        block = wrong[index]
        match dice.randrange(5):
            case 0:
                wrong[index] = mutated(block[:24], dice) + block[24:]
            case 1:
                wrong[index] = block[: dice.randrange(len(block))]
            case 2:
                wrong[index] = block[:8] + b"\xff" * dice.randrange(2000)
            case 3:
                header = struct.pack("<II", *dice.choices([0, 1, 2, 4, 23, 46, 2**32 - 1], k=2))
                wrong[index] = header + block[8:]
            case 4:
                last = (first + len(blocks)) * BLOCK_FRAMES
                shifted[dice.randrange(40)] = dice.choice([-2, 0, last, -(2**63), 2**63 - 1])
        try:
            store.load(20, [shifted.tobytes(), [[first, wrong]]])
            store.take(rows, rows, rows * 0)
        except ValueError as error:
            refusals.add(str(error).removeprefix("the replay buffer's frames are damaged: "))
        store.put(0, stream.step()[None], stream.step()[None])
    assert refusals == {
        "a block does not fit the observations' shape",
        "a block is cut short",
        "a block is missing",
        "a position is outside its sequence",
        "the frames of a stack differ in size",
    }


def test_blocks_that_cannot_be_used_are_named():
    store, row = _core.FrameStore(1, 1, (4, 4), np.uint8, zlib.compress, zlib.decompress), [0]
    for block, cause in [
        (b"text", "cannot be decompressed"),
        (zlib.compress(struct.pack("<IIQ", 1, 4, 0)), "starts before the first frame"),
    ]:
        store.load(1, [bytes(16), [[0, [block]]]])
        with pytest.raises(ValueError, match=cause):
            store.take(row, row, row)
    for sequences in ([], [[-1, []]], [[2**62, []]]):
        with pytest.raises(ValueError, match="do not fit the envs"):
            store.load(1, [bytes(16), sequences])


def test_a_failed_compression_spoils_no_other_row():
    def compress(block):
        if rng.random() < 0.3:
            raise MemoryError
        return block

    rng, kept = np.random.default_rng(8), []
    stream = Stream(rng, "gray first")
    store = _core.FrameStore(99, 1, stream.shape, np.uint8, compress, bytes)
    for obs, next_obs, *_ in history(rng, [stream], 99, ends=0.3):
        try:
            store.put(len(kept), obs, next_obs)
        except MemoryError:
            continue
        kept.append((obs, next_obs))
    assert len(kept) < 99
    assert_holds(store, np.array(kept), rng)


def test_the_store_checks_its_arguments():
    store, batch = store_for(2, 1, (4, 4)), np.zeros((1, 4, 4), np.uint8)
    for wrong in (batch[0], batch.astype(np.int8), batch[..., 1:]):
        with pytest.raises(ValueError, match="expected uint8"):
            store.put(0, batch, wrong)
    with pytest.raises(IndexError):
        store.put(2, batch, batch)
    store.put(0, batch, batch)
    for indices in ([[2], [0], [0]], [[0], [-1], [0]], [[0], [0], [1]]):
        with pytest.raises(IndexError):
            store.take(*indices)
    for arguments in [(0, 1, (4,)), (1, 0, (4,)), (1, 1, (0,)), (1, 1, (4,), object)]:
        with pytest.raises(ValueError, match="cannot store"):
            store_for(*arguments)


@pytest.mark.parametrize("dtype", [np.int64, np.float32, np.int8])
def test_a_transition_is_written_as_numpy_assigns_it(dtype):
    rng = np.random.default_rng(9)
    expected = [np.zeros((3, 4, 2), dtype), *np.zeros((3, 3, 4), np.float32)]
    columns = [fenced(column, at_end=True) for column in expected]
    for row in (2, 0, 1, 2):
        action, reward = rng.normal(0, 9, (2, 4)).T, rng.normal(size=8)[::2]
        done, flags = [rng.random(4) < 0.5, True, [0, 1, 1, 0]][row], rng.random(4) < 0.5
        infos = [{"TimeLimit.truncated": flag} if flag else {} for flag in flags]
        _core.write_transition(row, *columns, action, reward, done, infos)
        for column, value in zip(expected, (action, reward, done, flags), strict=True):
            column[row] = value
        assert all(map(np.array_equal, columns, expected))
    for row, rewards in [(3, columns[1]), (-1, columns[1]), (0, columns[1][:, ::-1])]:
        with pytest.raises(ValueError, match="no row"):
            _core.write_transition(row, columns[0], rewards, *columns[2:], action, 0, 0, infos)
