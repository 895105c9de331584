/* Row loops: the inner loops of the kernels, once for each instruction set.
 *
 * A loop that returns a count handles a prefix of its `n` elements and says how long that was.
 * The portable loop in Cython does the rest, and all of it where the pointer is NULL. So no loop
 * here touches memory past `n`, and every backend gives the portable path's bytes.
 */
#ifndef FASTWRAP_ROWS_H
#define FASTWRAP_ROWS_H

#include <stddef.h>
#include <stdint.h>

#if defined(__x86_64__) || (defined(_M_X64) && !defined(_M_ARM64EC))
#define FW_X86 1
#elif defined(__aarch64__) || defined(_M_ARM64)
#define FW_ARM 1
#endif

#if defined(__GNUC__) || defined(__clang__)
#define FW_TARGET(features) __attribute__((target(features)))
#define FW_INLINE static inline __attribute__((always_inline))
#else /* MSVC compiles any intrinsic without being told to. */
#define FW_TARGET(features)
#define FW_INLINE static __forceinline
#endif

/* OpenCV's gray: (R * FW_RED + G * FW_GREEN + B * FW_BLUE + FW_HALF) >> FW_SHIFT. */
enum { FW_RED = 9798, FW_GREEN = 19235, FW_BLUE = 3735, FW_SHIFT = 15, FW_HALF = 1 << 14 };

enum { FW_ROW_BLOCK = 4 };

/* Resampling along a row, cut into blocks of up to `lanes` neighbouring outputs whose first source
 * bytes all lie in one `window` of bytes. Tap t of an output lies t * step bytes after its first,
 * so one shuffle serves every tap of a block. */
typedef struct {
    ptrdiff_t blocks, taps, step;
    const int32_t *source;  /* [blocks] where the window starts */
    const int32_t *target;  /* [blocks] the first output */
    const uint8_t *shuffle; /* [blocks][lanes][4] a lane's byte in the window, then 3 x 0x80 */
    const float *weights;   /* [blocks][taps][lanes] */
} fw_across;

enum { FW_WINDOW = 16, FW_TILE = 4 };

/* How to take a few pixels that lie close together out of one load of FW_WINDOW bytes. Whatever
 * else the window covers lies between those pixels or towards the next ones, never behind them. */
typedef struct {
    ptrdiff_t channels;      /* bytes in a pixel of the result */
    ptrdiff_t step;          /* from one pixel to the next; it may be negative */
    ptrdiff_t pixels;        /* how many a window gives */
    ptrdiff_t offset;        /* from the first pixel to the start of its window */
    ptrdiff_t reach;         /* the window lies within this many pixels, counting the first */
    uint8_t pick[FW_WINDOW]; /* the shuffle that puts the pixels in order */
    uint8_t pack[FW_WINDOW]; /* for transposing: FW_TILE pixels, from 4 bytes each to `channels` */
} fw_window;

/* The last of n pixels at which a window can be loaded, and then stored whole. */
FW_INLINE ptrdiff_t fw_last_window(const fw_window *window, ptrdiff_t n) {
    const ptrdiff_t stored = (FW_WINDOW + window->channels - 1) / window->channels;
    return n - (window->reach > stored ? window->reach : stored);
}

typedef struct {
    const char *name;
    int lanes, window;

    /* n pixels of 3 or 4 channels to gray. */
    ptrdiff_t (*gray)(const uint8_t *src, uint8_t *dst, ptrdiff_t n, int channels);
    ptrdiff_t (*maximum)(const uint8_t *a, const uint8_t *b, uint8_t *dst, ptrdiff_t n);
    /* n pixels of 3 channels to three planes, `plane` bytes apart. */
    ptrdiff_t (*split3)(const uint8_t *src, uint8_t *dst, ptrdiff_t plane, ptrdiff_t n);
    /* Four planes of n bytes to n pixels of 4 channels. */
    ptrdiff_t (*weave4)(const uint8_t *const *planes, uint8_t *dst, ptrdiff_t n);
    /* src / 255. */
    ptrdiff_t (*unit)(const uint8_t *src, float *dst, ptrdiff_t n);

    /* n pixels, `step` apart, to adjoining ones. It may scribble on the rest of the n. */
    ptrdiff_t (*repack)(const fw_window *window, const uint8_t *src, uint8_t *dst, ptrdiff_t n);
    /* The same for `rows` rows, a multiple of FW_TILE, whose pixels are `stride` apart. Here a
     * window runs down a column, and `pick` widens its FW_TILE pixels to 4 bytes each. The caller
     * sees to it that the columns go on for the reach of the last window. */
    ptrdiff_t (*transpose)(const fw_window *window, const uint8_t *src, ptrdiff_t stride,
                           uint8_t *dst, ptrdiff_t rows, ptrdiff_t n);
    /* n columns of FW_WINDOW adjoining bytes, `stride` apart, to rows that are `line` apart. */
    ptrdiff_t (*transpose_bytes)(const uint8_t *src, ptrdiff_t stride, uint8_t *dst, ptrdiff_t line,
                                 ptrdiff_t n);

    /* Resamples whole rows. It reads up to taps * step + 64 bytes past the last source row
     * and writes up to `lanes` floats past each output row: both are padded scratch. */
    void (*across)(const fw_across *plan, const uint8_t *src, ptrdiff_t src_stride, float *dst,
                   ptrdiff_t dst_stride, ptrdiff_t rows);
    /* The weighted sum of `taps` rows, added in order. */
    ptrdiff_t (*down)(const float *const *rows, const float *weights, ptrdiff_t taps, float *dst,
                      ptrdiff_t n);
    /* The same, times `scale`, plus `bias`, rounded half to even. */
    ptrdiff_t (*down_round)(const float *const *rows, const float *weights, ptrdiff_t taps,
                            float scale, float bias, uint8_t *dst, ptrdiff_t n);

    /* These two take FW_ROW_BLOCK adjoining rows of n values: double if `wide`, else float.
     * They return how many columns they did, and keep a column's state in registers meanwhile. */

    /* Row by row, with d = value - origin: sum += d, squares += d * d. */
    ptrdiff_t (*deviate)(const void *src, int wide, const double *origin, double *sum,
                         double *squares, ptrdiff_t n);
    /* (value - mean) * scale, kept within +-clip. NaN stays NaN. */
    ptrdiff_t (*standardize)(const void *src, int wide, const double *mean, const double *scale,
                             double clip, float *dst, ptrdiff_t n);
} fw_backend;

#ifdef FW_X86
extern const fw_backend fw_avx2, fw_avx512;
/* AVX-512 borrows these, which mostly wait for memory. */
ptrdiff_t fw_avx2_repack(const fw_window *window, const uint8_t *src, uint8_t *dst, ptrdiff_t n);
ptrdiff_t fw_avx2_transpose(const fw_window *window, const uint8_t *src, ptrdiff_t stride,
                            uint8_t *dst, ptrdiff_t rows, ptrdiff_t n);
ptrdiff_t fw_avx2_transpose_bytes(const uint8_t *src, ptrdiff_t stride, uint8_t *dst,
                                  ptrdiff_t line, ptrdiff_t n);
#endif
#ifdef FW_ARM
extern const fw_backend fw_neon;
#endif

enum { FW_MAX_BACKENDS = 3 };

/* Lists the backends that this CPU and OS can run, slowest first, and returns how many. */
int fw_detect(const fw_backend *found[FW_MAX_BACKENDS]);

#endif
