"""Each wrapper alone, beside its peer and a plain NumPy version, over an env that costs nothing.

A second table has the kernels on the views that renderers return, against contiguous frames.
"""

import itertools
from functools import partial

import cv2
import gymnasium as gym
import numpy as np
from skimage.transform import resize as skimage_resize
from stable_baselines3.common import atari_wrappers, vec_env

import fastwrap
from fastwrap import _core, kernels

from harness import micros, publish, timed, times

RNG = np.random.default_rng(0)
GRAY = np.array([0.299, 0.587, 0.114])


class Still(gym.Env):
    def __init__(self, shape):
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)
        self.action_space = gym.spaces.Discrete(2)


class Replay(vec_env.DummyVecEnv):
    """Hands out ready batches. In every 200th, one episode ends."""

    def __init__(self, batch):
        image = batch.dtype == np.uint8
        self.observation_space = gym.spaces.Box(
            0 if image else -9, 255, batch.shape[1:], batch.dtype
        )
        self.action_space, self.num_envs, self.render_mode = (
            gym.spaces.Discrete(2),
            len(batch),
            None,
        )
        self.envs, self.batch = [Still((1,))] * len(batch), batch
        self.rewards = np.linspace(-1, 1, len(batch), dtype=np.float32)
        self.dones = itertools.cycle([np.zeros(len(batch), bool)] * 199 + [None])
        self.infos, self.first = [{} for _ in batch], np.arange(len(batch)) == 0

    def reset(self):
        return self.batch

    def step_async(self, actions):
        pass

    def step_wait(self):
        dones = next(self.dones)
        if dones is None:
            infos = [{"terminal_observation": self.batch[0]}, *self.infos[1:]]
            return self.batch, self.rewards, self.first, infos
        return self.batch, self.rewards, dones, self.infos


def area_matrix(source, target):
    edges = np.arange(target + 1)[:, None] * source / target
    covered = np.minimum(edges[1:], np.arange(source) + 1) - np.maximum(
        edges[:-1], np.arange(source)
    )
    return (covered.clip(0) * target / source).astype(np.float32)


def warp(backend):
    frame, env = RNG.integers(0, 256, (210, 160, 3), np.uint8), Still((210, 160, 3))
    _core.use_backend(backend)
    ours, theirs = fastwrap.WarpFrame(env), atari_wrappers.WarpFrame(env)
    down, across, weights = area_matrix(210, 84), area_matrix(160, 84).T, GRAY.astype(np.float32)

    def plain():
        return np.rint(down @ (frame @ weights) @ across).astype(np.uint8)[..., None]

    assert np.array_equal(ours.observation(frame), theirs.observation(frame))
    assert np.allclose(plain(), ours.observation(frame), atol=1)
    return lambda: ours.observation(frame), lambda: theirs.observation(frame), plain, frame.copy


def preprocess(shape):
    frame, ours = RNG.integers(0, 256, shape, np.uint8), fastwrap.PreprocessImage(Still(shape))

    def theirs():
        return skimage_resize(frame, (84, 84), preserve_range=True).astype(np.float32)

    down, across = (skimage_resize(np.eye(n), (84, n)).astype(np.float32) for n in shape[:2])

    def plain():
        return across @ (down @ frame.reshape(len(frame), -1)).reshape(84, -1, 3)

    assert np.allclose(ours.observation(frame), [theirs(), plain()], atol=0.01)
    return lambda: ours.observation(frame), theirs, plain, frame.copy


def numpy_stack(venv):
    stack = np.zeros((*venv.batch.shape[:-1], 4), np.uint8)
    stack[..., 3:] = venv.reset()

    def step():
        frames, _, dones, _ = venv.step(None)
        stack[..., :3] = stack[..., 1:]
        stack[dones] = 0
        stack[..., 3:] = frames
        return stack.copy()

    return step


def numpy_normalize(venv):
    moments, returns = [[0.0, 1.0, 1e-4], [0.0, 1.0, 1e-4]], np.zeros(venv.num_envs)

    def learn(state, batch):
        mean, var, count = state
        delta, share = batch.mean(0) - mean, len(batch) / (count + len(batch))
        var = (1 - share) * (var + share * delta**2) + share * batch.var(0)
        state[:] = mean + share * delta, var, count + len(batch)
        return state[0], np.sqrt(var + 1e-8)

    def step():
        batch, rewards, dones, _ = venv.step(None)
        returns[:] = returns * 0.99 + rewards
        (mean, std), (_, spread) = learn(moments[0], batch), learn(moments[1], returns)
        returns[dones] = 0
        scaled = ((batch - mean) / std).clip(-10, 10), (rewards / spread).clip(-10, 10)
        return [each.astype(np.float32) for each in scaled][0]  # noqa: RUF015 (both are work)

    learn(moments[0], venv.reset())
    return step


