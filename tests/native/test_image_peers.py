"""The kernels beside OpenCV, scikit-image and Pillow."""

import platform

import cv2
import numpy as np
import pytest
from PIL import Image
from skimage.transform import resize as skimage_resize

import fastwrap
from fastwrap import _core, kernels

from envs import Random, image_space

# OpenCV's own bytes differ a little on other processors.
LEVELS = 0 if platform.machine().lower() in ("x86_64", "amd64") else 2
WEIGHTS = np.array([0.299, 0.587, 0.114])


def noise(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def distance(a, b):
    return np.abs(np.float64(a) - np.reshape(b, a.shape)).max()


@pytest.fixture(scope="module")
def every_colour():
    return np.arange(1 << 24, dtype="<u4").view(np.uint8).reshape(4096, 4096, 4)[..., :3].copy()


def test_gray_of_every_colour(backend, every_colour):
    expected = cv2.cvtColor(every_colour, cv2.COLOR_RGB2GRAY)
    assert distance(kernels.grayscale(every_colour), expected) <= LEVELS


def test_gymnasiums_gray_of_every_colour(every_colour):
    for part in np.split(every_colour, 8):
        expected = np.sum(part * np.array([0.2125, 0.7154, 0.0721]), axis=-1).astype(np.uint8)
        assert np.array_equal(_core.grayscale(part, luma=True)[..., 0], expected)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_area_resize(backend, channels):
    rng = np.random.default_rng(channels)
    cases = [
        (shape, (84, 84)) for shape in [(210, 160), (250, 160), (224, 320), (240, 320), (64, 64)]
    ]
    cases += [
        ((600, 900), (2, 3)),
        ((168, 168), (84, 84)),
        ((49, 98), (1, 2)),
        ((2001, 3), (2000, 2)),
    ]
    for _ in range(150):
        size = rng.integers(1, 100, 2)
        shape = size * rng.integers(1, 6, 2) if rng.random() < 0.3 else rng.integers(1, 200, 2)
        cases.append((tuple(shape.tolist()), tuple(size.tolist())))
    for shape, size in cases:
        image = noise(*shape, channels)
        expected = cv2.resize(image, size[::-1], interpolation=cv2.INTER_AREA)
        assert distance(kernels.resize(image, size), expected) <= LEVELS, (shape, size)


@pytest.mark.parametrize("shape", [(210, 160, 3), (240, 320, 3), (64, 100, 3), (30, 30, 3)])
@pytest.mark.parametrize("gray", [False, True])
def test_preprocess_image(backend, shape, gray):
    env = fastwrap.PreprocessImage(Random(image_space(*shape)), 60, 80, gray, lambda f: f[5:, :-3])
    frame = noise(*shape)
    expected = skimage_resize(frame[5:, :-3], (60, 80), preserve_range=True)
    got = env.observation(frame)
    assert distance(got, expected @ WEIGHTS if gray else expected) < 0.01
    assert (got.shape, got.dtype) == (env.observation_space.shape, np.float32)


def test_another_order_is_scikit_images_own():
    env, frame = (
        fastwrap.PreprocessImage(Random(image_space()), 9, 8, True, order=3),
        noise(24, 30, 3),
    )
    expected = skimage_resize(frame, (9, 8), order=3, preserve_range=True) @ WEIGHTS
    assert distance(env.observation(frame), expected) < 1e-4


@pytest.mark.parametrize("crop", [True, False])
def test_process_frame_84(backend, crop):
    env, frame = fastwrap.ProcessFrame84(Random(image_space(210, 160, 3)), crop), noise(210, 160, 3)
    gray = Image.fromarray(np.float32(frame @ WEIGHTS))
    resized = np.array(gray.resize((84, 110 if crop else 84), Image.BILINEAR))
    assert distance(env.observation(frame), np.uint8(resized[18:102] if crop else resized)) <= 1
    assert (env.observation(np.full_like(frame, 200)) == 200).all()
