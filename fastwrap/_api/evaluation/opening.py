"""Finding out whether seeds decide an env's episodes, by playing their first steps again.

An env that ignores its seeds may play the same few episodes in every row of a batch.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import registry
from gymnasium.utils.env_checker import data_equivalence

from fastwrap._simulators.source import Source
from fastwrap._transforms.chains.scores import is_record
from fastwrap._utils.layers import assembly_of, env_id_of
from fastwrap._utils.spaces import Tree, modernize
from fastwrap._utils.types import VecEnvLike, VecStep

#: Few, since some simulators round in another way after an earlier episode, and then drift.
_STEPS = 20


def is_known_to_follow_seeds(venv: VecEnvLike) -> bool:
    """Gymnasium's own envs do, although BipedalWalker drifts with what it has played before."""
    spec = registry.get(env_id_of(venv) or "")
    return spec is not None and Source(spec).is_gymnasiums


class Opening:
    """The steps of a batch from a reset, up to its first ending."""

    def __init__(self, venv: VecEnvLike) -> None:
        self._venv, self._tree = venv, Tree(modernize(venv.observation_space))
        # The user's wrappers may rightly pay by what they have seen in earlier episodes.
        self._is_shaped = getattr(assembly_of(venv), "has_wrappers", False)
        self._steps: list[tuple[Any, list[Any]]] = []
        self._is_whole = False

    def begin(self, observations: Any) -> Callable[[Any], VecStep]:
        """Note a reset's observations, and return the function to step the batch with."""
        self._first = deepcopy(self._tree.flatten(observations))
        return self._step

    def check_repeats(self, observations: Any) -> None:
        """Raise ValueError unless the reset that gave ``observations`` leads to the same steps."""
        if not _are_close(self._first, self._tree.flatten(observations)) or not all(
            _are_close(expected, self._results(self._venv.step(actions)))
            for actions, expected in self._steps
        ):
            raise ValueError(
                "the same seeds and actions gave other results, so seeds mean nothing to this "
                "env. Pass n_episodes instead, or have its reset(seed=...) decide the episode"
            )

    def _step(self, actions: Any) -> VecStep:
        kept = None if self._is_whole else deepcopy(actions)
        step: VecStep = self._venv.step(actions)
        if not self._is_whole:
            if not any(info.get("worker_restarted") for info in step[3]):
                self._steps.append((kept, deepcopy(self._results(step))))
            self._is_whole = len(self._steps) == _STEPS or bool(np.any(step[2]))
        return step

    def _results(self, step: VecStep) -> list[Any]:
        """After an ending, the observations are of an episode that no seed was given for."""
        observations, rewards, dones, infos = step
        scores = [x["episode"]["r"] for x in infos if is_record(x.get("episode"))]
        shown = [] if np.any(dones) else self._tree.flatten(observations)
        return [dones, scores if self._is_shaped else rewards, *shown]


def _are_close(expected: list[Any], found: list[Any]) -> bool:
    return all(
        np.allclose(a, b, 1e-4, 1e-6, equal_nan=True)
        if a.dtype.kind == "f" and a.shape == b.shape
        else data_equivalence(a, b)
        for a, b in zip(map(np.asarray, expected), map(np.asarray, found), strict=False)
    )
