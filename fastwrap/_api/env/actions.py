"""Wrappers that change actions."""

import copy
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from fastwrap._api.env.base import Wrapper
from fastwrap._utils.saving import Saving
from fastwrap._utils.types import Array, Env

_SONIC = (["LEFT"], ["RIGHT"], ["LEFT", "DOWN"], ["RIGHT", "DOWN"], ["DOWN"], ["DOWN", "B"], ["B"])


class _MapAction(Wrapper, gym.ActionWrapper[Any, Any, Any]):
    pass


class ClipActionsWrapper(_MapAction):
    """Clips each action to the bounds of the action space, after replacing NaN with 0.

    Parameters
    ----------
    env : gymnasium.Env
        An env whose actions are in a Box.
    """

    _saving = Saving(keys={"low": "_low", "high": "_high"})

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        if not isinstance(env.action_space, spaces.Box):
            raise TypeError(f"only Box actions can be clipped; got {env.action_space}")
        self._low, self._high = env.action_space.low, env.action_space.high

    def action(self, action: Array) -> Array:
        clipped: Array = np.clip(np.nan_to_num(action), self._low, self._high)
        return clipped


class ActionSubset(_MapAction):
    """Offers only some of the env's actions, as a Discrete space.

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    actions : sequence
        Action ``i`` of the wrapper is the env's ``actions[i]``.

    Raises
    ------
    ValueError
        If one of them is not in the env's action space.
    """

    def __init__(self, env: Env, actions: Sequence[Any]) -> None:
        super().__init__(env, actions=actions)
        self.actions = list(actions)
        strangers = [action for action in self.actions if action not in env.action_space]
        if strangers or not self.actions:
            raise ValueError(f"expected actions from {env.action_space}; got {strangers}")
        self.action_space = spaces.Discrete(len(self.actions))

    def action(self, action: Any) -> Any:
        if not 0 <= action < len(self.actions):
            raise ValueError(f"the action must be from 0 to {len(self.actions) - 1}; got {action}")
        return copy.copy(self.actions[action])


class MarloWrapper(ActionSubset):
    """Offers only the actions of a MarLo env that move and turn.

    Parameters
    ----------
    env : gymnasium.Env
        The env to wrap.
    allowed_action_list : sequence of int
        The env's actions to keep.
    """

    def __init__(self, env: Env, allowed_action_list: Sequence[int] = (3, 4, 7, 8)) -> None:
        Wrapper.__init__(self, env, allowed_action_list=allowed_action_list)
        super().__init__(env, allowed_action_list)


class Discretizer(ActionSubset):
    """Offers some combinations of a Retro console's buttons, as a Discrete space.

    Parameters
    ----------
    env : gymnasium.Env
        A Retro env with MultiBinary actions.
    combos : sequence of sequence of str
        For each action, the names of the buttons that it holds down.

    Raises
    ------
    ValueError
        If the console has no button of some name.
    """

    def __init__(self, env: Env, combos: Sequence[Sequence[str]]) -> None:
        Wrapper.__init__(self, env, combos=combos)
        buttons = list(getattr(env.unwrapped, "buttons", ()))
        if not buttons or not isinstance(env.action_space, spaces.MultiBinary):
            raise TypeError(f"expected a Retro env with MultiBinary actions; got {env}")
        unknown = [name for combo in combos for name in combo if name not in buttons]
        if unknown:
            raise ValueError(f"there is no button {unknown[0]!r}; this console has {buttons}")
        masks = [np.array([name in combo for name in buttons], np.int8) for combo in combos]
        super().__init__(env, masks)


class SonicDiscretizer(Discretizer):
    """Offers the seven button combinations that matter in Sonic, as a Discrete space.

    Parameters
    ----------
    env : gymnasium.Env
        A Retro env of a Genesis game.
    """

    def __init__(self, env: Env) -> None:
        Wrapper.__init__(self, env)
        super().__init__(env, _SONIC)
