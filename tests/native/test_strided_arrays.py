"""Views with any strides give what their contiguous copies give, and are read within bounds."""

import functools

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from fastwrap import _core, kernels

from support import fenced

pytestmark = pytest.mark.light

# Either side of a window, a tile, a strip and a band.
SIZES = [(1, 1), (1, 40), (40, 1), (3, 17), (15, 16), (16, 15), (18, 21), (33, 22), (37, 70)]

# By name: the channels in memory, and the view of them.
LAYOUTS = {
    "OpenGL": (3, lambda a: a[::-1]),
    "OpenGL RGBA": (4, lambda a: a[::-1, :, :3]),
    "ARGB": (4, lambda a: a[..., 1:]),
    "BGR": (3, lambda a: a[..., ::-1]),
    "ABGR": (4, lambda a: a[..., ::-1]),
    "mirrored": (3, lambda a: a[:, ::-1]),
    "mirrored BGRX": (4, lambda a: a[:, ::-1, 2::-1]),
    "pixels3d": (4, lambda a: a[..., 2::-1].swapaxes(0, 1)),
    "pixels3d, transposed": (4, lambda a: a[..., 2::-1]),
    "array3d, transposed": (3, lambda a: a.swapaxes(0, 1)),
    "RGBA, transposed": (4, lambda a: a.swapaxes(0, 1)),
    "gray, transposed": (1, lambda a: a.swapaxes(0, 1)),
    "gray, turned left": (1, np.rot90),
    "gray, turned right": (1, lambda a: np.rot90(a, -1)),
    "turned left": (3, np.rot90),
    "turned right": (3, lambda a: np.rot90(a, -1)),
    "one channel": (3, lambda a: a[..., 2:]),
    "every other pixel": (3, lambda a: a[::2, ::2]),
    "planes": (3, lambda a: a.reshape(3, *a.shape[:2]).transpose(1, 2, 0)),
}

KERNELS = {
    "gray": kernels.grayscale,
    "channels first": _core.channels_first,
    "unit": _core.unit_float,
    "resize": lambda image: kernels.resize(image, (7, 9)),
    "smooth": lambda image: kernels.resize(image, (7, 9), method="triangle"),
    "warp": lambda image: kernels.warp(image, (7, 9)),
    "join": lambda image: _core.join_frames([image, image]),
    "stack": lambda image: _core.FrameRing(1, 2, image.shape, "u1", "last", None).push(image[None]),
}


def noise(rng, shape, dtype=np.uint8):
    return rng.integers(0, 256, (*shape, np.dtype(dtype).itemsize), np.uint8).view(dtype)[..., 0]


@functools.cache
def arena(_purpose, at_end):
    """Fenced memory to use again and again, as fencing costs far more than a case does."""
    return fenced(np.zeros(1 << 22, np.uint8), at_end)


def at_the_fence(purpose, size, at_end):
    memory = arena(purpose, at_end)[-size:] if at_end else arena(purpose, at_end)[:size]
    memory.fill(1)
    return memory


def tightly_fenced(view, at_end):
    """A view with the same strides, whose highest byte, or lowest, touches a page that faults."""
    spans = [(length - 1) * stride for length, stride in zip(view.shape, view.strides, strict=True)]
    memory = at_the_fence("input", sum(map(abs, spans)) + view.itemsize, at_end)
    first = -sum(span for span in spans if span < 0)
    copy = np.ndarray(view.shape, view.dtype, memory, first, view.strides)
    copy[...] = view
    copy.flags.writeable = False
    return copy


