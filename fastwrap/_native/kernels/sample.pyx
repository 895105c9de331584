# Resizing by sampling, which reads only the pixels that it keeps. So bytes with any strides, such
# as one channel of a transposed frame, are read where they lie. Every operation is in float32, and
# in the order that gives SuperSuit's bytes.

ctypedef fused Level:
    uint8_t
    float


cdef struct Probe:
    # For one row or column of the result: the offsets of its two sources, and their weights.
    Py_ssize_t first, second
    float first_weight, second_weight


cdef void plan_probes(Probe* probes, Py_ssize_t count, Axis source, bint linear) noexcept:
    cdef float place, ratio = <float>(source.length - linear) / <float>count
    cdef Py_ssize_t i, first, last = source.length - 1
    for i in range(count):
        place = (<float>i + <float>0.5) * ratio
        first = min(<Py_ssize_t>place, last)
        probes[i].first = first * source.stride
        probes[i].second = min(first + 1, last) * source.stride
        probes[i].second_weight = place - <float>first
        probes[i].first_weight = <float>1 - probes[i].second_weight


cdef inline float between_rows(const Level* pixel, const Probe* row) noexcept nogil:
    cdef const uint8_t* at = <const uint8_t*>pixel
    cdef float first = (<const Level*>(at + row.first))[0]
    cdef float second = (<const Level*>(at + row.second))[0]
    if Level is uint8_t:  # Bytes are blended from 0 to 1.
        first, second = first * <float>(1.0 / 255), second * <float>(1.0 / 255)
    return row.first_weight * first + row.second_weight * second


cdef void sample_plane(
    const uint8_t* src, Level* dst, Py_ssize_t step, const Probe* rows, Py_ssize_t height,
    const Probe* columns, Py_ssize_t width, bint linear,
) noexcept nogil:
    """One channel of one image. ``step`` is the number of channels in ``dst``."""
    cdef Py_ssize_t x, y
    cdef float scale = 255 if Level is uint8_t else 1
    cdef float left, right
    cdef Probe row  # A copy, which the compiler need not read again after each byte is stored.
    for y in range(height):
        row = rows[y]
        if linear:
            for x in range(width):
                left = between_rows(<Level*>(src + columns[x].first), &row)
                right = between_rows(<Level*>(src + columns[x].second), &row)
                dst[x * step] = <Level>(
                    scale * (columns[x].first_weight * left + columns[x].second_weight * right)
                )
        else:
            for x in range(width):
                dst[x * step] = (<const Level*>(src + row.first + columns[x].first))[0]
        dst += width * step


def sample(image, Py_ssize_t height, Py_ssize_t width, bint linear=False):
    """The nearest pixels of a uint8 or float32 image, or with ``linear`` a blend of four.

    It takes (H, W), (H, W, C) or (N, H, W, C), and the result has the same rank and dtype.
    """
    cdef bint is_float = is_plain_array(image) and cnp.PyArray_TYPE(image) == cnp.NPY_FLOAT32
    cdef cnp.ndarray array = as_array(image, cnp.NPY_FLOAT32) if is_float else as_bytes(image)
    cdef Images src
    describe_checked_images(array, &src)
    check_sides(height, width, 1)
    cdef cnp.ndarray out = empty_images(&src, height, width, src.channels, cnp.PyArray_TYPE(array))
    cdef uint8_t* dst = bytes_of(out)
    cdef const uint8_t* plane
    cdef Py_ssize_t i, c, at
    cdef Probe* rows = <Probe*>allocate((height + width) * sizeof(Probe))
    cdef Probe* columns = rows + height
    plan_probes(rows, height, Axis(src.height, src.row_stride), linear)
    plan_probes(columns, width, Axis(src.width, src.pixel_stride), linear)
    with nogil:
        for i in range(src.count):
            for c in range(src.channels):
                plane = src.data + i * src.image_stride + c * src.channel_stride
                at = i * height * width * src.channels + c
                if is_float:
                    sample_plane(
                        plane, <float*>dst + at, src.channels, rows, height, columns, width, linear
                    )
                else:
                    sample_plane(
                        plane, dst + at, src.channels, rows, height, columns, width, linear
                    )
    free(rows)
    return out
