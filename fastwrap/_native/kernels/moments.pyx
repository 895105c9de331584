# Running mean and variance in float64, and scaling by them.
#
# Statistics are passed in and new ones are returned. Users and SB3 replace them between calls, so
# nothing derived from them is kept; and a failed update has then changed nothing.

cdef inline double item(const void* row, bint wide, Py_ssize_t i) noexcept nogil:
    return (<const double*>row)[i] if wide else (<const float*>row)[i]


cdef inline void deviate_rows(
    const void* src, bint wide, const double* origin, double* total, double* squares,
    Py_ssize_t rows, Py_ssize_t n,
) noexcept nogil:
    cdef Py_ssize_t row, i, done = 0
    cdef double deviation
    if rows == FW_ROW_BLOCK and simd.deviate != NULL:
        done = simd.deviate(src, wide, origin, total, squares, n)
    for row in range(rows):
        for i in range(done, n):
            deviation = item(src, wide, row * n + i) - origin[i]
            total[i] += deviation
            squares[i] += deviation * deviation


cdef inline double clipped(double value, double limit) noexcept nogil:
    # Both comparisons are false for NaN, which so stays NaN.
    return -limit if value < -limit else limit if value > limit else value


cdef inline void standardize_rows(
    const void* src, bint wide, const double* mean, const double* scale, double clip, float* dst,
    Py_ssize_t rows, Py_ssize_t n,
) noexcept nogil:
    cdef Py_ssize_t row, i, done = 0
    cdef double value
    if rows == FW_ROW_BLOCK and simd.standardize != NULL:
        done = simd.standardize(src, wide, mean, scale, clip, dst, n)
    for row in range(rows):
        for i in range(done, n):
            value = (item(src, wide, row * n + i) - mean[i]) * scale[i]
            dst[row * n + i] = <float>clipped(value, clip)


cdef Py_ssize_t batch_moments(
    const uint8_t* data, bint wide, Py_ssize_t rows, Py_ssize_t n, const uint8_t* counted,
    double* origin, double* mean, double* var,
) noexcept nogil:
    """Fill ``mean`` and ``var`` from the counted rows, and return how many those were.

    Deviations are taken from the first row, which keeps one pass accurate at any offset.
    """
    cdef Py_ssize_t i, block, row = 0, count = 0
    cdef double share
    while row < rows:
        block = min(<Py_ssize_t>FW_ROW_BLOCK, rows - row) if counted == NULL else 1
        if counted == NULL or counted[row]:
            if count == 0:
                for i in range(n):
                    origin[i] = item(data, wide, i)
                    mean[i] = var[i] = 0
            deviate_rows(data, wide, origin, mean, var, block, n)
            count += block
        row += block
        data += block * n * (8 if wide else 4)
    if count:
        share = 1.0 / count
        for i in range(n):
            var[i] = (var[i] - mean[i] * mean[i] * share) * share
            var[i] = 0 if var[i] < 0 else var[i]
            mean[i] = origin[i] + mean[i] * share
    return count


cdef bint merge(
    const double* mean, const double* var, double count,
    const double* other_mean, const double* other_var, double other_count,
    double* new_mean, double* new_var, Py_ssize_t n,
) noexcept nogil:
    """Chan's formula for the moments of two samples together. Returns whether all are finite."""
    cdef double delta, total = count + other_count
    cdef double theirs = other_count / total if total else 0, ours = count / total if total else 1
    cdef Py_ssize_t i
    for i in range(n):
        delta = other_mean[i] - mean[i]
        new_mean[i] = mean[i] + delta * theirs
        new_var[i] = var[i] * ours + other_var[i] * theirs + delta * delta * ours * theirs
    for i in range(n):
        if not isfinite(new_var[i]):
            return False
    return True


cdef tuple merged(
    cnp.ndarray mean, cnp.ndarray var, double count,
    const double* other_mean, const double* other_var, double other_count,
):
    """``merge`` as a new ``(mean, var, count)``, or None if that is not finite."""
    if cnp.PyArray_NDIM(mean) == 0:
        return merged_scalars(
            doubles_of(mean)[0], doubles_of(var)[0], count, other_mean, other_var, other_count
        )
    cdef cnp.ndarray new_mean = empty_like(mean, cnp.NPY_FLOAT64)
    cdef cnp.ndarray new_var = empty_like(mean, cnp.NPY_FLOAT64)
    if not merge(
        doubles_of(mean), doubles_of(var), count, other_mean, other_var, other_count,
        doubles_of(new_mean), doubles_of(new_var), cnp.PyArray_SIZE(mean),
    ):
        return None
    return new_mean, new_var, count + other_count


cdef tuple merged_scalars(
    double mean, double var, double count,
    const double* other_mean, const double* other_var, double other_count,
):
    cdef double new_mean, new_var
    if not merge(&mean, &var, count, other_mean, other_var, other_count, &new_mean, &new_var, 1):
        return None
    return float64_scalar(&new_mean), float64_scalar(&new_var), count + other_count


cdef cnp.dtype FLOAT64 = np.dtype(np.float64)


cdef inline object float64_scalar(double* value):
    return PyArray_Scalar(value, FLOAT64, NULL)


cdef cnp.ndarray as_moment(value, cnp.ndarray like):
    """``value`` as float64 of ``like``'s shape. Users assign plain numbers, so it broadcasts."""
    cdef cnp.ndarray array = as_array(value, cnp.NPY_FLOAT64)
    if cnp.PyArray_SAMESHAPE(array, like):
        return array
    return as_array(np.broadcast_to(array, shape_of(like)), cnp.NPY_FLOAT64)


