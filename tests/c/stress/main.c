/* The harness on real threads. Usage: stress [part of a test's name] */
#undef malloc
#undef calloc
#undef free
#include "stress.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { MOST_TESTS = 64, STACK_SIZE = 256 * 1024, SECONDS_UNTIL_HUNG = 120 };

void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("FAILED: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    _exit(1);
}

typedef union {
    size_t size;
    max_align_t alignment;
} block_header;

/* Relaxed, so that counting hides no race from ThreadSanitizer. */
static atomic_size_t bytes;

void *test_calloc(size_t count, size_t size) {
    block_header *block = calloc(1, sizeof *block + count * size);
    CHECK(block);
    block->size = count * size;
    atomic_fetch_add_explicit(&bytes, block->size, memory_order_relaxed);
    return block + 1;
}

void *test_malloc(size_t size) {
    return memset(test_calloc(1, size), 0xA5, size);
}

void test_free(void *memory) {
    if (!memory)
        return;
    block_header *block = (block_header *)memory - 1;
    atomic_fetch_sub_explicit(&bytes, block->size, memory_order_relaxed);
    free(block);
}

void *allocate(size_t size) {
    return test_calloc(1, size);
}

size_t bytes_in_use(void) {
    return atomic_load(&bytes);
}

typedef struct thread {
    struct thread *next;
    pthread_t handle;
    thread_body *body;
    void *context;
    int index;
} thread;

static void *enter(void *argument) {
    thread *self = argument;
    self->body(self->context, self->index);
    return NULL;
}

static thread *start(thread *next, thread_body *body, void *context, int index) {
    thread *self = malloc(sizeof *self);
    CHECK(self);
    *self = (thread){.next = next, .body = body, .context = context, .index = index};
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    CHECK(pthread_create(&self->handle, &attributes, enter, self) == 0);
    pthread_attr_destroy(&attributes);
    return self;
}

static void join_all(thread *each) {
    for (thread *next; each; each = next) {
        CHECK(pthread_join(each->handle, NULL) == 0);
        next = each->next;
        free(each);
    }
}

void run_together(int count, thread_body *body, void *context) {
    thread *started = NULL;
    for (int i = 0; i < count; i++)
        started = start(started, body, context, i);
    join_all(started);
}

static _Atomic(thread *) background;

void start_in_background(thread_body *body, void *context) {
    thread *self = start(NULL, body, context, 0);
    while (!atomic_compare_exchange_weak(&background, &self->next, self)) {
    }
}

void join_background(void) {
    for (thread *some; (some = atomic_exchange(&background, NULL));)
        join_all(some);
}

static struct {
    const char *name;
    void (*run)(int threads);
    bool threaded;
} tests[MOST_TESTS];
static int test_count;

void register_test(const char *name, void (*test)(int threads), bool threaded) {
    CHECK(test_count < MOST_TESTS);
    tests[test_count].name = name;
    tests[test_count].run = test;
    tests[test_count++].threaded = threaded;
}

int main(int argc, char **argv) {
    static const int thread_counts[] = {2, 8, 64, MOST_THREADS};
    int runs = 0;
    for (int i = 0; i < test_count; i++) {
        if (argc > 1 && !strstr(tests[i].name, argv[1]))
            continue;
        size_t sizes = tests[i].threaded ? sizeof thread_counts / sizeof *thread_counts : 1;
        for (size_t size = 0; size < sizes; size++, runs++) {
            fprintf(stderr, tests[i].threaded ? "%s, %d threads\n" : "%s\n", tests[i].name,
                    thread_counts[size]);
            alarm(SECONDS_UNTIL_HUNG);
            tests[i].run(thread_counts[size]);
        }
    }
    CHECK(runs > 0);
    return 0;
}
