"""Laying out buffer pools: shared memory in which envs leave whole batches, to be leased out.

A pool has one array in each slot, then each row's place in a slot, and last the state of its frame
ring, if it has one.
"""

import mmap

import numpy as np

from fastwrap import _core
from fastwrap._engine.messages import Publish
from fastwrap._engine.workers.memory import SharedFile
from fastwrap._utils.types import Array

# A smaller batch is copied in about the time that it takes to lease it.
_SMALLEST_LENT_BYTES = 1 << 15


def is_worth_leasing(batch: Array) -> bool:
    return batch.nbytes >= _SMALLEST_LENT_BYTES and not batch.dtype.hasobject


def reserve(
    file: SharedFile, leaf: int, like: Array, rows: int, ring: _core.FrameRing | None
) -> Publish:
    """Make room for arrays with the form of ``like``, and return the request to fill them."""
    stride = _in_whole_pages(like.nbytes)  # Each slot is mapped on its own.
    size = _core.SLOTS_PER_POOL * stride + _bytes_of_places(rows) + (ring.nbytes if ring else 0)
    return Publish(leaf, file.reserve(size), stride, ring.arguments if ring else None)


def open_pool(file: SharedFile, request: Publish, like: Array, rows: int) -> _core.BufferPool:
    """The main process's side."""
    offsets = range(request.offset, _end_of_slots(request), request.stride)
    return _core.BufferPool(file, offsets, like, _places(file, request, rows))


def open_writer(file: SharedFile, request: Publish, column: Array) -> _core.PoolWriter:
    """A stepper's side."""
    slots = file.map(request.offset, _core.SLOTS_PER_POOL * request.stride)
    ring = None if request.ring is None else _core.FrameRing(*request.ring)
    if ring is not None:
        ring.move_to(ring_memory(file, request, ring, len(column)), copy=False)
    places = _places(file, request, len(column))
    return _core.PoolWriter(column, slots.reshape(-1, request.stride), places, ring)


def ring_memory(file: SharedFile, request: Publish, ring: _core.FrameRing, rows: int) -> Array:
    return file.map(_end_of_slots(request) + _bytes_of_places(rows), ring.nbytes)


def make_private(ring: _core.FrameRing) -> None:
    ring.move_to(np.empty(ring.nbytes, np.uint8))


def _end_of_slots(request: Publish) -> int:
    return request.offset + _core.SLOTS_PER_POOL * request.stride


def _places(file: SharedFile, request: Publish, rows: int) -> Array:
    return file.map(_end_of_slots(request), _bytes_of_places(rows)).view(np.int32)[:rows]


def _bytes_of_places(rows: int) -> int:
    return _in_whole_pages(rows * np.dtype(np.int32).itemsize)


def _in_whole_pages(size: int) -> int:
    return -(-size // mmap.ALLOCATIONGRANULARITY) * mmap.ALLOCATIONGRANULARITY
