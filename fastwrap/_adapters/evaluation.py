"""Measuring a policy on an env of any API."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import gymnasium as gym

from fastwrap._adapters.as_vec_env import to_vec_env
from fastwrap._chains.normalizers import frozen
from fastwrap._checks import whole_number
from fastwrap._spaces import Tree
from fastwrap._vec_env.envs import DummyVecEnv
from fastwrap._vec_env.evaluation import Evaluation, play_episodes
from fastwrap._vector.base import batch_size_of


def evaluate(policy: Any, venv: Any, n_episodes: int, *, deterministic: bool = True) -> Evaluation:
    """Play whole episodes, with the normalisers frozen meanwhile.

    Where there is a monitor its records are used, so Atari scores are of whole games and unclipped.
    Of several in an env, the outermost counts. Without one, the rewards that reach the normaliser
    are summed. A warning says if a figure may not be the game's own score, and what to change.

    Parameters
    ----------
    policy
        A function from the env's observations to its actions, or a model with SB3's ``predict``.
        If that takes ``action_masks``, it gets the envs'.
    venv
        A VecEnv, a Gymnasium vector env without a ``batch_size``, or a single env. It is left open.
    n_episodes
        How many to play. Each env plays a fixed share, since taking the first episodes to end
        would favour short ones.
    deterministic
        Is passed on to ``predict``.

    Returns
    -------
    Evaluation
        A named tuple of ``returns`` (float64) and ``lengths`` (int64), each of shape
        ``(n_episodes,)``, in the order that the episodes ended. Its ``mean`` and ``std`` are those
        of the returns. Lengths are the monitor's, so under ``make``'s Atari recipe they are frames.
    """
    whole_number("n_episodes", n_episodes)
    with frozen(venv), ExitStack() as stack:
        batch = venv
        if isinstance(venv, gym.vector.VectorEnv):
            if batch_size_of(venv):
                raise ValueError("evaluate steps all envs together; make them without a batch_size")
            batch = to_vec_env(venv)
        elif isinstance(venv, gym.Env):
            batch = stack.enter_context(DummyVecEnv([partial(_LeftOpen, venv)]))
            if callable(policy) and not hasattr(policy, "predict"):
                policy = partial(_act_in_batch_of_one, policy, Tree(venv.observation_space))
        return play_episodes(policy, batch, n_episodes, deterministic)


def _act_in_batch_of_one(policy: Any, tree: Tree, observations: Any) -> list[Any]:
    return [policy(tree.row(observations, 0))]


class _LeftOpen(gym.Wrapper[Any, Any, Any, Any]):
    def close(self) -> None:
        """The env is the caller's."""
