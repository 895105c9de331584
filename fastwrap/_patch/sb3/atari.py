"""Our Atari wrappers as subclasses of SB3's, without our corrections."""

from stable_baselines3.common import atari_wrappers as theirs

from fastwrap._patch.frames import ResizeOverStaleSkip, StaleSkip
from fastwrap._types import Env
from fastwrap._wrappers import atari, deepmind, frames, rewards
from fastwrap._wrappers.ale import action_meanings
from fastwrap._wrappers.base import Wrapper
from fastwrap._wrappers.emulator import find_emulator


class StickyActionEnv(atari.StickyActionEnv, theirs.StickyActionEnv):
    _frame_hook = atari.StickyActionEnv._frame_hook


class NoopResetEnv(atari.NoopResetEnv, theirs.NoopResetEnv):
    _frame_hook = atari.NoopResetEnv._frame_hook


class MaxAndSkipEnv(StaleSkip, theirs.MaxAndSkipEnv):
    _their_step = theirs.MaxAndSkipEnv.step


class EpisodicLifeEnv(atari.EpisodicLifeEnv, theirs.EpisodicLifeEnv):
    """A seed does not restart the game."""

    _is_blind = True
    reset = theirs.EpisodicLifeEnv.reset


class FireResetEnv(atari.FireResetEnv, theirs.FireResetEnv):
    """If firing ends the episode, the frame is the ended episode's."""

    _is_blind = True
    reset = theirs.FireResetEnv.reset


class WarpFrame(ResizeOverStaleSkip, frames.WarpFrame, theirs.WarpFrame):
    pass


class ClipRewardEnv(rewards.ClipRewardEnv, theirs.ClipRewardEnv):
    _is_blind = True


class FusedSkipAndWarp(MaxAndSkipEnv, deepmind.FusedSkipAndWarp, theirs.WarpFrame):
    def __init__(self, env: Env, skip: int, size: int) -> None:
        MaxAndSkipEnv.__init__(self, env, skip)
        deepmind.FusedSkipAndWarp.__init__(self, env, skip, size)


class AtariWrapper(deepmind.AtariWrapper, theirs.AtariWrapper):
    """SB3's chain of the classes above, with the skip and the warp as one where they can be."""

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
        arguments = {k: v for k, v in locals().items() if k not in ("self", "env")}
        self._given = env
        if action_repeat_probability > 0:
            env = StickyActionEnv(env, action_repeat_probability)
        if noop_max > 0:
            env = NoopResetEnv(env, noop_max)
        fused = frame_skip > 1 and find_emulator(env) is not None
        if fused:
            env = FusedSkipAndWarp(env, frame_skip, screen_size)
        elif frame_skip > 1:
            env = theirs.MaxAndSkipEnv(env, frame_skip)
        if terminal_on_life_loss:
            env = EpisodicLifeEnv(env)
        if "FIRE" in action_meanings(env):
            env = FireResetEnv(env)
        if not fused:
            env = theirs.WarpFrame(env, screen_size, screen_size)
        Wrapper.__init__(self, ClipRewardEnv(env) if clip_reward else env, **arguments)
