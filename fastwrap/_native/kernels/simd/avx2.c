/* Row loops for AVX2. See rows.h. */
#include "rows.h"

#ifdef FW_X86
#include <immintrin.h>

#define AVX2 FW_TARGET("avx2")

AVX2 FW_INLINE __m128i load16(const uint8_t *p) { return _mm_loadu_si128((const __m128i *)p); }
AVX2 FW_INLINE __m256i load32(const uint8_t *p) { return _mm256_loadu_si256((const __m256i *)p); }
AVX2 FW_INLINE void store16(uint8_t *p, __m128i v) { _mm_storeu_si128((__m128i *)p, v); }
AVX2 FW_INLINE void store32(uint8_t *p, __m256i v) { _mm256_storeu_si256((__m256i *)p, v); }

/* Eight pixels to their grays, one in each 32-bit lane. Shuffles stay within a 128-bit half, so
 * the halves are loaded apart: the first starts at pixel 0 and the second ends with pixel 7. */
AVX2 FW_INLINE __m256i gray8(const uint8_t *src, int channels, __m256i rg, __m256i b) {
    __m256i pixels = _mm256_inserti128_si256(_mm256_castsi128_si256(load16(src)),
                                             load16(src + 8 * channels - 16), 1);
    __m256i sum = _mm256_add_epi32(
        _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, rg),
                          _mm256_set1_epi32(FW_RED | FW_GREEN << 16)),
        _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, b), _mm256_set1_epi32(FW_BLUE)));
    /* Rounding waits until the sums are packed, where one instruction does it for 16 pixels. */
    return _mm256_srli_epi32(sum, FW_SHIFT - 1);
}

AVX2 static ptrdiff_t gray(const uint8_t *src, uint8_t *dst, ptrdiff_t n, int channels) {
    const __m256i red = channels == 3 ? _mm256_setr_epi32(0, 3, 6, 9, 4, 7, 10, 13)
                                      : _mm256_setr_epi32(0, 4, 8, 12, 0, 4, 8, 12);
    const __m256i rg = _mm256_add_epi32(_mm256_or_si256(red, _mm256_slli_epi32(red, 16)),
                                        _mm256_set1_epi32((int)0x80018000));
    const __m256i b = _mm256_add_epi32(red, _mm256_set1_epi32((int)0x80808002));
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7), zero = _mm256_setzero_si256();
    ptrdiff_t i = 0;
    for (; i + 32 <= n; i += 32) {
        const uint8_t *p = src + i * channels;
        __m256i low = _mm256_packs_epi32(gray8(p, channels, rg, b),
                                         gray8(p + 8 * channels, channels, rg, b));
        __m256i high = _mm256_packs_epi32(gray8(p + 16 * channels, channels, rg, b),
                                          gray8(p + 24 * channels, channels, rg, b));
        __m256i all =
            _mm256_packus_epi16(_mm256_avg_epu16(low, zero), _mm256_avg_epu16(high, zero));
        store32(dst + i, _mm256_permutevar8x32_epi32(all, order));
    }
    return i;
}

AVX2 static ptrdiff_t maximum(const uint8_t *a, const uint8_t *b, uint8_t *dst, ptrdiff_t n) {
    ptrdiff_t i = 0;
    for (; i + 32 <= n; i += 32) store32(dst + i, _mm256_max_epu8(load32(a + i), load32(b + i)));
    return i;
}

AVX2 static ptrdiff_t split3(const uint8_t *src, uint8_t *dst, ptrdiff_t plane, ptrdiff_t n) {
    /* Byte j of channel c is byte 3 * j + c of 48. Adding 0x70 with saturation sets the top bit
     * of an index that falls outside a 16-byte part, and the shuffle then gives zero. */
    const __m128i thirds = _mm_setr_epi8(0, 3, 6, 9, 12, 15, 18, 21, 24, 27, 30, 33, 36, 39, 42, 45);
    __m128i pick[3][3];
    ptrdiff_t i = 0;
    for (int c = 0; c < 3; c++)
        for (int part = 0; part < 3; part++)
            pick[c][part] = _mm_adds_epu8(
                _mm_add_epi8(thirds, _mm_set1_epi8((char)(c - 16 * part))), _mm_set1_epi8(0x70));
    for (; i + 16 <= n; i += 16) {
        const uint8_t *p = src + 3 * i;
        const __m128i p0 = load16(p), p1 = load16(p + 16), p2 = load16(p + 32);
        for (int c = 0; c < 3; c++) {
            __m128i head =
                _mm_or_si128(_mm_shuffle_epi8(p0, pick[c][0]), _mm_shuffle_epi8(p1, pick[c][1]));
            _mm_storeu_si128((__m128i *)(dst + c * plane + i),
                             _mm_or_si128(head, _mm_shuffle_epi8(p2, pick[c][2])));
        }
    }
    return i;
}

