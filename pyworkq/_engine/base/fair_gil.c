#include "fair_gil.h"

pwq_atomic_u32 fair_task_events, fair_sampler_is_away;
pwq_atomic_word fair_turn;

#if defined(Py_GIL_DISABLED) || defined(_WIN32)

void fair_set_up(void) {}
void fair_turn_off(void) {}
void fair_register(fair_worker *worker) {
    worker->thread = PyThreadState_Get();
}
void fair_unregister(fair_worker *worker) {}
fair_totals fair_read_totals(void) {
    return (fair_totals){0};
}
uint64_t fair_time_rested(unsigned long ident) {
    return 0;
}
void fair_wake_sampler(void) {}
void fair_pass_turn(fair_worker *worker) {}

#else

#include <pthread.h>
#include <signal.h>

#include "gil_control.h"
#include "os/mutex.h"
#include "os/spin.h"

#define REQUEST_LIFE (3 * PWQ_MILLISECOND)
#define PAUSE_FOR_REQUEST (150 * PWQ_MICROSECOND)
/* A worker that finds work cuts a longer pause short. */
#define SHORT_PAUSE (5 * PWQ_MILLISECOND)
#define TIME_BEFORE_SLEEP (20 * PWQ_MILLISECOND)

static _Thread_local fair_worker *this_worker;
static pwq_gauge gauge;

/* `mutex` guards the rest. No thread waits for the GIL while it holds the mutex. */
static pwq_mutex mutex;
static bool is_on;
static enum { ABSENT, RUNNING, ENDING } sampler_state;
static pthread_t sampler;
static pwq_atomic_u32 sampler_wakes;
static pwq_fairness rule;
static fair_worker *workers;
static uint32_t resting;
static uint64_t last_asked_at;
static uint64_t interval; /* in force, or zero */
static fair_totals totals;

static fair_worker *find_worker(uintptr_t thread) {
    fair_worker *worker = thread ? workers : NULL;
    while (worker && (uintptr_t)worker->thread != thread)
        worker = worker->next;
    return worker;
}

static void end_rest(fair_worker *worker) {
    if (!pwq_exchange(&worker->is_resting, 0))
        return;
    resting--;
    worker->rested += pwq_os_now() - worker->resting_since;
    pwq_os_wake_one(&worker->is_resting);
}

/* The worker that has rested longest gets the turn, if there is one. */
static void wake_resting(pwq_fair_waking waking, uint64_t now) {
    fair_worker *next = NULL;
    for (fair_worker *each = resting ? workers : NULL; each; each = each->next) {
        if (!pwq_load(&each->is_resting))
            continue;
        if (!next || each->resting_since < next->resting_since)
            next = each;
        if (waking == PWQ_WAKE_ALL)
            end_rest(each);
    }
    if (next)
        end_rest(next);
    pwq_fairness_give_turn(&rule, next ? (uintptr_t)next->thread : 0, now);
    pwq_store_relaxed(&fair_turn, rule.turn);
}

/* Returns whether some worker has yet to hear of its request. A worker leaves itself out, because
 * adding a pending call can release the GIL, which it must not wait for with the mutex. */
static bool deliver_requests(uint64_t now) {
    bool has_undelivered = false;
    for (fair_worker *each = now < last_asked_at + REQUEST_LIFE ? workers : NULL; each;
         each = each->next)
        if (now < each->asked_at + REQUEST_LIFE && each != this_worker)
            has_undelivered |= !gil_interrupt(each->thread);
    return has_undelivered;
}

/* Runs between bytecodes, with the GIL, on whichever thread the interruption has reached. */
static void rest_if_asked(void) {
    fair_worker *self = this_worker;
    if (!self)
        return;
    pwq_mutex_lock(&mutex);
    uint64_t now = pwq_os_now();
    bool rests = self->asked_at && rule.turn && rule.turn != (uintptr_t)self->thread;
    self->asked_at = 0;
    self->resting_since = now;
    resting += rests;
    pwq_store(&self->is_resting, rests);
    uint64_t deadline = now + 2 * resting * PWQ_TURN; /* in case the sampler gets no processor */
    pwq_mutex_unlock(&mutex);
    if (!rests)
        return;
    PyThreadState *thread = PyEval_SaveThread();
    while (pwq_load(&self->is_resting) && pwq_os_now() < deadline)
        pwq_os_wait(&self->is_resting, 1, deadline);
    PyEval_RestoreThread(thread);
    pwq_mutex_lock(&mutex);
    end_rest(self);
    deliver_requests(pwq_os_now()); /* on 3.11, the last turn's holder can be reached only now */
    pwq_mutex_unlock(&mutex);
}

