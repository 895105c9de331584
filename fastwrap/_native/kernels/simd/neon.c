/* Row loops for NEON. See rows.h.
 *
 * NEON is the AArch64 baseline, so the compiler already vectorises the portable statistics loops. */
#include "rows.h"

#ifdef FW_ARM
#include <arm_neon.h>

FW_INLINE uint16x4_t gray4(uint16x4_t r, uint16x4_t g, uint16x4_t b) {
    uint32x4_t sum = vmlal_n_u16(vmlal_n_u16(vmull_n_u16(r, FW_RED), g, FW_GREEN), b, FW_BLUE);
    return vrshrn_n_u32(sum, FW_SHIFT);
}

FW_INLINE uint8x8_t gray8(uint8x8_t red, uint8x8_t green, uint8x8_t blue) {
    const uint16x8_t r = vmovl_u8(red), g = vmovl_u8(green), b = vmovl_u8(blue);
    return vmovn_u16(vcombine_u16(gray4(vget_low_u16(r), vget_low_u16(g), vget_low_u16(b)),
                                  gray4(vget_high_u16(r), vget_high_u16(g), vget_high_u16(b))));
}

static ptrdiff_t gray(const uint8_t *src, uint8_t *dst, ptrdiff_t n, int channels) {
    ptrdiff_t i = 0;
    for (; i + 8 <= n; i += 8) {
        if (channels == 3) {
            const uint8x8x3_t p = vld3_u8(src + 3 * i);
            vst1_u8(dst + i, gray8(p.val[0], p.val[1], p.val[2]));
        } else {
            const uint8x8x4_t p = vld4_u8(src + 4 * i);
            vst1_u8(dst + i, gray8(p.val[0], p.val[1], p.val[2]));
        }
    }
    return i;
}

static ptrdiff_t maximum(const uint8_t *a, const uint8_t *b, uint8_t *dst, ptrdiff_t n) {
    ptrdiff_t i = 0;
    for (; i + 16 <= n; i += 16) vst1q_u8(dst + i, vmaxq_u8(vld1q_u8(a + i), vld1q_u8(b + i)));
    return i;
}

static ptrdiff_t split3(const uint8_t *src, uint8_t *dst, ptrdiff_t plane, ptrdiff_t n) {
    ptrdiff_t i = 0;
    for (; i + 16 <= n; i += 16) {
        const uint8x16x3_t p = vld3q_u8(src + 3 * i);
        for (int c = 0; c < 3; c++) vst1q_u8(dst + c * plane + i, p.val[c]);
    }
    return i;
}

static ptrdiff_t weave4(const uint8_t *const *planes, uint8_t *dst, ptrdiff_t n) {
    ptrdiff_t i = 0;
    for (; i + 16 <= n; i += 16) {
        uint8x16x4_t p;
        for (int c = 0; c < 4; c++) p.val[c] = vld1q_u8(planes[c] + i);
        vst4q_u8(dst + 4 * i, p);
    }
    return i;
}

static ptrdiff_t unit(const uint8_t *src, float *dst, ptrdiff_t n) {
    const float32x4_t full = vdupq_n_f32(255);
    ptrdiff_t i = 0;
    for (; i + 8 <= n; i += 8) {
        const uint16x8_t levels = vmovl_u8(vld1_u8(src + i));
        vst1q_f32(dst + i, vdivq_f32(vcvtq_f32_u32(vmovl_u16(vget_low_u16(levels))), full));
        vst1q_f32(dst + i + 4, vdivq_f32(vcvtq_f32_u32(vmovl_u16(vget_high_u16(levels))), full));
    }
    return i;
}

static ptrdiff_t repack(const fw_window *window, const uint8_t *src, uint8_t *dst, ptrdiff_t n) {
    const uint8x16_t pick = vld1q_u8(window->pick);
    const ptrdiff_t channels = window->channels, step = window->step, pixels = window->pixels;
    const ptrdiff_t offset = window->offset, last = fw_last_window(window, n);
    ptrdiff_t i = 0;
    for (; i <= last; i += pixels)
        vst1q_u8(dst + i * channels, vqtbl1q_u8(vld1q_u8(src + i * step + offset), pick));
    return i;
}

FW_INLINE void transpose_tile(const uint8_t *src, ptrdiff_t stride, uint8x16_t pick,
                              uint8x16_t pack, uint8_t *dst, ptrdiff_t line) {
    uint32x4_t v[FW_TILE];
    for (int k = 0; k < FW_TILE; k++)
        v[k] = vreinterpretq_u32_u8(vqtbl1q_u8(vld1q_u8(src + k * stride), pick));
    const uint32x4_t ac0 = vzip1q_u32(v[0], v[2]), ac1 = vzip2q_u32(v[0], v[2]);
    const uint32x4_t bd0 = vzip1q_u32(v[1], v[3]), bd1 = vzip2q_u32(v[1], v[3]);
    v[0] = vzip1q_u32(ac0, bd0), v[1] = vzip2q_u32(ac0, bd0);
    v[2] = vzip1q_u32(ac1, bd1), v[3] = vzip2q_u32(ac1, bd1);
    for (int k = 0; k < FW_TILE; k++)
        vst1q_u8(dst + k * line, vqtbl1q_u8(vreinterpretq_u8_u32(v[k]), pack));
}

