"""Stacks, running statistics and episode sums, against plain NumPy."""

import numpy as np
import pytest

import fastwrap
from fastwrap import _core

import reference
from support import fenced

pytestmark = pytest.mark.light


@pytest.mark.parametrize("axis", ["first", "last", "new"])
@pytest.mark.parametrize("dtype", [np.uint8, np.bool_, np.int16, np.float32, np.complex128])
def test_stacks(backend, axis, dtype):
    rng = np.random.default_rng(0)
    for shape, depth in [((7, 9, 1), 4), ((3, 33, 1), 4), ((2, 5, 3), 2), ((6,), 3), ((1,), 1)]:
        for padding in (None, np.ones(shape, dtype)):
            ring, history = _core.FrameRing(3, depth, shape, dtype, axis, padding), [[], [], []]

            def join(frames, depth=depth):
                frames = frames[-depth:]
                if axis == "new":
                    return np.stack(frames)
                return np.concatenate(frames, 0 if axis == "first" else -1)

            for step in range(9):
                frames = fenced(rng.integers(0, 99, (3, *shape)).astype(dtype), at_end=True)
                starts, fresh = (rng.random((2, 3)) < [[0.3], [0.8]]) | (step == 0)
                if step:
                    assert np.array_equal(ring.peek(1, frames[1]), join([*history[1], frames[1]]))
                for row in np.flatnonzero(fresh):
                    if starts[row]:
                        history[row] = [frames[row] if padding is None else padding] * depth
                    history[row].append(frames[row])
                stacks = ring.push(frames, starts, fresh)
                assert stacks.dtype == dtype
                assert np.array_equal(stacks, [join(each) for each in history])


def test_stacks_refuse_what_does_not_fit():
    ring = _core.FrameRing(2, 3, (4,), np.uint8, "last", None)
    for frames, starts in [
        (np.zeros((2, 5)), None),
        (np.zeros((3, 4)), None),
        (np.zeros((2, 4)), [1]),
    ]:
        with pytest.raises(ValueError, match="expected"):
            ring.push(frames, starts)
    with pytest.raises(IndexError):
        ring.peek(2)
    with pytest.raises(TypeError, match="object"):
        _core.FrameRing(2, 3, (4,), object, "last", None)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8, np.int64])
@pytest.mark.parametrize("shape", [(), (1,), (7,), (8,), (9,), (17,), (3, 11), (376,)])
def test_moments_and_scaling(backend, dtype, shape):
    rng, rms, seen = np.random.default_rng(0), fastwrap.RunningMeanStd(shape=shape), []
    for rows in (1, 5, 40):
        batch = fenced((rng.random((rows, *shape)) * 200).astype(dtype), at_end=True)
        rms.update(batch)
        seen += list(batch)
    mean, var, count = reference.moments(seen)
    assert np.allclose(rms.mean, mean, 1e-12)
    assert np.allclose(rms.var, var, 1e-11)
    assert rms.count == pytest.approx(count)
    for values in (batch, batch[0], batch[::-2]):
        scaled = _core.standardize(values, rms.mean, rms.var, 1e-8, 1.2)
        assert scaled.dtype == np.float32
        assert np.allclose(
            scaled, np.clip((values.astype(float) - mean) / np.sqrt(var + 1e-8), -1.2, 1.2), 1e-6
        )


def test_moments_are_stable_at_a_large_offset(backend):
    samples = 1e9 + np.random.default_rng(0).normal(0, 0.01, (4000, 9))
    rms = fastwrap.RunningMeanStd(0, (9,))
    for batch in np.split(samples, 4):
        rms.update(batch)
    assert np.allclose(rms.var, (samples - 1e9).var(0), rtol=1e-5, atol=0)


def test_float32_samples_still_move_an_old_mean():
    rms = fastwrap.RunningMeanStd(1e5)
    rms.mean = np.float32(1000)
    for _ in range(2001):
        rms.update(np.float32([1001]))
    assert rms.mean == pytest.approx(1000.0196, abs=1e-4)


