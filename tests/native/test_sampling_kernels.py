"""Resizing by sampling, and appending channels."""

import numpy as np
import pytest

from fastwrap import _core, kernels

import reference
from support import assert_same, fenced

pytestmark = pytest.mark.light

VIEWS = [
    lambda image: image,
    lambda image: image[::-1, ::-1],
    lambda image: image.swapaxes(0, 1),
    lambda image: image[..., -1:],
]


@pytest.mark.parametrize("linear", [False, True])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_sampling_equals_the_reference(backend, dtype, linear):
    rng = np.random.default_rng(0)
    for case in range(120):
        height, width, *size = map(int, rng.integers(1, [5, 40, 130][case % 3], 4))
        pixels = (256 * rng.random((height, width, rng.integers(1, 6)))).astype(dtype)
        image = VIEWS[case % 4](fenced(pixels, at_end=case % 5 < 3))
        assert_same(_core.sample(image, *size, linear), reference.sample(image, size, linear))


def test_nearest_keeps_the_rank():
    batch = np.random.default_rng(0).integers(0, 256, (2, 9, 7, 3), np.uint8)
    expected = np.stack([reference.sample(image, (4, 11), False) for image in batch])
    assert_same(kernels.resize(batch, (4, 11), method="nearest"), expected)
    assert_same(kernels.resize(batch[1, ..., 2], (4, 11), method="nearest"), expected[1, ..., 2])


@pytest.mark.parametrize(
    ("image", "size", "error"),
    [
        (np.zeros((4, 4)), (2, 2), TypeError),
        (np.zeros(4, np.uint8), (2, 2), ValueError),
        (np.zeros((0, 4), np.uint8), (2, 2), ValueError),
        (np.zeros((4, 4), np.uint8), (0, 2), ValueError),
    ],
)
def test_what_cannot_be_sampled_is_refused(image, size, error):
    with pytest.raises(error):
        _core.sample(image, *size)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float64])
@pytest.mark.parametrize("shape", [(1,), (5,), (3, 7, 4), (2, 3, 1), (2, 2, 2, 2)])
def test_channels_are_appended(backend, shape, dtype):
    array = fenced(np.random.default_rng(0).integers(0, 99, shape).astype(dtype), at_end=True)
    for view, channels in [(array, [7]), (array, [0, 255]), (array[::-1], [1, 2, 3])]:
        tail = np.broadcast_to(np.array(channels, dtype), (*shape[:-1], len(channels)))
        assert_same(_core.append_channels(view, channels), np.concatenate([view, tail], -1))
