# Separable resampling. Source rows are taken a strip at a time: pooled and made gray if asked,
# resampled along the row into a ring of float rows, and summed down the columns from there. So the
# work stays in the first-level cache, and nothing of the source's full size is ever allocated.

cdef enum:
    STRIP = 16
    # float32 holds the sum of this many bytes exactly.
    EXACT_FLOAT_SUM = 65793

cdef enum Finish:
    ROUND       # uint8: the float32 sum, times scale, plus bias
    ROUND_WIDE  # the same, for blocks whose sum needs float64
    FIXED       # uint8: OpenCV's fixed-point bilinear
    FLOAT       # float32
    FLOAT_GRAY  # float32, mixed from three channels into one


cdef struct Scratch:
    void* memory
    float* ring
    float* mixed
    const float** rows
    uint8_t* pooled
    uint8_t* first_band
    uint8_t* second_band
    uint8_t* strip


@cython.final
cdef class Resampler:
    """A plan that takes uint8 images of one shape to another size. Threads may share it.

    ``method`` is "area" (OpenCV's INTER_AREA; uint8), "gaussian" (scikit-image's resize; float32)
    or "triangle" (Pillow's bilinear; float32). With ``gray`` the result has one channel.
    """

    cdef const fw_backend* loops
    cdef fw_across across
    cdef const int32_t* starts
    cdef const int32_t* counts
    cdef const float* weights
    cdef Py_ssize_t height, width, channels, out_height, out_width, out_channels
    cdef Py_ssize_t taps, line, out_line, ring_rows, ring_stride
    cdef Finish finish
    cdef float scale, bias
    cdef bint gray_first
    cdef tuple arguments, tables

    def __init__(self, shape, size, str method="area", bint gray=False):
        self.arguments = (shape, size, method, gray)
        if max(size) > MAX_SIDE:  # Before it could overflow a C integer.
            raise ValueError(f"each side of an image must be from 1 to {MAX_SIDE}; got {size}")
        self.height, self.width, self.channels = shape
        self.out_height, self.out_width = size
        check_sides(self.height, self.width, self.channels)
        check_sides(self.out_height, self.out_width, self.channels)
        if gray:
            check_gray_source(self.channels)
        self.loops = simd
        self.gray_first = gray and method == "area"
        self.out_channels = 1 if gray else self.channels
        self.scale, self.bias = 1, 0
        down, across = self.area_plan() if method == "area" else self.filter_plan(method)
        self.lay_out(down, across)

    def __reduce__(self):
        return resampler, self.arguments

    cdef tuple area_plan(self):
        cdef Py_ssize_t h = self.height, w = self.width, to_h = self.out_height
        cdef Py_ssize_t to_w = self.out_width, block = (h // to_h) * (w // to_w)
        if to_h > h or to_w > w:
            self.finish = FIXED
            return enlarging_bands(h, to_h, True), enlarging_bands(w, to_w, False)
        self.finish = ROUND
        if not (is_whole_factor(h, to_h) and is_whole_factor(w, to_w)):
            return area_bands(h, to_h), area_bands(w, to_w)
        self.scale = <float>1 / <float>block
        if block > EXACT_FLOAT_SUM:
            self.finish = ROUND_WIDE
        if h == 2 * to_h and w == 2 * to_w and self.out_channels in (1, 3, 4):
            self.bias = 0.125  # Here alone OpenCV rounds halves up.
        return block_bands(h, to_h), block_bands(w, to_w)

    cdef tuple filter_plan(self, str method):
        cdef Py_ssize_t h = self.height, w = self.width
        self.finish = FLOAT_GRAY if self.out_channels != self.channels else FLOAT
        if method == "gaussian":
            return gaussian_bands(h, self.out_height), gaussian_bands(w, self.out_width)
        if method == "triangle":
            return triangle_bands(h, self.out_height), triangle_bands(w, self.out_width)
        raise ValueError(f"method must be 'area', 'gaussian' or 'triangle'; got {method!r}")

    cdef int lay_out(self, list down, list across) except -1:
        cdef Py_ssize_t step = 1 if self.gray_first else self.channels
        starts, counts, weights = tabulate(down)
        across_starts, _, across_weights = tabulate(across)
        blocks = cut_into_blocks(
            across_starts, across_weights, step, self.loops.lanes, self.loops.window
        )
        self.tables = (starts, counts, weights, blocks)  # Owns what the pointers below point at.
        self.starts, self.counts = <int32_t*>bytes_of(starts), <int32_t*>bytes_of(counts)
        self.weights, self.taps = <float*>bytes_of(weights), shape_of(weights)[1]
        self.across.blocks, self.across.taps = len(blocks[0]), shape_of(across_weights)[1]
        self.across.step = step
        self.across.source = <int32_t*>bytes_of(blocks[0])
        self.across.target = <int32_t*>bytes_of(blocks[1])
        self.across.shuffle = bytes_of(blocks[2])
        self.across.weights = <float*>bytes_of(blocks[3])
        self.line, self.out_line = self.width * step, self.out_width * step
        self.ring_stride = (self.out_line + self.loops.lanes + 15) // 16 * 16
        # A power of two, large enough that a new strip never overwrites a row still needed.
        reach = (np.maximum.accumulate(starts + counts) - starts).max()
        self.ring_rows = 1 << int(reach + STRIP - 2).bit_length()
        return 0

    def __call__(self, image, second=None):
        """Resample an image or a batch; with ``second``, the elementwise maximum of the two."""
        cdef Images a, b
        owner = as_images(image, &a)
        if a.channels != self.channels:
            raise ValueError(
                f"expected frames of {self.channels} channel(s); got shape {shape_of(owner)}"
            )
        if a.height != self.height or a.width != self.width:  # Some games change resolution.
            return resampler((a.height, a.width, a.channels), *self.arguments[1:])(image, second)
        if second is not None:
            other = as_images(second, &b)
            if not cnp.PyArray_SAMESHAPE(owner, other):
                raise ValueError(
                    f"cannot pool frames of shapes {shape_of(owner)} and {shape_of(other)}"
                )
        cdef cnp.ndarray out = self.empty_result(&a)
        self.run(&a, &b if second is not None else NULL, bytes_of(out), NULL)
        return out

    cdef inline bint gives_floats(self) noexcept:
        return self.finish == FLOAT or self.finish == FLOAT_GRAY

    cdef cnp.ndarray empty_result(self, const Images* images):
        cdef int typenum = cnp.NPY_FLOAT32 if self.gives_floats() else cnp.NPY_UINT8
        return empty_images(images, self.out_height, self.out_width, self.out_channels, typenum)

    cdef int run(
        self, const Images* a, const Images* b, uint8_t* dst, const uint8_t* changed
    ) except -1:
        """With ``changed``, a flag per source row, only the rows that depend on those are written.

        That needs an area plan, whose bands move down in order.
        """
        cdef Py_ssize_t i, y, first, stop, ready
        cdef Py_ssize_t item_bytes = sizeof(float) if self.gives_floats() else 1
        cdef Scratch scratch = self.new_scratch(a, b)
        with nogil:
            for i in range(a.count):
                ready = 0
                for y in range(self.out_height):
                    first = self.starts[y]
                    stop = min(first + self.counts[y], self.height)
                    if changed == NULL or memchr(changed + first, True, stop - first) != NULL:
                        if changed != NULL:
                            ready = max(ready, first - first % STRIP)
                        while ready < stop:
                            self.take_strip(a, b, i, ready, &scratch)
                            ready += STRIP
                        self.finish_row(y, dst, &scratch)
                    dst += self.out_width * self.out_channels * item_bytes
        free(scratch.memory)
        return 0

    cdef Scratch new_scratch(self, const Images* a, const Images* b) except *:
        cdef Scratch scratch
        cdef size_t floats = (self.ring_rows + 1) * self.ring_stride
        cdef size_t pooled = self.width * self.channels
        cdef size_t strip = STRIP * self.line + self.across.taps * self.across.step + 64
        cdef size_t first = band_bytes(a, STRIP), second = 0 if b == NULL else band_bytes(b, STRIP)
        scratch.memory = allocate(
            2 * 64 + floats * sizeof(float) + self.taps * sizeof(float*) + pooled + strip
            + first + second
        )
        scratch.ring = <float*>aligned(scratch.memory)
        scratch.mixed = scratch.ring + self.ring_rows * self.ring_stride
        scratch.rows = <const float**>(scratch.ring + floats)
        scratch.pooled = <uint8_t*>(scratch.rows + self.taps)
        scratch.strip = <uint8_t*>aligned(scratch.pooled + pooled)
        scratch.first_band = scratch.strip + strip
        scratch.second_band = scratch.first_band + first
        return scratch

    cdef void take_strip(
        self, const Images* a, const Images* b, Py_ssize_t i, Py_ssize_t top, Scratch* scratch
    ) noexcept nogil:
        """Resample source rows ``top`` and following along the row, into the ring."""
        cdef Band band = band_of(a, i, top, STRIP, scratch.first_band)
        cdef Band other = band if b == NULL else band_of(b, i, top, STRIP, scratch.second_band)
        cdef Py_ssize_t y, rows = band.rows
        cdef Py_ssize_t row_bytes = self.width * self.channels
        cdef Py_ssize_t squeeze = self.channels if self.gray_first else 1
        cdef const uint8_t* row
        cdef float* dst = scratch.ring + (top & (self.ring_rows - 1)) * self.ring_stride
        if b == NULL and band.stride == row_bytes:
            gray_row(band.data, scratch.strip, rows * self.line, squeeze)
        else:
            for y in range(rows):
                row = band.data + y * band.stride
                if b != NULL:
                    maximum_row(row, other.data + y * other.stride, scratch.pooled, row_bytes)
                    row = scratch.pooled
                gray_row(row, scratch.strip + y * self.line, self.line, squeeze)
        if self.loops.across != NULL:
            self.loops.across(&self.across, scratch.strip, self.line, dst, self.ring_stride, rows)
        else:
            for y in range(rows):
                across_row(&self.across, scratch.strip + y * self.line, dst + y * self.ring_stride)

    cdef void finish_row(self, Py_ssize_t y, uint8_t* dst, Scratch* scratch) noexcept nogil:
        """Sum output row ``y`` down the columns of the ring."""
        cdef Py_ssize_t t, source, done = 0, taps = self.counts[y], n = self.out_line
        cdef const float* weights = self.weights + y * self.taps
        cdef const float** rows = scratch.rows
        for t in range(taps):
            source = min(self.starts[y] + t, self.height - 1)
            rows[t] = scratch.ring + (source & (self.ring_rows - 1)) * self.ring_stride
        if self.finish == ROUND:
            if self.loops.down_round != NULL:
                done = self.loops.down_round(rows, weights, taps, self.scale, self.bias, dst, n)
            if done < n:
                down_row(rows, weights, taps, scratch.mixed, done, n)
                round_row(scratch.mixed, self.scale, self.bias, dst, done, n)
        elif self.finish == ROUND_WIDE:
            wide_sum_row(rows, taps, scratch.mixed, n)
            round_row(scratch.mixed, self.scale, self.bias, dst, 0, n)
        elif self.finish == FIXED:
            fixed_point_row(rows, weights, dst, n)
        elif self.finish == FLOAT:
            self.sum_row(rows, weights, taps, <float*>dst)
        else:
            self.sum_row(rows, weights, taps, scratch.mixed)
            mix_gray_row(scratch.mixed, <float*>dst, self.out_width, self.channels)

    cdef inline void sum_row(
        self, const float** rows, const float* weights, Py_ssize_t taps, float* dst
    ) noexcept nogil:
        cdef Py_ssize_t done = 0
        if self.loops.down != NULL:
            done = self.loops.down(rows, weights, taps, dst, self.out_line)
        down_row(rows, weights, taps, dst, done, self.out_line)


@functools.lru_cache(maxsize=64)
def cached_plan(_backend, *arguments):
    return Resampler(*arguments)


def resampler(tuple shape, tuple size, str method="area", bint gray=False):
    """A Resampler for the backend in use, shared with earlier callers who asked for the same."""
    return cached_plan(<size_t>simd, shape, size, method, gray)


cdef inline void across_row(const fw_across* plan, const uint8_t* src, float* dst) noexcept nogil:
    # The portable plan has one lane, so a block is an output.
    cdef Py_ssize_t i, t, taps = plan.taps, step = plan.step
    cdef const float* weights = plan.weights
    cdef const uint8_t* first
    cdef float total
    for i in range(plan.blocks):
        first = src + plan.source[i]
        total = 0
        for t in range(taps):
            total += <float>first[t * step] * weights[t]
        dst[i] = total
        weights += taps


cdef inline void down_row(
    const float** rows, const float* weights, Py_ssize_t taps, float* dst,
    Py_ssize_t start, Py_ssize_t stop,
) noexcept nogil:
    cdef Py_ssize_t i, t
    cdef const float* row = rows[0]
    cdef float weight = weights[0]
    for i in range(start, stop):
        dst[i] = row[i] * weight
    for t in range(1, taps):
        row, weight = rows[t], weights[t]
        for i in range(start, stop):
            dst[i] += row[i] * weight


cdef inline void round_row(
    const float* src, float scale, float bias, uint8_t* dst, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    # Adding 2**23 leaves no bits for a fraction, which rounds half to even without a call.
    cdef float whole = 8388608
    cdef Py_ssize_t i
    for i in range(start, stop):
        dst[i] = <uint8_t>min(<int>(src[i] * scale + bias + whole) - 8388608, 255)


cdef inline void wide_sum_row(
    const float** rows, Py_ssize_t taps, float* dst, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i, t
    cdef double total
    for i in range(n):
        total = 0
        for t in range(taps):
            total += rows[t][i]
        dst[i] = <float>total


cdef inline void fixed_point_row(
    const float** rows, const float* weights, uint8_t* dst, Py_ssize_t n
) noexcept nogil:
    cdef const float* upper = rows[0]
    cdef const float* lower = rows[1]
    cdef int up = <int>weights[0], low = <int>weights[1]
    cdef Py_ssize_t i
    for i in range(n):
        dst[i] = <uint8_t>(
            ((up * (<int>upper[i] >> 4) >> 16) + (low * (<int>lower[i] >> 4) >> 16) + 2) >> 2
        )


cdef inline void mix_gray_row(
    const float* src, float* dst, Py_ssize_t n, Py_ssize_t channels
) noexcept nogil:
    cdef float red = 0.299, green = 0.587, blue = 0.114
    cdef Py_ssize_t i
    for i in range(n):
        dst[i] = src[0] * red + src[1] * green + src[2] * blue
        src += channels
