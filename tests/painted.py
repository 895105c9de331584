"""An env whose frames are large enough to be leased, and cheap enough for thousands of steps."""

import numpy as np

from envs import Counter, image_space


class Painted(Counter):
    """Each frame follows from the tag and the step, and no two of its pixels need be alike."""

    def __init__(self, length, tag):
        super().__init__(length, tag)
        self.observation_space = image_space(64, 64, 3)
        self._pattern = np.random.default_rng(tag).integers(256, size=(64, 64, 3), dtype=np.uint8)

    def _observe(self):
        return self._pattern + np.uint8(self.t), {"step": self.t}
