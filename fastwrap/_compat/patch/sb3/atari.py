"""Our Atari wrappers as subclasses of SB3's, without our corrections."""

from stable_baselines3.common import atari_wrappers as theirs

from fastwrap._api.env import atari, deepmind, frames, rewards
from fastwrap._compat.patch.frames import ResizeOverStaleSkip, StaleSkip
from fastwrap._utils.types import Env


class StickyActionEnv(atari.StickyActionEnv, theirs.StickyActionEnv):
    _frame_hook = atari.StickyActionEnv._frame_hook


class NoopResetEnv(atari.NoopResetEnv, theirs.NoopResetEnv):
    _frame_hook = atari.NoopResetEnv._frame_hook


class MaxAndSkipEnv(StaleSkip, theirs.MaxAndSkipEnv):
    _their_step = theirs.MaxAndSkipEnv.step


class EpisodicLifeEnv(atari.EpisodicLifeEnv, theirs.EpisodicLifeEnv):
    """A seed does not restart the game."""

    _traits = atari.EpisodicLifeEnv._traits
    reset = theirs.EpisodicLifeEnv.reset


class FireResetEnv(atari.FireResetEnv, theirs.FireResetEnv):
    """If firing ends the episode, the frame is the ended episode's."""

    _traits = atari.FireResetEnv._traits
    reset = theirs.FireResetEnv.reset


class WarpFrame(ResizeOverStaleSkip, frames.WarpFrame, theirs.WarpFrame):
    pass


class ClipRewardEnv(rewards.ClipRewardEnv, theirs.ClipRewardEnv):
    pass


class FusedSkipAndWarp(MaxAndSkipEnv, deepmind.FusedSkipAndWarp, theirs.WarpFrame):
    def __init__(self, env: Env, skip: int, size: int) -> None:
        MaxAndSkipEnv.__init__(self, env, skip)
        deepmind.FusedSkipAndWarp.__init__(self, env, skip, size)


_STAGES = deepmind.Stages(
    sticky=StickyActionEnv,
    noop=NoopResetEnv,
    skip_and_warp=FusedSkipAndWarp,
    skip=theirs.MaxAndSkipEnv,
    life=EpisodicLifeEnv,
    fire=FireResetEnv,
    warp=theirs.WarpFrame,
    clip=ClipRewardEnv,
)


class AtariWrapper(deepmind.AtariWrapper, theirs.AtariWrapper):
    """Is made of the classes above, and refuses no argument that SB3 takes."""

    def __init__(
        self,
        env: Env,
        noop_max: int = 30,
        frame_skip: int = 4,
        screen_size: int = 84,
        terminal_on_life_loss: bool = True,
        clip_reward: bool = True,
        action_repeat_probability: float = 0.0,
    ) -> None:
        options = {k: v for k, v in locals().items() if k not in ("self", "env")}
        self._build(env, _STAGES, **options)
