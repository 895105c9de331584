/* Row loops for AVX-512 with VBMI and VNNI: Ice Lake, Zen 4 and later. See rows.h. */
#include "rows.h"

#ifdef FW_X86
#include <immintrin.h>

#define AVX512 FW_TARGET("avx512f,avx512bw,avx512vl,avx512vbmi,avx512vnni")

/* The first `n` of 16 lanes, or all of them. */
FW_INLINE __mmask16 first16(ptrdiff_t n) { return (__mmask16)(n >= 16 ? 0xffff : (1u << n) - 1); }

/* Lane i holds first + i * step. */
AVX512 FW_INLINE __m512i ramp(int first, int step) {
    const __m512i lane = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    return _mm512_add_epi32(_mm512_set1_epi32(first),
                            _mm512_mullo_epi32(lane, _mm512_set1_epi32(step)));
}

/* Sixteen pixels laid out as R, G, B, G, to their grays in byte 2 of each lane.
 *
 * The byte dot product takes signed 8-bit weights, so each doubled 15-bit weight is split into
 * high * 256 + low. Green's high part would not fit, which is why green appears twice. */
AVX512 FW_INLINE __m512i gray16(__m512i rgbg) {
    const __m512i high = _mm512_set1_epi32(77 | 75 << 8 | 29 << 16 | 75 << 24);
    const __m512i low = _mm512_set1_epi32((uint8_t)-116 | 70 << 8 | 46 << 16);
    __m512i sum = _mm512_dpbusd_epi32(_mm512_set1_epi32(2 * FW_HALF / 256), rgbg, high);
    return _mm512_dpbusd_epi32(_mm512_slli_epi32(sum, 8), rgbg, low);
}

AVX512 static ptrdiff_t gray(const uint8_t *src, uint8_t *dst, ptrdiff_t n, int channels) {
    const __m512i spread = ramp(0x01020100, 0x01010101 * channels);
    const __m512i gather = ramp(0x0e0a0602, 0x10101010); /* indices wrap, so it repeats */
    const __mmask64 sixteen_pixels = ~0ull >> (64 - 16 * channels);
    ptrdiff_t i = 0;
    /* Four results go out in one store. The plain loads need a few pixels after them. */
    for (; i + 64 + 6 <= n; i += 64) {
        __m512i all = _mm512_setzero_si512();
        for (int part = 0; part < 4; part++) {
            __m512i pixels = _mm512_loadu_si512(src + (i + 16 * part) * channels);
            __m512i grays = gray16(_mm512_permutexvar_epi8(spread, pixels));
            all = _mm512_mask_permutexvar_epi8(all, 0xffffull << 16 * part, gather, grays);
        }
        _mm512_storeu_si512(dst + i, all);
    }
    for (; i + 16 <= n; i += 16) {
        __m512i pixels = _mm512_maskz_loadu_epi8(sixteen_pixels, src + i * channels);
        __m512i grays = gray16(_mm512_permutexvar_epi8(spread, pixels));
        _mm_storeu_si128((__m128i *)(dst + i),
                         _mm512_castsi512_si128(_mm512_permutexvar_epi8(gather, grays)));
    }
    return i;
}

AVX512 static ptrdiff_t maximum(const uint8_t *a, const uint8_t *b, uint8_t *dst, ptrdiff_t n) {
    ptrdiff_t i = 0;
    for (; i + 64 <= n; i += 64)
        _mm512_storeu_si512(dst + i,
                            _mm512_max_epu8(_mm512_loadu_si512(a + i), _mm512_loadu_si512(b + i)));
    return i;
}

AVX512 static ptrdiff_t split3(const uint8_t *src, uint8_t *dst, ptrdiff_t plane, ptrdiff_t n) {
    /* Byte j of `thirds` is 3 * j: lanes 0 to 7 are used, for 32 pixels in 96 bytes. */
    const __m512i thirds = ramp(0x09060300, 0x0c0c0c0c);
    ptrdiff_t i = 0;
    for (; i + 32 <= n; i += 32) {
        __m512i head = _mm512_loadu_si512(src + 3 * i);
        __m512i tail = _mm512_maskz_loadu_epi32(0xff, src + 3 * i + 64);
        for (int c = 0; c < 3; c++) {
            __m512i index = _mm512_add_epi8(thirds, _mm512_set1_epi8((char)c));
            __m512i channel = _mm512_permutex2var_epi8(head, index, tail);
            _mm256_storeu_si256((__m256i *)(dst + c * plane + i), _mm512_castsi512_si256(channel));
        }
    }
    return i;
}

