"""The monitor of a single env."""

import time
from collections.abc import Sequence
from typing import Any, SupportsFloat

from fastwrap._api.env.base import FrameHook, Wrapper
from fastwrap._logs.format import SUFFIX
from fastwrap._logs.writer import EpisodeLog, keywords
from fastwrap._simulators.old_gym import as_gymnasium
from fastwrap._transforms.chains.scores import (
    check_recorder,
)
from fastwrap._utils.checks import Fallback, accepts, alias
from fastwrap._utils.infos import RETURN
from fastwrap._utils.saving import Saving
from fastwrap._utils.sb3 import Twin
from fastwrap._utils.traits import Trait
from fastwrap._utils.types import Env, Info, Reset, Step, StrPath

_BASELINES_NAMES = {"episode_rewards", "tstart", "f", "update", "reset_state"}


class Monitor(Twin, Wrapper, EpisodeLog):
    """Puts ``info["episode"]``, with ``r``, ``l`` and ``t``, on each episode's last step.

    Parameters
    ----------
    env
        The env. One of the old ``gym`` package is adapted, so the monitor has Gymnasium's API.
    filename
        Where to write a log, if anywhere; see ResultsWriter.
    allow_early_resets
        With False, a reset in the middle of an episode raises RuntimeError.
    reset_keywords
        Further entries of the record, from the keywords or the ``options`` of ``reset``.
    info_keywords
        Further entries of the record, from the episode's last info.
    override_existing
        False resumes an existing log.
    """

    EXT = SUFFIX
    _sb3_class = ("common.monitor", "Monitor")
    #: Whether ``update`` is overridden, and so must see every step.
    _calls_update = False

    episode_rewards = Fallback(lambda self: self.episode_returns)
    tstart = Fallback(lambda self: self.t_start)
    f = Fallback(lambda self: self.results_writer and self.results_writer.file_handler)
    _saving = Saving(keys={"calls_update": "_calls_update"})

    def __init__(
        self,
        env: Env,
        filename: StrPath | None = None,
        allow_early_resets: bool = True,
        reset_keywords: Sequence[str] = (),
        info_keywords: Sequence[str] = (),
        override_existing: bool = True,
    ) -> None:
        env = as_gymnasium(env)
        Wrapper.__init__(
            self,
            env,
            filename=filename,
            allow_early_resets=allow_early_resets,
            reset_keywords=reset_keywords,
            info_keywords=info_keywords,
            override_existing=override_existing,
        )
        check_recorder(self)
        env_id = getattr(env.unwrapped.spec, "id", None)
        EpisodeLog.__init__(
            self, filename, env_id, info_keywords, reset_keywords, override_existing
        )
        self.allow_early_resets = allow_early_resets
        self.reset_keywords = keywords(reset_keywords)
        self.current_reset_info: Info = {}
        self.needs_reset = True
        self.total_steps = 0
        #: The rewards of the episode under way.
        self.rewards: list[float] = []
        self.episode_returns: list[float] = []
        self.episode_lengths: list[int] = []
        self.episode_times: list[float] = []

    def reset(self, **kwargs: Any) -> Reset:
        given = {}
        for key in self.reset_keywords:
            given[key] = kwargs.get(key, (kwargs.get("options") or {}).get(key))
            if given[key] is None:
                raise ValueError(f"the reset keyword {key!r} is missing: pass it to reset()")
        self.reset_state()
        self.current_reset_info.update(given)
        self._calls_update = _is_update_hook(self.update)
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Step:
        if self.needs_reset:
            raise RuntimeError("the env needs a reset before it can step")
        observation, reward, terminated, truncated, info = self.env.step(action)
        if self._calls_update:
            info = dict(info)  # The env may reuse its own.
            self.update(observation, reward, bool(terminated or truncated), info)
        elif terminated or truncated:
            info = dict(info)
            self._count((float(reward),), True, info)
        else:  # Spelled out, as on a cheap env the call would show.
            self.rewards.append(float(reward))
            self.total_steps += 1
        return observation, reward, terminated, truncated, info

    def reset_state(self) -> None:
        """Begin an episode. ``reset`` calls this, and baselines' subclasses override it."""
        if not (self.allow_early_resets or self.needs_reset):
            raise RuntimeError("the episode is not over; pass allow_early_resets=True to reset now")
        self.rewards, self.needs_reset = [], False

    def update(self, ob: Any, rew: SupportsFloat, done: bool, info: Info) -> None:
        """Count a step. baselines' subclasses override this, and then see every step.

        Parameters
        ----------
        ob, rew
            The step's observation and reward.
        done : bool
            Whether the episode ended.
        info : dict
            The step's info, which then gets the episode's record.
        """
        self._count((float(rew),), done, info)

    def get_wrapper_attr(self, name: str) -> Any:
        if self._gives_way(name):
            return self.env.get_wrapper_attr(name)
        return super().get_wrapper_attr(name)

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        if self._gives_way(name):
            return self.env.set_wrapper_attr(name, value, force=force)
        return super().set_wrapper_attr(name, value, force=force)

    def _gives_way(self, name: str) -> bool:
        """baselines' names must not hide an env's own, which SB3's Monitor lets through."""
        return (
            name in _BASELINES_NAMES
            and name not in vars(self)
            and getattr(type(self), name) is getattr(Monitor, name)
            and self.env.has_wrapper_attr(name)
        )

    def close(self) -> None:
        try:
            self.env.close()
        finally:
            self._close_log()

    def get_total_steps(self) -> int:
        """The number of steps taken, in all episodes."""
        return self.total_steps

    def get_episode_rewards(self) -> list[float]:
        """A list of each finished episode's return."""
        return self.episode_returns

    def get_episode_lengths(self) -> list[int]:
        """A list of each finished episode's number of steps."""
        return self.episode_lengths

    def get_episode_times(self) -> list[float]:
        """A list of when each episode ended, in seconds since the monitor's start."""
        return self.episode_times

    @property
    def _traits(self) -> Trait:
        return Trait.RECORDS | Trait.BLIND.when(not _is_update_hook(self.update))

    def _totals_so_far(self) -> tuple[float, int]:
        return float(sum(self.rewards)), len(self.rewards)

    def _frame_hook(self) -> FrameHook | None:
        return None if self._calls_update else FrameHook(record=self._count)

    def _count(self, rewards: Sequence[float], done: bool, info: Info) -> None:
        """Account for some steps."""
        self.rewards += rewards
        self.total_steps += len(rewards)
        if done:
            self.needs_reset = True
            total, length = info.get(RETURN, sum(self.rewards)), len(self.rewards)
            self.episode_returns.append(total)
            self.episode_lengths.append(length)
            self.episode_times.append(time.time() - self.t_start)
            known = self.current_reset_info
            info["episode"] = self._log_episode(round(total, 6), length, info, **known)

    _has_ended = alias("needs_reset")

    def _end_episode(self, info: Info) -> None:
        """A wrapper further out has ended the episode, or has dropped its record."""
        if self.needs_reset:
            total, length = self.episode_returns[-1], self.episode_lengths[-1]
            info["episode"] = {"r": total, "l": length, "t": self.episode_times[-1]}
        else:
            self._count([], True, info)


def _is_update_hook(update: Any) -> bool:
    """Whether ``update`` overrides Monitor's, and is not another thing that has the same name."""
    if getattr(update, "__func__", None) is Monitor.update:
        return False
    return accepts(update, "ob", "rew", "done", "info")
