"""Seeded histories of transitions, for the replay buffer's tests."""

import numpy as np

# The shape of a frame, and how frames are joined into an observation.
STACKINGS = {
    "gray first": ((1, 21, 23), lambda frames: np.concatenate(frames, 0)),
    "gray last": ((21, 23, 1), lambda frames: np.concatenate(frames, -1)),
    "RGB first": ((3, 14, 16), lambda frames: np.concatenate(frames, 0)),
    "RGB last": ((14, 16, 3), lambda frames: np.concatenate(frames, -1)),
    "gray new": ((24, 24), lambda frames: np.stack(frames)),
    "RGB new": ((13, 15, 3), lambda frames: np.stack(frames)),
    "RGB new last": ((13, 15, 3), lambda frames: np.stack(frames, -1)),
}


class Stream:
    """One env's stacks of noise, of which a share ``motion`` changes from frame to frame."""

    def __init__(self, rng, stacking, depth=4, padding="zeros", dtype=np.uint8, motion=0.05):
        self.frame_shape, self.join = STACKINGS[stacking]
        self.rng, self.depth, self.padding, self.motion = rng, depth, padding, motion
        self.dtype = dtype
        self.shape = self.reset().shape

    def noise(self):
        return self.rng.integers(0, 256, self.frame_shape).astype(self.dtype)

    def reset(self):
        frame = self.noise()
        padding = np.zeros_like(frame) if self.padding == "zeros" else frame
        self.frames = [padding] * (self.depth - 1) + [frame]
        return self.join(self.frames)

    def step(self):
        moved = self.rng.random(self.frame_shape) < self.motion
        self.frames = [*self.frames[1:], np.where(moved, self.noise(), self.frames[-1])]
        return self.join(self.frames)


def history(rng, streams, steps, ends=0.1, surprises=0.0):
    """The arguments of ``add``. A share ``surprises`` of observations do not continue the last."""

    def surprise(stream, observation):
        if rng.random() >= surprises:
            return observation
        return [
            stream.reset,  # With no done flag.
            stream.step,
            lambda: np.roll(observation, 1, axis=rng.integers(observation.ndim)),
            lambda: np.zeros_like(observation),
            lambda: one_element_changed(rng, observation),
        ][rng.integers(5)]()

    current = [stream.reset() for stream in streams]
    for _ in range(steps):
        obs = np.stack(list(map(surprise, streams, current)))
        next_obs = np.stack([surprise(stream, stream.step()) for stream in streams])
        done = rng.random(len(streams)) < ends
        infos = [{"TimeLimit.truncated": bool(end and rng.random() < 0.5)} for end in done]
        current = [
            s.reset() if end else o for s, end, o in zip(streams, done, next_obs, strict=True)
        ]
        action, reward = rng.integers(0, 5, len(streams)), rng.normal(size=len(streams))
        yield obs, next_obs, action, reward, done, infos


def one_element_changed(rng, array):
    array = array.copy()
    index = rng.choice([0, array.size - 1, rng.integers(array.size)])
    array.flat[index] = not array.flat[index]
    return array