AVX512 static ptrdiff_t weave4(const uint8_t *const *planes, uint8_t *dst, ptrdiff_t n) {
    const __m512i order = ramp(0x30201000, 0x01010101);
    const uint8_t *a = planes[0], *b = planes[1], *c = planes[2], *d = planes[3];
    ptrdiff_t i = 0;
    for (; i + 16 <= n; i += 16) {
        __m512i all = _mm512_castsi128_si512(_mm_loadu_si128((const __m128i *)(a + i)));
        all = _mm512_inserti32x4(all, _mm_loadu_si128((const __m128i *)(b + i)), 1);
        all = _mm512_inserti32x4(all, _mm_loadu_si128((const __m128i *)(c + i)), 2);
        all = _mm512_inserti32x4(all, _mm_loadu_si128((const __m128i *)(d + i)), 3);
        _mm512_storeu_si512(dst + 4 * i, _mm512_permutexvar_epi8(order, all));
    }
    return i;
}

AVX512 static ptrdiff_t unit(const uint8_t *src, float *dst, ptrdiff_t n) {
    ptrdiff_t i = 0;
    for (; i + 16 <= n; i += 16) {
        __m512i levels = _mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)(src + i)));
        _mm512_storeu_ps(dst + i, _mm512_div_ps(_mm512_cvtepi32_ps(levels), _mm512_set1_ps(255)));
    }
    return i;
}

AVX512 FW_INLINE __m512 tap(__m512i window, __m512i shuffle, __m512 weight) {
    __m512i bytes = _mm512_maskz_permutexvar_epi8(0x1111111111111111, shuffle, window);
    return _mm512_mul_ps(_mm512_cvtepi32_ps(bytes), weight);
}

AVX512 static void across(const fw_across *plan, const uint8_t *src, ptrdiff_t src_stride,
                          float *dst, ptrdiff_t dst_stride, ptrdiff_t rows) {
    const ptrdiff_t taps = plan->taps, step = plan->step;
    for (ptrdiff_t block = 0; block < plan->blocks; block++) {
        const __m512i shuffle = _mm512_loadu_si512(plan->shuffle + block * 64);
        const float *weights = plan->weights + block * taps * 16;
        const __m512 w0 = _mm512_loadu_ps(weights);
        const uint8_t *in = src + plan->source[block];
        float *out = dst + plan->target[block];
        /* Atari's case. The weights stay in registers, and as nearly every load straddles two
         * cache lines, one serves all three taps: the window leaves two bytes spare for that. */
        if (taps == 3 && step == 1) {
            const __m512 w1 = _mm512_loadu_ps(weights + 16), w2 = _mm512_loadu_ps(weights + 32);
            const __m512i second = _mm512_add_epi8(shuffle, _mm512_set1_epi8(1));
            const __m512i third = _mm512_add_epi8(shuffle, _mm512_set1_epi8(2));
            for (ptrdiff_t row = 0; row < rows; row++, in += src_stride, out += dst_stride) {
                const __m512i window = _mm512_loadu_si512(in);
                __m512 sum = _mm512_add_ps(tap(window, shuffle, w0), tap(window, second, w1));
                _mm512_storeu_ps(out, _mm512_add_ps(sum, tap(window, third, w2)));
            }
            continue;
        }
        for (ptrdiff_t row = 0; row < rows; row++, in += src_stride, out += dst_stride) {
            __m512 sum = tap(_mm512_loadu_si512(in), shuffle, w0);
            for (ptrdiff_t t = 1; t < taps; t++)
                sum = _mm512_add_ps(sum, tap(_mm512_loadu_si512(in + t * step), shuffle,
                                             _mm512_loadu_ps(weights + t * 16)));
            _mm512_storeu_ps(out, sum);
        }
    }
}

AVX512 FW_INLINE __m512 column(const float *const *rows, const float *weights, ptrdiff_t taps,
                               ptrdiff_t i, __mmask16 lanes) {
    __m512 sum = _mm512_mul_ps(_mm512_maskz_loadu_ps(lanes, rows[0] + i), _mm512_set1_ps(*weights));
    for (ptrdiff_t t = 1; t < taps; t++)
        sum = _mm512_add_ps(sum, _mm512_mul_ps(_mm512_maskz_loadu_ps(lanes, rows[t] + i),
                                               _mm512_set1_ps(weights[t])));
    return sum;
}