static ptrdiff_t transpose(const fw_window *window, const uint8_t *src, ptrdiff_t stride,
                           uint8_t *dst, ptrdiff_t rows, ptrdiff_t n) {
    const uint8x16_t pick = vld1q_u8(window->pick), pack = vld1q_u8(window->pack);
    const ptrdiff_t channels = window->channels, step = window->step, offset = window->offset;
    const ptrdiff_t line = n * channels;
    ptrdiff_t i = 0;
    for (; i * channels + FW_WINDOW <= line; i += FW_TILE)
        for (ptrdiff_t y = 0; y < rows; y += FW_TILE)
            transpose_tile(src + i * stride + y * step + offset, stride, pick, pack,
                           dst + y * line + i * channels, line);
    return i;
}

FW_INLINE float32x4_t tap(uint8x16_t window, uint8x16_t shuffle, const float *weights) {
    const uint32x4_t bytes = vreinterpretq_u32_u8(vqtbl1q_u8(window, shuffle));
    return vmulq_f32(vcvtq_f32_u32(bytes), vld1q_f32(weights));
}

static void across(const fw_across *plan, const uint8_t *src, ptrdiff_t src_stride, float *dst,
                   ptrdiff_t dst_stride, ptrdiff_t rows) {
    const ptrdiff_t taps = plan->taps, step = plan->step;
    for (ptrdiff_t block = 0; block < plan->blocks; block++) {
        const uint8x16_t left = vld1q_u8(plan->shuffle + block * 32);
        const uint8x16_t right = vld1q_u8(plan->shuffle + block * 32 + 16);
        const float *weights = plan->weights + block * taps * 8;
        const uint8_t *in = src + plan->source[block];
        float *out = dst + plan->target[block];
        for (ptrdiff_t row = 0; row < rows; row++, in += src_stride, out += dst_stride) {
            uint8x16_t window = vld1q_u8(in);
            float32x4_t low = tap(window, left, weights), high = tap(window, right, weights + 4);
            for (ptrdiff_t t = 1; t < taps; t++) {
                window = vld1q_u8(in + t * step);
                low = vaddq_f32(low, tap(window, left, weights + t * 8));
                high = vaddq_f32(high, tap(window, right, weights + t * 8 + 4));
            }
            vst1q_f32(out, low);
            vst1q_f32(out + 4, high);
        }
    }
}

FW_INLINE float32x4_t column(const float *const *rows, const float *weights, ptrdiff_t taps,
                             ptrdiff_t i) {
    float32x4_t sum = vmulq_n_f32(vld1q_f32(rows[0] + i), weights[0]);
    for (ptrdiff_t t = 1; t < taps; t++)
        sum = vaddq_f32(sum, vmulq_n_f32(vld1q_f32(rows[t] + i), weights[t]));
    return sum;
}

static ptrdiff_t down(const float *const *rows, const float *weights, ptrdiff_t taps, float *dst,
                      ptrdiff_t n) {
    ptrdiff_t i = 0;
    for (; i + 4 <= n; i += 4) vst1q_f32(dst + i, column(rows, weights, taps, i));
    return i;
}

FW_INLINE uint16x4_t round4(float32x4_t sum, float scale, float bias) {
    return vqmovn_u32(vcvtnq_u32_f32(vaddq_f32(vmulq_n_f32(sum, scale), vdupq_n_f32(bias))));
}

static ptrdiff_t down_round(const float *const *rows, const float *weights, ptrdiff_t taps,
                            float scale, float bias, uint8_t *dst, ptrdiff_t n) {
    ptrdiff_t i = 0;
    for (; i + 8 <= n; i += 8) {
        const uint16x4_t low = round4(column(rows, weights, taps, i), scale, bias);
        const uint16x4_t high = round4(column(rows, weights, taps, i + 4), scale, bias);
        vst1_u8(dst + i, vqmovn_u16(vcombine_u16(low, high)));
    }
    return i;
}

const fw_backend fw_neon = {
    .name = "neon", .lanes = 8, .window = 16,
    .gray = gray, .maximum = maximum, .split3 = split3, .weave4 = weave4, .unit = unit,
    .repack = repack, .transpose = transpose,
    .across = across, .down = down, .down_round = down_round,
};

#endif
