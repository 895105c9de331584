/* Atomics, and the few system calls that Python cannot make without the GIL. */
#ifndef FASTWRAP_SYSTEM_H
#define FASTWRAP_SYSTEM_H

#include <stdint.h>

#ifdef _WIN32
#ifndef WIN32_LEAN_AND_MEAN
#define WIN32_LEAN_AND_MEAN
#endif
#include <windows.h>

/* Interlocked operations are full barriers. */
static inline uint32_t fw_load(uint32_t *word) {
    return (uint32_t)InterlockedOr((volatile LONG *)word, 0);
}
static inline uint32_t fw_exchange(uint32_t *word, uint32_t value) {
    return (uint32_t)InterlockedExchange((volatile LONG *)word, (LONG)value);
}
static inline int fw_replace(uint32_t *word, uint32_t old, uint32_t value) {
    return InterlockedCompareExchange((volatile LONG *)word, (LONG)value, (LONG)old) == (LONG)old;
}
static inline void fw_relax(void) { YieldProcessor(); }

static inline double fw_now(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return (double)ticks.QuadPart / (double)rate.QuadPart;
}

/* Waits for the process with this handle to end, then ends this one. */
static inline void fw_follow_parent(intptr_t lifeline) {
    WaitForSingleObject((HANDLE)lifeline, INFINITE);
    TerminateProcess(GetCurrentProcess(), 1);
}

#else
#include <errno.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

static inline uint32_t fw_load(uint32_t *word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }
static inline uint32_t fw_exchange(uint32_t *word, uint32_t value) {
    return __atomic_exchange_n(word, value, __ATOMIC_ACQ_REL);
}
static inline int fw_replace(uint32_t *word, uint32_t old, uint32_t value) {
    return __atomic_compare_exchange_n(word, &old, value, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}

static inline void fw_relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static inline double fw_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Waits for the far end of this pipe to close. Then it gives this process a second to close its
 * envs, and ends its whole group. The caller must lead that group. */
static inline void fw_follow_parent(intptr_t lifeline) {
    struct timespec grace = {1, 0};
    char byte;
    while (read((int)lifeline, &byte, 1) < 0 && errno == EINTR) {}
    kill(getpid(), SIGTERM);
    while (nanosleep(&grace, &grace) < 0 && errno == EINTR) {}
    kill(-getpid(), SIGKILL);
}
#endif

#ifdef __linux__
#include <sys/syscall.h>

/* The operation numbers are spelled out because musl has no <linux/futex.h>. */
enum { FW_HAS_FUTEX = 1, FW_FUTEX_WAIT = 0, FW_FUTEX_WAKE = 1 };

static inline void fw_futex_wait(uint32_t *word, uint32_t value, double seconds) {
    struct timespec limit;
    limit.tv_sec = (time_t)seconds;
    limit.tv_nsec = (long)((seconds - (double)limit.tv_sec) * 1e9);
    syscall(SYS_futex, word, FW_FUTEX_WAIT, value, &limit, NULL, 0);
}
static inline void fw_futex_wake(uint32_t *word) {
    syscall(SYS_futex, word, FW_FUTEX_WAKE, 1, NULL, NULL, 0);
}

#else /* Channels sleep on a pipe instead, and never call these. */
enum { FW_HAS_FUTEX = 0 };
#define fw_futex_wait(word, value, seconds) ((void)(word), (void)(value), (void)(seconds))
#define fw_futex_wake(word) ((void)(word))
#endif

#endif
