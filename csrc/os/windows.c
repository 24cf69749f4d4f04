/* The operating system layer on Windows 8 and later. Links with synchronization.lib. */
#ifndef _WIN32_WINNT
#define _WIN32_WINNT 0x0602
#endif
#include "os/os.h"

#include <windows.h>

void pwq_os_wait(pwq_atomic_u32 *word, uint32_t expected, uint64_t deadline) {
    DWORD milliseconds = INFINITE;
    if (deadline != PWQ_FOREVER) {
        uint64_t now = pwq_os_now();
        uint64_t left = deadline > now ? (deadline - now - 1) / PWQ_MILLISECOND + 1 : 0;
        milliseconds = left < INFINITE ? (DWORD)left : INFINITE - 1;
    }
    WaitOnAddress((volatile void *)word, &expected, sizeof expected, milliseconds);
}

/* WaitOnAddress ends only on a tick. A finer timer cannot be woken, so it is set for short naps. */
void pwq_os_wait_punctually(pwq_atomic_u32 *word, uint32_t expected, uint64_t deadline) {
    enum { HIGH_RESOLUTION = 2, TIMER_UNIT = 100 }; /* the flag is new in Windows 10, 1803 */
    uint64_t now = pwq_os_now(), margin = pwq_os_coarse_tick() + PWQ_MILLISECOND;
    if (deadline <= now)
        return;
    if (deadline - now > margin) {
        pwq_os_wait(word, expected, deadline - margin);
        return;
    }
    uint64_t nap = deadline - now < 2 * PWQ_MILLISECOND ? deadline - now : PWQ_MILLISECOND;
    LARGE_INTEGER due = {.QuadPart = -(LONGLONG)(nap / TIMER_UNIT + 1)}; /* negative: from now */
    HANDLE timer = CreateWaitableTimerExW(NULL, NULL, HIGH_RESOLUTION, TIMER_ALL_ACCESS);
    if (timer && SetWaitableTimer(timer, &due, 0, NULL, NULL, FALSE))
        WaitForSingleObject(timer, INFINITE);
    else
        pwq_os_wait(word, expected, deadline);
    if (timer)
        CloseHandle(timer);
}

void pwq_os_wake_one(pwq_atomic_u32 *word) {
    WakeByAddressSingle((void *)word);
}

void pwq_os_wake_all(pwq_atomic_u32 *word) {
    WakeByAddressAll((void *)word);
}

uint64_t pwq_os_now(void) {
    LARGE_INTEGER count, frequency;
    QueryPerformanceCounter(&count);
    QueryPerformanceFrequency(&frequency);
    uint64_t ticks = (uint64_t)count.QuadPart, rate = (uint64_t)frequency.QuadPart;
    return ticks / rate * PWQ_SECOND + ticks % rate * PWQ_SECOND / rate;
}

uint64_t pwq_os_coarse_now(void) {
    return GetTickCount64() * PWQ_MILLISECOND;
}

uint64_t pwq_os_coarse_tick(void) {
    return 16 * PWQ_MILLISECOND;
}

void pwq_os_yield(void) {
    SwitchToThread();
}

bool pwq_os_has_parallelism(void) {
    DWORD_PTR allowed, present;
    if (!GetProcessAffinityMask(GetCurrentProcess(), &allowed, &present))
        return false;
    /* The mask is zero for a process that spans processor groups. */
    return allowed == 0 || (allowed & (allowed - 1)) != 0;
}

/* The variable is the fast way to read the value; the index is there for its callback. */
static _Thread_local void *thread_value;
static void (*thread_on_exit)(void *);
static DWORD exit_index = FLS_OUT_OF_INDEXES;

static void NTAPI thread_exiting(void *value) {
    thread_value = NULL;
    thread_on_exit(value);
}

static BOOL CALLBACK create_exit_index(INIT_ONCE *once, void *on_exit, void **unused) {
    (void)once, (void)unused;
    thread_on_exit = *(void (**)(void *))on_exit;
    exit_index = FlsAlloc(thread_exiting);
    return exit_index != FLS_OUT_OF_INDEXES;
}

void *pwq_os_thread_get(void) {
    return thread_value;
}

bool pwq_os_thread_set(void *value, void (*on_exit)(void *)) {
    static INIT_ONCE once = INIT_ONCE_STATIC_INIT;
    if (!InitOnceExecuteOnce(&once, create_exit_index, &on_exit, NULL) ||
        !FlsSetValue(exit_index, value))
        return false;
    thread_value = value;
    return true;
}
