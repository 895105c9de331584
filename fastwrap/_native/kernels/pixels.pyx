# Kernels that map each pixel on its own: gray, maximum, transpose, more channels, and scaling.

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


cdef inline Band long_band(
    const Images* images, Py_ssize_t i, Py_ssize_t* top, uint8_t* scratch
) noexcept nogil:
    """The next band, moving ``top`` past it. Rows that follow each other become one long row."""
    cdef Py_ssize_t rows = images.height if images.route == PACKED else <Py_ssize_t>BAND
    cdef Band band = band_of(images, i, top[0], rows, scratch)
    top[0] += band.rows
    if band.stride == band.width * images.channels:
        band.width *= band.rows
        band.rows = 1
    return band


cdef inline int check_gray_source(Py_ssize_t channels) except -1:
    if channels != 1 and channels != 3 and channels != 4:
        raise ValueError(f"gray needs 1, 3 (RGB) or 4 (RGBA) channels, last; got {channels}")
    return 0


def grayscale(image, *, bint luma=False):
    """OpenCV's gray, or with ``luma`` Gymnasium's. A channel axis is kept, with length 1."""
    cdef Images src
    cdef Band band
    cdef Py_ssize_t i, y, top
    _owner = as_images(image, &src)
    if luma and src.channels != 3:
        raise ValueError(f"expected 3 channels, last; got {src.channels}")
    check_gray_source(src.channels)
    cdef cnp.ndarray out = empty_images(&src, src.height, src.width, 1, cnp.NPY_UINT8)
    cdef uint8_t* dst = bytes_of(out)
    cdef uint8_t* scratch = <uint8_t*>allocate(band_bytes(&src, BAND))
    with nogil:
        for i in range(src.count):
            top = 0
            while top < src.height:
                band = long_band(&src, i, &top, scratch)
                for y in range(band.rows):
                    if luma:
                        luma_row(band.data + y * band.stride, dst, band.width)
                    else:
                        gray_row(band.data + y * band.stride, dst, band.width, src.channels)
                    dst += band.width
    free(scratch)
    return out


def channels_first(image):
    """(H, W, C) to a new contiguous (C, H, W), with or without a batch axis."""
    cdef Images src
    cdef Band band
    cdef Py_ssize_t i, y, top
    owner = as_images(image, &src)
    if src.ndim == 2:
        raise ValueError(f"expected an image with a channel axis; got shape {shape_of(owner)}")
    cdef cnp.ndarray out = empty_images(&src, src.channels, src.height, src.width, cnp.NPY_UINT8)
    cdef uint8_t* dst = bytes_of(out)
    cdef Py_ssize_t plane = src.height * src.width
    cdef uint8_t* scratch = <uint8_t*>allocate(band_bytes(&src, BAND))
    with nogil:
        for i in range(src.count):
            top = 0
            while top < src.height:
                band = long_band(&src, i, &top, scratch)
                for y in range(band.rows):
                    split_row(band.data + y * band.stride, dst, plane, band.width, src.channels)
                    dst += band.width
            dst += plane * (src.channels - 1)
    free(scratch)
    return out


def maximum(first, second):
    """The elementwise maximum of two uint8 arrays of one shape."""
    cdef cnp.ndarray a = as_bytes(first), b = as_bytes(second)
    if not cnp.PyArray_SAMESHAPE(a, b):
        raise ValueError(f"cannot pool frames of shapes {shape_of(a)} and {shape_of(b)}")
    cdef cnp.ndarray out = empty_like(a, cnp.NPY_UINT8)
    cdef bint is_flat = cnp.PyArray_IS_C_CONTIGUOUS(a) and cnp.PyArray_IS_C_CONTIGUOUS(b)
    if not is_flat and 2 <= cnp.PyArray_NDIM(a) <= 4:
        maximum_of_views(a, b, bytes_of(out))
        return out
    a, b = as_array(a, cnp.NPY_UINT8), as_array(b, cnp.NPY_UINT8)
    cdef (uint8_t*, uint8_t*, uint8_t*) data = (bytes_of(a), bytes_of(b), bytes_of(out))
    cdef Py_ssize_t n = cnp.PyArray_SIZE(a)
    with nogil:
        maximum_row(data[0], data[1], data[2], n)
    return out


cdef int maximum_of_views(cnp.ndarray first, cnp.ndarray second, uint8_t* dst) except -1:
    """Pool a band at a time, as two whole copies would push each other out of the cache."""
    cdef Images a, b
    cdef Band one, other
    describe_images(first, &a)
    describe_images(second, &b)
    cdef Py_ssize_t i, y, top, line = a.width * a.channels, room = band_bytes(&a, BAND)
    cdef uint8_t* scratch = <uint8_t*>allocate(room + band_bytes(&b, BAND))
    with nogil:
        for i in range(a.count):
            top = 0
            while top < a.height:
                one = band_of(&a, i, top, BAND, scratch)
                other = band_of(&b, i, top, BAND, scratch + room)
                for y in range(one.rows):
                    maximum_row(one.data + y * one.stride, other.data + y * other.stride, dst, line)
                    dst += line
                top += BAND
    free(scratch)
    return 0


cdef inline void join_pixels(
    const uint8_t* src, const uint8_t* tail, uint8_t* dst, Py_ssize_t n, size_t own, size_t more
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        memcpy(dst + i * (own + more), src + i * own, own)
        memcpy(dst + i * (own + more) + own, tail, more)


def append_channels(cnp.ndarray array not None, channels):
    """A new array with the same ``channels``, in the array's dtype, at the end of the last axis."""
    if not is_plain_array(array) or cnp.PyArray_NDIM(array) == 0 or cnp.PyArray_SIZE(array) == 0:
        raise ValueError(f"expected an array of numbers; got {array!r:.80}")
    cdef int typenum = cnp.PyArray_TYPE(array), last = cnp.PyArray_NDIM(array) - 1
    cdef cnp.ndarray source = as_array(array, typenum), tail = as_array(channels, typenum)
    cdef cnp.npy_intp[MAX_AXES] dims
    memcpy(dims, cnp.PyArray_DIMS(source), (last + 1) * sizeof(cnp.npy_intp))
    cdef size_t own = dims[last] * cnp.PyArray_ITEMSIZE(source), more = cnp.PyArray_NBYTES(tail)
    cdef Py_ssize_t n = cnp.PyArray_SIZE(source) // dims[last]
    dims[last] += cnp.PyArray_SIZE(tail)
    cdef cnp.ndarray out = cnp.PyArray_EMPTY(last + 1, dims, typenum, 0)
    # Constant sizes turn each memcpy into a move. These are a stack of four, and two players.
    if own == 4 and more == 2:
        join_pixels(bytes_of(source), bytes_of(tail), bytes_of(out), n, 4, 2)
    else:
        join_pixels(bytes_of(source), bytes_of(tail), bytes_of(out), n, own, more)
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
