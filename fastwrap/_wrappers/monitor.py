"""The monitor of a single env."""

import time
from collections.abc import Sequence
from typing import Any

from fastwrap._logs.format import SUFFIX
from fastwrap._logs.writer import EpisodeLog, keywords
from fastwrap._sb3 import Twin
from fastwrap._types import Env, Info, Reset, Step, StrPath
from fastwrap._wrappers.base import FrameHook, Wrapper


class Monitor(Twin, Wrapper, EpisodeLog):
    """Puts ``info["episode"]``, with ``r``, ``l`` and ``t``, on each episode's last step.

    With a ``filename`` it also writes a log; see ResultsWriter. ``reset_keywords`` are taken from
    the keywords or the ``options`` of ``reset``, and ``info_keywords`` from the last info.
    """

    EXT = SUFFIX
    _sb3_class = ("common.monitor", "Monitor")

    def __init__(
        self,
        env: Env,
        filename: StrPath | None = None,
        allow_early_resets: bool = True,
        reset_keywords: Sequence[str] = (),
        info_keywords: Sequence[str] = (),
        override_existing: bool = True,
    ) -> None:
        Wrapper.__init__(
            self,
            env,
            filename=filename,
            allow_early_resets=allow_early_resets,
            reset_keywords=reset_keywords,
            info_keywords=info_keywords,
            override_existing=override_existing,
        )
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
        if not (self.allow_early_resets or self.needs_reset):
            raise RuntimeError("the episode is not over; pass allow_early_resets=True to reset now")
        for key in self.reset_keywords:
            value = kwargs.get(key, (kwargs.get("options") or {}).get(key))
            if value is None:
                raise ValueError(f"the reset keyword {key!r} is missing: pass it to reset()")
            self.current_reset_info[key] = value
        self.rewards, self.needs_reset = [], False
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Step:
        if self.needs_reset:
            raise RuntimeError("the env needs a reset before it can step")
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            info = dict(info)  # The env may reuse its own.
            self._count((float(reward),), True, info)
        else:  # Spelled out, as on a cheap env the call would show.
            self.rewards.append(float(reward))
            self.total_steps += 1
        return observation, reward, terminated, truncated, info

    def close(self) -> None:
        try:
            self.env.close()
        finally:
            self._close_log()

    def get_total_steps(self) -> int:
        return self.total_steps

    def get_episode_rewards(self) -> list[float]:
        return self.episode_returns

    def get_episode_lengths(self) -> list[int]:
        return self.episode_lengths

    def get_episode_times(self) -> list[float]:
        return self.episode_times

    def _frame_hook(self) -> FrameHook:
        return FrameHook(record=self._count)

    def _count(self, rewards: Sequence[float], done: bool, info: Info) -> None:
        """Account for some steps."""
        self.rewards += rewards
        self.total_steps += len(rewards)
        if done:
            self.needs_reset = True
            total, length = sum(self.rewards), len(self.rewards)
            self.episode_returns.append(total)
            self.episode_lengths.append(length)
            self.episode_times.append(time.time() - self.t_start)
            known = self.current_reset_info
            info["episode"] = self._log_episode(round(total, 6), length, info, **known)
