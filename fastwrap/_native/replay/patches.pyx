# A patch turns one frame into the next. Frames are cut into words of 8 bytes, the last padded with
# zeros. A patch is a bit for each word, in masks of 64, and then the words whose bit is set.

from libc.stdint cimport uint64_t

cdef extern from *:
    """
    #ifdef _MSC_VER
    #include <intrin.h>
    static inline int fw_lowest_bit(unsigned long long mask) {
        unsigned long bit;
        _BitScanForward64(&bit, mask);
        return (int)bit;
    }
    #else
    #define fw_lowest_bit __builtin_ctzll
    #endif
    """
    int fw_lowest_bit(uint64_t mask) nogil

cdef enum:
    MASK_SPAN = 512  # The bytes of a frame that one mask covers.


cdef inline uint64_t load_word(const uint8_t* source) noexcept nogil:
    cdef uint64_t word
    memcpy(&word, source, 8)
    return word


cdef inline Py_ssize_t masks_for(Py_ssize_t size) noexcept nogil:
    return (size + MASK_SPAN - 1) // MASK_SPAN


cdef Py_ssize_t write_patch(
    const uint8_t* old, const uint8_t* new, Py_ssize_t size, uint64_t* patch
) noexcept nogil:
    """Returns the patch's length in bytes. ``patch`` needs room for 65 words for each mask."""
    cdef Py_ssize_t m, bit, at = 0, length = masks_for(size), tail = size % 8
    cdef uint64_t mask, changed
    for m in range(masks_for(size)):
        mask = 0
        # Which words change cannot be predicted, so each is written, and kept only if it did.
        for bit in range(min(size - at, <Py_ssize_t>MASK_SPAN) // 8):
            changed = load_word(new + at) != load_word(old + at)
            patch[length] = load_word(new + at)
            length += changed
            mask |= changed << bit
            at += 8
        patch[m] = mask
    if memcmp(old + at, new + at, tail):
        patch[at // MASK_SPAN] |= <uint64_t>1 << (at // 8 % 64)
        patch[length] = 0
        memcpy(patch + length, new + at, tail)
        length += 1
    return 8 * length


cdef const uint8_t* apply_patch(
    const uint8_t* patch, const uint8_t* end, uint8_t* frame, Py_ssize_t size
) noexcept nogil:
    """Returns where the patch ends, or NULL if that would be past ``end``.

    ``frame`` needs room for the whole span of its last mask, since a damaged one may set any bit.
    """
    cdef Py_ssize_t m
    cdef uint64_t mask
    if end - patch < 8 * masks_for(size):
        return NULL
    cdef const uint8_t* word = patch + 8 * masks_for(size)
    for m in range(masks_for(size)):
        mask = load_word(patch + 8 * m)
        if ~mask == 0 and end - word >= MASK_SPAN:
            memcpy(frame, word, MASK_SPAN)
            word += MASK_SPAN
            mask = 0
        while mask:
            if end - word < 8:
                return NULL
            memcpy(frame + 8 * fw_lowest_bit(mask), word, 8)
            word += 8
            mask &= mask - 1
        frame += MASK_SPAN
    return word
