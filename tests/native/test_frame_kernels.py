import os
import platform
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fastwrap import _core, kernels

import reference
from support import fenced, run_python

pytestmark = pytest.mark.light

# Either side of each vector's length, in bytes and in floats.
WIDTHS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 21, 22, 31, 32, 33, 47, 48, 63, 64, 65, 127, 129]


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(0, 256, shape, np.uint8)


def test_a_vector_backend_is_built_in():
    expected = os.environ.get("FASTWRAP_EXPECT_BACKENDS")
    if expected:
        assert kernels.backends() == expected.split()
    else:
        is_arm = platform.machine().lower() in ("aarch64", "arm64")
        assert kernels.backends()[:2] == ["portable", "neon" if is_arm else "avx2"]
    assert kernels.backend() == os.environ.get("FASTWRAP_SIMD", kernels.backends()[-1])


@pytest.mark.native_only
def test_the_variable_forces_a_backend():
    code = "import fastwrap; print(fastwrap.kernels.backend())"
    forced = run_python("-c", code, env={**os.environ, "FASTWRAP_SIMD": "portable"})
    assert forced.stdout.strip() == "portable"
    wrong = run_python("-c", code, env={**os.environ, "FASTWRAP_SIMD": "mmx"})
    assert "FASTWRAP_SIMD='mmx' cannot run here; choose from portable" in wrong.stderr


@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_every_width_between_fences(backend, channels, at_end):
    for width in WIDTHS:
        image, other = (fenced(noise(5, width, channels, seed=s), at_end) for s in (0, 1))
        gray, pooled = reference.grayscale(image), np.maximum(image, other)
        assert np.array_equal(kernels.grayscale(image), gray)
        assert np.array_equal(_core.maximum(image, other), pooled)
        assert np.array_equal(_core.channels_first(image), image.transpose(2, 0, 1))
        assert np.array_equal(_core.unit_float(image), image.astype(np.float32) / 255)
        assert np.array_equal(_core.join_frames([image, other] * 2), np.dstack([image, other] * 2))
        for size in [(3, max(1, width * 3 // 5)), (5, width), (7, width + 3), (1, 1)]:
            assert np.array_equal(kernels.resize(image, size), reference.resize(image, size))
            assert np.array_equal(kernels.warp(image, size), reference.resize(gray, size))
            fused = _core.resampler(image.shape, size, "area", True)(image, other)
            assert np.array_equal(fused, reference.resize(reference.grayscale(pooled), size))
            smooth = kernels.resize(image, size, method="gaussian")
            assert np.allclose(smooth, reference.filtered(image, size, "gaussian"), atol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_random_shapes(backend, seed):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        size = tuple(rng.integers(1, 60, 2).tolist())
        whole = rng.random() < 0.3
        shape = size * rng.integers(1, 5, 2) if whole else rng.integers(1, 140, 2)
        image = noise(*shape.tolist(), int(rng.choice([1, 2, 3, 4, 5, 70])))
        assert np.array_equal(kernels.resize(image, size), reference.resize(image, size))
        for method in ("gaussian", "triangle"):
            expected = reference.filtered(image[..., :3], size, method)
            assert np.allclose(
                kernels.resize(image[..., :3], size, method=method), expected, 0, 1e-3
            )


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((210, 160, 3), (84, 84)),
        ((168, 168, 3), (84, 84)),
        ((600, 600, 1), (1, 2)),
        pytest.param((2, 16384, 1), (1, 3), marks=pytest.mark.native_only),
        pytest.param((16384, 2, 1), (3, 1), marks=pytest.mark.native_only),
        ((1, 1, 3), (40, 300)),
    ],
)
def test_usual_and_extreme_shapes(backend, shape, size):
    for image in (noise(*shape), np.full(shape, 255, np.uint8)):
        assert np.array_equal(kernels.resize(image, size), reference.resize(image, size))


def test_gray_of_a_lattice_of_colours(backend):
    levels = np.array([*range(0, 256, 5), 1, 127, 128, 254], np.uint8)
    colours = np.stack(np.meshgrid(levels, levels, levels), -1).reshape(len(levels), -1, 3)
    assert np.array_equal(kernels.grayscale(colours), reference.grayscale(colours))


def test_half_floats_round_the_float32_result(backend):
    levels = np.arange(256, dtype=np.uint8)
    expected = (levels.astype(np.float32) / 255).astype(np.float16)
    assert np.array_equal(_core.unit_float(levels, half=True), expected)


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a[:, ::-1],
        lambda a: a[::-1, :, ::-1],
        lambda a: a[..., ::-1],
        lambda a: a[:, ::2, 3:40],
        lambda a: a.swapaxes(1, 2),
        lambda a: np.asfortranarray(a),
        lambda a: np.broadcast_to(a[:1, :1], a.shape),
    ],
)
def test_any_strides_and_read_only(backend, view):
    batch = view(noise(2, 37, 50, 3))
    batch.flags.writeable = False
    gray = reference.grayscale(batch)
    assert np.array_equal(kernels.grayscale(batch), gray)
    assert np.array_equal(
        kernels.warp(batch, (9, 11)), [reference.resize(g, (9, 11)) for g in gray]
    )
    assert np.array_equal(kernels.resize(batch, (9, 11))[1], reference.resize(batch[1], (9, 11)))
    assert np.array_equal(_core.channels_first(batch), batch.transpose(0, 3, 1, 2))