static bool differs_from(void *context) {
    pwq_fair_sample *seen = context;
    return gil_holder() != seen->holder || pwq_load_relaxed(gauge.switches) != seen->switches;
}

static pwq_fair_sample take_sample(void) {
    pwq_fair_sample seen = {
        .now = pwq_os_now(),
        .switches = pwq_load_relaxed(gauge.switches),
        .holder = gil_holder(),
        .task_events = pwq_load_relaxed(&fair_task_events),
        .resting = resting,
    };
    if (pwq_fairness_needs_watching(&rule, seen))
        seen.is_steady = !gauge.has_parallelism || !pwq_spin_for(PWQ_QUIET, differs_from, &seen);
    fair_worker *holder = find_worker(seen.holder);
    if (holder) {
        uint32_t run = pwq_load_relaxed(&holder->run);
        if (holder->scored_run != run)
            holder->usage = (pwq_lock_usage){0};
        holder->scored_run = run;
        seen.usage = &holder->usage;
    }
    seen.drop_is_requested = gil_drop_is_requested(holder ? holder->thread : NULL);
    return seen;
}

static void add_to_totals(pwq_fair_sample seen) {
    uint64_t elapsed = seen.now - rule.last.now;
    if (resting || (rule.turn && seen.holder))
        totals.computing += elapsed;
    if (interval) {
        totals.shortened += elapsed;
        totals.intervals += (double)elapsed / interval;
    }
}

/* Returns the pause until the next sample. */
static uint64_t sample_and_act(void) {
    pwq_fair_sample seen = take_sample();
    add_to_totals(seen);
    pwq_fair_step step = pwq_fairness_step(&rule, seen);
    gil_set_interval(interval = step.interval);
    fair_worker *asked = find_worker(step.must_rest);
    if (asked)
        last_asked_at = asked->asked_at = seen.now;
    if (step.waking != PWQ_WAKE_NONE)
        wake_resting(step.waking, seen.now);
    pwq_store_relaxed(&fair_turn, rule.turn);
    bool has_undelivered = deliver_requests(seen.now);
    return has_undelivered && step.waking == PWQ_WAKE_NONE ? PAUSE_FOR_REQUEST : step.pause;
}

/* Whether a worker has work, or has had some since the last call. */
static bool has_had_work(uint32_t *last_total) {
    uint32_t total = 0;
    for (fair_worker *each = workers; each; each = each->next) {
        uint32_t run = pwq_load_relaxed(&each->run);
        if (run & 1)
            return true;
        total += run;
    }
    bool has_changed = total != *last_total;
    *last_total = total;
    return has_changed;
}

static void stand_down(void) {
    wake_resting(PWQ_WAKE_ALL, 0);
    rule = (pwq_fairness){0};
    pwq_store_relaxed(&fair_turn, 0);
    gil_set_interval(interval = 0);
}

/* Returns whether a worker has woken the sampler. */
static bool sleep_for(uint64_t pause) {
    uint32_t wakes = pwq_load(&sampler_wakes);
    uint64_t deadline = pwq_os_now() + pause;
    pwq_store_relaxed(&fair_sampler_is_away, pause > SHORT_PAUSE);
    pwq_mutex_unlock(&mutex);
    pwq_os_wait(&sampler_wakes, wakes, deadline);
    pwq_mutex_lock(&mutex);
    return pwq_load(&sampler_wakes) != wakes;
}

static void *run_sampler(void *unused) {
    uint32_t total_runs = 0;
    uint64_t had_work_at = pwq_os_now();
    pwq_mutex_lock(&mutex);
    while (sampler_state == RUNNING) {
        if (!gil_is_ours_to_control()) {
            is_on = false;
            stand_down();
            break;
        }
        if (has_had_work(&total_runs))
            had_work_at = pwq_os_now();
        if (pwq_os_now() < had_work_at + TIME_BEFORE_SLEEP) {
            if (sleep_for(sample_and_act()))
                rule.pause = 0;
            continue;
        }
        stand_down();
        if (sleep_for(PWQ_SECOND))
            had_work_at = pwq_os_now();
        else if (!has_had_work(&total_runs))
            break;
    }
    if (sampler_state == RUNNING) {
        pthread_detach(sampler);
        sampler_state = ABSENT;
    }
    pwq_mutex_unlock(&mutex);
    return unused;
}

