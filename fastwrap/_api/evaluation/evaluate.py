"""Measuring a policy on an env of any API."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import gymnasium as gym

from fastwrap._api.conversions.as_vec_env import with_reset_steps
from fastwrap._api.conversions.tensors import as_numpy_env
from fastwrap._api.evaluation.player import Evaluation, Player
from fastwrap._api.vec_env.envs import DummyVecEnv
from fastwrap._api.vector.base import batch_size_of
from fastwrap._logs.writer import keywords
from fastwrap._simulators.games.parallel import is_pettingzoo
from fastwrap._transforms.chains.normalizers import frozen
from fastwrap._utils.checks import whole_number
from fastwrap._utils.spaces import Tree


def evaluate(
    policy: Any,
    venv: Any,
    n_episodes: int | None = None,
    *,
    deterministic: bool = True,
    seeds: Iterable[int] | None = None,
    info_keywords: Sequence[str] = (),
) -> Evaluation:
    """Play whole episodes, with the normalisers frozen meanwhile.

    Where there is a monitor its records are used, so Atari scores are of whole games and unclipped.
    Of several in an env, the outermost counts. Without one, the rewards that reach the normaliser
    are summed. A warning says if a figure may not be the game's own score, and what to change.

    Parameters
    ----------
    policy
        A function from the env's observations to its actions, or a model with SB3's ``predict``.
        If that takes ``action_masks``, it gets the envs'. From an env that gives tensors, a
        function gets tensors, and ``predict`` gets NumPy arrays.
    venv
        A VecEnv, a Gymnasium vector env without a ``batch_size``, or a single env. It is left open.
    n_episodes
        How many to play. Each env plays a fixed share, since taking the first episodes to end
        would favour short ones.
    deterministic
        Is passed on to ``predict``.
    seeds
        In place of ``n_episodes``: one episode is played from each, so a deterministic policy gets
        the same results from any number of envs. A game has an episode for each of its agents.
    info_keywords
        Entries of each episode's last info to return too, such as "is_success".

    Returns
    -------
    Evaluation
        A named tuple of ``returns`` (float64) and ``lengths`` (int64), each of shape
        ``(n_episodes,)``, in the order of the seeds, or else in that in which the episodes ended.
        Its ``mean`` and ``std`` are those of the returns, and its ``infos`` has an array for each
        keyword. Lengths are the monitor's, so under ``make``'s Atari recipe they are frames.
    """
    if is_pettingzoo(venv):
        raise TypeError("a game is evaluated as a batch; give its function to fastwrap.make")
    listed = None if seeds is None else _checked(seeds, n_episodes)
    count = whole_number("n_episodes", n_episodes) if listed is None else len(listed)
    with frozen(venv), ExitStack() as stack:
        if (plain := as_numpy_env(venv)) is not None:
            venv, policy = plain, plain.adapt(policy)
        batch = venv
        if isinstance(venv, gym.vector.VectorEnv):
            if batch_size_of(venv):
                raise ValueError("evaluate steps all envs together; make them without a batch_size")
            batch = with_reset_steps(venv)
        elif isinstance(venv, gym.Env):
            batch = stack.enter_context(DummyVecEnv([partial(_LeftOpen, venv)]))
            if callable(policy) and not hasattr(policy, "predict"):
                policy = partial(_act_in_batch_of_one, policy, Tree(venv.observation_space))
        player = Player(policy, batch, deterministic, keywords(info_keywords))
        return player.play(count) if listed is None else player.play_seeds(listed)


def _checked(seeds: Any, n_episodes: int | None) -> list[int]:
    if not isinstance(seeds, Iterable) or isinstance(seeds, str | bytes):
        raise TypeError(f"seeds must be a list of integers; got {seeds!r}")
    listed = [whole_number(f"seeds[{place}]", seed, 0) for place, seed in enumerate(seeds)]
    if not listed or n_episodes not in (None, len(listed)):
        raise ValueError(
            f"seeds must list one for each episode; got {len(listed)} for n_episodes={n_episodes}"
        )
    return listed


def _act_in_batch_of_one(policy: Any, tree: Tree, observations: Any) -> list[Any]:
    return [policy(tree.row(observations, 0))]


class _LeftOpen(gym.Wrapper[Any, Any, Any, Any]):
    def close(self) -> None:
        """The env is the caller's."""
