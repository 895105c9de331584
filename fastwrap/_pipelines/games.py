"""What ``make`` does if its function gives a game, which shows only once one is made."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fastwrap._pipelines.scoring import keep_score
from fastwrap._pipelines.stages import ClipReward, Monitor, Stage
from fastwrap._simulators.games.parallel import MaskedGame
from fastwrap._utils.checks import one_of
from fastwrap._utils.spaces import is_channels_first


@dataclass(frozen=True)
class GameMaker:
    """From a parallel env to a game. It takes the place of all the stages in each env."""

    wrapper: Callable[[Any], Any] | None
    pad: bool
    agent_indicator: bool

    def __post_init__(self) -> None:
        one_of("pad", self.pad, True, False)
        one_of("agent_indicator", self.agent_indicator, True, False)

    def __call__(self, env: Any) -> MaskedGame:
        if self.wrapper is not None:
            given, env = env, self.wrapper(env)
            keep_score(given, env)
        if self.pad or self.agent_indicator:
            ss = importlib.import_module(
                "fastwrap._compat.supersuit.functions"
            )  # It needs PettingZoo.
            env = ss.padded_where_unlike(env) if self.pad else env
            env = ss.agent_indicator_v0(env) if self.agent_indicator else env
        game = MaskedGame(env)
        if self.agent_indicator and is_channels_first(game.row_space):
            raise ValueError(
                "agent_indicator=True adds planes to an image's last axis, but one of shape "
                f"{game.row_space.shape} is taken to have its channels first. Observe a Dict with "
                "the image in it, which gains a one-hot entry instead"
            )
        return game

    def check_is_not_needed(self) -> None:
        """For a batch whose envs are no games."""
        if self.pad or self.agent_indicator:
            name = "pad" if self.pad else "agent_indicator"
            raise ValueError(f"{name}=True is for PettingZoo's parallel envs, and these are not")

    def on_batch(
        self, inner: Sequence[Stage], outer: Sequence[Stage], arguments: Mapping[str, Any]
    ) -> list[Stage]:
        """The stages for a batch of games. ``arguments`` are those that could ask for others."""
        moved = inner[self.wrapper is not None :]
        if not all(isinstance(stage, Monitor | ClipReward) for stage in moved):
            name = next(name for name, value in arguments.items() if value)
            raise ValueError(
                f"{name} is for envs of one agent, and not for games. Change a game's observations "
                "and actions in wrapper=, as with fastwrap.supersuit"
            )
        return [*moved, *outer]
