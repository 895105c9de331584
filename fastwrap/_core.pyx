# cython: language_level=3, wraparound=False, cdivision=True
"""The compiled part of fastwrap: one extension, built from the parts in ``_native``."""

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.exc cimport PyErr_CheckSignals, PyErr_SetFromErrno
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.pyport cimport PY_SSIZE_T_MAX
from cpython.pystate cimport PyThreadState
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.sequence cimport PySequence_GetItem
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, ceil, fabs, floor, isfinite, rintf, sqrt
from libc.stdint cimport int32_t, int64_t, intptr_t, uint8_t, uint16_t, uint32_t
from libc.stdlib cimport free, malloc, realloc
from libc.string cimport memchr, memcmp, memcpy, memmove, memset

import _random
import copy
import ctypes
import enum
import functools
import os
import random
import socket
import sys

import numpy as np

cnp.import_array()

include "_native/kernels/arrays.pyx"
include "_native/kernels/backends.pyx"
include "_native/kernels/strided.pyx"
include "_native/kernels/pixels.pyx"
include "_native/kernels/taps.pyx"
include "_native/kernels/resample.pyx"
include "_native/kernels/sample.pyx"
include "_native/ipc/leases.pyx"
include "_native/kernels/stack.pyx"
include "_native/replay/transitions.pyx"
include "_native/replay/patches.pyx"
include "_native/replay/frame_sequence.pyx"
include "_native/replay/frame_store.pyx"
include "_native/kernels/moments.pyx"
include "_native/kernels/episodes.pyx"
include "_native/kernels/atari.pyx"
include "_native/kernels/mujoco.pyx"
include "_native/ipc/codec.pyx"
include "_native/ipc/packing.pyx"
include "_native/ipc/infos.pyx"
include "_native/ipc/counter.pyx"
include "_native/ipc/channel.pyx"
include "_native/ipc/step_buffer.pyx"
include "_native/ipc/system.pyx"
include "_native/ipc/slots.pyx"
include "_native/ipc/scopes.pyx"
include "_native/ipc/stepper.pyx"
include "_native/ipc/dispatch.pyx"
include "_native/ipc/requester.pyx"
include "_native/ipc/recovery.pyx"
include "_native/ipc/delta.pyx"