AVX2 static ptrdiff_t weave4(const uint8_t *const *planes, uint8_t *dst, ptrdiff_t n) {
    /* Unpacking works within halves; this order undoes that beforehand. */
    const __m256i order = _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7);
    const uint8_t *const in[4] = {planes[0], planes[1], planes[2], planes[3]};
    ptrdiff_t i = 0;
    for (; i + 32 <= n; i += 32) {
        __m256i v[4];
        for (int p = 0; p < 4; p++) v[p] = _mm256_permutevar8x32_epi32(load32(in[p] + i), order);
        const __m256i ab0 = _mm256_unpacklo_epi8(v[0], v[1]), ab1 = _mm256_unpackhi_epi8(v[0], v[1]);
        const __m256i cd0 = _mm256_unpacklo_epi8(v[2], v[3]), cd1 = _mm256_unpackhi_epi8(v[2], v[3]);
        store32(dst + 4 * i, _mm256_unpacklo_epi16(ab0, cd0));
        store32(dst + 4 * i + 32, _mm256_unpackhi_epi16(ab0, cd0));
        store32(dst + 4 * i + 64, _mm256_unpacklo_epi16(ab1, cd1));
        store32(dst + 4 * i + 96, _mm256_unpackhi_epi16(ab1, cd1));
    }
    return i;
}

AVX2 static ptrdiff_t unit(const uint8_t *src, float *dst, ptrdiff_t n) {
    ptrdiff_t i = 0;
    for (; i + 8 <= n; i += 8) {
        __m256i levels = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)(src + i)));
        _mm256_storeu_ps(dst + i, _mm256_div_ps(_mm256_cvtepi32_ps(levels), _mm256_set1_ps(255)));
    }
    return i;
}

AVX2 ptrdiff_t fw_avx2_repack(const fw_window *window, const uint8_t *src, uint8_t *dst,
                              ptrdiff_t n) {
    const __m128i pick = load16(window->pick);
    const ptrdiff_t channels = window->channels, step = window->step, pixels = window->pixels;
    const ptrdiff_t offset = window->offset, last = fw_last_window(window, n);
    ptrdiff_t i = 0;
    for (; i + 3 * pixels <= last; i += 4 * pixels)
        for (int k = 0; k < 4; k++) {
            const ptrdiff_t at = i + k * pixels;
            store16(dst + at * channels, _mm_shuffle_epi8(load16(src + at * step + offset), pick));
        }
    for (; i <= last; i += pixels)
        store16(dst + i * channels, _mm_shuffle_epi8(load16(src + i * step + offset), pick));
    return i;
}

AVX2 FW_INLINE __m256i load_halves(const uint8_t *low, const uint8_t *high) {
    return _mm256_inserti128_si256(_mm256_castsi128_si256(load16(low)), load16(high), 1);
}

/* A transpose writes more rows at once than the CPU can follow, so each store would wait for its
 * cache line. A prefetch never faults, and may therefore point past the end. */
AVX2 FW_INLINE void fetch_ahead(const uint8_t *p) {
    _mm_prefetch((const char *)((uintptr_t)p + 96), _MM_HINT_T0);
}

/* Two tiles side by side, one in each half of the registers. */
AVX2 FW_INLINE void transpose_tiles(const uint8_t *src, ptrdiff_t stride, __m256i pick,
                                    __m256i *rows) {
    __m256i v[FW_TILE];
    for (int k = 0; k < FW_TILE; k++) {
        const __m256i both = load_halves(src + k * stride, src + (k + FW_TILE) * stride);
        v[k] = _mm256_shuffle_epi8(both, pick);
    }
    const __m256i ab0 = _mm256_unpacklo_epi32(v[0], v[1]), ab1 = _mm256_unpackhi_epi32(v[0], v[1]);
    const __m256i cd0 = _mm256_unpacklo_epi32(v[2], v[3]), cd1 = _mm256_unpackhi_epi32(v[2], v[3]);
    rows[0] = _mm256_unpacklo_epi64(ab0, cd0), rows[1] = _mm256_unpackhi_epi64(ab0, cd0);
    rows[2] = _mm256_unpacklo_epi64(ab1, cd1), rows[3] = _mm256_unpackhi_epi64(ab1, cd1);
}

