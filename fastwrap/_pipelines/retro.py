"""baselines' factories for Retro games."""

from typing import Any

from fastwrap._api.env.base import frame_count
from fastwrap._api.env.frames import ScaledFloatFrame, WarpFrame
from fastwrap._api.env.rewards import ClipRewardEnv
from fastwrap._api.env.skipping import StochasticFrameSkip, time_limit
from fastwrap._api.env.stacking import FrameStack
from fastwrap._pipelines.seeding import with_seed_method
from fastwrap._simulators.retro import Retro
from fastwrap._utils.types import Env


def make_retro(
    *, game: str, state: str | None = None, max_episode_steps: int | None = 4500, **kwargs: Any
) -> Env:
    """Make a Retro game with a sticky skip of 4 frames. A process can hold only one.

    Parameters
    ----------
    game : str
        Its name, such as "Airstriker-Genesis-v0".
    state : str, optional
        The saved state to start from.
    max_episode_steps : int or None
        A time limit, in agent steps.
    **kwargs
        Passed to ``stable_retro.make``.
    """
    if state is not None:
        kwargs["state"] = state
    env: Env = StochasticFrameSkip(Retro(game).make(**kwargs), 4, 0.25)
    return with_seed_method(time_limit(env, max_episode_steps))


def wrap_deepmind_retro(env: Env, scale: bool = True, frame_stack: int = 4) -> Env:
    """Warp a Retro game's frames to 84x84 gray, clip its rewards, and stack and scale its frames.

    Parameters
    ----------
    env : gymnasium.Env
        What ``make_retro`` gave.
    scale : bool
        Whether observations are float32 from 0 to 1, and not uint8.
    frame_stack : int
        How many frames to stack.
    """
    env = ClipRewardEnv(WarpFrame(env))
    if frame_count("frame_stack", frame_stack, 0) > 1:
        env = FrameStack(env, frame_stack)
    return with_seed_method(ScaledFloatFrame(env) if scale else env)
