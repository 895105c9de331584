# Kernels that map each pixel on its own: gray, maximum, transpose, and scaling to float.

cdef inline uint8_t gray_pixel(const uint8_t* rgb) noexcept nogil:
    cdef int total = <int>FW_RED * rgb[0] + <int>FW_GREEN * rgb[1] + <int>FW_BLUE * rgb[2]
    return <uint8_t>((total + FW_HALF) >> FW_SHIFT)


cdef inline void gray_row(
    const uint8_t* src, uint8_t* dst, Py_ssize_t n, Py_ssize_t channels
) noexcept nogil:
    cdef Py_ssize_t i, done
    if channels == 1:
        memcpy(dst, src, n)
        return
    done = simd.gray(src, dst, n, <int>channels) if simd.gray != NULL else 0
    for i in range(done, n):
        dst[i] = gray_pixel(src + i * channels)


cdef inline void luma_row(const uint8_t* src, uint8_t* dst, Py_ssize_t n) noexcept nogil:
    # Gymnasium's gray is a truncated float64 sum, so the order of the terms decides some bytes.
    cdef Py_ssize_t i
    for i in range(n):
        dst[i] = <uint8_t>(src[3 * i] * 0.2125 + src[3 * i + 1] * 0.7154 + src[3 * i + 2] * 0.0721)


cdef inline void maximum_row(
    const uint8_t* a, const uint8_t* b, uint8_t* dst, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i, done = simd.maximum(a, b, dst, n) if simd.maximum != NULL else 0
    for i in range(done, n):
        dst[i] = max(a[i], b[i])


cdef inline void split_row(
    const uint8_t* src, uint8_t* dst, Py_ssize_t plane, Py_ssize_t n, Py_ssize_t channels
) noexcept nogil:
    cdef Py_ssize_t c, i, done = 0
    if channels == 1:
        memcpy(dst, src, n)
        return
    if channels == 3 and simd.split3 != NULL:
        done = simd.split3(src, dst, plane, n)
    for c in range(channels):
        for i in range(done, n):
            dst[c * plane + i] = src[i * channels + c]


cdef inline void join_rows(Images* images) noexcept nogil:
    """Treat each image as one long row, where its rows follow each other in memory."""
    if images.row_stride == images.width * images.channels:
        images.width *= images.height
        images.height = 1


cdef inline const uint8_t* row_of(const Images* images, Py_ssize_t i, Py_ssize_t y) noexcept nogil:
    return images.data + i * images.image_stride + y * images.row_stride


cdef inline int check_gray_source(Py_ssize_t channels) except -1:
    if channels != 1 and channels != 3 and channels != 4:
        raise ValueError(f"gray needs 1, 3 (RGB) or 4 (RGBA) channels, last; got {channels}")
    return 0


def grayscale(image, *, bint luma=False):
    """OpenCV's gray, or with ``luma`` Gymnasium's. A channel axis is kept, with length 1."""
    cdef Images src
    cdef Py_ssize_t i, y
    _owner = as_images(image, &src)
    if luma and src.channels != 3:
        raise ValueError(f"expected 3 channels, last; got {src.channels}")
    check_gray_source(src.channels)
    cdef cnp.ndarray out = empty_images(&src, src.height, src.width, 1, cnp.NPY_UINT8)
    cdef uint8_t* dst = bytes_of(out)
    join_rows(&src)
    with nogil:
        for i in range(src.count):
            for y in range(src.height):
                if luma:
                    luma_row(row_of(&src, i, y), dst, src.width)
                else:
                    gray_row(row_of(&src, i, y), dst, src.width, src.channels)
                dst += src.width
    return out


def channels_first(image):
    """(H, W, C) to a new contiguous (C, H, W), with or without a batch axis."""
    cdef Images src
    cdef Py_ssize_t i, y
    owner = as_images(image, &src)
    if src.ndim == 2:
        raise ValueError(f"expected an image with a channel axis; got shape {shape_of(owner)}")
    cdef cnp.ndarray out = empty_images(&src, src.channels, src.height, src.width, cnp.NPY_UINT8)
    cdef uint8_t* dst = bytes_of(out)
    cdef Py_ssize_t plane = src.height * src.width
    join_rows(&src)
    with nogil:
        for i in range(src.count):
            for y in range(src.height):
                split_row(row_of(&src, i, y), dst + y * src.width, plane, src.width, src.channels)
            dst += plane * src.channels
    return out


def maximum(first, second):
    """The elementwise maximum of two uint8 arrays of one shape."""
    cdef cnp.ndarray a = as_array(as_bytes(first), cnp.NPY_UINT8)
    cdef cnp.ndarray b = as_array(as_bytes(second), cnp.NPY_UINT8)
    if not cnp.PyArray_SAMESHAPE(a, b):
        raise ValueError(f"cannot pool frames of shapes {shape_of(a)} and {shape_of(b)}")
    cdef cnp.ndarray out = empty_like(a, cnp.NPY_UINT8)
    cdef (uint8_t*, uint8_t*, uint8_t*) data = (bytes_of(a), bytes_of(b), bytes_of(out))
    cdef Py_ssize_t n = cnp.PyArray_SIZE(a)
    with nogil:
        maximum_row(data[0], data[1], data[2], n)
    return out


cdef cnp.ndarray HALF_LEVELS = (np.arange(256, dtype=np.float32) / 255).astype(np.float16)


def unit_float(image, *, bint half=False):
    """uint8 of any shape, divided by 255: float32, or with ``half`` that rounded to float16."""
    cdef cnp.ndarray levels = as_array(as_bytes(image), cnp.NPY_UINT8)
    cdef cnp.ndarray out = empty_like(levels, cnp.NPY_FLOAT16 if half else cnp.NPY_FLOAT32)
    cdef const uint8_t* src = bytes_of(levels)
    cdef const uint16_t* halves = <uint16_t*>bytes_of(HALF_LEVELS)
    cdef void* dst = bytes_of(out)
    cdef Py_ssize_t i, done, n = cnp.PyArray_SIZE(levels)
    with nogil:
        if half:
            for i in range(n):
                (<uint16_t*>dst)[i] = halves[src[i]]
        else:
            done = simd.unit(src, <float*>dst, n) if simd.unit != NULL else 0
            for i in range(done, n):
                (<float*>dst)[i] = <float>src[i] / <float>255
    return out