void fair_wake_sampler(void) {
    pwq_mutex_lock(&mutex);
    /* If no thread can start, the flag stays clear, and the program runs as it would without us. */
    if (pwq_exchange(&fair_sampler_is_away, 0) && is_on && sampler_state == ABSENT) {
        sigset_t all, before; /* so that the sampler takes no signal from the program's threads */
        sigfillset(&all);
        pthread_sigmask(SIG_BLOCK, &all, &before);
        sampler_state = pthread_create(&sampler, NULL, run_sampler, NULL) == 0 ? RUNNING : ABSENT;
        pthread_sigmask(SIG_SETMASK, &before, NULL);
    }
    pwq_add(&sampler_wakes, 1);
    pwq_mutex_unlock(&mutex);
    pwq_os_wake_one(&sampler_wakes);
}

/* With the mutex, which it releases meanwhile. */
static void end_sampler(void) {
    if (sampler_state == RUNNING) {
        sampler_state = ENDING;
        pwq_add(&sampler_wakes, 1);
        pwq_os_wake_one(&sampler_wakes);
        pwq_mutex_unlock(&mutex);
        pthread_join(sampler, NULL);
        pwq_mutex_lock(&mutex);
        sampler_state = ABSENT;
    }
    stand_down();
    pwq_store_relaxed(&fair_sampler_is_away, is_on);
}

void fair_turn_off(void) {
    pwq_mutex_lock(&mutex);
    if (is_on) {
        is_on = false;
        end_sampler();
    }
    pwq_mutex_unlock(&mutex);
}

fair_totals fair_read_totals(void) {
    pwq_mutex_lock(&mutex);
    fair_totals now = totals;
    pwq_mutex_unlock(&mutex);
    return now;
}

uint64_t fair_time_rested(unsigned long ident) {
    uint64_t rested = 0;
    pwq_mutex_lock(&mutex);
    for (fair_worker *each = workers; each; each = each->next)
        if (each->ident == ident)
            rested = each->rested +
                     (pwq_load(&each->is_resting) ? pwq_os_now() - each->resting_since : 0);
    pwq_mutex_unlock(&mutex);
    return rested;
}

void fair_pass_turn(fair_worker *worker) {
    pwq_mutex_lock(&mutex);
    worker->asked_at = 0;
    if (rule.turn == (uintptr_t)worker->thread)
        wake_resting(PWQ_WAKE_NEXT, pwq_os_now());
    pwq_mutex_unlock(&mutex);
}

void fair_register(fair_worker *worker) {
    pwq_mutex_lock(&mutex);
    worker->thread = PyThreadState_Get();
    worker->ident = PyThread_get_thread_ident();
    worker->link = &workers;
    if ((worker->next = workers))
        workers->link = &worker->next;
    this_worker = workers = worker;
    pwq_mutex_unlock(&mutex);
    fair_begin_run(worker);
}

void fair_unregister(fair_worker *worker) {
    if (this_worker != worker) /* the thread has forked, or it never served */
        return;
    fair_end_run(worker);
    pwq_mutex_lock(&mutex);
    if ((*worker->link = worker->next))
        worker->next->link = worker->link;
    this_worker = NULL;
    pwq_mutex_unlock(&mutex);
}

/* A program whose pools have ended must have no thread of ours, or its fork would be warned of. */
static void before_fork(void) {
    pwq_mutex_lock(&mutex);
    if (is_on && !workers)
        end_sampler();
}

static void after_fork_in_parent(void) {
    pwq_mutex_unlock(&mutex);
}

static void after_fork_in_child(void) {
    this_worker = workers = NULL;
    resting = 0;
    sampler_state = ABSENT;
    if (is_on)
        end_sampler();
    mutex = (pwq_mutex){0}; /* its waiters have vanished, so there is nobody to wake */
}

void fair_set_up(void) {
    gauge = gil_gauge();
    is_on = gauge.locked && gil_take_charge(fair_turn_off, rest_if_asked) &&
            pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child) == 0;
    pwq_store_relaxed(&fair_sampler_is_away, is_on);
}

#endif
