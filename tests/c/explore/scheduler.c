/* Threads as coroutines, and the part of os.h that concerns them.
 *
 * The scheduler is never fair: a preempted thread may stay frozen until no other can run. A thread
 * that spins on a frozen one therefore runs into the limit on steps.
 */
#undef _FORTIFY_SOURCE /* it forbids a longjmp from one stack to another */
#include "simulator.h"

#include <setjmp.h>
#include <stdio.h>
#include <ucontext.h>

enum { STACK_SIZE = 128 * 1024, MOST_STEPS = 20000, NOBODY = -1 };

typedef enum { READY, ASLEEP, JOINING, SETTLING, ENDED } thread_state;

typedef struct {
    thread_state state;
    thread_body *body;
    void *context;
    int index, priority, awaited, span_start;
    bool in_background, started;
    pwq_atomic_u32 *word;
    uint64_t deadline;
    void *value;
    void (*on_exit)(void *);
    const char *site;
} thread;

static thread threads[THREADS];
static jmp_buf beginnings[THREADS], pauses[THREADS], driver;
static int thread_count, steps, steps_per_switch;
int running;
uint64_t simulated_time;

const char *last_site(int id) {
    return threads[id].site ? threads[id].site : "its start";
}

static void switch_to(int next) {
    if (next == running || _setjmp(pauses[running]))
        return;
    running = next;
    _longjmp(threads[next].started ? pauses[next] : beginnings[next], 1);
}

static int first_to_time_out(void) {
    int first = NOBODY;
    for (int i = 0; i < thread_count; i++)
        if (threads[i].state == ASLEEP && threads[i].deadline != PWQ_FOREVER &&
            (first == NOBODY || threads[i].deadline < threads[first].deadline))
            first = i;
    return first;
}

static int time_out(int id) {
    if (simulated_time < threads[id].deadline)
        simulated_time = threads[id].deadline;
    threads[id].state = READY;
    return id;
}

static int when_none_is_ready(void) {
    int alive = 0, sleeper = first_to_time_out();
    for (int i = 0; i < thread_count; i++) {
        alive += threads[i].state != ENDED;
        if (threads[i].state == SETTLING) {
            threads[i].state = READY;
            return i;
        }
    }
    if (sleeper != NOBODY)
        return time_out(sleeper);
    if (!alive)
        _longjmp(driver, 1);
    for (int i = 0; i < thread_count; i++)
        if (threads[i].state == ASLEEP)
            printf("thread %d is asleep after %s\n", i, last_site(i));
    fail("no thread can run");
}

/* A seeded run follows priorities that change now and then, which makes for long stalls. */
static int most_urgent(const int *ready, int count) {
    if (deviate(steps_per_switch))
        threads[running].priority = pick(1000) - steps * 4;
    int best = ready[0];
    for (int i = 1; i < count; i++)
        if (threads[ready[i]].priority > threads[best].priority)
            best = ready[i];
    return best;
}

static void schedule(void) {
    int ready[THREADS], count = 0;
    bool can_go_on = threads[running].state == READY;
    if (can_go_on)
        ready[count++] = running;
    for (int i = 0; i < thread_count; i++)
        if (i != running && threads[i].state == READY)
            ready[count++] = i;
    int sleeper = first_to_time_out();
    if (count == 0)
        switch_to(when_none_is_ready());
    else if (sleeper != NOBODY && deviate(40))
        switch_to(time_out(sleeper));
    else if (is_seeded)
        switch_to(most_urgent(ready, count));
    else
        switch_to(ready[choose(can_go_on ? 1 : count, count)]);
}

void step(const char *site) {
    schedule();
    threads[running].site = site;
    if (++steps > MOST_STEPS)
        fail("thread %d makes no progress at %s", running, site);
    if (!threads[running].span_start)
        threads[running].span_start = steps;
}

void begin_span(void) {
    threads[running].span_start = 0;
}

span end_span(void) {
    return (span){threads[running].span_start, steps};
}

static void block(thread_state state) {
    threads[running].state = state;
    schedule();
}

static void live(void) {
    thread *self = &threads[running];
    self->started = true;
    self->body(self->context, self->index);
    if (self->value)
        self->on_exit(self->value);
    for (int i = 0; i < thread_count; i++)
        if (threads[i].state == JOINING && threads[i].awaited == running)
            threads[i].state = READY;
    TRACE("ends");
    block(ENDED);
}

