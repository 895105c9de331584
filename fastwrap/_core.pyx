# cython: language_level=3, wraparound=False, cdivision=True
"""The compiled part of fastwrap: one extension, built from the parts in ``_native``."""

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.exc cimport PyErr_CheckSignals, PyErr_SetFromErrno
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.pystate cimport PyThreadState
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.sequence cimport PySequence_GetItem
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, ceil, fabs, floor, isfinite, rintf, sqrt
from libc.stdint cimport int32_t, int64_t, intptr_t, uint8_t, uint16_t, uint32_t
from libc.stdlib cimport free, malloc, realloc
from libc.string cimport memchr, memcmp, memcpy, memmove, memset

import copy
import enum
import functools
import os
import socket
import sys

import numpy as np

cnp.import_array()

include "_native/arrays.pyx"
include "_native/backends.pyx"
include "_native/strided.pyx"
include "_native/pixels.pyx"
include "_native/taps.pyx"
include "_native/resample.pyx"
include "_native/sample.pyx"
include "_native/loans.pyx"
include "_native/stack.pyx"
include "_native/transitions.pyx"
include "_native/patches.pyx"
include "_native/tape.pyx"
include "_native/frame_store.pyx"
include "_native/moments.pyx"
include "_native/episodes.pyx"
include "_native/table.pyx"
include "_native/atari.pyx"
include "_native/codec.pyx"
include "_native/packing.pyx"
include "_native/infos.pyx"
include "_native/bell.pyx"
include "_native/channel.pyx"
include "_native/desk.pyx"
include "_native/system.pyx"
include "_native/slots.pyx"
include "_native/stepper.pyx"
include "_native/dispatch.pyx"
include "_native/requester.pyx"
include "_native/recovery.pyx"
include "_native/mirror.pyx"
