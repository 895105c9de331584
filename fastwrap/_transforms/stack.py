"""Frame stacking for a batch of envs, with any nesting of observations."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from fastwrap import _core
from fastwrap._transforms.base import Finals, Masks, Transform
from fastwrap._utils.checks import whole_number
from fastwrap._utils.keys import Entries, Keys, naming
from fastwrap._utils.spaces import Tree, box_like, is_array, shape_of, zeros
from fastwrap._utils.types import Array, Mask, Space

#: What can stand before an episode's first observation, in words.
PADDINGS = {"zero": "zeros", "reset": "its first frame", "given": "a given frame"}


class Stacker(Transform):
    """Keeps the last ``depth`` observations of each env, oldest first.

    ``axis_of(path, leaf)`` gives "first" or "last" to join a leaf's frames along that axis, or
    "new" for a leading axis. ``padding`` is the observation that stands before an episode's first;
    None repeats that first one. Every stack is the caller's own. Entries that ``keys`` leaves out
    are passed through.
    """

    space: Space
    state_keys = ("rings",)

    def __init__(
        self,
        space: Space,
        num_envs: int,
        depth: int,
        axis_of: Callable[[tuple[Any, ...], Space], str],
        padding: Any,
        keys: Keys = None,
    ) -> None:
        self.num_envs = num_envs
        self._depth = whole_number("the number of frames to stack", depth)
        entries = self.entries = Entries(space, keys)
        self.tree, self._axes = entries.tree, []
        for path, leaf in zip(entries.paths, entries.leaves, strict=True):
            with naming(path):
                self._axes.append(axis_of(path, leaf))
        self.fit(space)
        paddings = [None] * len(entries.leaves) if padding is None else entries.take(padding)
        is_zero = padding is not None and not any(map(np.any, paddings))
        #: One of PADDINGS.
        self.padding = "reset" if padding is None else "zero" if is_zero else "given"
        self.rings = [
            _core.FrameRing(num_envs, self._depth, shape_of(leaf), leaf.dtype, axis, pad)
            for leaf, axis, pad in zip(entries.leaves, self._axes, paddings, strict=True)
        ]

    def fit(self, space: Space) -> None:
        entries = Entries(space, None if self.tree.is_leaf else self.entries.paths)
        axes = iter(self._axes)
        stacks = entries.plan(lambda leaf: stacked_space(leaf, self._depth, next(axes)))
        self.space = entries.space_with(stacks)

    def reset(self, observations: Any, mask: Mask) -> Any:
        return self.push(observations, mask, mask)

    def step(
        self, observations: Any, rewards: Array, masks: Masks, finals: Finals
    ) -> tuple[Any, Array]:
        for place, final in finals.items():
            row, parts = masks.envs(place), zip(self.rings, self.entries.take(final), strict=True)
            finals[place] = self.entries.put(final, [ring.peek(row, x) for ring, x in parts])
        return self.push(observations, masks.starts, None, masks.rows), rewards

    def observe(self, observations: Any) -> Any:
        rows = range(self.num_envs)
        stacks = [np.stack([ring.peek(row) for row in rows]) for ring in self.rings]
        return self.entries.put(observations, stacks)

    def push(
        self, batch: Any, starts: Mask | None, fresh: Mask | None = None, rows: Array | None = None
    ) -> Any:
        """Add a frame in the ``fresh`` envs (default: all); it begins an episode in ``starts``.

        ``rows`` lists the envs that the batch and the masks are about, if those are not all.
        """
        if self.tree.is_leaf:
            return self.rings[0].push(batch, starts, fresh, rows)
        parts = zip(self.rings, self.entries.take(batch), strict=True)
        return self.entries.put(batch, [ring.push(x, starts, fresh, rows) for ring, x in parts])

    def delegate(self, batch: Any, offer: Callable[[_core.FrameRing, Any], None] | None) -> None:
        """Offer each ring, with its part of ``batch``, to workers who may do its stacking.

        ``batch`` may be None, if there has been none. With no ``offer``, whatever workers propose
        from now on is passed over.
        """
        parts = [None] * len(self.rings) if batch is None else self.entries.take(batch)
        for ring, part in zip(self.rings, parts, strict=True):
            ring.trusts_workers = offer is not None
            if offer is not None:
                offer(ring, part)

    def delegate_later(self, offer: Callable[[_core.FrameRing, Any], None] | None) -> None:
        """``delegate`` after the next ``push``, for a restored run, which has no reset to do it."""

        def push_and_delegate(batch: Any, *arguments: Any) -> Any:
            del vars(self)["push"]
            stacks = self.push(batch, *arguments)
            self.delegate(batch, offer)
            return stacks

        vars(self)["push"] = push_and_delegate

    def current(self) -> Any:
        """The stacks that the last ``push`` returned. An entry that is not stacked is None."""
        return self.observe(self.tree.build([None] * len(self.tree.leaves)))


def gymnasium_stacker(
    space: Space, num_envs: int, depth: int, padding_type: Any, keys: Keys = None
) -> Stacker:
    """Stacks on a new axis, padded with "reset" (the first frame), "zero" or a given frame."""
    tree = Tree(space)
    padding = padding_type
    if is_named_padding(padding_type, space):
        nearest_zero = tree.build([_nearest_zero(leaf) for leaf in tree.leaves])
        padding = nearest_zero if padding_type == "zero" else None
    return Stacker(space, num_envs, depth, lambda _path, _leaf: "new", padding, keys)


def is_named_padding(padding_type: Any, space: Space) -> bool:
    """True for "reset" and "zero", and False for an observation. Anything else is refused."""
    is_text = isinstance(padding_type, str)
    if is_text and padding_type in ("reset", "zero"):
        return True
    if (is_text and is_array(space)) or padding_type not in space:
        raise ValueError(
            f"padding_type must be 'reset', 'zero' or an observation; got {padding_type!r}"
        )
    return False


def _nearest_zero(leaf: Space) -> Any:
    if isinstance(leaf, spaces.Box):
        return np.clip(zeros(leaf), leaf.low, leaf.high)
    return getattr(leaf, "start", zeros(leaf))


def stacked_space(leaf: Space, depth: int, axis: str) -> Space:
    if axis == "new" and is_array(leaf):
        return batch_space(leaf, depth)
    if not isinstance(leaf, spaces.Box):
        raise TypeError(
            f"cannot stack observations of {leaf}; they must be in a Box. To leave an entry of a "
            "Dict out, name the others in keys, or in stack_keys for make"
        )
    # Bounds repeat element by element, though the data goes frame by frame. That is SB3's way, and
    # saved models would fail its space check otherwise.
    along = 0 if axis == "first" else -1
    return box_like(leaf, np.repeat(leaf.low, depth, along), np.repeat(leaf.high, depth, along))