/* Pixels of 4 bytes need no packing. Four tiles side by side then give 64 bytes of each row at
 * once, which matters because such rows often compete for the same few sets of the cache. */
AVX2 FW_INLINE ptrdiff_t transpose_whole(const uint8_t *src, ptrdiff_t step, ptrdiff_t stride,
                                         __m256i pick, uint8_t *dst, ptrdiff_t rows, ptrdiff_t n) {
    for (ptrdiff_t next = 0; next < n; next += 16) {
        const ptrdiff_t i = next < n - 16 ? next : n - 16;
        for (ptrdiff_t y = 0; y < rows; y += FW_TILE) {
            __m256i left[FW_TILE], right[FW_TILE];
            transpose_tiles(src + i * stride + y * step, stride, pick, left);
            transpose_tiles(src + (i + 8) * stride + y * step, stride, pick, right);
            for (int k = 0; k < FW_TILE; k++) {
                uint8_t *out = dst + 4 * ((y + k) * n + i);
                fetch_ahead(out);
                store32(out, left[k]), store32(out + 32, right[k]);
            }
        }
    }
    return n;
}

AVX2 ptrdiff_t fw_avx2_transpose(const fw_window *window, const uint8_t *src, ptrdiff_t stride,
                                 uint8_t *dst, ptrdiff_t rows, ptrdiff_t n) {
    const __m256i pick = _mm256_broadcastsi128_si256(load16(window->pick));
    const __m256i pack = _mm256_broadcastsi128_si256(load16(window->pack));
    const ptrdiff_t channels = window->channels, step = window->step, offset = window->offset;
    const ptrdiff_t line = n * channels, half = FW_TILE * channels;
    if (channels == 4 && n >= 16)
        return transpose_whole(src + offset, step, stride, pick, dst, rows, n);
    ptrdiff_t i = 0;
    for (; i * channels + half + FW_WINDOW <= line; i += 2 * FW_TILE)
        for (ptrdiff_t y = 0; y < rows; y += FW_TILE) {
            __m256i tiles[FW_TILE];
            transpose_tiles(src + i * stride + y * step + offset, stride, pick, tiles);
            for (int k = 0; k < FW_TILE; k++) {
                const __m256i row = _mm256_shuffle_epi8(tiles[k], pack);
                uint8_t *out = dst + (y + k) * line + i * channels;
                fetch_ahead(out);
                store16(out, _mm256_castsi256_si128(row));
                store16(out + half, _mm256_extracti128_si256(row, 1));
            }
        }
    return i;
}

/* Interleaves the bytes of the first four vectors with those of the last four. */
AVX2 FW_INLINE void riffle(const __m256i *in, __m256i *out) {
    for (int k = 0; k < 4; k++) {
        out[2 * k] = _mm256_unpacklo_epi8(in[k], in[k + 4]);
        out[2 * k + 1] = _mm256_unpackhi_epi8(in[k], in[k + 4]);
    }
}

/* The last pass steps back to end at n, and redoes a few columns. */
AVX2 ptrdiff_t fw_avx2_transpose_bytes(const uint8_t *src, ptrdiff_t stride, uint8_t *dst,
                                       ptrdiff_t line, ptrdiff_t n) {
    if (n < 16) return 0;
    for (ptrdiff_t next = 0; next < n; next += 16) {
        const ptrdiff_t i = next < n - 16 ? next : n - 16;
        __m256i a[8], b[8];
        for (int k = 0; k < 8; k++)
            a[k] = load_halves(src + (i + k) * stride, src + (i + k + 8) * stride);
        /* After three riffles, each half of vector k has its 8 columns of rows 2k and 2k + 1. */
        riffle(a, b), riffle(b, a), riffle(a, b);
        for (int k = 0; k < 8; k++) {
            const __m256i rows = _mm256_permute4x64_epi64(b[k], _MM_SHUFFLE(3, 1, 2, 0));
            uint8_t *upper = dst + 2 * k * line + i, *lower = upper + line;
            fetch_ahead(upper), fetch_ahead(lower);
            store16(upper, _mm256_castsi256_si128(rows));
            store16(lower, _mm256_extracti128_si256(rows, 1));
        }
    }
    return n;
}

