"""Checking a batch of actions, before any env is touched."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from fastwrap._engine.messages import Convention, Description
from fastwrap._utils.errors import ActionsError
from fastwrap._utils.spaces import Tree, is_array, shape_of
from fastwrap._utils.tensors import as_array, is_tensor, to_numpy, without_bfloat16
from fastwrap._utils.types import Space

_NUMBERS = {int, float, bool}


class ActionSplitter:
    """Turns a batch into a private sequence with one action per env.

    As in the peers, an env gets ``actions[i]``, in the type and dtype given: a cast would change
    what the env computes. But tensors become arrays, so that workers need no torch, unless the
    convention is one that has no workers.
    """

    def __init__(self, env: Description, convention: Convention) -> None:
        space = env.action_space
        self._tree = Tree(_in_batched_order(space) if convention.batched_key_order else space)
        self._shape = space.shape if is_array(space) else None
        # Gymnasium's own envs refuse a tensor for a Discrete action.
        is_strict = env.module.startswith("gymnasium.") and type(space) is spaces.Discrete
        self._keep_tensors = convention.raw_errors and not is_strict

    def split(self, actions: Any, count: int, *, may_be_rows: bool = False) -> Any:
        """For Dict and Tuple spaces, ``actions`` has their nesting and a batch at each leaf.

        If ``may_be_rows``, it may instead list one whole action per env.
        """
        shape = self._shape
        if type(actions) is np.ndarray and shape is not None and actions.shape == (count, *shape):
            return actions.copy() if actions.dtype.isbuiltin == 1 else as_array(actions).copy()
        tree = self._tree
        if tree.is_leaf:
            return self._column(actions, tree.space, count)
        if may_be_rows and not isinstance(actions, Mapping):
            return _listed(actions, count)
        try:
            parts = tree.flatten(actions)
        except (LookupError, TypeError) as error:
            raise ActionsError(f"the actions are not a batch of {tree.space}: {error!r}") from None
        columns = [self._column(*pair, count) for pair in zip(parts, tree.leaves, strict=True)]
        return [tree.build(list(row)) for row in zip(*columns, strict=True)]

    def _column(self, actions: Any, leaf: Space, count: int) -> Any:
        if not is_array(leaf):
            return _listed(actions, count)
        shape = (count, *shape_of(leaf))
        if isinstance(actions, list | tuple):
            if shape == (len(actions),) and _NUMBERS.issuperset(map(type, actions)):
                return list(actions)
            if len(actions) == count and all(np.shape(action) == shape[1:] for action in actions):
                return [self._private(action) for action in actions]
            batch = np.array(to_numpy(list(actions)))
        else:
            batch = self._private(actions) if is_tensor(actions) else as_array(actions).copy()
        # Axes of length 1 may come or go, as learners give (N, 1) for a Discrete space.
        given = tuple(batch.shape)
        if given[:1] != shape[:1] or [n for n in given if n != 1] != [n for n in shape if n != 1]:
            raise ActionsError(
                f"expected actions of shape {shape}, one for each of {count} envs; "
                f"got shape {given}"
            )
        return batch.reshape(shape)

    def _private(self, value: Any) -> Any:
        if is_tensor(value) and self._keep_tensors:
            return without_bfloat16(value).clone()
        return copy.copy(to_numpy(value))


def _in_batched_order(space: Space) -> Space:
    """``space`` with its keys as ``batch_space`` leaves them, which may be sorted."""
    if isinstance(space, spaces.Dict):
        batched: Any = batch_space(space)
        return spaces.Dict([(key, _in_batched_order(space[key])) for key in batched])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([_in_batched_order(part) for part in space.spaces])
    return space


def _listed(actions: Any, count: int) -> list[Any]:
    listed = list(actions)
    if len(listed) != count:
        raise ActionsError(f"expected {count} actions, one per env; got {len(listed)}")
    return listed
