"""The DeepMind Atari wrappers, with SB3's behaviour."""

from typing import Any

from fastwrap._api.env.base import FrameHook, Wrapper, frame_count
from fastwrap._api.env.emulator import reset_with_noops
from fastwrap._simulators.ale import action_meanings, check_action
from fastwrap._utils.checks import fraction
from fastwrap._utils.saving import Saving
from fastwrap._utils.traits import Trait
from fastwrap._utils.types import Env, Reset, Step


class StickyActionEnv(Wrapper):
    """Sometimes repeats the previous action in place of the new one.

    Parameters
    ----------
    env : gymnasium.Env
        An Atari env.
    action_repeat_probability : float
        The chance of that on each step.
    """

    _traits = Trait.BLIND
    _saving = Saving(keys={"sticky_action": "_sticky_action"}, unsaved=("_game",))

    def __init__(self, env: Env, action_repeat_probability: float = 0.25) -> None:
        super().__init__(env, action_repeat_probability=action_repeat_probability)
        check_action(env, 0, "NOOP")
        self.action_repeat_probability = fraction(
            "action_repeat_probability", action_repeat_probability
        )
        self._sticky_action: Any = 0
        self._game = env.unwrapped  # Finding it takes a call for each wrapper.

    def reset(self, **kwargs: Any) -> Reset:
        self._sticky_action = 0
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Step:
        return self.env.step(self._choose(action))

    def _frame_hook(self) -> FrameHook:
        return FrameHook(choose=self._choose)

    def _choose(self, action: Any) -> Any:
        if self._game.np_random.random() >= self.action_repeat_probability:
            self._sticky_action = action
        return self._sticky_action


class NoopResetEnv(Wrapper):
    """Starts each game with a random number of no-ops, so that games do not all begin alike.

    Parameters
    ----------
    env : gymnasium.Env
        An Atari env whose action 0 is NOOP.
    noop_max : int
        The number is from 1 to this, which may be up to 10,000. 0 means none.
    """

    _traits = Trait.BLIND

    def __init__(self, env: Env, noop_max: int = 30) -> None:
        super().__init__(env, noop_max=noop_max)
        check_action(env, 0, "NOOP")
        self.noop_max = frame_count("noop_max", noop_max, 0)
        self.override_num_noops: int | None = None
        self.noop_action = 0

    def reset(self, **kwargs: Any) -> Reset:
        observation, reset_info, step_info = reset_with_noops(
            self.env, self._draw, self.noop_action, kwargs
        )
        return observation, reset_info if step_info is None else step_info

    def _frame_hook(self) -> FrameHook:
        return FrameHook()

    def _draw(self) -> int:
        if self.override_num_noops is not None:
            return self.override_num_noops
        return draw_noops(self.env, self.noop_max)


def draw_noops(env: Env, noop_max: int) -> int:
    return int(env.unwrapped.np_random.integers(1, noop_max + 1)) if noop_max else 0


class FireResetEnv(Wrapper):
    """Takes actions 1 and 2 after each reset, for games that wait for FIRE.

    The reset's info is empty, as in SB3, unless those actions ended the episode. Then the
    observation and the info are the new episode's.

    Parameters
    ----------
    env : gymnasium.Env
        An Atari env whose action 1 is FIRE.
    """

    _traits = Trait.BLIND

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        check_action(env, 1, "FIRE")
        if len(action_meanings(env)) < 3:
            raise ValueError(f"FireResetEnv needs three actions; got {action_meanings(env)}")

    def reset(self, **kwargs: Any) -> Reset:
        self.env.reset(**kwargs)
        restarted = False
        for action in (1, 2):
            observation, _, terminated, truncated, info = self.env.step(action)
            if terminated or truncated:
                (observation, info), restarted = self.env.reset(**kwargs), True
        return observation, info if restarted else {}


class EpisodicLifeEnv(Wrapper):
    """Ends the episode when a life is lost.

    A reset then goes on with the same game. It starts a new one only if the game is over, or if it
    is given a seed.

    Parameters
    ----------
    env : gymnasium.Env
        An Atari env.
    """

    _traits = Trait.ENDS_LIVES | Trait.BLIND
    _saving = Saving(unsaved=("_game",))

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.lives = 0
        self.was_real_done = True
        self._game: Any = env.unwrapped  # Finding it takes a call for each wrapper.

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.was_real_done = terminated or truncated
        before, self.lives = self.lives, self._game.ale.lives()
        # Some games show zero lives for a few frames before they end. Those belong to the episode.
        return observation, reward, terminated or 0 < self.lives < before, truncated, info

    def reset(self, **kwargs: Any) -> Reset:
        restart = self.was_real_done or kwargs.get("seed") is not None
        if not restart:
            observation, _, terminated, truncated, info = self.env.step(0)
            restart = terminated or truncated
        if restart:
            observation, info = self.env.reset(**kwargs)
        self.lives = self._game.ale.lives()
        return observation, info