def numpy_monitor(venv):
    returns, lengths = np.zeros(venv.num_envs), np.zeros(venv.num_envs, int)

    def step():
        batch, rewards, dones, infos = venv.step(None)
        returns[:] += rewards
        lengths[:] += 1
        for row in np.flatnonzero(dones):
            infos[row]["episode"] = {"r": returns[row], "l": lengths[row]}
            returns[row] = lengths[row] = 0
        return batch

    return step


def stepping(name, batch, plain, *arguments):
    ours, theirs = (
        getattr(module, name)(Replay(batch), *arguments) for module in (fastwrap, vec_env)
    )
    ours.reset(), theirs.reset()
    plain, result = plain(Replay(batch)), ours.step(None)
    assert np.allclose(result[0], [theirs.step(None)[0], plain()], atol=1e-5)
    floor, output = Replay(batch), result[0] if name != "VecMonitor" else result[1]
    return (
        lambda: ours.step(None),
        lambda: theirs.step(None),
        plain,
        lambda: (floor.step(None), output.copy()),
    )


def cases():
    for backend in _core.backends():  # The best comes last, and stays in use.
        yield f"`WarpFrame.observation`, 210x160x3, {backend}", warp(backend)
    for shape in [(210, 160, 3), (240, 320, 3)]:
        yield f"`PreprocessImage.observation`, {'x'.join(map(str, shape))}", preprocess(shape)
    frames = RNG.integers(0, 256, (16, 84, 84, 1), np.uint8)
    yield (
        "`VecFrameStack.step`, 16x84x84x1, 4 deep",
        stepping("VecFrameStack", frames, numpy_stack, 4),
    )
    for shape in [(8, 17), (64, 376), (1024, 376)]:
        work = stepping("VecNormalize", RNG.normal(size=shape), numpy_normalize)
        yield f"`VecNormalize.step`, {shape[0]}x{shape[1]}", work
    yield "`VecMonitor.step`, 64 envs", stepping("VecMonitor", np.zeros((64, 4)), numpy_monitor)


def views_of(frame):
    """The same picture, as it lies in each renderer's memory."""
    opaque = np.full_like(frame[..., :1], 255)
    return {
        "contiguous": frame,
        "`array3d`, transposed": frame.swapaxes(0, 1).copy().swapaxes(0, 1),
        "`pixels3d`, transposed": np.dstack([frame[..., ::-1], opaque])[..., 2::-1],
        "Flipped": frame[::-1].copy()[::-1],
        "Flipped RGBA": np.dstack([frame[::-1], opaque])[::-1, :, :3],
        "BGR": frame[..., ::-1].copy()[..., ::-1],
    }


def view_table(side=512):
    """How many times as long each view takes as a contiguous frame, or as OpenCV's transpose."""
    frame, other = RNG.integers(0, 256, (2, side, side, 3), np.uint8)
    views, others, out = views_of(frame), views_of(other), np.empty_like(frame)
    ring = _core.FrameRing(1, 4, frame.shape, np.uint8, "new", None)
    work = {
        "`grayscale`": lambda name: kernels.grayscale(views[name]),
        "`resize` to 84x84": lambda name: kernels.resize(views[name], (84, 84)),
        "`warp` to 84x84": lambda name: kernels.warp(views[name], (84, 84)),
        "Channels first": lambda name: _core.channels_first(views[name]),
        "Maximum of two": lambda name: _core.maximum(views[name], others[name]),
        "Scaling to float": lambda name: _core.unit_float(views[name]),
        "Stacking, 4 deep": lambda name: ring.push(views[name][None])[0, -1],
    }
    rows = []

    def add_row(label, contenders):
        base, *rest = timed(contenders).values()
        rows.append([label, micros(base), *(times(base, rates) for rates in rest)])

    for label, kernel in work.items():
        assert all(np.array_equal(kernel(name), kernel("contiguous")) for name in views)
        add_row(label, {name: partial(kernel, name) for name in views})
    del views["contiguous"]
    copies = {name: partial(_core.copy_into, out, view) for name, view in views.items()}
    for copy in copies.values():
        out.fill(0)
        copy()
        assert np.array_equal(out, frame)
    peer = partial(cv2.transpose, frame.swapaxes(0, 1).copy(), out)
    add_row("The copy into a buffer, against `cv2.transpose`", {"peer": peer, **copies})
    return [f"Work on {side}x{side}x3", "Baseline, µs", *views], rows


if __name__ == "__main__":
    rows = []
    for label, work in cases():
        rates = timed(dict(zip(["ours", "peer", "numpy", "floor"], work, strict=True)))
        rows.append([label, *map(micros, rates.values()), times(rates["ours"], rates["peer"])])
    publish(
        "wrappers", ["Work", "fastwrap, µs", "Peer", "NumPy", "Floor", "Against the peer"], rows
    )
    publish("views", *view_table())
