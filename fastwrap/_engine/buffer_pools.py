"""Laying out buffer pools: shared memory in which envs leave whole batches, to be leased out.

A pool has one array in each slot, and after those the state of its frame ring, if it has one.
"""

import mmap

import numpy as np

from fastwrap import _core
from fastwrap._engine.messages import Publish
from fastwrap._engine.workers.memory import SharedFile
from fastwrap._utils.types import Array

# A smaller batch is copied in about the time that it takes to lease it.
_SMALLEST_LENT_BYTES = 1 << 15


def is_worth_leasing(column: Array) -> bool:
    return column.nbytes >= _SMALLEST_LENT_BYTES and not column.dtype.hasobject


def reserve(file: SharedFile, leaf: int, like: Array, ring: _core.FrameRing | None) -> Publish:
    """Make room for arrays with the form of ``like``, and return the request to fill them."""
    page = mmap.ALLOCATIONGRANULARITY  # Each slot is mapped on its own.
    stride = -(-like.nbytes // page) * page
    offset = file.reserve(_core.SLOTS_PER_POOL * stride + (ring.nbytes if ring else 0))
    return Publish(leaf, offset, stride, ring.arguments if ring else None)


def open_pool(file: SharedFile, request: Publish, like: Array) -> _core.BufferPool:
    """The main process's side."""
    return _core.BufferPool(
        file, range(request.offset, _end_of_slots(request), request.stride), like
    )


def open_writer(file: SharedFile, request: Publish, column: Array) -> _core.PoolWriter:
    """A stepper's side."""
    slots = file.map(request.offset, _core.SLOTS_PER_POOL * request.stride)
    ring = None if request.ring is None else _core.FrameRing(*request.ring)
    if ring is not None:
        ring.move_to(ring_memory(file, request, ring), copy=False)
    return _core.PoolWriter(column, slots.reshape(-1, request.stride), ring)


def ring_memory(file: SharedFile, request: Publish, ring: _core.FrameRing) -> Array:
    return file.map(_end_of_slots(request), ring.nbytes)


def make_private(ring: _core.FrameRing) -> None:
    ring.move_to(np.empty(ring.nbytes, np.uint8))


def _end_of_slots(request: Publish) -> int:
    return request.offset + _core.SLOTS_PER_POOL * request.stride