def assert_copies(view):
    for at_end in (False, True):
        out = at_the_fence("output", view.nbytes, at_end).view(view.dtype).reshape(view.shape)
        _core.copy_into(out, tightly_fenced(view, at_end))
        is_same = out.tobytes() == view.tobytes()
        assert is_same, (view.shape, view.strides, view.dtype)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_frames_of_every_size_are_copied(backend, layout):
    rng, (channels, view_of) = np.random.default_rng(0), LAYOUTS[layout]
    for size in [*SIZES, *((side, 65 - side) for side in range(16, 50))]:
        assert_copies(view_of(noise(rng, (*size, channels))))


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8", "c16"])
def test_random_views_are_copied(backend, dtype):
    rng = np.random.default_rng(np.dtype(dtype).itemsize)
    for _ in range(150):
        shape = [*rng.integers(1, 4, 2), *rng.integers(1, 50, 2), rng.integers(1, 7)]
        array = noise(rng, [side for side in shape if rng.random() < 0.8] or [40], dtype)
        steps = rng.choice([1, 1, 1, -1, -1, 2, -3], array.ndim)
        view = array[tuple(slice(None, None, step) for step in steps)]
        assert_copies(view.transpose(rng.permutation(view.ndim)) if rng.random() < 0.6 else view)


def test_pixels_may_repeat_overlap_and_be_unaligned(backend):
    line = noise(np.random.default_rng(0), (4000,))
    assert_copies(np.broadcast_to(line[:3], (20, 30, 3)))
    assert_copies(np.broadcast_to(line[:600].reshape(20, 30, 1), (20, 30, 3)))
    assert_copies(np.broadcast_to(line[:60].reshape(20, 1, 3), (20, 30, 3)))
    assert_copies(sliding_window_view(line[:99], 5))
    assert_copies(as_strided(line, (30, 30, 3), (1, 100, 2)))
    assert_copies(np.ndarray((20, 30), np.int32, line, 1, (5, 101)))
    assert_copies(line[:1024].reshape((2,) * 10).T)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_kernels_give_a_view_what_they_give_its_copy(backend, layout):
    rng, (channels, view_of) = np.random.default_rng(0), LAYOUTS[layout]
    for size in SIZES:
        views = [view_of(noise(rng, (*size, channels))) for _ in range(2)]
        first, second = map(tightly_fenced, views, (False, True))
        for view in (first, second):
            for name, kernel in KERNELS.items():
                assert np.array_equal(kernel(view), kernel(view.copy())), (name, size)
        if first.shape[2] == 3:
            luma = _core.grayscale(first.copy(), luma=True)
            assert np.array_equal(_core.grayscale(first, luma=True), luma)
        pooled, warp = np.maximum(*views), _core.resampler(first.shape, (7, 9), "area", True)
        for pair in [(first, second), (first.copy(), second), (first, second.copy())]:
            assert np.array_equal(_core.maximum(*pair), pooled)
            assert np.array_equal(warp(*pair), warp(pooled))


@pytest.mark.parametrize("shape", [(70,), (35, 70), (3, 35, 70, 3), (2, 2, 35, 20, 3), (0, 5, 3)])
def test_views_of_any_rank_are_pooled(backend, shape):
    rng = np.random.default_rng(0)
    first, second = np.flip(noise(rng, shape)), noise(rng, shape[::-1]).T
    assert np.array_equal(_core.maximum(first, second), np.maximum(first, second))


@pytest.mark.parametrize("dtype", [">i4", "<i4", "f4"])
def test_a_view_is_still_cast_and_put_in_native_byte_order(dtype):
    view = np.arange(600).astype(dtype).reshape(20, 30).T
    ring = _core.FrameRing(1, 1, view.shape, np.int32, "new", None)
    assert np.array_equal(ring.push(view[None])[0, 0], view)


@pytest.mark.parametrize(
    ("out", "array", "error"),
    [
        (np.zeros(4), np.zeros(4, np.float32), TypeError),
        (np.zeros(4, object), np.zeros(4, object), TypeError),
        (np.zeros(4), np.zeros(5), ValueError),
        (np.zeros(8)[::2], np.zeros(4), ValueError),
        (np.frombuffer(bytes(32)), np.zeros(4), ValueError),
    ],
)
def test_a_copy_that_does_not_fit_is_refused(out, array, error):
    with pytest.raises(error):
        _core.copy_into(out, array)