AVX512 static ptrdiff_t down(const float *const *rows, const float *weights, ptrdiff_t taps,
                             float *dst, ptrdiff_t n) {
    for (ptrdiff_t i = 0; i < n; i += 16)
        _mm512_mask_storeu_ps(dst + i, first16(n - i),
                              column(rows, weights, taps, i, first16(n - i)));
    return n;
}

AVX512 FW_INLINE void round_row(const float *const *rows, const float *weights, ptrdiff_t taps,
                                float scale, float bias, uint8_t *dst, ptrdiff_t n) {
    for (ptrdiff_t i = 0; i < n; i += 16) {
        const __mmask16 lanes = first16(n - i);
        __m512 sum = column(rows, weights, taps, i, lanes);
        if (scale != 1)
            sum = _mm512_add_ps(_mm512_mul_ps(sum, _mm512_set1_ps(scale)), _mm512_set1_ps(bias));
        _mm_mask_storeu_epi8(dst + i, lanes, _mm512_cvtusepi32_epi8(_mm512_cvtps_epi32(sum)));
    }
}

AVX512 static ptrdiff_t down_round(const float *const *rows, const float *weights, ptrdiff_t taps,
                                   float scale, float bias, uint8_t *dst, ptrdiff_t n) {
    if (taps == 3 && scale == 1) { /* Local copies cannot alias dst, so they stay in registers. */
        const float *const three[3] = {rows[0], rows[1], rows[2]};
        const float weight[3] = {weights[0], weights[1], weights[2]};
        round_row(three, weight, 3, 1, 0, dst, n);
    } else {
        round_row(rows, weights, taps, scale, bias, dst, n);
    }
    return n;
}

AVX512 FW_INLINE __m512d load8(const void *row, int wide, ptrdiff_t i) {
    return wide ? _mm512_loadu_pd((const double *)row + i)
                : _mm512_cvtps_pd(_mm256_loadu_ps((const float *)row + i));
}

AVX512 static ptrdiff_t deviate(const void *src, int wide, const double *origin, double *sum,
                                double *squares, ptrdiff_t n) {
    ptrdiff_t i = 0;
    for (; i + 8 <= n; i += 8) {
        const __m512d from = _mm512_loadu_pd(origin + i);
        __m512d first = _mm512_loadu_pd(sum + i), second = _mm512_loadu_pd(squares + i);
        for (ptrdiff_t row = 0, at = i; row < FW_ROW_BLOCK; row++, at += n) {
            const __m512d d = _mm512_sub_pd(load8(src, wide, at), from);
            first = _mm512_add_pd(first, d);
            second = _mm512_add_pd(second, _mm512_mul_pd(d, d));
        }
        _mm512_storeu_pd(sum + i, first);
        _mm512_storeu_pd(squares + i, second);
    }
    return i;
}

AVX512 static ptrdiff_t standardize(const void *src, int wide, const double *mean,
                                    const double *scale, double clip, float *dst, ptrdiff_t n) {
    const __m512d low = _mm512_set1_pd(-clip), high = _mm512_set1_pd(clip);
    ptrdiff_t i = 0;
    for (; i + 8 <= n; i += 8) {
        const __m512d centre = _mm512_loadu_pd(mean + i), factor = _mm512_loadu_pd(scale + i);
        for (ptrdiff_t row = 0, at = i; row < FW_ROW_BLOCK; row++, at += n) {
            __m512d z = _mm512_mul_pd(_mm512_sub_pd(load8(src, wide, at), centre), factor);
            /* min and max return their second operand when either is NaN. */
            z = _mm512_min_pd(high, _mm512_max_pd(low, z));
            _mm256_storeu_ps(dst + at, _mm512_cvtpd_ps(z));
        }
    }
    return i;
}

const fw_backend fw_avx512 = {
    .name = "avx512", .lanes = 16, .window = 62,
    .gray = gray, .maximum = maximum, .split3 = split3, .weave4 = weave4, .unit = unit,
    .repack = fw_avx2_repack, .transpose = fw_avx2_transpose,
    .transpose_bytes = fw_avx2_transpose_bytes,
    .across = across, .down = down, .down_round = down_round,
    .deviate = deviate, .standardize = standardize,
};

#endif