AVX2 FW_INLINE __m256 tap(const uint8_t *window, __m256i shuffle, __m256 weight) {
    __m256i bytes = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load16(window)), shuffle);
    return _mm256_mul_ps(_mm256_cvtepi32_ps(bytes), weight);
}

/* One block of up to four rows. Together they share each weight, and their sums overlap in time. */
AVX2 FW_INLINE void block_rows(const fw_across *plan, __m256i shuffle, const float *weights,
                               const uint8_t *in, ptrdiff_t in_stride, float *out,
                               ptrdiff_t out_stride, int rows) {
    __m256 sums[4];
    for (int r = 0; r < rows; r++)
        sums[r] = tap(in + r * in_stride, shuffle, _mm256_loadu_ps(weights));
    for (ptrdiff_t t = 1; t < plan->taps; t++) {
        const __m256 weight = _mm256_loadu_ps(weights + t * 8);
        in += plan->step;
        for (int r = 0; r < rows; r++)
            sums[r] = _mm256_add_ps(sums[r], tap(in + r * in_stride, shuffle, weight));
    }
    for (int r = 0; r < rows; r++) _mm256_storeu_ps(out + r * out_stride, sums[r]);
}

AVX2 static void across(const fw_across *plan, const uint8_t *src, ptrdiff_t src_stride, float *dst,
                        ptrdiff_t dst_stride, ptrdiff_t rows) {
    const ptrdiff_t taps = plan->taps, step = plan->step;
    for (ptrdiff_t block = 0; block < plan->blocks; block++) {
        const __m256i shuffle = load32(plan->shuffle + block * 32);
        const float *weights = plan->weights + block * taps * 8;
        const __m256 w0 = _mm256_loadu_ps(weights);
        const uint8_t *in = src + plan->source[block];
        float *out = dst + plan->target[block];
        if (taps == 3) { /* Atari's case: the weights stay in registers. */
            const __m256 w1 = _mm256_loadu_ps(weights + 8), w2 = _mm256_loadu_ps(weights + 16);
            for (ptrdiff_t row = 0; row < rows; row++, in += src_stride, out += dst_stride) {
                __m256 sum = _mm256_add_ps(tap(in, shuffle, w0), tap(in + step, shuffle, w1));
                _mm256_storeu_ps(out, _mm256_add_ps(sum, tap(in + 2 * step, shuffle, w2)));
            }
            continue;
        }
        ptrdiff_t row = 0;
        for (; row + 4 <= rows; row += 4)
            block_rows(plan, shuffle, weights, in + row * src_stride, src_stride,
                       out + row * dst_stride, dst_stride, 4);
        for (; row < rows; row++)
            block_rows(plan, shuffle, weights, in + row * src_stride, src_stride,
                       out + row * dst_stride, dst_stride, 1);
    }
}

AVX2 FW_INLINE __m256 term(const float *const *rows, const float *weights, ptrdiff_t t,
                           ptrdiff_t i) {
    return _mm256_mul_ps(_mm256_loadu_ps(rows[t] + i), _mm256_set1_ps(weights[t]));
}

/* In both vertical loops the last pass steps back to end at n, and redoes a few columns. */
AVX2 static ptrdiff_t down(const float *const *rows, const float *weights, ptrdiff_t taps,
                           float *dst, ptrdiff_t n) {
    if (n < 32) return 0;
    for (ptrdiff_t next = 0; next < n; next += 32) { /* Four vectors share each row and weight. */
        const ptrdiff_t i = next < n - 32 ? next : n - 32;
        __m256 sums[4];
        for (int k = 0; k < 4; k++) sums[k] = term(rows, weights, 0, i + 8 * k);
        for (ptrdiff_t t = 1; t < taps; t++)
            for (int k = 0; k < 4; k++)
                sums[k] = _mm256_add_ps(sums[k], term(rows, weights, t, i + 8 * k));
        for (int k = 0; k < 4; k++) _mm256_storeu_ps(dst + i + 8 * k, sums[k]);
    }
    return n;
}

