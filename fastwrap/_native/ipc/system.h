/* Atomics, and the few system calls that Python cannot make without the GIL. */
#ifndef FASTWRAP_SYSTEM_H
#define FASTWRAP_SYSTEM_H

#include <stddef.h>
#include <stdint.h>

enum { FW_ORPHAN_GRACE_MS = 1000, FW_FOREVER = -1 };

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
static inline uint32_t fw_add(uint32_t *word, uint32_t value) {
    return (uint32_t)InterlockedExchangeAdd((volatile LONG *)word, (LONG)value);
}
static inline void fw_relax(void) { YieldProcessor(); }
static inline void fw_yield(void) { SwitchToThread(); }

static inline double fw_now(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return (double)ticks.QuadPart / (double)rate.QuadPart;
}

/* The programs that this process starts from now on ignore Ctrl-C, and end when it ends: it holds
 * the only handle to their job. A host that forbids jobs leaves them to the env's own close(). */
static inline void fw_lead_group(void) {
    HANDLE job = CreateJobObjectW(NULL, NULL);
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits;
    ZeroMemory(&limits, sizeof limits);
    limits.BasicLimitInformation.LimitFlags =
        JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_BREAKAWAY_OK;
    if (job && SetInformationJobObject(job, JobObjectExtendedLimitInformation, &limits, sizeof limits))
        AssignProcessToJobObject(job, GetCurrentProcess());
    SetConsoleCtrlHandler(NULL, TRUE);
}

/* Whether the process with this handle ends within so many milliseconds. */
static inline int fw_parent_ends(intptr_t parent_pipe, int ms) {
    return WaitForSingleObject((HANDLE)parent_pipe, ms < 0 ? INFINITE : (DWORD)ms) != WAIT_TIMEOUT;
}

/* Gives this process a moment to close its envs, and ends it. */
static inline void fw_end_as_orphan(uint32_t *orphaned, uint32_t *closed) {
    int waited;
    fw_exchange(orphaned, 1);
    for (waited = 0; waited < FW_ORPHAN_GRACE_MS && !fw_load(closed); waited += 20) Sleep(20);
    TerminateProcess(GetCurrentProcess(), 1);
}

#else
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

/* Sequentially consistent: a sleeper and a waker each write one word and then read the other's. */
static inline uint32_t fw_load(uint32_t *word) { return __atomic_load_n(word, __ATOMIC_SEQ_CST); }
static inline uint32_t fw_exchange(uint32_t *word, uint32_t value) {
    return __atomic_exchange_n(word, value, __ATOMIC_SEQ_CST);
}
static inline uint32_t fw_add(uint32_t *word, uint32_t value) {
    return __atomic_fetch_add(word, value, __ATOMIC_SEQ_CST);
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

static inline void fw_yield(void) { sched_yield(); }
static inline void fw_lead_group(void) { setpgid(0, 0); }

/* Whether the far end of this pipe closes within so many milliseconds. */
static inline int fw_parent_ends(intptr_t parent_pipe, int ms) {
    struct pollfd pipe_end = {(int)parent_pipe, POLLIN, 0};
    return poll(&pipe_end, 1, ms) > 0;
}

/* Gives this process a moment to close its envs, and ends the group that it leads. */
static inline void fw_end_as_orphan(uint32_t *orphaned, uint32_t *closed) {
    const struct timespec pause = {0, 2000000};
    double deadline;
    fw_exchange(orphaned, 1);
    kill(getpid(), SIGTERM);
    deadline = fw_now() + 1e-3 * FW_ORPHAN_GRACE_MS;
    while (!fw_load(closed) && fw_now() < deadline) nanosleep(&pause, NULL);
    kill(-getpid(), SIGKILL);
}
#endif

#ifdef __linux__
#include <link.h>
#include <sys/mman.h>
#include <sys/syscall.h>

/* The numbers are spelled out because musl has no <linux/futex.h>, nor an old glibc MFD_CLOEXEC. */
enum { FW_FUTEX_WAIT_BITSET = 9, FW_FUTEX_WAKE_BITSET = 10, FW_MFD_CLOEXEC = 1 };
enum { FW_HAS_FUTEX = 1, FW_CAN_LEASE = 1 };

/* A Python that was built against an old glibc, as conda-forge's is, has no os.memfd_create. */
static inline int fw_memory_file(void) {
    return (int)syscall(SYS_memfd_create, "fastwrap", FW_MFD_CLOEXEC);
}

static inline int fw_note_loads(struct dl_phdr_info *info, size_t size, void *count) {
    (void)size;
    *(size_t *)count = (size_t)info->dlpi_adds;
    return 1;
}

/* How many shared libraries this process has ever loaded. */
static inline size_t fw_libraries_loaded(void) {
    size_t count = 0;
    dl_iterate_phdr(fw_note_loads, &count);
    return count;
}

/* Sleeps until a wake-up that shares one of `bits`, or until `deadline` by fw_now. */
static inline void fw_futex_wait(uint32_t *word, uint32_t value, uint32_t bits, double deadline) {
    struct timespec limit;
    limit.tv_sec = (time_t)deadline;
    limit.tv_nsec = (long)((deadline - (double)limit.tv_sec) * 1e9);
    syscall(SYS_futex, word, FW_FUTEX_WAIT_BITSET, value, &limit, NULL, bits);
}
static inline void fw_futex_wake(uint32_t *word, uint32_t bits) {
    syscall(SYS_futex, word, FW_FUTEX_WAKE_BITSET, INT32_MAX, NULL, NULL, bits);
}

static inline uint8_t *fw_map_shared(int file, int64_t offset, size_t size) {
    void *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, (off_t)offset);
    return data == MAP_FAILED ? NULL : (uint8_t *)data;
}
static inline void fw_unmap(uint8_t *data, size_t size) { munmap(data, size); }

/* A private page still shows the file until it is written to, so each is given its own value.
 * Another thread may read or write there all the while, and sees no difference. */
static inline int fw_make_private(uint8_t *data, int file, int64_t offset, size_t size) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    const int flags = MAP_PRIVATE | MAP_FIXED;
    size_t at;
    if (mmap(data, size, PROT_READ | PROT_WRITE, flags, file, (off_t)offset) == MAP_FAILED) return -1;
    for (at = 0; at < size; at += page) {
        volatile uint32_t *word = (volatile uint32_t *)(data + at);
        uint32_t value = *word;
        __atomic_compare_exchange_n(word, &value, value, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    }
    return 0;
}

#else /* Counters sleep on a socket instead and results are copied, so none of these is called. */
enum { FW_HAS_FUTEX = 0, FW_CAN_LEASE = 0 };
#define fw_memory_file() (-1)
#define fw_libraries_loaded() ((size_t)0) /* This one is: there, only imports are counted. */
#define fw_futex_wait(word, value, bits, end) ((void)(word), (void)(value), (void)(bits), (void)(end))
#define fw_futex_wake(word, bits) ((void)(word), (void)(bits))
#define fw_map_shared(file, offset, size) ((void)(file), (uint8_t *)NULL)
#define fw_unmap(data, size) ((void)(data))
#define fw_make_private(data, file, offset, size) ((void)(file), -1)
#endif

#endif