@pytest.mark.parametrize(
    ("shape", "gray", "resized", "warped"),
    [
        ((6, 8), (6, 8), (3, 5), (3, 5)),
        ((6, 8, 3), (6, 8, 1), (3, 5, 3), (3, 5, 1)),
        ((2, 6, 8, 4), (2, 6, 8, 1), (2, 3, 5, 4), (2, 3, 5, 1)),
        ((0, 6, 8, 3), (0, 6, 8, 1), (0, 3, 5, 3), (0, 3, 5, 1)),
    ],
)
def test_the_result_has_the_inputs_rank(shape, gray, resized, warped):
    assert kernels.grayscale(noise(*shape)).shape == gray
    assert kernels.resize(noise(*shape), (3, 5)).shape == resized
    assert kernels.warp(noise(*shape), (3, 5)).shape == warped


def test_out_may_be_strided_and_overlap_the_input():
    image = noise(20, 20, 3)
    expected, out = kernels.resize(image, (10, 10)), image[::2, ::-2]
    assert kernels.resize(image, (10, 10), out=out) is out
    assert np.array_equal(out, expected)


@pytest.mark.parametrize(
    ("call", "error", "says"),
    [
        (lambda: kernels.grayscale(np.zeros((4, 4, 3))), TypeError, "float64"),
        (lambda: kernels.grayscale(None), TypeError, "uint8"),
        (lambda: kernels.grayscale(noise(4, 4, 2)), ValueError, "got 2"),
        (lambda: kernels.grayscale(noise(4)), ValueError, r"\(4,\)"),
        (lambda: kernels.warp(noise(1, 1, 4, 4, 3), (2, 2)), ValueError, "shape"),
        (lambda: kernels.warp(noise(0, 4, 3), (2, 2)), ValueError, "height 0"),
        (lambda: kernels.resize(noise(1, 16385), (1, 2)), ValueError, "16384"),
        (lambda: kernels.resize(noise(4, 4), (16385, 2)), ValueError, "16384"),
        (lambda: kernels.resize(noise(4, 4), (2**70, 2)), ValueError, "16384"),
        (lambda: kernels.resize(noise(4, 4), (0, 2)), ValueError, "height"),
        (lambda: kernels.resize(noise(4, 4), (2.0, 2)), TypeError, "integer"),
        (lambda: kernels.resize(noise(4, 4), (2, 2, 2)), ValueError, "height, width"),
        (lambda: kernels.resize(noise(4, 4), (2, 2), method="cubic"), ValueError, "cubic"),
        (lambda: kernels.resize(noise(4, 4), (2, 2), out=noise(2, 3)), ValueError, "out"),
        (lambda: kernels.resize(noise(4, 4), (2, 2), out=np.zeros((2, 2))), TypeError, "out"),
        (lambda: _core.maximum(noise(4, 4), noise(4, 5)), ValueError, "pool"),
    ],
)
def test_bad_input_is_refused(call, error, says):
    with pytest.raises(error, match=says):
        call()


def test_threads_share_a_plan(backend):
    images = [noise(210, 160, 3, seed=seed) for seed in range(4)]
    expected = [kernels.warp(image, (84, 84)) for image in images]

    def work(k):
        return all(
            np.array_equal(kernels.warp(images[k], (84, 84)), expected[k]) for _ in range(50)
        )

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))