AVX2 FW_INLINE void round_row(const float *const *rows, const float *weights, ptrdiff_t taps,
                              float scale, float bias, uint8_t *dst, ptrdiff_t n) {
    for (ptrdiff_t next = 0; next < n; next += 8) {
        const ptrdiff_t i = next < n - 8 ? next : n - 8;
        __m256 sum = term(rows, weights, 0, i);
        for (ptrdiff_t t = 1; t < taps; t++) sum = _mm256_add_ps(sum, term(rows, weights, t, i));
        if (scale != 1)
            sum = _mm256_add_ps(_mm256_mul_ps(sum, _mm256_set1_ps(scale)), _mm256_set1_ps(bias));
        const __m256i levels = _mm256_cvtps_epi32(sum);
        const __m128i words =
            _mm_packs_epi32(_mm256_castsi256_si128(levels), _mm256_extracti128_si256(levels, 1));
        _mm_storel_epi64((__m128i *)(dst + i), _mm_packus_epi16(words, words));
    }
}

AVX2 static ptrdiff_t down_round(const float *const *rows, const float *weights, ptrdiff_t taps,
                                 float scale, float bias, uint8_t *dst, ptrdiff_t n) {
    if (n < 8) return 0;
    if (taps == 3 && scale == 1) { /* Local copies cannot alias dst, so they stay in registers. */
        const float *const three[3] = {rows[0], rows[1], rows[2]};
        const float weight[3] = {weights[0], weights[1], weights[2]};
        round_row(three, weight, 3, 1, 0, dst, n);
    } else {
        round_row(rows, weights, taps, scale, bias, dst, n);
    }
    return n;
}

AVX2 FW_INLINE __m256d load4(const void *row, int wide, ptrdiff_t i) {
    return wide ? _mm256_loadu_pd((const double *)row + i)
                : _mm256_cvtps_pd(_mm_loadu_ps((const float *)row + i));
}

AVX2 static ptrdiff_t deviate(const void *src, int wide, const double *origin, double *sum,
                              double *squares, ptrdiff_t n) {
    ptrdiff_t i = 0;
    for (; i + 4 <= n; i += 4) {
        const __m256d from = _mm256_loadu_pd(origin + i);
        __m256d first = _mm256_loadu_pd(sum + i), second = _mm256_loadu_pd(squares + i);
        for (ptrdiff_t row = 0, at = i; row < FW_ROW_BLOCK; row++, at += n) {
            const __m256d d = _mm256_sub_pd(load4(src, wide, at), from);
            first = _mm256_add_pd(first, d);
            second = _mm256_add_pd(second, _mm256_mul_pd(d, d));
        }
        _mm256_storeu_pd(sum + i, first);
        _mm256_storeu_pd(squares + i, second);
    }
    return i;
}

AVX2 FW_INLINE __m128 scaled4(const void *src, int wide, ptrdiff_t at, __m256d centre,
                              __m256d factor) {
    return _mm256_cvtpd_ps(_mm256_mul_pd(_mm256_sub_pd(load4(src, wide, at), centre), factor));
}

AVX2 static ptrdiff_t standardize(const void *src, int wide, const double *mean,
                                  const double *scale, double clip, float *dst, ptrdiff_t n) {
    /* Rounding keeps order, so clipping after it gives the same floats, eight at a time. */
    const __m256 low = _mm256_set1_ps((float)-clip), high = _mm256_set1_ps((float)clip);
    ptrdiff_t i = 0;
    for (; i + 8 <= n; i += 8) {
        const __m256d centre0 = _mm256_loadu_pd(mean + i), centre1 = _mm256_loadu_pd(mean + i + 4);
        const __m256d factor0 = _mm256_loadu_pd(scale + i), factor1 = _mm256_loadu_pd(scale + i + 4);
        for (ptrdiff_t row = 0, at = i; row < FW_ROW_BLOCK; row++, at += n) {
            const __m256 z = _mm256_set_m128(scaled4(src, wide, at + 4, centre1, factor1),
                                             scaled4(src, wide, at, centre0, factor0));
            /* min and max return their second operand when either is NaN. */
            _mm256_storeu_ps(dst + at, _mm256_min_ps(high, _mm256_max_ps(low, z)));
        }
    }
    return i;
}

const fw_backend fw_avx2 = {
    .name = "avx2", .lanes = 8, .window = 16,
    .gray = gray, .maximum = maximum, .split3 = split3, .weave4 = weave4, .unit = unit,
    .repack = fw_avx2_repack, .transpose = fw_avx2_transpose,
    .transpose_bytes = fw_avx2_transpose_bytes,
    .across = across, .down = down, .down_round = down_round,
    .deviate = deviate, .standardize = standardize,
};

#endif
