"""Our VecEnv wrappers, on which assigning a VecNormalize's setting does nothing, as on SB3's."""

from fastwrap._api.vec_env import frames, stacking


class VecExtractDictObs(frames.VecExtractDictObs):
    _passes_settings_on = False


class VecFrameStack(stacking.VecFrameStack):
    _passes_settings_on = False


class VecTransposeImage(frames.VecTransposeImage):
    _passes_settings_on = False