def merge_moments(mean, var, double count, other_mean, other_var, double other_count):
    """The ``(mean, var, count)`` of two samples together, or None if that is not finite."""
    cdef cnp.ndarray means = as_array(mean, cnp.NPY_FLOAT64)
    cdef cnp.ndarray other_means = as_moment(other_mean, means)
    cdef cnp.ndarray other_vars = as_moment(other_var, means)
    return merged(
        means, as_moment(var, means), count,
        doubles_of(other_means), doubles_of(other_vars), other_count,
    )


cpdef tuple absorb(mean, var, double count, batch, counted=None):
    """``(mean, var, count)`` after the ``counted`` rows of ``batch``, or None if not finite."""
    cdef cnp.ndarray values = as_floats(batch), means = None, variances = None
    # The statistics of returns are scalars. Making arrays of them would cost more than the rest.
    cdef bint scalars = (
        isinstance(mean, float) and isinstance(var, float) and cnp.PyArray_NDIM(values) == 1
    )
    if not scalars:
        means = as_array(mean, cnp.NPY_FLOAT64)
        variances = as_moment(var, means)
        if (
            cnp.PyArray_NDIM(values) != cnp.PyArray_NDIM(means) + 1
            or not ends_with_shape(values, means, 0)
        ):
            raise ValueError(
                f"expected a batch of samples of shape {shape_of(means)}; got {shape_of(values)}"
            )
    cdef Py_ssize_t rows = cnp.PyArray_DIM(values, 0), n = 1 if scalars else cnp.PyArray_SIZE(means)
    cdef Py_ssize_t stride = (n + 7) // 8 * 8
    cdef cnp.ndarray mask = as_mask(counted, rows)
    cdef const uint8_t* data = bytes_of(values)
    cdef const uint8_t* flags = flags_of(mask)
    cdef bint wide = cnp.PyArray_TYPE(values) == cnp.NPY_FLOAT64
    cdef void* memory = allocate(64 + 3 * stride * sizeof(double))
    cdef double* sums = <double*>aligned(memory)
    cdef PyThreadState* state = release_gil_for(cnp.PyArray_NBYTES(values))
    rows = batch_moments(data, wide, rows, n, flags, sums + 2 * stride, sums, sums + stride)
    regain_gil(state)
    try:
        if rows == 0:
            return mean, var, count
        if scalars:
            return merged_scalars(mean, var, count, sums, sums + stride, rows)
        return merged(means, variances, count, sums, sums + stride, rows)
    finally:
        free(memory)


@cython.final
cdef class MomentsUpdate:
    """New moments for a RunningMeanStd. Calling it assigns them."""

    cdef object rms
    cdef tuple moments

    def __call__(self):
        self.rms.mean, self.rms.var, self.rms.count = self.moments


def propose_moments(rms, batch, counted=None):
    """``absorb`` for ``rms``, as a MomentsUpdate. None if the result is not finite."""
    cdef MomentsUpdate update = MomentsUpdate.__new__(MomentsUpdate)
    update.rms, update.moments = rms, absorb(rms.mean, rms.var, rms.count, batch, counted)
    return None if update.moments is None else update


def standardize(values, mean, var, double epsilon, double clip):
    """``clip((values - mean) / sqrt(var + epsilon))`` as new float32, for any leading axes."""
    cdef cnp.ndarray means = as_array(mean, cnp.NPY_FLOAT64), source = as_floats(values)
    cdef cnp.ndarray variances = as_moment(var, means)
    if not ends_with_shape(source, means, 0):
        raise ValueError(
            f"expected values whose shape ends in {shape_of(means)}; got {shape_of(source)}"
        )
    cdef cnp.ndarray out = empty_like(source, cnp.NPY_FLOAT32)
    cdef Py_ssize_t i, rows, n = cnp.PyArray_SIZE(means), size = cnp.PyArray_SIZE(source)
    cdef bint wide = cnp.PyArray_TYPE(source) == cnp.NPY_FLOAT64
    cdef const uint8_t* data = bytes_of(source)
    cdef const uint8_t* src
    cdef const double* centre = doubles_of(means)
    cdef const double* spread = doubles_of(variances)
    cdef float* dst = <float*>bytes_of(out)
    cdef void* memory = allocate(64 + n * sizeof(double))
    cdef double* scale = <double*>aligned(memory)
    cdef PyThreadState* state = release_gil_for(cnp.PyArray_NBYTES(source))
    for i in range(n):
        scale[i] = 1 / sqrt(spread[i] + epsilon)
    # Last rows first: after ``absorb``, the end of a large batch is what the cache still holds.
    while size:
        rows = min(<Py_ssize_t>FW_ROW_BLOCK, size // n)
        size -= rows * n
        src = data + size * (8 if wide else 4)
        standardize_rows(src, wide, centre, scale, clip, dst + size, rows, n)
    regain_gil(state)
    free(memory)
    return out


def scale_rewards(rewards, double var, double epsilon, double clip, bint wide):
    """``clip(rewards / sqrt(var + epsilon))``, as new float64 if ``wide``, else float32."""
    cdef cnp.ndarray source = as_floats(rewards)
    cdef cnp.ndarray out = empty_like(source, cnp.NPY_FLOAT64 if wide else cnp.NPY_FLOAT32)
    cdef bint wide_source = cnp.PyArray_TYPE(source) == cnp.NPY_FLOAT64
    cdef double value, std = sqrt(var + epsilon)
    cdef Py_ssize_t i
    for i in range(cnp.PyArray_SIZE(source)):
        value = clipped(item(bytes_of(source), wide_source, i) / std, clip)
        if wide:
            doubles_of(out)[i] = value
        else:
            (<float*>bytes_of(out))[i] = <float>value
    return out
