# The table of row loops in use. simd/rows.h documents each loop.

cdef extern from "kernels/simd/rows.h" nogil:
    enum:
        FW_RED
        FW_GREEN
        FW_BLUE
        FW_SHIFT
        FW_HALF
        FW_MAX_BACKENDS
        FW_ROW_BLOCK
        FW_WINDOW
        FW_TILE

    ctypedef struct fw_across:
        Py_ssize_t blocks, taps, step
        const int32_t* source
        const int32_t* target
        const uint8_t* shuffle
        const float* weights

    ctypedef struct fw_window:
        Py_ssize_t channels, step, pixels, offset, reach
        uint8_t[FW_WINDOW] pick, pack

    ctypedef struct fw_backend:
        const char* name
        int lanes, window
        Py_ssize_t (*gray)(const uint8_t*, uint8_t*, Py_ssize_t, int) noexcept nogil
        Py_ssize_t (*maximum)(const uint8_t*, const uint8_t*, uint8_t*, Py_ssize_t) noexcept nogil
        Py_ssize_t (*split3)(const uint8_t*, uint8_t*, Py_ssize_t, Py_ssize_t) noexcept nogil
        Py_ssize_t (*weave4)(const uint8_t**, uint8_t*, Py_ssize_t) noexcept nogil
        Py_ssize_t (*unit)(const uint8_t*, float*, Py_ssize_t) noexcept nogil
        Py_ssize_t (*repack)(const fw_window*, const uint8_t*, uint8_t*, Py_ssize_t) noexcept nogil
        Py_ssize_t (*transpose)(
            const fw_window*, const uint8_t*, Py_ssize_t, uint8_t*, Py_ssize_t, Py_ssize_t
        ) noexcept nogil
        Py_ssize_t (*transpose_bytes)(
            const uint8_t*, Py_ssize_t, uint8_t*, Py_ssize_t, Py_ssize_t
        ) noexcept nogil
        void (*across)(
            const fw_across*, const uint8_t*, Py_ssize_t, float*, Py_ssize_t, Py_ssize_t
        ) noexcept nogil
        Py_ssize_t (*down)(
            const float**, const float*, Py_ssize_t, float*, Py_ssize_t
        ) noexcept nogil
        Py_ssize_t (*down_round)(
            const float**, const float*, Py_ssize_t, float, float, uint8_t*, Py_ssize_t
        ) noexcept nogil
        Py_ssize_t (*deviate)(
            const void*, int, const double*, double*, double*, Py_ssize_t
        ) noexcept nogil
        Py_ssize_t (*standardize)(
            const void*, int, const double*, const double*, double, float*, Py_ssize_t
        ) noexcept nogil

    int fw_detect(const fw_backend** found)

cdef const fw_backend* detected[FW_MAX_BACKENDS]
cdef int detected_count = fw_detect(detected)
cdef const fw_backend* simd = detected[detected_count - 1]


def backends():
    """The names of the backends that this CPU can run, slowest first."""
    return [detected[i].name.decode() for i in range(detected_count)]


def backend():
    """The name of the backend in use."""
    return simd.name.decode()


def use_backend(name):
    """Switch backend. A resampler keeps the one that it was planned for."""
    global simd
    names = backends()
    if name not in names:
        raise ValueError(f"FASTWRAP_SIMD={name!r} cannot run here; choose from {', '.join(names)}")
    simd = detected[<int>names.index(name)]


use_backend(os.environ.get("FASTWRAP_SIMD") or backend())
