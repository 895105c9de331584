# Weight tables for resampling one axis. Each function lists, for every output position, a "band":
# its first source position, and the weights of that position and the ones after it.

cdef inline double opencv_scale(Py_ssize_t source, Py_ssize_t target) noexcept:
    # OpenCV inverts the inverse. The last bit of the result decides some weights.
    return 1.0 / (<double>target / source)


cdef bint is_whole_factor(Py_ssize_t source, Py_ssize_t target) noexcept:
    cdef double scale = opencv_scale(source, target)
    return fabs(scale - floor(scale + 0.5)) < DBL_EPSILON


cdef list block_bands(Py_ssize_t source, Py_ssize_t target):
    """Plain sums, for shrinking by a whole factor."""
    cdef Py_ssize_t factor = source // target
    return [(i * factor, [1.0] * factor) for i in range(target)]


cdef list area_bands(Py_ssize_t source, Py_ssize_t target):
    """INTER_AREA when shrinking: the share of the output cell that each source pixel covers."""
    cdef double scale = opencv_scale(source, target)
    cdef double left, right, cell, sliver = 1e-3
    cdef Py_ssize_t i, first, last
    bands = []
    for i in range(target):
        left = i * scale
        right = left + scale
        cell = min(scale, source - left)
        last = min(<Py_ssize_t>floor(right), source - 1)
        first = min(<Py_ssize_t>ceil(left), last)
        weights = [1.0 / cell] * (last - first)
        if right - last > sliver:
            weights.append(min(right - last, 1.0, cell) / cell)
        if first - left > sliver:
            weights.insert(0, (first - left) / cell)
            first -= 1
        bands.append((first, weights))
    return bands


cdef list enlarging_bands(Py_ssize_t source, Py_ssize_t target, bint vertical):
    """INTER_AREA when either axis grows: two taps, as integers that sum to about 2048."""
    cdef double scale = opencv_scale(source, target), inverse = <double>target / source
    cdef float share, one = 1, unit = 2048
    cdef Py_ssize_t i, first
    bands = []
    for i in range(target):
        first = min(<Py_ssize_t>floor(i * scale), source - 1)
        share = <float>((i + 1) - (first + 1) * inverse)
        # At the edge OpenCV drops the second tap of a row, but repeats the last row of a column.
        if share <= 0 or (first == source - 1 and not vertical):
            share = 0
        share -= <float>floor(share)
        bands.append((first, [rintf((one - share) * unit), rintf(share * unit)]))
    return bands


cdef list gaussian_bands(Py_ssize_t source, Py_ssize_t target):
    """scikit-image's resize: a Gaussian blur, then linear interpolation, mirrored at the edges."""
    cdef double scale = <double>source / target, sigma = max(0.0, (scale - 1) / 2), centre
    cdef Py_ssize_t i, left, radius = <Py_ssize_t>(4 * sigma + 0.5)
    cdef Py_ssize_t period = max(2 * source - 2, 1)
    blur = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2) if radius else np.ones(1)
    blur /= blur.sum()
    bands = []
    for i in range(target):
        centre = (i + 0.5) * scale - 0.5
        left = <Py_ssize_t>floor(centre)
        weights = np.convolve(blur, [left + 1 - centre, centre - left])
        positions = np.arange(left - radius, left + radius + 2) % period
        positions = np.minimum(positions, period - positions)
        first = positions.min()
        bands.append((first, np.bincount(positions - first, weights)))
    return bands


cdef list triangle_bands(Py_ssize_t source, Py_ssize_t target):
    """Pillow's bilinear: a triangle as wide as the shrink factor, cut off at the edges."""
    cdef double scale = <double>source / target, reach = max(scale, 1.0), centre
    cdef Py_ssize_t i, first, stop
    bands = []
    for i in range(target):
        centre = (i + 0.5) * scale
        first = max(<Py_ssize_t>(centre - reach + 0.5), 0)
        stop = min(<Py_ssize_t>(centre + reach + 0.5), source)
        weights = np.maximum(1 - np.abs(np.arange(first, stop) + 0.5 - centre) / reach, 0)
        bands.append((first, weights / weights.sum()))
    return bands


cdef tuple tabulate(list bands):
    """Bands as arrays: int32 starts, int32 counts, and float32 weights padded with zeros."""
    starts = np.array([first for first, _ in bands], np.int32)
    counts = np.array([len(weights) for _, weights in bands], np.int32)
    table = np.zeros((len(bands), counts.max()), np.float32)
    for i, (_, weights) in enumerate(bands):
        table[i, :len(weights)] = weights
    return starts, counts, table


cdef tuple cut_into_blocks(starts, table, Py_ssize_t channels, int lanes, int window):
    """The arrays of an ``fw_across``: source, target, shuffle and weights."""
    cdef list offsets = (starts[:, None] * channels + np.arange(channels)).ravel().tolist()
    cdef list sources = [], targets = []
    cdef Py_ssize_t i, offset, first = 0, low = 0, high = 0
    places = np.empty((2, len(offsets)), np.intp)
    for i, offset in enumerate(offsets):
        if i == 0 or i - first == lanes or max(high, offset) - min(low, offset) >= window:
            first, low, high = i, offset, offset
            targets.append(i)
            sources.append(offset)
        low, high = min(low, offset), max(high, offset)
        sources[len(sources) - 1] = low
        places[0, i], places[1, i] = len(targets) - 1, i - first
    block, lane = places
    source = np.array(sources, np.int32)
    shuffle = np.full((len(targets), lanes, 4), 0x80, np.uint8)
    shuffle[block, lane, 0] = np.array(offsets) - source[block]
    weights = np.zeros((len(targets), table.shape[1], lanes), np.float32)
    weights[block, :, lane] = np.repeat(table, channels, axis=0)
    return source, np.array(targets, np.int32), shuffle, weights
