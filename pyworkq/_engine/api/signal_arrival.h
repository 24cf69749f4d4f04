/* Noting SIGTERM as it arrives. A Python handler runs only between the main thread's bytecodes,
 * which may be much later, or never. Ours stands in front of CPython's C handler, and calls it. */
#ifndef PYWORKQ_SIGNAL_ARRIVAL_H
#define PYWORKQ_SIGNAL_ARRIVAL_H

#include <errno.h>
#include <signal.h>

#include "os/os.h"

static pwq_atomic_u64 first_arrival; /* zero until the signal comes */
static pwq_atomic_u32 action_is_default, arrived_for_default;

/* Only a semaphore can be posted from a signal handler, and macOS has no unnamed ones. */
#ifdef __linux__
#include <semaphore.h>
static sem_t arrivals;
#define reset_arrivals() sem_init(&arrivals, 0, 0)
#define post_arrival() sem_post(&arrivals)

static void sleep_until_arrival(void) {
    sigset_t all, before; /* so that this thread takes no signal from the program's own */
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    sem_wait(&arrivals);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}
#else
#define reset_arrivals()
#define post_arrival()
#define sleep_until_arrival() pwq_os_wait(&arrived_for_default, 0, pwq_os_now() + PWQ_SECOND / 20)
#endif

static void note_arrival(int is_default) {
    uint64_t none = 0;
    pwq_or(&arrived_for_default, is_default);
    if (pwq_cas(&first_arrival, &none, pwq_os_now()))
        post_arrival();
}

#ifdef _WIN32
#define stand_in_front()
static int restarts_calls(void) {
    return 0;
}
#else
static void (*volatile handler_behind)(int);

static void note_and_pass_on(int number) {
    int saved = errno;
    note_arrival(pwq_load(&action_is_default));
    errno = saved;
    handler_behind(number);
}

/* A Python handler may have run since Python set its own, and may have set another action. */
static void stand_in_front(void) {
    struct sigaction action;
    sigaction(SIGTERM, NULL, &action);
    void (*current)(int) = action.sa_handler;
    if (current == note_and_pass_on || current == SIG_IGN || current == SIG_DFL)
        return;
    handler_behind = current;
    action.sa_handler = note_and_pass_on;
    sigaction(SIGTERM, &action, NULL);
}

static int restarts_calls(void) {
    struct sigaction action;
    return sigaction(SIGTERM, NULL, &action) == 0 && action.sa_flags & SA_RESTART;
}
#endif

#endif
