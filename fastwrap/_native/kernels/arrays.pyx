# Checked access to NumPy arrays through the C API. A typed memoryview would cost more to acquire
# than most of these kernels take to run.

cdef extern from "Python.h":
    PyThreadState* PyEval_SaveThread()
    void PyEval_RestoreThread(PyThreadState* state) nogil

cdef extern from "numpy/arrayobject.h":
    object PyArray_Scalar(void* data, cnp.dtype dtype, void* base)

cdef enum:
    MAX_SIDE = 16384
    # Below this many bytes of work, handing over the GIL costs more than it frees.
    GIL_BYTES = 32768


cdef inline bint is_plain_array(value) noexcept:
    return (
        cnp.PyArray_CheckExact(value)
        and cnp.PyTypeNum_ISNUMBER(cnp.PyArray_TYPE(value))
        and cnp.PyArray_ISNOTSWAPPED(value)
    )


cdef inline cnp.ndarray as_array(object value, int typenum):
    """``value`` as a C-contiguous, aligned, native array of a type; copied only if need be."""
    if (
        cnp.PyArray_CheckExact(value)
        and cnp.PyArray_TYPE(value) == typenum
        and cnp.PyArray_ISCARRAY_RO(value)
    ):
        return <cnp.ndarray>value
    return converted(value, typenum)


cdef cnp.ndarray converted(object value, int typenum):
    cdef cnp.ndarray array
    if is_plain_array(value) and cnp.PyArray_TYPE(value) == typenum:
        array = empty_like(value, typenum)
        copy_array(value, bytes_of(array))
        return array
    cdef int flags = cnp.NPY_ARRAY_CARRAY_RO | cnp.NPY_ARRAY_FORCECAST | cnp.NPY_ARRAY_ENSUREARRAY
    return cnp.PyArray_FROM_OTF(value, typenum, flags)


cdef inline cnp.ndarray as_floats(object value):
    """Like ``as_array``: float32 stays float32, and everything else becomes float64."""
    if cnp.PyArray_Check(value) and cnp.PyArray_TYPE(value) == cnp.NPY_FLOAT32:
        return as_array(value, cnp.NPY_FLOAT32)
    return as_array(value, cnp.NPY_FLOAT64)


cdef inline cnp.ndarray as_column(object value, int typenum, Py_ssize_t n, str what):
    """Like ``as_array``, for one value per env."""
    cdef cnp.ndarray array = as_array(value, typenum)
    if cnp.PyArray_SIZE(array) != n:
        raise ValueError(f"expected {n} {what}, one per env; got shape {shape_of(array)}")
    return array


cdef inline cnp.ndarray as_mask(object value, Py_ssize_t n):
    """One flag per env, or None."""
    return None if value is None else as_column(value, cnp.NPY_BOOL, n, "flags")


cdef inline const uint8_t* flags_of(cnp.ndarray mask) noexcept:
    return NULL if mask is None else bytes_of(mask)


cdef inline uint8_t* bytes_of(cnp.ndarray array) noexcept:
    return <uint8_t*>cnp.PyArray_DATA(array)


cdef inline double* doubles_of(cnp.ndarray array) noexcept:
    return <double*>cnp.PyArray_DATA(array)


cdef inline tuple shape_of(object array):
    return array.shape


cdef inline cnp.ndarray empty_like(cnp.ndarray array, int typenum):
    return cnp.PyArray_EMPTY(cnp.PyArray_NDIM(array), cnp.PyArray_DIMS(array), typenum, 0)


cdef inline bint ends_with_shape(cnp.ndarray array, cnp.ndarray other, int skip) noexcept:
    """Whether ``array``'s shape ends with ``other``'s, leaving out its first ``skip`` axes."""
    cdef int axis, lead = cnp.PyArray_NDIM(array) - cnp.PyArray_NDIM(other)
    if lead + skip < 0:
        return False
    for axis in range(skip, cnp.PyArray_NDIM(other)):
        if cnp.PyArray_DIM(array, axis + lead) != cnp.PyArray_DIM(other, axis):
            return False
    return True


cdef inline void* allocate(size_t size) except NULL:
    cdef void* memory = malloc(size + 1)
    if memory == NULL:
        raise MemoryError(f"cannot allocate {size} bytes of scratch")
    return memory


cdef inline void* aligned(void* memory) noexcept nogil:
    """The next cache line at or after ``memory``."""
    return <uint8_t*>memory + (-<size_t>memory & 63)


cdef inline PyThreadState* release_gil_for(Py_ssize_t work) noexcept:
    return PyEval_SaveThread() if work >= GIL_BYTES else NULL


cdef inline void regain_gil(PyThreadState* state) noexcept nogil:
    if state != NULL:
        PyEval_RestoreThread(state)


cdef cnp.ndarray as_bytes(object value):
    """``value`` as an array, which must be uint8 already: a cast would hide a mistake."""
    cdef cnp.ndarray array = value if cnp.PyArray_CheckExact(value) else np.asarray(value)
    if cnp.PyArray_TYPE(array) != cnp.NPY_UINT8:
        raise TypeError(f"expected a uint8 image; got dtype {array.dtype}")
    return array


cdef inline int check_sides(Py_ssize_t height, Py_ssize_t width, Py_ssize_t channels) except -1:
    if min(height, width, channels) < 1 or max(height, width, channels) > MAX_SIDE:
        raise ValueError(
            f"each side of an image must be from 1 to {MAX_SIDE}; "
            f"got height {height}, width {width} and {channels} channel(s)"
        )
    return 0
