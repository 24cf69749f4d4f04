/* Clocks, processors and thread storage on POSIX. Parking is in futex.c or condvar.c. */
#define _GNU_SOURCE
#include "os/os.h"

#include <pthread.h>
#include <sched.h>
#include <time.h>
#include <unistd.h>

#ifdef __APPLE__
/* The clock of time.monotonic and of timed waits. CLOCK_MONOTONIC counts whole microseconds there,
 * and runs while the machine sleeps, which would use up every timeout. */
#define FINE_CLOCK CLOCK_UPTIME_RAW
#else
#define FINE_CLOCK CLOCK_MONOTONIC
#endif

static uint64_t nanoseconds(struct timespec time) {
    return (uint64_t)time.tv_sec * PWQ_SECOND + (uint64_t)time.tv_nsec;
}

uint64_t pwq_os_now(void) {
    struct timespec now;
    clock_gettime(FINE_CLOCK, &now);
    return nanoseconds(now);
}

#if defined(CLOCK_MONOTONIC_COARSE) && !defined(PWQ_NO_COARSE_CLOCK)

uint64_t pwq_os_coarse_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return nanoseconds(now);
}

uint64_t pwq_os_coarse_tick(void) {
    struct timespec tick;
    clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
    return nanoseconds(tick);
}

#else

/* This is no cheaper, but sampling needs a tick, and Apple's cached clocks promise none. */
uint64_t pwq_os_coarse_now(void) {
    return pwq_os_now() / PWQ_MILLISECOND * PWQ_MILLISECOND;
}

uint64_t pwq_os_coarse_tick(void) {
    return PWQ_MILLISECOND;
}

#endif

void pwq_os_yield(void) {
    sched_yield();
}

bool pwq_os_has_parallelism(void) {
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        return CPU_COUNT(&allowed) > 1;
#endif
    return sysconf(_SC_NPROCESSORS_ONLN) > 1;
}

/* The variable is the fast way to read the value; the key is there for its destructor. */
static _Thread_local void *thread_value;
/* Not thread-local: macOS frees that storage before the destructor runs, and hands out zeroes. */
static pwq_atomic_word thread_on_exit;
static pthread_key_t exit_key;
static bool have_exit_key;

static void thread_exiting(void *value) {
    thread_value = NULL;
    ((void (*)(void *))pwq_load_relaxed(&thread_on_exit))(value);
}

static void create_exit_key(void) {
    have_exit_key = pthread_key_create(&exit_key, thread_exiting) == 0;
}

void *pwq_os_thread_get(void) {
    return thread_value;
}

bool pwq_os_thread_set(void *value, void (*on_exit)(void *)) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_exit_key);
    if (!have_exit_key || pthread_setspecific(exit_key, value) != 0)
        return false;
    thread_value = value;
    pwq_store_relaxed(&thread_on_exit, (uintptr_t)on_exit);
    return true;
}
