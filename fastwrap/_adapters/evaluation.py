"""Measuring a policy on an env of any API."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import gymnasium as gym

from fastwrap._adapters.as_vec_env import to_vec_env
from fastwrap._checks import whole_number
from fastwrap._spaces import Tree
from fastwrap._vec_env.envs import DummyVecEnv
from fastwrap._vec_env.evaluation import Evaluation, frozen, play_episodes
from fastwrap._vec_env.scores import warn_if_normalized


def evaluate(policy: Any, venv: Any, n_episodes: int, *, deterministic: bool = True) -> Evaluation:
    """Play whole episodes, with the normalisers frozen meanwhile.

    Where there is a monitor its records are used, so Atari scores are of whole games and unclipped.

    Parameters
    ----------
    policy
        A function from the env's observations to its actions, or a model with SB3's ``predict``.
        If that takes ``action_masks``, it gets the envs'.
    venv
        A VecEnv, a Gymnasium vector env or a single env. It is left open.
    n_episodes
        How many to play. Each env plays a fixed share, since taking the first episodes to end
        would favour short ones.
    deterministic
        Is passed on to ``predict``.
    """
    whole_number("n_episodes", n_episodes)
    with frozen(venv), ExitStack() as stack:
        batch = venv
        if isinstance(venv, gym.vector.VectorEnv):
            batch = to_vec_env(venv)
        elif isinstance(venv, gym.Env):
            batch = stack.enter_context(DummyVecEnv([partial(_LeftOpen, venv)]))
            if callable(policy) and not hasattr(policy, "predict"):
                policy = partial(_act_in_batch_of_one, policy, Tree(venv.observation_space))
        warn_if_normalized(venv, batch)
        return play_episodes(policy, batch, n_episodes, deterministic)


def _act_in_batch_of_one(policy: Any, tree: Tree, observations: Any) -> list[Any]:
    return [policy(tree.row(observations, 0))]


class _LeftOpen(gym.Wrapper[Any, Any, Any, Any]):
    def close(self) -> None:
        """The env is the caller's."""