/* swapcontext makes a system call, so it serves only to get on to each stack once. */
static void mark_beginning(void) {
    if (_setjmp(beginnings[running]))
        live();
}

static void create_stacks(void) {
    static _Alignas(16) char stacks[THREADS][STACK_SIZE];
    for (running = 0; running < THREADS; running++) {
        ucontext_t here, there;
        getcontext(&there);
        there.uc_stack = (stack_t){.ss_sp = stacks[running], .ss_size = STACK_SIZE};
        there.uc_link = &here;
        makecontext(&there, mark_beginning, 0);
        swapcontext(&here, &there);
    }
}

static int start(thread_body *body, void *context, int index) {
    CHECK(thread_count < THREADS);
    int id = thread_count++;
    threads[id] = (thread){.body = body, .context = context, .index = index};
    threads[id].priority = is_seeded ? pick(1000) - steps * 4 : 0;
    clocks[id] = clocks[running];
    clocks[running].of[running]++;
    clocks[id].of[id] = 1;
    return id;
}

static void join(int id) {
    threads[running].awaited = id;
    if (threads[id].state != ENDED)
        block(JOINING);
    merge(&clocks[running], &clocks[id]);
}

static void (*scenario_body)(void);

static void enter_scenario(void *context, int index) {
    (void)context, (void)index;
    scenario_body();
}

void run_once(void (*body)(void)) {
    if (!scenario_body)
        create_stacks();
    scenario_body = body;
    thread_count = steps = running = 0;
    simulated_time = TIME_AT_START;
    steps_per_switch = is_seeded ? 2 << pick(6) : 0;
    clocks[0] = (vector_clock){{0}};
    start(enter_scenario, NULL, 0);
    if (!_setjmp(driver))
        _longjmp(beginnings[0], 1);
}

void run_together(int count, thread_body *body, void *context) {
    int first = thread_count;
    for (int i = 0; i < count; i++)
        start(body, context, i);
    for (int i = 0; i < count; i++)
        join(first + i);
}

void start_in_background(thread_body *body, void *context) {
    threads[start(body, context, 0)].in_background = true;
}

void join_background(void) {
    for (int i = 0; i < thread_count; i++)
        if (threads[i].in_background)
            join(i);
}

void settle(void) {
    block(SETTLING);
}

void pass_time(uint64_t duration) {
    step("the passing of time");
    simulated_time += duration;
}

/* Waiting and waking order no memory: the core must not rely on that. */
void pwq_os_wait(pwq_atomic_u32 *word, uint32_t expected, uint64_t deadline) {
    step(threads[running].site);
    access_atomically(word);
    if (current_scenario->lock_free)
        fail("thread %d waits for another after %s", running, last_site(running));
    if (*word != expected || deadline <= simulated_time || deviate(16))
        return;
    TRACE("sleeps on %p%s", (void *)word, deadline == PWQ_FOREVER ? "" : " with a deadline");
    threads[running].word = word;
    threads[running].deadline = deadline;
    block(ASLEEP);
}

static int find_sleepers(pwq_atomic_u32 *word, int *found) {
    step("a wake-up");
    TRACE("wakes %p", (void *)word);
    int count = 0;
    for (int i = 0; i < thread_count; i++)
        if (threads[i].state == ASLEEP && threads[i].word == word)
            found[count++] = i;
    return count;
}

void pwq_os_wake_one(pwq_atomic_u32 *word) {
    int found[THREADS], count = find_sleepers(word, found);
    if (count)
        threads[found[is_seeded ? pick(count) : choose(count, count)]].state = READY;
}

void pwq_os_wake_all(pwq_atomic_u32 *word) {
    int found[THREADS], count = find_sleepers(word, found);
    while (count)
        threads[found[--count]].state = READY;
}

void *pwq_os_thread_get(void) {
    return threads[running].value;
}

bool pwq_os_thread_set(void *value, void (*on_exit)(void *)) {
    exempt_from_leak_check(value); /* hazard records are never freed */
    if (current_scenario->allocations_fail && deviate(8))
        return false;
    threads[running].value = value;
    threads[running].on_exit = on_exit;
    return true;
}
