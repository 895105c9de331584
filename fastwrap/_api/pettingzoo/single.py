"""SuperSuit's wrappers for a Gymnasium env, which is as a game with one nameless agent."""

from typing import Any, SupportsFloat

import gymnasium as gym

from fastwrap._api.pettingzoo.agents import Plan, clipped, skip_length
from fastwrap._utils.saving import Saving
from fastwrap._utils.types import Env, Info, Reset, Step


class MapObservations(gym.ObservationWrapper[Any, Any, Any]):
    _saving = Saving(keys={"map": "_map"})

    def __init__(self, env: Env, plan: Plan) -> None:
        super().__init__(env)
        self._map = plan(None, env.observation_space)
        self.observation_space = self._map.space

    def observation(self, observation: Any) -> Any:
        return self._map.apply(observation)


class Remember(MapObservations):
    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        self._map.forget()
        return super().reset(seed=seed, options=options)


class ClipReward(gym.RewardWrapper[Any, Any]):
    _saving = Saving(keys={"bounds": "_bounds"})

    def __init__(self, env: Env, low: float, high: float) -> None:
        super().__init__(env)
        self._bounds = low, high

    def reward(self, reward: SupportsFloat) -> Any:
        return clipped(reward, *self._bounds)


class FrameSkip(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env, num_frames: tuple[int, int]) -> None:
        super().__init__(env)
        self.num_frames = num_frames

    def step(self, action: Any) -> Step:
        total: Any = 0.0
        for _ in range(skip_length(self.env, self.num_frames)):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += reward
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info
