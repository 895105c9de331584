"""The whole DeepMind chain, fused into one compiled step wherever that is exact."""

import warnings
from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple

from gymnasium.envs.registration import EnvSpec

from fastwrap._api.env.atari import EpisodicLifeEnv, FireResetEnv, NoopResetEnv, StickyActionEnv
from fastwrap._api.env.base import Wrapper, frame_count
from fastwrap._api.env.emulator import find_emulator
from fastwrap._api.env.frames import ScaledFloatFrame, WarpFrame
from fastwrap._api.env.rewards import ClipRewardEnv
from fastwrap._api.env.skipping import MaxAndSkipEnv
from fastwrap._api.env.stacking import FrameStack
from fastwrap._simulators.ale import action_meanings, own_frame_skip
from fastwrap._transforms import frames
from fastwrap._utils.checks import fraction
from fastwrap._utils.saving import Saving
from fastwrap._utils.types import Env


class FusedSkipAndWarp(MaxAndSkipEnv, WarpFrame):
    """``WarpFrame(MaxAndSkipEnv(env))`` in one compiled step.

    The wrappers that usually lie between the two never look at frames, so they can go outside.
    """

    def __init__(self, env: Env, skip: int, size: int) -> None:
        Wrapper.__init__(self, env, skip=skip, size=size)
        MaxAndSkipEnv.__init__(self, env, skip)
        self.width = self.height = size
        self._use(frames.warp(env.observation_space, size, size))

    __str__ = Wrapper.__str__


class Stages(NamedTuple):
    """The wrappers that the chain is made of. The patch has a set that keeps SB3's results."""

    sticky: Callable[..., Env] = StickyActionEnv
    noop: Callable[..., Env] = NoopResetEnv
    skip_and_warp: Callable[..., Env] = FusedSkipAndWarp
    skip: Callable[..., Env] = MaxAndSkipEnv
    life: Callable[..., Env] = EpisodicLifeEnv
    fire: Callable[..., Env] = FireResetEnv
    warp: Callable[..., Env] = WarpFrame
    clip: Callable[..., Env] = ClipRewardEnv


_OUR_STAGES = Stages()


def deepmind_chain(
    env: Env,
    skip: int = 4,
    size: int = 84,
    monitor: Callable[[Env], Env] | None = None,
    stages: Stages = _OUR_STAGES,
    /,
    *,
    episode_life: bool = True,
    fire: bool = True,
    scale: bool = False,
    clip_rewards: bool = True,
    frame_stack: bool = False,
) -> Env:
    """Max and skip, ``monitor``, life, fire, warp, scale, clip and stack, from the inside out."""
    fused = skip > 1 and find_emulator(env) is not None
    if skip > 1:
        env = stages.skip_and_warp(env, skip, size) if fused else stages.skip(env, skip)
    if monitor is not None:
        env = monitor(env)
    if episode_life:
        env = stages.life(env)
    if fire and "FIRE" in action_meanings(env):
        env = stages.fire(env)
    if not fused:
        env = stages.warp(env, size, size)
    if scale:
        env = ScaledFloatFrame(env)
    if clip_rewards:
        env = stages.clip(env)
    return FrameStack(env, 4) if frame_stack else env


class AtariWrapper(Wrapper):
    """The DeepMind preprocessing of an Atari game, as SB3 does it.

    From the inside out, the stages are sticky actions, no-ops, frame skip, episodic life, fire,
    warp and reward clipping. Observations are uint8 of shape (screen_size, screen_size, 1). The
    printed env shows ``FusedSkipAndWarp`` if the compiled step is in use, which another library's
    wrapper inside this one prevents.

    Parameters
    ----------
    env : gymnasium.Env
        An Atari env that does not skip frames itself.
    noop_max : int
        Each game starts with a random number of no-ops, from 1 to this. 0 means none.
    frame_skip : int
        How many frames each action is repeated for. The last two are pooled.
    screen_size : int
        The side of the gray, square observation.
    terminal_on_life_loss : bool
        Whether losing a life ends the episode, though not the game.
    clip_reward : bool
        Whether each reward is replaced with its sign.
    action_repeat_probability : float
        The chance, on each frame, that the previous action is repeated in place of the new one.
    fire_reset : bool
        Whether to press FIRE after each reset, in games that have it.

    Examples
    --------
    >>> import ale_py, gymnasium, fastwrap
    >>> env = fastwrap.AtariWrapper(gymnasium.make("PongNoFrameskip-v4"))
    >>> env.reset(seed=0)[0].shape
    (84, 84, 1)
    """

    _saving = Saving(unsaved=("_given",))

    def __init__(
        self,
        env: Env,
        noop_max: int = 30,
        frame_skip: int = 4,
        screen_size: int = 84,
        terminal_on_life_loss: bool = True,
        clip_reward: bool = True,
        action_repeat_probability: float = 0.0,
        *,
        fire_reset: bool = True,
    ) -> None:
        inner_skip = own_frame_skip(env)
        if frame_count("frame_skip", frame_skip) > 1 and inner_skip not in (None, 1):
            warnings.warn(
                f"the env skips {inner_skip} frames itself, and AtariWrapper repeats that "
                f"{frame_skip} times. Make the env with frameskip=1, or use a NoFrameskip id",
                stacklevel=2,
            )
        fraction("action_repeat_probability", action_repeat_probability)
        frame_count("noop_max", noop_max, 0)
        self._build(
            env,
            _OUR_STAGES,
            noop_max=noop_max,
            frame_skip=frame_skip,
            screen_size=frames.side("screen_size", screen_size),
            terminal_on_life_loss=terminal_on_life_loss,
            clip_reward=clip_reward,
            action_repeat_probability=action_repeat_probability,
            fire_reset=fire_reset,
        )

    def _build(self, env: Env, stages: Stages, **options: Any) -> None:
        self._given = env
        if options["action_repeat_probability"] > 0:
            env = stages.sticky(env, options["action_repeat_probability"])
        if options["noop_max"] > 0:
            env = stages.noop(env, options["noop_max"])
        env = deepmind_chain(
            env,
            options["frame_skip"],
            options["screen_size"],
            None,
            stages,
            episode_life=options["terminal_on_life_loss"],
            fire=options.get("fire_reset", True),
            clip_rewards=options["clip_reward"],
        )
        Wrapper.__init__(self, env, **options)

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """Lists this wrapper but not its parts, which rebuilding it would add a second time."""
        spec = deepcopy(self._given.spec)
        if spec is not None:
            spec.additional_wrappers += (self.wrapper_spec(**self._saved_kwargs),)
        return spec
