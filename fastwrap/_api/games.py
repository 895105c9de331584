"""What games have besides their steps, as a batch, through the wrappers of either API."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastwrap._transforms.chains.reading import schedule_of
from fastwrap._utils.layers import layers
from fastwrap._utils.types import Array


def game_states(env: Any) -> Any:
    """Each game's ``state()``, as for a centralised critic.

    Parameters
    ----------
    env
        A batch of games in either API, with any wrappers. None of those touches the states.

    Returns
    -------
    ndarray or dict
        With a leading axis that has an entry for each game, and not for each agent. Like its
        observations, the state of a game that has just been reset is that of its new episode.
    """
    engine = _schedule(env).engine
    if not engine.num_agents:
        raise TypeError("only a batch of multi-agent games has states")
    call = engine.send_call("method", engine.all, [("state", (), {})] * engine.num_envs)
    return _stacked(engine.results_of(call))


def action_masks(env: Any) -> Array:
    """Which actions are legal in each row.

    A game's masks are the "action_mask" entries of its agents' observations or infos, or else
    what its own ``action_masks()`` gives. Any other env needs that method.

    Parameters
    ----------
    env
        A batch in either API, with any wrappers.

    Returns
    -------
    ndarray
        Booleans of shape (rows, actions). They are all True for an agent that is not in its game.
    """
    return np.array(_schedule(env).call("method", None, "action_masks", (), {}), bool)


def _schedule(env: Any) -> Any:
    *_, base = layers(env)
    if (schedule := schedule_of(base)) is None:
        raise TypeError(f"expected a batch that fastwrap steps; got {type(base).__name__}")
    return schedule


def _stacked(states: Sequence[Any]) -> Any:
    if isinstance(states[0], Mapping):
        return {key: _stacked([state[key] for state in states]) for key in states[0]}
    return np.stack(states)
