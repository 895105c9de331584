"""An env may end an episode with None for an observation. Wrappers pass that on."""

from functools import partial

import pytest

import fastwrap
from fastwrap import vector

from envs import Random, image_space

pytestmark = pytest.mark.light


class Vanishing(Random):
    def __init__(self, vanishes):
        super().__init__(image_space())
        self.vanishes = vanishes

    def step(self, action):
        return None if self.vanishes else self._observe(), 1.0, True, False, {}


ENV_FNS = [partial(Vanishing, True), partial(Vanishing, False)]


@pytest.mark.parametrize(
    "wrap",
    [
        fastwrap.VecNormalize,
        fastwrap.VecTransposeImage,
        fastwrap.VecWarpFrame,
        fastwrap.VecMonitor,
        partial(fastwrap.VecCheckNan, raise_exception=True),
        partial(fastwrap.VecFrameStack, n_stack=2),
        partial(fastwrap.VecRewardModel, r_model=lambda *_: [0, 0]),
    ],
)
def test_vec_env_wrappers(wrap):
    venv = wrap(fastwrap.DummyVecEnv(ENV_FNS))
    venv.reset()
    nothing, final = (info["terminal_observation"] for info in venv.step([0, 0])[3])
    assert (nothing, final.shape) == (None, venv.observation_space.shape)


@pytest.mark.parametrize(
    "wrap",
    [
        vector.NormalizeObservation,
        vector.GrayscaleObservation,
        partial(vector.FrameStackObservation, stack_size=2),
    ],
)
def test_vector_wrappers(wrap):
    env = wrap(vector.SyncVectorEnv(ENV_FNS, autoreset_mode="SameStep"))
    env.reset()
    infos = env.step([0, 0])[4]
    nothing, final = infos["final_obs"]
    assert (nothing, final.shape) == (None, env.single_observation_space.shape)
    assert infos["_final_obs"].all()
