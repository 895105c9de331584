"""What SuperSuit's stateless wrappers compute for one agent. Each gives SuperSuit's own spaces."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter, methodcaller
from typing import Any

import numpy as np
from gymnasium import spaces

from fastwrap import _core
from fastwrap._transforms.frames import FrameMap
from fastwrap._utils.spaces import Tree, box_like
from fastwrap._utils.types import Array, Space

COLOURS = ("R", "G", "B")
#: The entry that tells an agent which one it is, if its observations are a Dict.
INDICATOR = "agent_indicator"

_GRAY_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
# SuperSuit's least upper bound for padding, so that a bound is never equal to the lower one.
_LEAST_HIGH = 1e-5


def box(space: Space, *ranks: int) -> spaces.Box:
    """``space``, if it is a Box with one of these numbers of axes. By default any will do."""
    if not isinstance(space, spaces.Box):
        raise TypeError(f"expected observations in a Box; got {space}")
    if ranks and len(space.shape) not in ranks:
        counts = " or ".join(map(str, ranks))
        raise ValueError(f"expected observations with {counts} axes; got shape {space.shape}")
    return space


def reduce_colour(space: Space, mode: str) -> FrameMap:
    """A channel is a view, which the next kernel reads where it lies."""
    if (image := box(space, 3)).shape[2] != len(COLOURS):
        raise ValueError(f"expected images of shape (H, W, 3); got {image.shape}")
    return _of_bounds(image, _gray if mode == "full" else itemgetter((..., COLOURS.index(mode))))


def resize(space: Space, height: int, width: int, linear: bool) -> FrameMap:
    return _of_bounds(box(space, 2, 3), partial(_sample, height, width, linear))


def cast(space: Space, dtype: Any) -> FrameMap:
    return _of_bounds(box(space), methodcaller("astype", dtype))


def rescale(space: Space, low: float, high: float) -> FrameMap:
    """From the bounds of the space to these."""
    given = box(space)
    if given.dtype not in (np.float32, np.float64):
        raise TypeError(f"expected float observations; got {given.dtype}. Use dtype_v0 first")
    if not given.is_bounded():
        raise ValueError(f"observations are scaled by their bounds, which must be finite: {given}")
    bounds = (np.full(given.shape, bound, given.dtype) for bound in (low, high))
    apply = partial(_rescale, given.low, given.high - given.low, high - low, low)
    return FrameMap(box_like(given, *bounds), apply)


def indicate(space: Space, index: int, count: int) -> FrameMap:
    """Add that the observer is number ``index`` of ``count``."""
    one_hot = np.arange(count) == index
    if isinstance(space, spaces.Discrete):
        return FrameMap(spaces.Discrete(space.n * count), partial(_pair, space.start, count, index))
    if isinstance(space, spaces.Dict) and INDICATOR not in space.spaces:
        entries = [*space.items(), (INDICATOR, spaces.Box(0, 1, (count,)))]
        return FrameMap(spaces.Dict(entries), partial(_with_entry, one_hot.astype(np.float32)))
    if not isinstance(space, spaces.Box):
        raise TypeError(f"an agent indicator needs a Box, a Discrete or a Dict; got {space}")
    given = box(space, 1, 2, 3)
    mark = 1 if np.isinf(given.high).any() else given.high.max()
    low, high = np.zeros(count), np.full(count, given.high.min())
    marked = box_like(given, _append(low, given.low), _append(high, given.high))
    return FrameMap(marked, partial(_append, (one_hot * mark).astype(given.dtype)))


def widest(each: Sequence[Space]) -> Space:
    """The space that all of these can be padded to."""
    first = each[0]
    if all(isinstance(space, spaces.Discrete) for space in each):
        return spaces.Discrete(max(space.n for space in each))  # type: ignore[attr-defined]
    if all(isinstance(space, spaces.Box) for space in each):
        boxes: Any = each
        if len({(len(space.shape), space.dtype) for space in boxes}) == 1:
            shape = tuple(map(max, zip(*(space.shape for space in boxes), strict=True)))
            lows = [_pad(shape, x.low, min(0, x.low.min())) for x in boxes]
            highs = [_pad(shape, x.high, max(_LEAST_HIGH, x.high.max())) for x in boxes]
            return box_like(boxes[0], np.min(lows, 0), np.max(highs, 0))
    trees = list(map(Tree, each))
    if not trees[0].is_leaf and all(tree.paths == trees[0].paths for tree in trees):
        leaves = zip(*(tree.leaves for tree in trees), strict=True)
        return trees[0].build_space(x[0] if x.count(x[0]) == len(x) else widest(x) for x in leaves)
    other = next((space for space in each if space != first), first)
    raise ValueError(
        f"{first} and {other} cannot be padded to one space. They must all be Discrete, or Boxes "
        "of one dtype and number of axes, or Dicts of those with the same keys"
    )


def pad(space: Space, padded: Space) -> FrameMap:
    """Observations get trailing zeros."""
    return FrameMap(padded, _by_leaf(space, padded, _padding))


def unpad(space: Space, padded: Space) -> FrameMap:
    """Actions lose their trailing entries, and a choice past the last becomes the first."""
    return FrameMap(padded, _by_leaf(space, padded, _unpadding))


def unpad_within_bounds(space: Space, padded: Space) -> FrameMap:
    """As ``unpad``, and what lies beyond the agent's own bounds is clipped."""
    unpadded, clip = unpad(space, padded).apply, _by_leaf(space, padded, _clipping)
    return FrameMap(padded, unpadded).then(lambda _: FrameMap(padded, clip))


