# Arrays with any strides, and the one copy that makes them contiguous. Renderers return views:
# OpenGL's rows run upwards, pygame's surfaces hold BGRX, and its arrays are transposed. NumPy
# copies the last two a pixel at a time, which costs many times what any kernel does.

cdef enum:
    # Views are copied this many rows at a time, so that a kernel finds the copy in the cache.
    BAND = 32
    # An axis of up to this many bytes is taken for the channels of a pixel.
    MAX_CHANNELS = 4
    # NumPy allows 64, and the bytes of an item are one more.
    MAX_AXES = 65

cdef enum Route:
    PACKED           # each row is contiguous already
    REPACK           # a window holds several pixels of a row
    TRANSPOSE        # a window holds several pixels of a column
    TRANSPOSE_BYTES  # a pixel is a byte, and each column is contiguous
    SCATTERED        # the portable loop does it all


cdef struct Images:
    # A batch of images whose channels are bytes, and how to copy their rows.
    const uint8_t* data
    Py_ssize_t count, height, width, channels
    Py_ssize_t image_stride, row_stride, pixel_stride, channel_stride
    int ndim
    Route route
    const fw_backend* loops
    fw_window window


cdef struct Band:
    # Some rows of an image, each of them contiguous.
    const uint8_t* data
    Py_ssize_t rows, width, stride


cdef struct Axis:
    Py_ssize_t length, stride


cdef cnp.ndarray as_images(object value, Images* images):
    """Describe (H, W), (H, W, C) or (N, H, W, C). Keep the result alive while using ``images``."""
    cdef cnp.ndarray array = as_bytes(value)
    describe_checked_images(array, images)
    return array


cdef int describe_checked_images(cnp.ndarray array, Images* images) except -1:
    if not 2 <= cnp.PyArray_NDIM(array) <= 4:
        raise ValueError(
            f"expected an image of shape (H, W), (H, W, C) or (N, H, W, C); got {shape_of(array)}"
        )
    describe_images(array, images)
    return check_sides(images.height, images.width, images.channels)


cdef void describe_images(cnp.ndarray array, Images* images) noexcept:
    """``as_images`` for an array of bytes that is known to have from two to four axes."""
    cdef int ndim = cnp.PyArray_NDIM(array), rows = ndim == 4
    images.data, images.ndim = bytes_of(array), ndim
    images.count = cnp.PyArray_DIM(array, 0) if ndim == 4 else 1
    images.image_stride = cnp.PyArray_STRIDE(array, 0) if ndim == 4 else 0
    plan_images(
        images,
        axis_of(array, rows),
        axis_of(array, rows + 1),
        axis_of(array, rows + 2) if ndim > 2 else Axis(1, 1),
    )


cdef inline Axis axis_of(cnp.ndarray array, int axis) noexcept:
    return Axis(cnp.PyArray_DIM(array, axis), cnp.PyArray_STRIDE(array, axis))


cdef cnp.ndarray empty_images(
    const Images* like, Py_ssize_t first, Py_ssize_t second, Py_ssize_t third, int typenum
):
    """A new array of the same rank and batch size as ``like``, with these three sides."""
    cdef cnp.npy_intp[4] dims = [like.count, first, second, third]
    return cnp.PyArray_EMPTY(like.ndim, &dims[like.ndim != 4], typenum, 0)


