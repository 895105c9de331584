"""Checking a batch of actions, before any env is touched."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastwrap._spaces import Tree, is_array, shape_of
from fastwrap._types import Space


class ActionSplitter:
    """Turns a batch into a private sequence with one action per env.

    Actions keep the caller's dtype: casting float64 to a float32 space would change what the env
    computes.
    """

    def __init__(self, space: Space, num_envs: int) -> None:
        self._tree, self._num_envs = Tree(space), num_envs

    def split(self, actions: Any) -> Any:
        """For Dict and Tuple spaces, ``actions`` has their nesting and a batch at each leaf."""
        tree = self._tree
        if tree.is_leaf:
            return self._column(actions, tree.space)
        try:
            parts = tree.flatten(actions)
        except (LookupError, TypeError) as error:
            raise ValueError(f"the actions are not a batch of {tree.space}: {error!r}") from None
        columns = [self._column(*pair) for pair in zip(parts, tree.leaves, strict=True)]
        return [tree.build(list(row)) for row in zip(*columns, strict=True)]

    def split_rows(self, actions: Any) -> Any:
        """For Dict and Tuple spaces, ``actions`` may also list one whole action per env."""
        if self._tree.is_leaf or isinstance(actions, Mapping):
            return self.split(actions)
        return self._listed(actions)

    def _column(self, actions: Any, leaf: Space) -> Any:
        if not is_array(leaf):
            return self._listed(actions)
        array, shape = np.array(actions), (self._num_envs, *shape_of(leaf))
        if array.shape == shape:
            return array
        # Axes of length 1 may come or go, as learners give (N, 1) for a Discrete space.
        sides = [side for side in shape if side != 1]
        if array.shape[:1] != shape[:1] or list(array.squeeze().shape) != sides:
            raise ValueError(
                f"expected actions of shape {shape}, one for each of {self._num_envs} envs; "
                f"got shape {array.shape}"
            )
        return array.reshape(shape)

    def _listed(self, actions: Any) -> list[Any]:
        listed = list(actions)
        if len(listed) != self._num_envs:
            raise ValueError(f"expected {self._num_envs} actions, one per env; got {len(listed)}")
        return listed