def _of_bounds(space: spaces.Box, apply: Callable[[Any], Array]) -> FrameMap:
    low, high = apply(space.low), apply(space.high)
    return FrameMap(spaces.Box(low, high, dtype=low.dtype.type), apply)


def _gray(image: Array) -> Array:
    # The last bit of this product depends on the BLAS and decides some bytes, so it is NumPy's own.
    gray: Array = (image.astype(np.float32) @ _GRAY_WEIGHTS).astype(np.uint8)
    return gray


def _sample(height: int, width: int, linear: bool, image: Array) -> Array:
    if image.dtype == np.uint8:
        return _core.sample(image, height, width, linear)
    return _core.sample(image.astype(np.float32), height, width, linear).astype(image.dtype)


def _rescale(low: Array, span: Array, new_span: float, new_low: float, values: Array) -> Array:
    scaled: Array = (values - low) / span * new_span + new_low
    return scaled


def _pair(start: int, count: int, index: int, choice: int) -> int:
    return (choice - start) * count + index


def _with_entry(indicator: Array, observation: dict[str, Any]) -> dict[str, Any]:
    return {**observation, INDICATOR: indicator.copy()}


def _append(channels: Array, observation: Any) -> Array:
    array = np.asarray(observation)
    return _core.append_channels(array[..., None] if array.ndim == 2 else array, channels)


def _pad(shape: tuple[int, ...], values: Any, fill: float = 0) -> Array:
    values = np.asarray(values)
    padded = np.full(shape, fill, values.dtype)
    padded[tuple(map(slice, values.shape))] = values
    return padded


def _padding(space: Any, padded: Any) -> Callable[[Any], Any]:
    if isinstance(space, spaces.Discrete):
        return partial(_pair, space.start, 1, 0) if space.start else _same
    return _same if space.shape == padded.shape else partial(_pad, padded.shape)


def _unpadding(space: Any, padded: Any) -> Callable[[Any], Any]:
    if isinstance(space, spaces.Discrete):
        return partial(_own_choice, int(space.start), int(space.n))
    return _same if space.shape == padded.shape else itemgetter(tuple(map(slice, space.shape)))


def _clipping(space: Any, _padded: Any) -> Callable[[Any], Any]:
    return methodcaller("clip", space.low, space.high) if isinstance(space, spaces.Box) else _same


def _own_choice(start: int, count: int, choice: int) -> int:
    return start + choice if choice < count else start


def _same(value: Any) -> Any:
    return value


def _by_leaf(space: Space, padded: Space, plan: Callable[[Any, Any], Any]) -> Callable[[Any], Any]:
    tree = Tree(space)
    pairs = zip(tree.leaves, Tree(padded).leaves, strict=True)
    each = [_same if own == wide else plan(own, wide) for own, wide in pairs]
    return each[0] if tree.is_leaf else partial(_apply_each, tree, each)


def _apply_each(tree: Tree, each: list[Callable[[Any], Any]], value: Any) -> Any:
    return tree.build([apply(part) for apply, part in zip(each, tree.flatten(value), strict=True)])