cdef void plan_images(Images* images, Axis rows, Axis pixels, Axis channels) noexcept nogil:
    """Give each of the images these three axes, and choose the route for copying them."""
    images.height, images.row_stride = rows.length, rows.stride
    images.width, images.pixel_stride = pixels.length, pixels.stride
    images.channels = channels.length
    images.channel_stride = channels.stride if channels.length > 1 else 1
    images.loops = simd
    if images.channel_stride == 1 and (pixels.stride == channels.length or pixels.length == 1):
        images.route = PACKED
    elif simd.repack != NULL and pixels_in_window(images, pixels) > 1:
        images.route = REPACK
        plan_window(images, pixels.stride, pixels_in_window(images, pixels), channels.length)
    elif simd.transpose_bytes != NULL and channels.length == magnitude(rows.stride) == 1:
        images.route = TRANSPOSE_BYTES
    elif simd.transpose != NULL and pixels_in_window(images, rows) >= FW_TILE:
        images.route = TRANSPOSE
        plan_window(images, rows.stride, FW_TILE, FW_WINDOW // FW_TILE)
    else:
        images.route = SCATTERED


cdef inline Py_ssize_t magnitude(Py_ssize_t stride) noexcept nogil:
    return max(stride, -stride)


cdef inline Py_ssize_t pixel_span(const Images* images) noexcept nogil:
    """The bytes from a pixel's lowest channel in memory to its highest."""
    return (images.channels - 1) * magnitude(images.channel_stride) + 1


cdef Py_ssize_t pixels_in_window(const Images* images, Axis along) noexcept nogil:
    """How many pixels along an axis fit in one load and in one store; 0 if it is not worth it."""
    cdef Py_ssize_t room = FW_WINDOW - pixel_span(images)
    if room < 0 or images.channels < 1 or along.stride == 0 or along.length < FW_WINDOW:
        return 0
    return min(room // magnitude(along.stride) + 1, FW_WINDOW // images.channels)


cdef void plan_window(
    Images* images, Py_ssize_t step, Py_ssize_t pixels, Py_ssize_t slot
) noexcept nogil:
    """Plan to load ``pixels`` pixels that are ``step`` apart, and put them ``slot`` apart."""
    cdef fw_window* window = &images.window
    cdef Py_ssize_t p, c, room = FW_WINDOW - pixel_span(images)
    cdef Py_ssize_t lowest = min(0, (images.channels - 1) * images.channel_stride)
    window.channels, window.step, window.pixels = images.channels, step, pixels
    # Where the pixels run backwards, the first is at the window's end.
    window.offset = lowest if step > 0 else lowest - room
    window.reach = 1 + (room + magnitude(step) - 1) // magnitude(step)
    memset(window.pick, 0, FW_WINDOW)
    memset(window.pack, 0, FW_WINDOW)
    for p in range(pixels):
        for c in range(images.channels):
            window.pick[p * slot + c] = p * step + c * images.channel_stride - window.offset
            window.pack[p * images.channels + c] = p * slot + c


cdef inline const uint8_t* row_of(const Images* images, Py_ssize_t i, Py_ssize_t y) noexcept nogil:
    return images.data + i * images.image_stride + y * images.row_stride


cdef inline void move_pixels(
    const uint8_t* src, uint8_t* dst, Axis outer, Axis inner, Py_ssize_t dst_outer,
    Py_ssize_t dst_inner, Py_ssize_t channels, Py_ssize_t channel_stride,
) noexcept nogil:
    cdef Py_ssize_t j, k, c
    cdef const uint8_t* pixel
    cdef uint8_t* target
    for j in range(outer.length):
        for k in range(inner.length):
            pixel = src + j * outer.stride + k * inner.stride
            target = dst + j * dst_outer + k * dst_inner
            if channel_stride == 1:
                memcpy(target, pixel, channels)
            else:
                for c in range(channels):
                    target[c] = pixel[c * channel_stride]


cdef void copy_columns(
    const Images* images, const uint8_t* src, uint8_t* dst, Py_ssize_t rows, Py_ssize_t start
) noexcept nogil:
    """The portable loop: of ``rows`` rows, copy the columns from ``start`` on."""
    if rows == 0 or start == images.width:
        return
    cdef Py_ssize_t channels = images.channels, apart = images.channel_stride
    cdef Axis outer = Axis(rows, images.row_stride)
    cdef Axis inner = Axis(images.width - start, images.pixel_stride)
    cdef Py_ssize_t dst_outer = images.width * channels, dst_inner = channels
    src += start * images.pixel_stride
    dst += start * channels
    if rows > 1 and magnitude(outer.stride) < magnitude(inner.stride):  # Read in memory's order.
        outer, inner, dst_outer, dst_inner = inner, outer, dst_inner, dst_outer
    # A constant size turns the copy of a pixel into a move or two.
    if channels == 1:
        move_pixels(src, dst, outer, inner, dst_outer, dst_inner, 1, 1)
    elif channels == 2:
        move_pixels(src, dst, outer, inner, dst_outer, dst_inner, 2, apart)
    elif channels == 3:
        move_pixels(src, dst, outer, inner, dst_outer, dst_inner, 3, apart)
    elif channels == 4:
        move_pixels(src, dst, outer, inner, dst_outer, dst_inner, 4, apart)
    elif channels == 8:
        move_pixels(src, dst, outer, inner, dst_outer, dst_inner, 8, apart)
    else:
        move_pixels(src, dst, outer, inner, dst_outer, dst_inner, channels, apart)


cdef inline Py_ssize_t transpose_byte_rows(
    const Images* images, const uint8_t* src, uint8_t* dst, Py_ssize_t rows
) noexcept nogil:
    """Copy a prefix of each row, a window's height at a time, and return its length."""
    cdef Py_ssize_t k, y, done = 0, step = images.row_stride, width = images.width
    for k in range((rows + FW_WINDOW - 1) // FW_WINDOW):
        y = min(k * FW_WINDOW, rows - FW_WINDOW)  # The last pass redoes a few rows.
        if step < 0:  # The window starts at its bottom row, and is written upwards from there.
            y += FW_WINDOW - 1
        done = images.loops.transpose_bytes(
            src + y * step, images.pixel_stride, dst + y * width, step * width, width
        )
    return done


cdef void copy_rows(
    const Images* images, Py_ssize_t i, Py_ssize_t top, Py_ssize_t rows, uint8_t* dst
) noexcept nogil:
    """Copy a few rows of image ``i``, from ``top`` down, into contiguous memory."""
    cdef const uint8_t* src = row_of(images, i, top)
    cdef const fw_window* window = &images.window
    cdef Py_ssize_t y, done, tiled, width = images.width, line = width * images.channels
    if images.route == PACKED:
        for y in range(rows):
            memcpy(dst + y * line, src + y * images.row_stride, line)
    elif images.route == REPACK:
        done = 0  # It comes out the same for every row.
        for y in range(rows):
            done = images.loops.repack(window, src + y * images.row_stride, dst + y * line, width)
        copy_columns(images, src, dst, rows, done)
    elif images.route == TRANSPOSE:
        # The windows of the image's last few rows would reach past the ends of the columns.
        tiled = max(0, min(rows, images.height - top - window.reach + FW_TILE))
        tiled -= tiled % FW_TILE
        done = images.loops.transpose(window, src, images.pixel_stride, dst, tiled, width)
        copy_columns(images, src, dst, tiled, done)
        copy_columns(images, src + tiled * images.row_stride, dst + tiled * line, rows - tiled, 0)
    elif images.route == TRANSPOSE_BYTES and rows >= FW_WINDOW:
        copy_columns(images, src, dst, rows, transpose_byte_rows(images, src, dst, rows))
    else:
        copy_columns(images, src, dst, rows, 0)


cdef inline Py_ssize_t band_bytes(const Images* images, Py_ssize_t rows) noexcept nogil:
    """The scratch that ``band_of`` needs for this many rows."""
    if images.route == PACKED:
        return 0
    return min(rows, images.height) * images.width * images.channels


cdef inline Band band_of(
    const Images* images, Py_ssize_t i, Py_ssize_t top, Py_ssize_t rows, uint8_t* scratch
) noexcept nogil:
    """Up to ``rows`` rows of image ``i``: in place if each is contiguous, or else in scratch."""
    rows = min(rows, images.height - top)
    if images.route == PACKED:
        return Band(row_of(images, i, top), rows, images.width, images.row_stride)
    copy_rows(images, i, top, rows, scratch)
    return Band(scratch, rows, images.width, images.width * images.channels)


cdef int byte_axes(cnp.ndarray array, Axis* axes) noexcept:
    """Describe an array's bytes by as few axes as can be, innermost first, and count those."""
    cdef int axis, count = 1
    cdef Axis outer
    cdef Axis* inner = axes
    inner[0] = Axis(cnp.PyArray_ITEMSIZE(array), 1)
    for axis in reversed(range(cnp.PyArray_NDIM(array))):
        outer = axis_of(array, axis)
        if outer.length == 1:
            continue
        if outer.stride == inner.length * inner.stride:
            inner.length *= outer.length
        elif inner.length == 1 and outer.length <= MAX_CHANNELS:
            inner[0] = outer
        else:
            inner, count = inner + 1, count + 1
            inner[0] = outer
    return count


cdef uint8_t* copy_images(
    Images* images, const uint8_t* src, const Axis* outer, int count, uint8_t* dst
) noexcept nogil:
    """Copy the image at each index of ``count`` outer axes, and return where the copy ends."""
    cdef Py_ssize_t k, rows, top = 0
    if count > 0:
        for k in range(outer[count - 1].length):
            dst = copy_images(images, src + k * outer[count - 1].stride, outer, count - 1, dst)
        return dst
    images.data = src
    while top < images.height:
        rows = min(<Py_ssize_t>BAND, images.height - top)
        copy_rows(images, 0, top, rows, dst)
        dst += rows * images.width * images.channels
        top += rows
    return dst


cdef void copy_array(cnp.ndarray array, uint8_t* dst) noexcept:
    """Copy an array of numbers with any strides to ``dst``, in C order. They must not overlap."""
    cdef const uint8_t* src = bytes_of(array)
    cdef Py_ssize_t size = cnp.PyArray_NBYTES(array)
    if cnp.PyArray_IS_C_CONTIGUOUS(array):
        memcpy(dst, src, size)
        return
    # The three innermost axes are an image's channels, pixels and rows, whatever the dtype.
    cdef Axis[MAX_AXES] axes
    cdef Images images
    axes[1] = axes[2] = Axis(1, 0)
    cdef int count = byte_axes(array, axes)
    images.image_stride = 0
    plan_images(&images, axes[2], axes[1], axes[0])
    cdef PyThreadState* state = release_gil_for(size)
    copy_images(&images, src, &axes[3], count - 3, dst)
    regain_gil(state)


def copy_into(cnp.ndarray out not None, cnp.ndarray array not None):
    """Copy an array of numbers into a contiguous one like it, which it must not overlap."""
    if not (is_plain_array(array) and out.dtype == array.dtype):
        raise TypeError(f"expected numbers of one dtype; got {out.dtype} and {array.dtype}")
    if not (cnp.PyArray_ISCARRAY(out) and cnp.PyArray_SAMESHAPE(out, array)):
        raise ValueError(f"out must be contiguous, writable and of shape {shape_of(array)}")
    copy_array(array, bytes_of(out))