# The vector loops take rows four at a time, and leave fewer to the portable one.
@pytest.mark.parametrize("rows", [(), (5,)])
def test_scaling_keeps_nan_and_clips_infinity(backend, rows):
    values = np.tile([np.nan, np.inf, -np.inf], (*rows, 6))
    scaled = _core.standardize(values, np.zeros(18), 1, 0, 5)
    assert np.array_equal(scaled, np.tile([np.nan, 5, -5], (*rows, 6)), equal_nan=True)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e200])
@pytest.mark.parametrize("row", [0, 2])
@pytest.mark.parametrize("rows", [3, 5])
def test_a_bad_update_changes_nothing(backend, bad, row, rows):
    rms, batch = fastwrap.RunningMeanStd(shape=(9,)), np.ones((rows, 9))
    batch[row, 4] = bad
    with pytest.raises(ValueError, match="NaN or infinity"):
        rms.update(batch)
    assert (rms.count, rms.mean.sum(), rms.var.sum()) == (1e-4, 0, 9)


def test_combine_copy_and_assigned_arrays():
    samples = np.random.default_rng(0).normal(3, 2, (30, 4))
    first, second = fastwrap.RunningMeanStd(shape=(4,)), fastwrap.RunningMeanStd(0, (4,))
    first.mean = mine = np.zeros(4)
    first.update(samples[:10])
    second.update(samples[10:])
    both = first.copy()
    both.combine(second)
    assert np.allclose([both.mean, both.var], reference.moments(samples)[:2])
    assert first.count == pytest.approx(10.0001)
    assert not mine.any()
    assert fastwrap.update_mean_var_count_from_moments(0, 1, 1, 2, 1, 1) == (1, 2, 2)
    with pytest.raises(ValueError, match=r"\(4,\).*\(3, 5\)"):
        first.update(np.zeros((3, 5)))


def test_episode_sums_and_discounting():
    rng, totals = np.random.default_rng(0), _core.EpisodeTotals(6)
    returns, lengths, discounted = np.zeros(6), np.zeros(6, int), np.zeros(6)
    for _ in range(60):
        rewards = rng.normal(size=6).astype(np.float32)
        dones, acted = rng.random((2, 6)) < [[0.2], [0.8]]
        returns += rewards * acted
        lengths += acted
        ended = np.flatnonzero(dones & acted)
        assert totals.add(rewards, dones, acted) == [(i, returns[i], lengths[i]) for i in ended]
        returns[ended] = lengths[ended] = 0
        expected = np.where(acted, discounted * 0.9 * ~dones + rewards, discounted)
        discounted = _core.discount(discounted, rewards, 0.9, dones, acted)
        assert np.array_equal(discounted, expected)
    with pytest.raises(ValueError, match="6 rewards"):
        totals.add(np.zeros(5), dones)


def test_sums_for_some_of_the_envs():
    rng, totals = np.random.default_rng(0), _core.EpisodeTotals(6)
    returns, lengths = np.zeros(6), np.zeros(6, int)
    for _ in range(100):
        rows = rng.permutation(6)[: rng.integers(7)].astype(np.int32)
        rewards = rng.normal(size=len(rows))
        dones, acted = rng.random((2, len(rows))) < [[0.2], [0.8]]
        expected = np.where(acted, returns[rows] * 0.9 * ~dones + rewards, returns[rows])
        assert np.array_equal(_core.discount(returns, rewards, 0.9, dones, acted, rows), expected)
        returns[rows] += rewards * acted
        lengths[rows] += acted
        ended = rows[dones & acted]
        episodes = [(env, returns[env], lengths[env]) for env in ended]
        assert totals.add(rewards, dones, acted, rows) == episodes
        returns[ended] = lengths[ended] = 0
    for rows in ([0, 6], [0, -1]):
        with pytest.raises(IndexError, match=f"6 envs; got env {rows[1]}"):
            totals.add(np.ones(2), [False, False], None, rows)
        with pytest.raises(IndexError, match=f"6 envs; got env {rows[1]}"):
            _core.discount(returns, np.ones(2), 0.9, None, None, rows)
    assert np.array_equal(totals.returns, returns)
    with pytest.raises(ValueError, match="2 rewards"):
        totals.add(np.ones(6), [False, False], None, [0, 1])
