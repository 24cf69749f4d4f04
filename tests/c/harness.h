/* What a test needs from its surroundings. stress/ provides it with real threads, and explore/ with
 * simulated ones. The build gives malloc, calloc and free the prefix test_ in both.
 */
#ifndef HARNESS_H
#define HARNESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>

#define CHECK(condition) ((condition) ? (void)0 : fail("%s:%d: %s", __FILE__, __LINE__, #condition))

_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

typedef void thread_body(void *context, int index);

/* Runs `count` threads and waits for them. */
void run_together(int count, thread_body *body, void *context);

void start_in_background(thread_body *body, void *context);
void join_background(void);

/* Zeroed memory for the test itself, which never fails. Release it with free. */
void *allocate(size_t size);

#endif
