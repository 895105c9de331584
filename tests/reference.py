"""Plain NumPy versions of the kernels: the definition that every backend must meet."""

import math

import numpy as np


def grayscale(image):
    if image.shape[-1] == 1:
        return image
    weighted = image[..., :3].astype(np.int64) @ np.array([9798, 19235, 3735])
    return ((weighted + 16384) >> 15).astype(np.uint8)[..., None]


def resize(image, size):
    """OpenCV's INTER_AREA for an (H, W, C) image."""
    (height, width, channels), (rows, columns) = image.shape, size
    if rows > height or columns > width:
        return _enlarge(image, rows, columns)
    if _is_whole(height, rows) and _is_whole(width, columns):
        tall, wide = height // rows, width // columns
        sums = image.reshape(rows, tall, columns, wide, channels).sum((1, 3), dtype=np.int64)
        if tall == wide == 2 and channels in (1, 3, 4):
            return ((sums + 2) >> 2).astype(np.uint8)
        scale = np.float32(1) / np.float32(tall * wide)
        return np.rint(sums.astype(np.float32) * scale).astype(np.uint8)
    across = _shrink(image.astype(np.float32).swapaxes(0, 1), columns).swapaxes(0, 1)
    return np.rint(_shrink(across, rows)).astype(np.uint8)


def _is_whole(source, target):
    scale = 1 / (target / source)
    return abs(scale - round(scale)) < np.finfo(float).eps


def _shrink(lines, count):
    scale, out = 1 / (count / len(lines)), np.zeros((count, *lines.shape[1:]), np.float32)
    for i in range(count):
        left = i * scale
        right, cell = left + scale, min(scale, len(lines) - left)
        for j in range(math.floor(left), min(math.ceil(right), len(lines))):
            covered = min(j + 1, right) - max(j, left)
            if covered > 1e-3:
                out[i] += lines[j] * np.float32(min(covered, cell) / cell)
    return out


def _two_taps(source, target):
    i = np.arange(target)
    first = np.minimum(np.floor(i * (1 / (target / source))).astype(int), source - 1)
    share = ((i + 1) - (first + 1) * (target / source)).astype(np.float32)
    return first, np.minimum(first + 1, source - 1), np.where(share <= 0, 0, share % 1)


def _fixed(share):
    return np.rint((1 - share) * 2048).astype(int), np.rint(share * 2048).astype(int)


def _enlarge(image, rows, columns):
    left, right, share = _two_taps(image.shape[1], columns)
    a, b = _fixed(np.where(left == right, 0, share)[:, None])
    across = (image[:, left] * a + image[:, right] * b) >> 4
    top, bottom, share = _two_taps(len(image), rows)
    a, b = _fixed(share[:, None, None])
    return (((a * across[top] >> 16) + (b * across[bottom] >> 16) + 2) >> 2).astype(np.uint8)


def filtered(image, size, method):
    """The "gaussian" or "triangle" resize of an (H, W, C) image, in float64."""
    matrix = _gaussian_matrix if method == "gaussian" else _triangle_matrix
    down, across = matrix(image.shape[0], size[0]), matrix(image.shape[1], size[1])
    return np.einsum("yh,hxc->yxc", down, np.einsum("xw,hwc->hxc", across, image))


def _gaussian_matrix(source, target):
    sigma = max(0, (source / target - 1) / 2)
    radius = int(4 * sigma + 0.5)
    blur = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2) if radius else np.ones(1)
    mirrored = np.eye(source)[np.pad(np.arange(source), radius + 1, "reflect")]
    blurred = sum(w * mirrored[k : k + source + 2] for k, w in enumerate(blur / blur.sum()))
    centres = (np.arange(target) + 0.5) * source / target - 0.5
    return np.maximum(1 - abs(np.arange(-1, source + 1) - centres[:, None]), 0) @ blurred


def _triangle_matrix(source, target):
    centres = (np.arange(target)[:, None] + 0.5) * source / target
    weights = np.maximum(1 - abs(np.arange(source) + 0.5 - centres) / max(source / target, 1), 0)
    return weights / weights.sum(1, keepdims=True)


def moments(samples, count=1e-4):
    """The mean, variance and count after ``samples``, from a prior of mean 0 and variance 1."""
    samples = np.asarray(samples, np.longdouble)
    total = count + len(samples)
    mean = samples.sum(0) / total
    var = (((samples - mean) ** 2).sum(0) + count * (1 + mean**2)) / total
    return mean.astype(float), var.astype(float), total


def patch(old, new):
    """The bytes that turn one frame of a replay buffer into the next."""
    old, new = (np.pad(frame.ravel(), (0, -frame.size % 8)).view("<u8") for frame in (old, new))
    masks = np.packbits(np.pad(old != new, (0, -new.size % 64)), bitorder="little")
    return masks.tobytes() + new[old != new].tobytes()


def sample(image, size, linear):
    """SuperSuit's resize of an (H, W, C) image, in float32 throughout."""

    def probes(length, count):
        ratio = np.float32(length - linear) / np.float32(count)
        places = (np.arange(count, dtype=np.float32) + np.float32(0.5)) * ratio
        near = np.minimum(places.astype(int), length - 1)
        return near, np.minimum(near + 1, length - 1), places - near.astype(np.float32)

    (top, bottom, down), (left, right, across) = map(probes, image.shape[:2], size)
    if not linear:
        return image[top][:, left]
    down, across = down[:, None, None], across[:, None]
    scale = 255 if image.dtype == np.uint8 else 1
    levels = image * np.float32(1 / scale)
    rows = (1 - down) * levels[top] + down * levels[bottom]
    return (scale * ((1 - across) * rows[:, left] + across * rows[:, right])).astype(image.dtype)
