/* Which row loops can run here. */
#include "rows.h"

static const fw_backend portable = {.name = "portable", .lanes = 1, .window = 1};

#ifdef FW_X86

enum { EAX, EBX, ECX, EDX };

#ifdef _MSC_VER
#include <intrin.h>

static void cpuid(int leaf, uint32_t regs[4]) { __cpuidex((int *)regs, leaf, 0); }
static uint32_t saved_state(void) { return (uint32_t)_xgetbv(0); }
#else
#include <cpuid.h>

static void cpuid(int leaf, uint32_t regs[4]) {
    __cpuid_count(leaf, 0, regs[EAX], regs[EBX], regs[ECX], regs[EDX]);
}

static uint32_t saved_state(void) {
    uint32_t low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}
#endif

static int has(uint32_t word, uint32_t bits) { return (word & bits) == bits; }

static int detect_vectors(const fw_backend **found) {
    const uint32_t osxsave = 1u << 27, avx = 1u << 28;                 /* leaf 1, ECX */
    const uint32_t avx2 = 1u << 5;                                     /* leaf 7, EBX */
    const uint32_t f_bw_vl = 1u << 16 | 1u << 30 | 1u << 31;           /* leaf 7, EBX */
    const uint32_t vbmi_vnni = 1u << 1 | 1u << 11;                     /* leaf 7, ECX */
    const uint32_t ymm_state = 0x06, zmm_state = 0xe6;                 /* XCR0 */
    uint32_t regs[4], state;

    cpuid(0, regs);
    if (regs[EAX] < 7) return 0;
    cpuid(1, regs);
    if (!has(regs[ECX], osxsave | avx)) return 0;
    /* The CPU having the registers is not enough: the OS must save them on a switch. */
    state = saved_state();
    cpuid(7, regs);
    if (!has(state, ymm_state) || !has(regs[EBX], avx2)) return 0;
    found[0] = &fw_avx2;
    if (!has(state, zmm_state) || !has(regs[EBX], f_bw_vl) || !has(regs[ECX], vbmi_vnni)) return 1;
    found[1] = &fw_avx512;
    return 2;
}

#else

static int detect_vectors(const fw_backend **found) {
#ifdef FW_ARM /* NEON is part of every AArch64 CPU. */
    found[0] = &fw_neon;
    return 1;
#else
    (void)found;
    return 0;
#endif
}

#endif

int fw_detect(const fw_backend *found[FW_MAX_BACKENDS]) {
    found[0] = &portable;
    return 1 + detect_vectors(found + 1);
}
